"""`tomd eval` for a motion model: scores its goals and paths beside the simple rivals, and trains its ablations."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tomd.export.evaluation.evaluator import OURS
from tomd.export.evaluation.motion_baselines import NearestPastTracks, constant_velocity
from tomd.export.evaluation.motion_scores import HORIZONS, Guesses, MotionScores, ScoredMoments, score
from tomd.export.training.motion.examples import LabelledTrack
from tomd.export.training.motion.network import MotionArchitecture
from tomd.export.training.motion.train import MotionTrainer
from tomd.inference.files.tracks import Trip
from tomd.inference.hivae.motion import features
from tomd.inference.hivae.motion.predictor import DecodedPathPredictor
from tomd.inference.hivae.predictor import OpenTrip
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.scores import at_fractions
from tomd.inference.site.steps import Track
from tomd.inference.tracking.anonymous import add_step
from tomd.inference.tracking.history import TripHistory
from tomd.inference.tracking.trips import TripRules

_FULL = MotionArchitecture()
ABLATIONS = {
    "full": _FULL,
    "no votes": replace(_FULL, without=frozenset({*features.VOTE_CONTEXT, *features.VOTE_FEATURES})),
    "no planner": replace(_FULL, without=frozenset(features.PLANNING_FEATURES)),
    "no motion encoder": replace(_FULL, without=frozenset(features.MOTION_CONTEXT)),
    "no latents": replace(_FULL, levels=0),
    "no simulation": replace(_FULL, simulated_share=0.0),
    "one member": replace(_FULL, members=1),
}


class MotionEvaluator:
    """Scores models on the same moments of some tracks."""

    def __init__(self, model: SiteModel, history: Sequence[Trip], trips: Sequence[Trip]) -> None:
        self._model, self._history, segmenter = model, history, model.segmenter(TripRules())
        self._past = [LabelledTrack.of(trip, segmenter) for trip in history]
        self._moments = ScoredMoments.of([LabelledTrack.of(trip, segmenter) for trip in trips], model.matcher)
        self._seen = [moment for trip in trips for moment in _as_served(trip)]

    def models(self, baselines: bool) -> dict[str, MotionScores]:
        """The site's model and perhaps the rivals. Nearest past tracks needs a history."""
        matcher, motion, guesses = self._model.matcher, self._moments.motion, {OURS: self._guess(self._model)}
        if baselines and self._past:
            guesses["nearest past tracks"] = NearestPastTracks(self._past, matcher).guess(motion)
        if baselines:
            guesses["constant velocity"] = constant_velocity(motion, matcher)
        return {name: score(each, self._moments, matcher.site) for name, each in guesses.items()}

    def ablations(self, seconds: float, seed: int) -> dict[str, MotionScores]:
        """Trains each of `ABLATIONS` on the history, and scores it as it would be served."""
        trainer, scores = MotionTrainer(self._model.matcher, self._history, seed), dict[str, MotionScores]()
        share = 0.0
        with TemporaryDirectory() as scratch:
            self._model.site.save(folder := Path(scratch))
            for name, shape in ABLATIONS.items():
                if scores and shape.simulated_share is None:  # the full model's choice serves for the others
                    shape = replace(shape, simulated_share=share)
                trainer.save(folder, trainer.train(shape, seconds, name)[0])
                share = share if scores else trainer.simulated_share
                scores[name] = score(self._guess(SiteModel(folder)), self._moments, self._model.site)
        return scores

    def _guess(self, model: SiteModel) -> Guesses:
        prediction = model.predictor().predict(self._seen)
        paths = DecodedPathPredictor(model.site).predict(self._seen, prediction, prediction.best, HORIZONS.tolist())
        return Guesses(prediction.p, paths.xy[:, 0], paths.radius[:, 0])


def _as_served(trip: Trip) -> Iterator[OpenTrip]:
    """The track as the daemon would hold it at each of the scored moments."""
    steps, taken = Track.of(trip.steps[:1]), 0
    for row in at_fractions(len(trip.steps)).tolist():
        for step in trip.steps[taken : row + 1]:
            steps = add_step(steps, step)
        taken = row + 1
        yield OpenTrip(trip.agent, TripHistory(), Track.joined([(steps, 0, len(steps))]), trip.steps[row])
