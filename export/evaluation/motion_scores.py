"""Scores goals and paths on a people tracker's tracks, at fixed fractions of each track."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from tomd.export.training.motion.examples import LabelledTrack
from tomd.inference.arrays import Array
from tomd.inference.hivae.motion.state import Future, Motion, lengths
from tomd.inference.scores import FRACTIONS, Scores, at_fractions, outcomes, summarise
from tomd.inference.site.graph import Site
from tomd.inference.site.matching import MapMatcher

HORIZONS = np.array([1.0, 2.0, 4.8, 8.0])


class ScoredMoments(NamedTuple):
    """The moments at which some tracks are scored, track by track, and what followed each."""

    motion: Motion
    future: Future
    goals: Array  # [track]: the column of the true goal

    @classmethod
    def of(cls, tracks: Sequence[LabelledTrack], matcher: MapMatcher) -> "ScoredMoments":
        return cls(
            Motion.join([Motion.of(t, xy, at_fractions(len(t))) for t, xy, _ in tracks]),
            Future.join([Future.of(t, xy, at_fractions(len(t)), HORIZONS) for t, xy, _ in tracks]),
            np.array([matcher.columns.get(track.goal, matcher.unlisted) for track in tracks]),
        )


class Guesses(NamedTuple):
    """What one model says at some moments, in site metres."""

    p: Array  # [moment, goal]
    xy: Array  # [moment, horizon, 2]
    radius: Array | None = None


class PathScores(Struct):
    """One model's paths at each of HORIZONS, over the moments whose track lasts so long. With no such moment, None."""

    miss: list[float | None]  # the mean, in metres
    inside: list[float | None]  # the share within the radius


class MotionScores(NamedTuple):
    """All that is measured of one model."""

    outcomes: Array
    goals: Scores
    paths: PathScores


def score(guesses: Guesses, moments: ScoredMoments, site: Site) -> MotionScores:
    def means(values: Array) -> list[float | None]:
        seen = [column[is_seen] for column, is_seen in zip(values.T, moments.future.is_seen.T)]
        return [round(float(each.mean()), 4) if len(each) else None for each in seen]

    miss = lengths(guesses.xy - moments.motion.xy[:, None] - moments.future.moves)
    inside = [None] * len(HORIZONS) if guesses.radius is None else means(miss <= guesses.radius)
    results = outcomes(guesses.p.reshape(len(moments.goals), len(FRACTIONS), -1), moments.goals)
    return MotionScores(results, summarise(results), PathScores(means(miss / site.frame.zoom), list(inside)))
