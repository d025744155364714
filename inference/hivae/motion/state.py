"""How someone is moving at one moment of a track, and what they did next."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tomd.inference.arrays import Array

LAGS = np.array([0.4, 1.0, 2.0, 4.0, 8.0])  # seconds over which velocities are taken
HORIZONS = np.array([0.4, 1.0, 2.0, 3.2, 4.8, 8.0, 12.0, 20.0])  # seconds ahead that the network predicts
SECOND = 1  # the index of the lag of one second


class Motion(NamedTuple):
    """Some moments, one to a row. Positions are site metres north and east."""

    xy: Array  # [moment, 2]
    start: Array  # [moment, 2]: where the track began
    age: Array  # [moment]: seconds since then
    velocity: Array  # [moment, lag, 2]

    @classmethod
    def of(cls, t: Array, xy: Array, rows: Array, firsts: Array | None = None) -> "Motion":
        """The moments at some `rows` of a track. No row looks at a later one.

        Several tracks may lie end to end in time. `firsts` then gives the row at which each moment's own track begins.
        """
        now, firsts = t[rows], np.zeros_like(rows) if firsts is None else firsts
        since = np.maximum(now[:, None] - LAGS, t[firsts, None])
        velocity = (xy[rows, None] - positions_at(since, t, xy)) / np.maximum(now[:, None] - since, 0.1)[..., None]
        return cls(xy[rows], xy[firsts], now - t[firsts], velocity)

    @classmethod
    def join(cls, parts: Sequence["Motion"]) -> "Motion":
        return cls(*map(np.concatenate, zip(*parts)))

    @property
    def speed(self) -> Array:
        """[moment, lag]"""
        return lengths(self.velocity)


class Future(NamedTuple):
    """Where some moments led, at each of `HORIZONS`."""

    moves: Array  # [moment, horizon, 2]; a track that has ended stays at its last point
    is_seen: Array  # [moment, horizon]: whether the track lasted so long

    @classmethod
    def of(cls, t: Array, xy: Array, rows: Array, horizons: Array = HORIZONS) -> "Future":
        later = t[rows, None] + horizons
        return cls(positions_at(later, t, xy) - xy[rows, None], later <= t[-1])

    @classmethod
    def join(cls, parts: Sequence["Future"]) -> "Future":
        return cls(*map(np.concatenate, zip(*parts)))


def positions_at(times: Array, t: Array, xy: Array) -> Array:
    """A track's positions at some times, as [*times.shape, 2], interpolated between its rows."""
    points = np.interp(times, t, xy[:, 0] + 1j * xy[:, 1])
    return np.asarray(points).view(float).reshape(*times.shape, 2)


def lengths(vectors: Array) -> Array:
    return np.asarray(np.hypot(vectors[..., 0], vectors[..., 1]))
