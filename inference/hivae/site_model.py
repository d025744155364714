"""Loads a site together with its trained network and its population prior."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np

from tomd.clients.errors import TomdError
from tomd.inference.hivae.features.extractor import FeatureExtractor
from tomd.inference.hivae.features.population_prior import PopulationPrior, TrainedLayout
from tomd.inference.hivae.motion.features import MotionFeatures
from tomd.inference.hivae.motion.neighbours import PastTracks
from tomd.inference.hivae.motion.predictor import MotionNetwork, MotionPredictor
from tomd.inference.hivae.network import OnnxNetwork
from tomd.inference.hivae.predictor import TripPredictor
from tomd.inference.site.graph import MODEL_FILE, PRIOR_FILE, TRACKS_FILE, Site
from tomd.inference.site.matching import MapMatcher
from tomd.inference.site.outline import load_outline
from tomd.inference.tracking.trips import TripRules, TripSegmenter


class UntrainedSite:
    """A site's map and its population prior. That is enough to cut trips and extract features, as training must."""

    def __init__(self, matcher: MapMatcher, prior: PopulationPrior) -> None:
        self.site, self.matcher, self.prior = matcher.site, matcher, prior

    def segmenter(self, rules: TripRules) -> TripSegmenter:
        return TripSegmenter(self.matcher, self.prior.reach, rules)

    def features(self) -> FeatureExtractor:
        return FeatureExtractor(self.matcher, self.prior)


class SiteModel(UntrainedSite):
    """A site with its trained network, read from the site's folder."""

    def __init__(self, folder: Path, device: str = "auto") -> None:
        """Loads the folder, and raises TomdError if its files do not belong together.

        The places may have been edited since training. One scorer is shared by all goals, so it serves new ones too.
        """
        self.site, retrain = Site.load(folder), f"run `tomd train {folder}`"
        if not (folder / MODEL_FILE).exists():
            raise TomdError(f"{folder} has no model; {retrain}")
        prior, layout = PopulationPrior.load(folder / PRIOR_FILE)
        if (nodes := layout.nodes_for(self.site)) is None:
            raise TomdError(f"{folder / MODEL_FILE} was trained for another map; {retrain}")
        self.past = PastTracks.load(folder / TRACKS_FILE) if (folder / TRACKS_FILE).exists() else None
        doors, path = np.array([place.doors[0] for place in self.site.places]), folder / MODEL_FILE
        self.network = (
            MotionNetwork(path, len(doors) + 1, device) if self.past else OnnxNetwork(path, nodes, doors, device)
        )
        about = self.network.about
        if (about["site"], about.get("training_id", "")) != (layout.fingerprint, layout.training_id):
            raise TomdError(f"{folder}: {MODEL_FILE} and {PRIOR_FILE} are from different trainings; {retrain}")
        if self.past and self.past.training_id != layout.training_id:
            raise TomdError(f"{folder}: {MODEL_FILE} and {TRACKS_FILE} are from different trainings; {retrain}")
        is_published = isinstance(self.network, OnnxNetwork) and "evidence" not in self.network.cpu.shapes
        if is_published and layout.fingerprint != TrainedLayout.of(self.site).fingerprint:
            raise TomdError(f"the published model knows only the places that it was trained on; {retrain}")
        self.outline = load_outline(folder)
        files = sorted(path for path in folder.iterdir() if path.suffix in (".json", ".npz", ".onnx"))
        self.digest = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:8]
        matcher = MapMatcher(self.site)
        super().__init__(matcher, prior.remapped(matcher, nodes, layout.columns_for(self.site)))

    @property
    def real_trips(self) -> int:
        return int(self.network.about["real_trips"])

    @property
    def ids_return(self) -> bool:
        """False if the training tracks showed that their ids are a people tracker's, which are used once."""
        return self.network.about.get("ids_return") != "no"

    def predictor(self) -> TripPredictor | MotionPredictor:
        if isinstance(self.network, MotionNetwork):
            return MotionPredictor(self.site, self._motion_features, self.network)
        return TripPredictor(self.features(), self.network)

    @cached_property
    def _motion_features(self) -> MotionFeatures:
        return MotionFeatures(self.matcher, cast(PastTracks, self.past))
