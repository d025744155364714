"""What is said and asked of NVIDIA's libraries. A stand-in takes the place of the driver, so no GPU is needed."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest

from tests.support import ROOT
from tomd.inference import GoalTracker
from tomd.inference.hivae import nvidia
from tomd.inference.hivae.devices import OnnxSession


@pytest.fixture
def machine(monkeypatch):
    def make(has_driver=True, error=0, cuda=13, printed="", tensorrt=True):
        def library(name):
            if not {nvidia.DRIVER: has_driver, nvidia.TENSORRT: tensorrt}[name]:
                raise OSError(name)
            return SimpleNamespace(
                cuInit=lambda flags: error,
                cuDriverGetVersion=lambda version: setattr(version._obj, "value", cuda * 1_000 + 40),
                getInferLibVersion=lambda: 101_300,
            )

        monkeypatch.setattr(nvidia.ctypes, "CDLL", library)
        monkeypatch.setattr(onnxruntime, "cuda_version", "13.0")
        monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print(printed))

    return make


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"has_driver": False}, "no NVIDIA driver"),
        ({"error": 100}, "finds no GPU .* error 100"),
        ({"cuda": 12}, "is for CUDA 12, and ONNX Runtime needs 13"),
        ({"printed": "Failed to load libcublas.so.13: no such file"}, r"libcublas.so.13 is missing.*\[cuda\]"),
    ],
)
def test_what_cuda_lacks_is_named(machine, capsys, facts, cause):
    machine(**facts)
    with pytest.raises(LookupError, match=cause):
        nvidia.load_cuda.__wrapped__()
    assert not capsys.readouterr().out


def test_each_model_has_a_private_cache_of_engines(machine, monkeypatch, tmp_path):
    machine()
    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path))
    first, second = (
        nvidia.tensorrt_options(model, {"a": ([1, 8], [64, 8]), "b": ([0], [9])}) for model in (b"1", b"2")
    )
    assert (first["trt_profile_min_shapes"], first["trt_profile_max_shapes"]) == ("a:1x8,b:0", "a:64x8,b:9")
    folders = {Path(each["trt_engine_cache_path"]) for each in (first, second)}
    assert [(each.parent.parent, each.stat().st_mode & 0o777) for each in folders] == [(tmp_path, 0o700)] * 2
    machine(tensorrt=False)
    with pytest.raises(LookupError, match="install TensorRT 10"):
        nvidia.tensorrt_options(b"", {})


@pytest.mark.parametrize("site", ["campus", "hall"])
def test_every_call_that_a_gpu_gets_is_within_its_profile(monkeypatch, site):
    calls = []

    class Checked(OnnxSession):
        def __init__(self, model, device, ranges):
            super().__init__(model, "cpu")
            self._ranges = ranges

        def run(self, inputs):
            for name in self.shapes:
                smallest, largest = self._ranges[name]
                assert np.array_equal(np.clip(inputs[name].shape, smallest, largest), inputs[name].shape), name
            calls.append(len(inputs["context"]))
            return super().run(inputs)

    for module in ("network", "motion.predictor"):
        monkeypatch.setattr(f"tomd.inference.hivae.{module}.OnnxSession", Checked)
    monkeypatch.setattr("tomd.inference.hivae.network.CELLS_ON_A_GPU", 4_096)
    for options in ({"top": 1}, {"top": 1_000, "waypoints": True}):
        tracker = GoalTracker(ROOT / "deploy" / site, device="tensorrt", **options)
        spots = [tracker.site.frame.position(place.lat, place.lon) for place in tracker.site.places]
        for step, agents in enumerate((1, 700, 3)):
            fixes = [spots[(n + step) % len(spots)] for n in range(agents)]
            axes = [{axis: getattr(fix, axis) for axis in tracker.site.frame.axes} for fix in fixes]
            tracker.update([{"agent": n, "t": 100 * step, "trip": "1"} | each for n, each in enumerate(axes)])
    assert min(calls) == 1 and max(calls) > 90
