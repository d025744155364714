"""A trained site, loaded."""

import hashlib
from pathlib import Path

import numpy as np

from tomd.inference.crowd import Crowd, Layout
from tomd.inference.errors import TomdError
from tomd.inference.evidence import Evidence
from tomd.inference.matching import Matcher
from tomd.inference.memory import Memory
from tomd.inference.predictor import Predictor
from tomd.inference.runner import Runner
from tomd.inference.site import CROWD_FILE, MODEL_FILE, Site
from tomd.inference.steps import Step, Track
from tomd.inference.trips import TripCutter, TripRules


class Model:
    def __init__(self, folder: Path, device: str = "auto") -> None:
        """The places may have been edited since training: the scorer is shared by all goals, so it serves new ones."""
        self.site, retrain = Site.load(folder), f"run `tomd train {folder}`"
        if not (folder / MODEL_FILE).exists():
            raise TomdError(f"{folder} has no model; {retrain}")
        crowd, layout = Crowd.load(folder / CROWD_FILE)
        if (nodes := layout.nodes_for(self.site)) is None:
            raise TomdError(f"{folder / MODEL_FILE} was trained for another map; {retrain}")
        self.runner = Runner(
            folder / MODEL_FILE, nodes, np.array([place.doors[0] for place in self.site.places]), device
        )
        if self.runner.about["site"] != layout.fingerprint:
            raise TomdError(f"{folder}: {MODEL_FILE} and {CROWD_FILE} are from different trainings; {retrain}")
        if "evidence" not in self.runner.cpu.shapes and layout.fingerprint != Layout.of(self.site).fingerprint:
            raise TomdError(f"the published model knows only the places that it was trained on; {retrain}")
        files = sorted(path for path in folder.iterdir() if path.suffix in (".json", ".npz", ".onnx"))
        self.digest = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:8]
        self.matcher, self.crowd = Matcher(self.site), crowd.moved(nodes, layout.columns_for(self.site))

    @property
    def real_trips(self) -> int:
        return int(self.runner.about["real_trips"])

    def cutter(self, rules: TripRules) -> TripCutter:
        return TripCutter(self.matcher, self.crowd.reach, rules)

    def predictor(self) -> Predictor:
        return Predictor(Evidence(self.matcher, self.crowd), self.runner)

    def warm_up(self) -> None:
        """The first prediction compiles the kernels, or loads them."""
        place = self.site.places[0]
        self.predictor().predict([("", Memory(), Track.of([Step(0, place.lat, place.lon)]))])
