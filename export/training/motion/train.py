"""Trains a site's motion model on a people tracker's tracks, or on simulated ones if there are none."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from tomd.export.simulation.tracks import simulate_tracks
from tomd.export.training.loop import Schedule, fit
from tomd.export.training.motion.examples import (
    MOMENTS,
    LabelledTrack,
    MotionBatch,
    MotionDataset,
    index_tracks,
    make_examples,
)
from tomd.export.training.motion.network import COVERAGE, MotionArchitecture, MotionEnsemble, MotionHiVAE
from tomd.export.training.site_files import save_training, to_onnx
from tomd.inference.files.tracks import Trip, ids_return
from tomd.inference.hivae.features.population_prior import PopulationPrior
from tomd.inference.hivae.motion.features import (
    CONTEXT,
    FEATURES,
    PLACE_FEATURES,
    VOTE_CONTEXT,
    VOTE_FEATURES,
    MotionFeatures,
    MotionInputs,
)
from tomd.inference.site.graph import TRACKS_FILE, Site
from tomd.inference.site.matching import MapMatcher
from tomd.inference.tracking.trips import TripRules, TripSegmenter

TRACKER_INTERVAL = 0.6  # seconds; positions that come quicker than this are a people tracker's, and not a phone's
FOLDS = 8
EXAMPLES, CELLS = 300_000, 6_000_000  # at most, and the same times the goals; these bound memory
SIMULATED_TRACKS, FEW_TRACKS = 2_000, 10
INDEXED = 60_000  # moments that may vote
OF_THE_CROWD = frozenset({*VOTE_CONTEXT, *VOTE_FEATURES, *PLACE_FEATURES[1:], "start_north", "start_east"})
SIMULATED_SHARES = (0.0, 0.25, 0.6)  # of the batches; the one with the least held-out real loss is used


class MotionTrainer:
    """Holds a site's examples, and trains ensembles on them."""

    def __init__(self, matcher: MapMatcher, trips: Sequence[Trip], seed: int = 0, copies: int = 8) -> None:
        """With very few real tracks, simulated ones are added, and the model is kept from learning their favourites."""
        torch.manual_seed(seed)
        self._matcher, self._trips, self._rng = matcher, trips, np.random.default_rng(seed)
        segmenter = TripSegmenter(matcher, matcher.usual_reach, TripRules())
        real = [LabelledTrack.of(trip, segmenter) for trip in trips if len(trip.steps) > 1]
        simulated = [
            LabelledTrack.of(trip, segmenter) for trip in simulate_tracks(matcher, SIMULATED_TRACKS, self._rng)
        ]
        is_enough = len(real) >= FEW_TRACKS
        tracks, self._hidden = (real, frozenset[str]()) if is_enough else (real + simulated, OF_THE_CROWD)
        most = min(EXAMPLES, CELLS // (matcher.unlisted + 1)) // MOMENTS
        tracks = tracks[-most:]
        past = index_tracks(tracks, INDEXED if is_enough else len(tracks))
        self.features, self.tracks = MotionFeatures(matcher, past), len(tracks)
        self._examples = self._make(tracks, min(copies, most // len(tracks) - 1), indexed=True)
        self._simulated = self._make(simulated[: most // 4], 0, indexed=False) if is_enough else None
        self.simulated_share = 0.0

    def train(self, shape: MotionArchitecture, seconds: float, label: str = "training") -> tuple[MotionEnsemble, float]:
        """The ensemble, and its members' mean held-out loss.

        The first member is trained with more and more simulated tracks, for as long as that helps.
        """
        shape = replace(shape, without=shape.without | self._hidden)
        deadline, steps = time.monotonic() + seconds, int(np.clip(10 * self.tracks**0.8, 500, 8_000))
        folds = [
            MotionDataset.fold(self._examples, -1 - n * FOLDS // shape.members, FOLDS) for n in range(shape.members)
        ]

        def member(number: int, share: float, to_come: int) -> tuple[float, MotionHiVAE]:
            model, allowed = MotionHiVAE(shape), max(deadline - time.monotonic(), seconds / 10) / to_come
            model.prepare(self._examples.select(folds[number].training[:: len(folds[number].training) // 5_000 + 1]))
            mix = (MotionDataset.fold(self._simulated, 0, FOLDS), share) if self._simulated and share else None
            title = f"{label} {number + 1} of {shape.members}" + (f", {share:.0%} simulated" if share else "")
            return fit(model, folds[number], Schedule(steps, allowed, decay=0.1), title, mix), model

        trained = [member(0, 0.0, shape.members + 1)]
        for share in SIMULATED_SHARES[1:] if self._simulated else ():
            if (trial := member(0, share, shape.members))[0] >= trained[0][0]:
                break
            trained, self.simulated_share = [trial], share
        trained += [member(n, self.simulated_share, shape.members - n) for n in range(1, shape.members)]
        members = [model for _, model in trained]
        _calibrate(members, folds)
        return MotionEnsemble(members).eval(), float(np.mean([loss for loss, _ in trained]))

    def save(self, folder: Path, ensemble: MotionEnsemble) -> None:
        inputs = {name: each[:3].float() for name, each in zip(MotionInputs._fields, self._examples)}
        any_size = torch.export.Dim.DYNAMIC
        shapes = [{0: any_size} | ({1: any_size} if name in ("evidence", "toward") else {}) for name in inputs]
        model = to_onnx(ensemble, inputs, ["p", "ahead", "latents"], shapes)
        about = {"context": ",".join(CONTEXT), "features": ",".join(FEATURES)}

        def save_tracks(path: Path, training_id: str) -> None:
            replace(self.features.past, training_id=training_id).save(path)

        save_training(
            folder,
            model,
            about,
            self._trips,
            PopulationPrior.empty(self._matcher),
            self._matcher,
            {TRACKS_FILE: save_tracks},
        )

    def _make(self, tracks: Sequence[LabelledTrack], copies: int, indexed: bool) -> MotionBatch:
        return make_examples(tracks, self.features, self._matcher.columns, copies, self._rng, indexed)


def suits(site: Site, trips: Sequence[Trip]) -> bool:
    """Whether to train the motion model. It suits a site in metres, unless the trips are from people's phones."""
    if not site.frame.metric or any(trip.steps[0].node for trip in trips):
        return False
    if not trips:
        return bool(site.radii.any())  # its places are exits, and not nodes of a graph
    interval = np.median(np.concatenate([[0], *(np.diff([step.t for step in trip.steps]) for trip in trips)]))
    return bool(interval <= TRACKER_INTERVAL) or not ids_return(trips)


def train(folder: Path, matcher: MapMatcher, trips: Sequence[Trip], minutes: float, seed: int = 0) -> float:
    """Writes a motion model and its past tracks into the site's folder, and returns the held-out loss."""
    deadline = time.monotonic() + 60 * minutes
    trainer = MotionTrainer(matcher, trips, seed)
    ensemble, loss = trainer.train(MotionArchitecture(), max(deadline - time.monotonic(), 30 * minutes))
    trainer.save(folder, ensemble)
    return loss


@torch.no_grad()
def _calibrate(members: list[MotionHiVAE], folds: list[MotionDataset]) -> None:
    """Scales the radii at each horizon so that they hold `COVERAGE` of the held-out moments."""
    ratios = []
    for member, fold in zip(members, folds):
        for batch, _ in fold.validation():
            paths = member.forecast(batch)[1]
            ratio = (paths[..., :2] - batch.moves[:, None]).norm(dim=3) / paths[..., 2]
            ratios.append(ratio.where(batch.is_seen[:, None], math.nan))
    scale = torch.cat(ratios).nanquantile(COVERAGE, 0).nan_to_num(1.0).clamp(0.5, 3)
    for member in members:
        member.calibration.copy_(scale[..., None])
