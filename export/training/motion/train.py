"""Trains a site's motion model on a people tracker's tracks, or on simulated ones if there are none."""

import math
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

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
from tomd.export.training.motion.network import COVERAGE, MotionArchitecture, MotionEnsemble, MotionHiVAE, votes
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
FOLDS, COPIES = 8, 8  # parts that the tracks are split into, and altered copies of each track at the most
USUAL_VOTE_WEIGHT = 0.35  # counts for as much as `TRIAL_TRACKS` held-out tracks
EXAMPLES, CELLS = 300_000, 6_000_000  # at most, and the same times the goals; these bound memory
SIMULATED_TRACKS, FEW_TRACKS = 2_000, 10
INDEXED = 60_000  # moments that may vote
OF_THE_CROWD = frozenset({*VOTE_CONTEXT, *VOTE_FEATURES, *PLACE_FEATURES[1:], "start_north", "start_east"})
SIMULATED_SHARES = (0.0, 0.25, 0.5)  # of the batches; the one with the least held-out real loss is used
TRIAL_TRACKS = 300


class MotionTrainer:
    """Holds a site's examples, and trains ensembles on them."""

    def __init__(self, matcher: MapMatcher, trips: Sequence[Trip], seed: int = 0, copies: int = COPIES) -> None:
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
        if is_enough and len(tracks) > most:
            print(f"training on the latest {most} of the {len(tracks)} tracks, to bound memory", file=sys.stderr)
        tracks = tracks[-most:]
        past = index_tracks(tracks, INDEXED if is_enough else len(tracks))
        self.features, self.tracks = MotionFeatures(matcher, past), len(tracks)
        self._examples = self._make(tracks, min(copies, most // len(tracks) - 1), indexed=True)
        self._simulated = self._make(simulated[: most // 4], 0, indexed=False) if is_enough else None
        self.simulated_share = 0.0

    def train(self, shape: MotionArchitecture, seconds: float, label: str = "training") -> tuple[MotionEnsemble, float]:
        """The ensemble, and its members' mean held-out loss.

        Each of `SIMULATED_SHARES` is tried on as many folds as hold `TRIAL_TRACKS` out. The best one trains the rest.
        """
        shape, deadline = replace(shape, without=shape.without | self._hidden), time.monotonic() + seconds
        steps = int(np.clip(10 * self.tracks**0.8, 500, 8_000))  # on real tracks
        folds = [
            MotionDataset.fold(self._examples, -1 - n * FOLDS // shape.members, FOLDS) for n in range(shape.members)
        ]
        simulated = self._simulated and MotionDataset.fold(self._simulated, 0, FOLDS)
        shares = SIMULATED_SHARES if simulated and shape.simulated_share is None else (shape.simulated_share or 0.0,)
        tried = min(math.ceil(TRIAL_TRACKS * FOLDS / self.tracks), shape.members)
        to_come = count(len(shares) * tried + shape.members - tried, -1)

        def member(number: int, share: float) -> tuple[float, MotionHiVAE]:
            model, rows = MotionHiVAE(shape), folds[number].training
            model.prepare(self._examples.select(rows[:: len(rows) // 5_000 + 1]))
            allowed = max(deadline - time.monotonic(), seconds / 20) / next(to_come)
            schedule = Schedule(round(steps / (1 - share)), allowed, decay=0.1)
            title = f"{label} {number + 1} of {shape.members}" + (f", {share:.0%} simulated" if simulated else "")
            return fit(model, folds[number], schedule, title, (simulated, share) if simulated else None), model

        trials = {share: [member(number, share) for number in range(tried)] for share in shares}
        self.simulated_share = best = min(shares, key=lambda share: sum(loss for loss, _ in trials[share]))
        losses, members = zip(*trials[best], *(member(number, best) for number in range(tried, shape.members)))
        return _calibrated(list(members), folds), float(np.mean(losses))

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
def _calibrated(members: list[MotionHiVAE], folds: list[MotionDataset]) -> MotionEnsemble:
    """The ensemble, with its vote weight and the scales of its radii fitted on what each member was not trained on."""
    ensemble = MotionEnsemble(members).eval()
    tracks = sum(len(fold.examples.track[fold.held_out].unique()) for fold in folds)

    def held_out() -> Iterator[tuple[MotionBatch, Tensor, Tensor]]:
        for member, fold in zip(members, folds):
            alone = MotionEnsemble([member]).eval()
            alone.vote_weight = ensemble.vote_weight
            for batch, _ in fold.validation():
                p, paths, _ = alone(*(each.float() for each in batch[: len(MotionInputs._fields)]))
                yield batch, p, paths

    if members[0].has_votes:
        pairs = [(votes(batch.evidence.float()) - p, one_hot(batch.goal, p.shape[1]) - p) for batch, p, _ in held_out()]
        change, error = map(torch.cat, zip(*pairs))
        fitted = ((change * error).sum() / (change.square().sum() + 1e-9)).clamp(0, 1)
        ensemble.vote_weight = (tracks * fitted + TRIAL_TRACKS * USUAL_VOTE_WEIGHT) / (tracks + TRIAL_TRACKS)
    ratios = []
    for batch, _, paths in held_out():
        paths = torch.stack([paths[torch.arange(len(paths)), batch.goal], paths[:, -1]], 1)
        ratio = (paths[..., :2] - batch.moves[:, None]).norm(dim=3) / paths[..., 2]
        ratios.append(ratio.where(batch.is_seen[:, None], math.nan))
    # These tracks also chose the weights, so they flatter. A margin of one standard error allows for that.
    coverage = min(COVERAGE + math.sqrt(COVERAGE * (1 - COVERAGE) / tracks), 0.97)
    ensemble.calibration = torch.cat(ratios).nanquantile(coverage, 0).nan_to_num(1.0).clamp(0.5, 3)
    return ensemble
