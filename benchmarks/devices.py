"""The ONNX step on each provider that can be used here, against one CPU core: time for each trip, and the difference.

    python -m benchmarks.devices

It times the bundled model, and the published one with every node of the campus as a goal, untrained.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np

from tests.support import ROOT
from tomd.export.training.hivae import ARCHITECTURES, HiVAE
from tomd.export.training.streaming import export
from tomd.inference.devices import PROVIDERS, Session
from tomd.inference.matching import Matcher
from tomd.inference.runner import INTERFACE, Answer, Runner
from tomd.inference.site import MODEL_FILE, Place, Site

CAMPUS, SIZES = ROOT / "deploy/campus", (1, 16, 256, 4_096)


def compare(name, path, site):
    runner = Runner(path, np.arange(site.node_count), np.array([place.doors[0] for place in site.places]), "auto")
    inputs, rng = runner.example(64) | {"whole": np.arange(64)}, np.random.default_rng(0)
    for key in {"evidence", "context"} & inputs.keys():
        inputs[key] = rng.normal(size=inputs[key].shape).astype(np.float32)
    inputs["node"], inputs["latest"] = rng.integers(site.node_count, size=64), np.arange(1, 65)
    print(f"{name}; `auto` chooses {runner.provider}\n{'µs a trip, in a batch of':28}", *(f"{n:8}" for n in SIZES))
    for device in PROVIDERS:
        session = None
        with suppress(Exception):
            session = Session(path.read_bytes(), device)
        if session:
            difference = np.abs(Answer(*session.run(inputs)).p - Answer(*runner.cpu.run(inputs)).p).max()
            times = (f"{runner.seconds(session, size) / size * 1e6:8.1f}" for size in SIZES)
            print(f"{session.provider:28}", *times, f"  p differs by {difference:.1e}")
        else:
            print(f"{PROVIDERS[device]:28} cannot be used here")


def main():
    site = Site.load(CAMPUS)
    compare(f"personal, {len(site.places)} goals", CAMPUS / MODEL_FILE, site)
    everywhere = [Place(str(node), "", *site.latlon[node].tolist(), [node]) for node in range(site.node_count)]
    site = replace(site, about=msgspec.structs.replace(site.about, places=everywhere))
    with TemporaryDirectory() as scratch:
        path = Path(scratch, MODEL_FILE)
        path.write_bytes(export(HiVAE(Matcher(site), ARCHITECTURES["published"]), {"inputs": INTERFACE}))
        compare(f"published, {len(everywhere)} goals", path, site)


if __name__ == "__main__":
    main()
