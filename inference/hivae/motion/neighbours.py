"""Nearest past tracks: the moments of a site's training tracks that are most like the present one, and where they led.

A moment's key is its position, its velocity, its heading over 1 s and 4 s, and where its track began. The nth nearest
of the other tracks' moments votes for its own goal with the weight exp(-n / k) / √(its track's moments), for a short
and a long reach k. The root keeps someone who dawdled from outvoting several who walked.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tomd.inference.arrays import Array
from tomd.inference.hivae.motion.state import SECOND, Motion, lengths
from tomd.inference.site.graph import report_damage

NEIGHBOURS, OWN = 48, 32  # moments that count; and so many more are fetched where some will be the track's own
REACHES = np.array([8.0, 30.0])
SLACK = 0.7  # a neighbour may be this much further than the true one, which makes the search several times quicker
COMPANIONS = 3.0  # seconds; tracks that begin together may be one group, and must not vouch for each other


class Votes(NamedTuple):
    """What the neighbours of some moments say."""

    shares: Array  # [moment, reach, goal]
    distance: Array  # [moment, reach]: how far the voters are, as a share of the site's size
    moves: Array  # [moment, horizon, 2]: their mean move, scaled to this moment's speed


@dataclass(frozen=True, eq=False)
class PastTracks:
    """Moments of the tracks that a site was trained on. They carry no id and no time of day."""

    size: float  # of the area that the tracks cover, in site metres
    speed: float  # their mean, in site metres a second
    # For each moment:
    keys: Array
    speeds: Array
    moves: Array  # [moment, horizon, 2]
    is_seen: Array  # [moment, horizon]
    track: Array
    # For each track:
    ends: Array  # [track, (first, last), 2]
    goals: Array  # the id of a place, or "" for somewhere unlisted
    training_id: str = ""

    def vote(self, motion: Motion, goals: Array, width: int, apart: tuple[Array, Array] | None = None) -> Votes:
        """`goals` is each track's column, out of `width`.

        In training, `apart` gives the times at which each past track and each moment's own track began. The track
        itself and its companions then have no vote.
        """
        count = min(NEIGHBOURS + (OWN if apart else 0), len(self.keys))
        distance, found = self._tree.query(keys(motion, self.size, self.speed), range(1, count + 1), SLACK)
        tracks = self.track[found]
        may_vote = np.abs(apart[0][tracks] - apart[1][:, None]) > COMPANIONS if apart else np.ones(found.shape, bool)
        rank = may_vote.cumsum(1)
        weights = (may_vote & (rank <= NEIGHBOURS))[:, None] * np.exp(-rank[:, None] / REACHES[:, None])

        votes = weights * self._weights[tracks][:, None]
        votes /= votes.sum(2, keepdims=True) + 1e-9
        cells = np.arange(votes.size // count).reshape(*votes.shape[:2], 1) * width + goals[tracks][:, None]
        shares = np.bincount(cells.ravel(), votes.ravel(), votes.size // count * width).reshape(len(found), -1, width)

        # Those who had already left count for little, since they show only where the site ends.
        pull = weights[:, -1, :, None] * (self.is_seen[found] + 0.05)
        ratio = ((motion.speed[:, SECOND, None] + self.speed / 2) / (self.speeds[found] + self.speed / 2)).clip(0.5, 2)
        moves = np.einsum("mnh,mnhx->mhx", (pull * ratio[..., None]).astype(np.float32), self.moves[found])
        return Votes(shares, (votes * distance[:, None]).sum(2) / self.size, moves / (pull.sum(1)[..., None] + 1e-9))

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez_compressed(file, **{field.name: getattr(self, field.name) for field in fields(self)})

    @classmethod
    def load(cls, path: Path) -> "PastTracks":
        with report_damage(path), np.load(path) as arrays:
            return cls(**{field.name: arrays[field.name][()] for field in fields(cls)})

    @cached_property
    def _tree(self) -> cKDTree:
        return cKDTree(self.keys, leafsize=32)

    @cached_property
    def _weights(self) -> Array:
        return np.asarray(np.bincount(self.track, minlength=len(self.goals)).clip(1) ** -0.5)


def keys(motion: Motion, size: float, speed: float) -> Array:
    """[moment, 10], in site metres, so that the nearest keys are the likest moments."""
    velocity = motion.velocity[:, [SECOND, SECOND + 2]]
    heading = velocity / (lengths(velocity)[..., None] + 0.3 * speed) * (size * np.array([[0.12], [0.06]]))
    return np.hstack([motion.xy, velocity[:, 0], heading.reshape(-1, 4), 0.25 * motion.start])
