"""The simple rivals on a people tracker's tracks: constant velocity, and nearest past tracks."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import cKDTree
from scipy.special import softmax

from tomd.export.evaluation.motion_scores import HORIZONS, Guesses
from tomd.export.training.motion.examples import INDEX_INTERVAL, LabelledTrack
from tomd.inference.arrays import Array
from tomd.inference.hivae.motion.state import SECOND, Future, Motion, lengths
from tomd.inference.site.matching import MapMatcher

NEIGHBOURS, SMOOTHING = 40, 0.05
CONCENTRATION = 8.0  # of a walker's heading about the bearing of the goal


def constant_velocity(motion: Motion, matcher: MapMatcher) -> Guesses:
    """People go on as they did in the last second, and their goal is a place that lies that way."""
    velocity, offsets = motion.velocity[:, SECOND], matcher.site.centres - motion.xy[:, None]
    cosines = (offsets * velocity[:, None]).sum(2) / (lengths(offsets) * lengths(velocity)[:, None] + 1e-9)
    p = softmax(CONCENTRATION * np.pad(cosines, ((0, 0), (0, 1)), constant_values=0.7), 1)
    return Guesses(p, motion.xy[:, None] + velocity[:, None] * HORIZONS[:, None])


class NearestPastTracks:
    """The past moments that are nearest in position, velocity and origin vote for goals, and give their median move."""

    def __init__(self, tracks: Sequence[LabelledTrack], matcher: MapMatcher) -> None:
        rows = [np.unique(track.t // INDEX_INTERVAL, return_index=True)[1] for track in tracks]
        motion = Motion.join([Motion.of(t, xy, own) for (t, xy, _), own in zip(tracks, rows)])
        self._moves = Future.join([Future.of(t, xy, own, HORIZONS) for (t, xy, _), own in zip(tracks, rows)]).moves
        goals = [matcher.columns.get(track.goal, matcher.unlisted) for track in tracks]
        self._goals, self._width = np.repeat(goals, list(map(len, rows))), matcher.unlisted + 1
        self._tree = cKDTree(_keys(motion))

    def guess(self, motion: Motion) -> Guesses:
        found = self._tree.query(_keys(motion), range(1, min(NEIGHBOURS, self._tree.n) + 1))[1]
        votes = np.array([np.bincount(goals, minlength=self._width) for goals in self._goals[found]]) + SMOOTHING
        return Guesses(votes / votes.sum(1, keepdims=True), motion.xy[:, None] + np.median(self._moves[found], 1))


def _keys(motion: Motion) -> Array:
    return np.hstack([motion.xy, 3 * motion.velocity[:, SECOND], 0.3 * motion.start])
