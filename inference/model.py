"""A trained site, loaded."""

from pathlib import Path

from tomd.inference.crowd import Crowd
from tomd.inference.evidence import Evidence
from tomd.inference.matching import Matcher
from tomd.inference.predictor import Predictor
from tomd.inference.runner import CROWD_FILE, MODEL_FILE, Device, Runner
from tomd.inference.site import Site
from tomd.inference.trips import TripCutter, TripRules


class Model:
    def __init__(self, folder: Path, device: Device = "auto") -> None:
        self.site = Site.load(folder)
        self.runner = Runner(folder / MODEL_FILE, self.site, device)
        self.matcher, self.crowd = Matcher(self.site), Crowd.load(folder / CROWD_FILE)

    @property
    def real_trips(self) -> int:
        return int(self.runner.about["real_trips"])

    def cutter(self, rules: TripRules) -> TripCutter:
        return TripCutter(self.matcher, self.crowd.reach, rules)

    def predictor(self) -> Predictor:
        return Predictor(Evidence(self.matcher, self.crowd), self.runner)
