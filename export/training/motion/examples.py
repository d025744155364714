"""Turns tracks into training examples for the motion model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from more_itertools import chunked
from torch import Tensor

from tomd.inference.arrays import Array
from tomd.inference.files.tracks import Trip
from tomd.inference.hivae.motion.features import MotionFeatures
from tomd.inference.hivae.motion.neighbours import PastTracks, keys
from tomd.inference.hivae.motion.state import SECOND, Future, Motion
from tomd.inference.tracking.trips import TripSegmenter

MOMENTS = 10  # of each copy of a track
INDEX_INTERVAL = 0.33  # the least seconds between two moments of one track that may vote
SPEED_SPREAD, SHIFT = 0.2, 0.006  # of an altered copy: in the log of its speed, and as a share of the site's size
BATCH = 256


class LabelledTrack(NamedTuple):
    """A track as arrays, in site metres, with the id of the place that it led to, or ""."""

    t: Array
    xy: Array
    goal: str

    @classmethod
    def of(cls, trip: Trip, segmenter: TripSegmenter) -> "LabelledTrack":
        t = np.array([step.t for step in trip.steps])
        return cls(t, segmenter.matcher.metres(trip.steps), trip.destination(segmenter) or "")

    def altered(self, size: float, rng: np.random.Generator) -> "LabelledTrack":
        """The same way, walked at another speed and a little to one side."""
        shift, tilt = rng.normal(0, SHIFT * size, (2, 2))
        xy = self.xy + shift + np.linspace(-1, 1, len(self.t))[:, None] * tilt
        return LabelledTrack(self.t[0] + (self.t - self.t[0]) * rng.lognormal(0, SPEED_SPREAD), xy, self.goal)


class MotionBatch(NamedTuple):
    """Examples, one to a row. The first five tensors are those of `MotionInputs`."""

    context: Tensor
    evidence: Tensor
    velocities: Tensor
    voted: Tensor
    toward: Tensor
    goal: Tensor
    moves: Tensor  # [example, horizon, 2], in seconds at the site's mean speed
    is_seen: Tensor
    track: Tensor
    is_altered: Tensor

    def select(self, rows: Tensor) -> "MotionBatch":
        return MotionBatch(*(each[rows] for each in self))

    def to(self, device: torch.device) -> "MotionBatch":
        return MotionBatch(*(each.to(device) for each in self))


@dataclass(frozen=True)
class MotionDataset:
    """Examples, with the rows to train on and those held out for validation."""

    examples: MotionBatch
    training: Tensor
    held_out: Tensor

    @classmethod
    def fold(cls, examples: MotionBatch, number: int, folds: int) -> "MotionDataset":
        """Holds out one of several runs of consecutive tracks, so that companions fall on the same side."""
        tracks = int(examples.track.max()) + 1
        folds = min(folds, tracks)
        is_held = examples.track * folds // tracks == number % folds
        held_out = (is_held & ~examples.is_altered).nonzero()[:, 0]
        return cls(examples, (~is_held).nonzero()[:, 0], held_out[:: len(held_out) // 4_000 + 1])

    def sample(self) -> MotionBatch:
        return self.examples.select(self.training[torch.randint(len(self.training), (BATCH,))])

    def validation(self) -> list[tuple[MotionBatch, int]]:
        return [(self.examples.select(rows), len(rows)) for rows in self.held_out.split(2_048)]


def index_tracks(tracks: Sequence[LabelledTrack], most: int) -> PastTracks:
    """About `most` moments that will vote, at the most. Many tracks, or long ones, are each sampled more thinly."""
    interval = max(INDEX_INTERVAL, sum(each.t[-1] - each.t[0] for each in tracks) / most)
    rows = [np.unique((each.t - each.t[0] + 0.01) // interval, return_index=True)[1] for each in tracks]
    motion = Motion.join([Motion.of(each.t, each.xy, own) for each, own in zip(tracks, rows)])
    future = Future.join([Future.of(each.t, each.xy, own) for each, own in zip(tracks, rows)])
    track, speeds = np.repeat(np.arange(len(tracks)), list(map(len, rows))), motion.speed[:, SECOND]
    size = max(float(np.hypot(*np.ptp(motion.xy, axis=0))), 1.0)
    speed = max(float((np.bincount(track, speeds) / np.bincount(track)).mean()), size / 1_000)
    ends, goals = np.array([each.xy[[0, -1]] for each in tracks]), np.array([each.goal for each in tracks])
    single = (each.astype(np.float32) for each in (keys(motion, size, speed), speeds, future.moves))
    return PastTracks(size, speed, *single, future.is_seen, track, ends, goals)  # type: ignore[call-arg, arg-type]


def make_examples(
    tracks: Sequence[LabelledTrack],
    features: MotionFeatures,
    columns: dict[str, int],
    copies: int,
    rng: np.random.Generator,
    indexed: bool = True,
) -> MotionBatch:
    """Examples from each track and from `copies` altered copies of it. Every track weighs the same.

    `indexed` says that these are the very tracks that vote, so that each must be kept from voting for itself.
    """
    past, began, parts = features.past, np.array([each.t[0] for each in tracks]), []
    versions = ((n, copy) for n in range(len(tracks)) for copy in range(copies + 1))
    for chunk in chunked(versions, 400):
        walks = [tracks[n].altered(past.size, rng) if copy else tracks[n] for n, copy in chunk]
        rows = [((np.arange(MOMENTS) + rng.random(MOMENTS)) / MOMENTS * len(each.t)).astype(int) for each in walks]
        motion = Motion.join([Motion.of(each.t, each.xy, own) for each, own in zip(walks, rows)])
        future = Future.join([Future.of(each.t, each.xy, own) for each, own in zip(walks, rows)])
        track, copy = np.repeat(chunk, MOMENTS, 0).T
        inputs = features.extract(motion, (began, began[track]), track) if indexed else features.extract(motion)
        goals = np.repeat([columns.get(each.goal, len(columns)) for each in walks], MOMENTS)
        moves = (future.moves / past.speed).astype(np.float32)
        inputs = inputs._replace(evidence=inputs.evidence.astype(np.float16))
        parts.append((*inputs, goals, moves, future.is_seen, track, copy > 0))
    return MotionBatch(*(torch.from_numpy(np.concatenate(each)) for each in zip(*parts)))
