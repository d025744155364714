"""Opens a model on one of ONNX Runtime's execution providers, and refuses a silent fallback to another."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnxruntime

from tomd.clients.errors import TomdError
from tomd.inference.arrays import Array
from tomd.inference.hivae import nvidia

CPU = "CPUExecutionProvider"
PROVIDERS = {
    "cpu": CPU,
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
    "webgpu": "WebGpuExecutionProvider",
}
AUTO_DEVICES = ("cuda", "webgpu")  # TensorRT takes minutes to build its engine, so it has to be asked for


class OnnxSession:
    """One model, loaded on one device.

    Its weights and tables stay on the device. Only a call's inputs go there, and only its outputs come back.
    """

    def __init__(self, model: bytes, device: str, ranges: nvidia.ShapeRanges | None = None) -> None:
        """TensorRT needs the `ranges`. Raises whatever ONNX Runtime does, whose errors share no base but Exception."""
        self.provider, options = PROVIDERS[device], onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # more threads spin between batches, and cost more than they save
        options.enable_mem_pattern = False  # it keeps a plan for every shape that it meets
        onnxruntime.set_default_logger_severity(4)
        providers: list[Any] | None = None
        if device == "webgpu" and (adapters := _webgpu_plugin()):
            options.add_provider_for_devices(adapters[:1], {})
        elif self.provider not in onnxruntime.get_available_providers():
            needs = "a GPU, and pip install '.[webgpu]'" if device == "webgpu" else "another build of ONNX Runtime"
            raise LookupError(f"it needs {needs}")
        elif device in ("cpu", "webgpu"):
            providers = [self.provider]
        else:
            nvidia.load_cuda()
            first = [(self.provider, nvidia.tensorrt_options(model, ranges or {}))] if device == "tensorrt" else []
            providers = [*first, (PROVIDERS["cuda"], nvidia.CUDA_OPTIONS)]
        self._session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
        if self._session.get_providers()[0] != self.provider:
            raise LookupError("ONNX Runtime fell back to another; are its driver and libraries installed?")
        self.about: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.shapes: dict[str, list[Any]] = {entry.name: entry.shape for entry in self._session.get_inputs()}
        self._outputs = [entry.name for entry in self._session.get_outputs()]

    def ranges(self, rows: int, goals: int) -> dict[str, tuple[list[int], list[int]]]:
        """The shapes of the inputs for one trip and for `rows` of them. Any other axis that may vary is of goals."""
        rest = {name: [n if isinstance(n, int) else goals for n in shape[1:]] for name, shape in self.shapes.items()}
        return {name: ([1, *shape], [rows, *shape]) for name, shape in rest.items()}

    def run(self, inputs: dict[str, Array]) -> list[Array]:
        """Runs the model and returns all of its outputs. An input that the model does not read is not sent."""
        if self.provider == CPU:
            return list(self._session.run(self._outputs, {name: inputs[name] for name in self.shapes}))
        binding = self._session.io_binding()
        for name in self.shapes:
            binding.bind_cpu_input(name, inputs[name])
        for name in self._outputs:
            binding.bind_output(name)
        self._session.run_with_iobinding(binding)
        return list(binding.copy_outputs_to_cpu())


def open_model(path: Path) -> OnnxSession:
    """A site's model, on the CPU."""
    model = path.read_bytes()
    try:
        return OnnxSession(model, "cpu")
    except Exception as error:
        raise TomdError(f"{path} is damaged; run `tomd train {path.parent}`") from error


@contextmanager
def report_unusable(device: str) -> Iterator[None]:
    """Turns a failure on a device that the user asked for into a TomdError."""
    try:
        yield
    except Exception as error:
        raise TomdError(f"device {device!r} is not usable here: {PROVIDERS[device]}: {cause_of(error)}") from error


def cause_of(error: Exception) -> str:
    """The part of one of ONNX Runtime's long messages that says what went wrong."""
    return str(error).strip().partition("\n")[0][-200:]


@cache
def _webgpu_plugin() -> list[Any]:
    if not find_spec("onnxruntime_ep_webgpu"):
        return []
    onnxruntime.register_execution_provider_library("webgpu", import_module("onnxruntime_ep_webgpu").get_library_path())
    return [adapter for adapter in onnxruntime.get_ep_devices() if adapter.ep_name == PROVIDERS["webgpu"]]
