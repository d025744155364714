"""The ONNX step on each provider that can be used here, against one CPU core: time for each trip, and the difference.

    python -m benchmarks.devices

It times the bundled model, and the published one with every node of the campus as a goal, untrained.
"""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import onnx

from tests.support import ROOT
from tomd.export.training.hivae import ARCHITECTURES, HiVAE
from tomd.export.training.streaming import export
from tomd.inference.hivae.devices import PROVIDERS, OnnxSession, cause_of
from tomd.inference.hivae.network import INTERFACE, OnnxNetwork, StepOutput
from tomd.inference.site.graph import MODEL_FILE, Place, Site
from tomd.inference.site.matching import MapMatcher

CAMPUS, SIZES = ROOT / "deploy/campus", (1, 16, 256, 4_096)


def compare(name, path, site):
    network = OnnxNetwork(path, np.arange(site.node_count), np.array([place.doors[0] for place in site.places]), "auto")
    inputs, rng = network.example(64) | {"whole": np.arange(64)}, np.random.default_rng(0)
    for key in {"evidence", "context"} & inputs.keys():
        inputs[key] = rng.normal(size=inputs[key].shape).astype(np.float32)
    inputs["node"], inputs["latest"] = rng.integers(site.node_count, size=64), np.arange(1, 65)
    print(f"{name}; `auto` chooses {network.provider}\n{'µs a trip, in a batch of':28}", *(f"{n:8}" for n in SIZES))
    for device in PROVIDERS:
        try:
            session = OnnxSession(path.read_bytes(), device, network.ranges(max(SIZES)))
        except Exception as error:
            print(f"{PROVIDERS[device]:28} cannot be used here: {cause_of(error)}")
        else:
            difference = np.abs(StepOutput(*session.run(inputs)).p - StepOutput(*network.cpu.run(inputs)).p).max()
            times = (f"{network.seconds(session, size) / size * 1e6:8.1f}" for size in SIZES)
            print(f"{session.provider:28}", *times, f"  p differs by {difference:.1e}")


def main():
    site = Site.load(CAMPUS)
    compare(f"personal, {len(site.places)} goals", CAMPUS / MODEL_FILE, site)
    everywhere = [Place(str(node), "", *site.latlon[node].tolist(), [node]) for node in range(site.node_count)]
    site = replace(site, about=msgspec.structs.replace(site.about, places=everywhere))
    with TemporaryDirectory() as scratch:
        path = Path(scratch, MODEL_FILE)
        model = export(HiVAE(MapMatcher(site), ARCHITECTURES["published"]))
        onnx.helper.set_model_props(model, {"inputs": INTERFACE})
        onnx.save(model, path)
        compare(f"published, {len(everywhere)} goals", path, site)


if __name__ == "__main__":
    main()
