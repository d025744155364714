"""Which of an agent's past trips came this way.

Past routes are compared by position and heading, not by graph node, so a shortcut that the map lacks counts too.
Their points are sorted by band of latitude and then eastward, which makes a neighbourhood two slices.
"""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.memory import ROUTE_SPACING

BAND = 64  # metres, and the width of the neighbourhood
SAME_PATH = 14.0  # metres to one side
_HALF_WORLD = 2**15  # metres; shifts coordinates into 16 bits
_FIELDS = 8  # of 16 bits: north, east, heading north, heading east, goal, source, weight, weight from here
_ONE = 2**14  # fixed point


class Routes:
    def __init__(self, xy: Array, sizes: Array, goals: Array, sources: Array, weights: Array, here: Array) -> None:
        """`xy` holds the routes end to end. The other arrays have one entry for each trip."""
        trip = np.repeat(np.arange(len(sizes)), sizes)
        strides = np.diff(xy, axis=0)
        lengths = np.hypot(*strides.T)
        middles = xy[:-1] + strides / 2
        # A trip's last point starts no stride, and what lies off the index was remembered on another site.
        kept = np.flatnonzero((trip[1:] == trip[:-1]) & (np.hypot(*middles.T) < _HALF_WORLD - 2 * BAND))
        north, east = (middles[kept] + _HALF_WORLD).astype(np.uint32).T
        keys = north // BAND << 16 | east
        order = np.argsort(keys)
        kept = kept[order]
        points = np.empty((len(kept), _FIELDS), np.int16)
        points[:, :2] = np.round(middles[kept])
        points[:, 2:4] = strides[kept] * (_ONE / np.maximum(lengths[kept, None], 1e-6))
        points[:, 4:] = np.column_stack([goals, sources, weights * _ONE, here * _ONE]).astype(np.int16)[trip[kept]]
        self._keys = memoryview(keys[order])
        self._points = points.tobytes()

    def near(self, key: int) -> bytes:
        keys, points, size, above = self._keys, self._points, 2 * _FIELDS, key + (1 << 16)
        return (
            points[bisect_left(keys, key) * size : bisect_left(keys, key + BAND) * size]
            + points[bisect_left(keys, above) * size : bisect_left(keys, above + BAND) * size]
        )


def count_passing(routes: Sequence[Routes], xy: Array, heading: Array, width: int) -> Array:
    """[agent, 3, goal]: past trips that passed this way to each goal, those of them that also began where this trip
    did, and trips that passed the other way coming from each goal."""
    north, east = (xy + (_HALF_WORLD - BAND // 2)).astype(np.int64).T
    found = [own.near(key) for own, key in zip(routes, (north // BAND << 16 | east).tolist())]
    agent = np.repeat(np.arange(len(found)), [len(chunk) // (2 * _FIELDS) for chunk in found])
    points = np.frombuffer(b"".join(found), np.int16).reshape(-1, _FIELDS).T
    north, east, to_north, to_east = points[:4].astype(np.float32)
    goal, source, weight, here = points[4:]
    own = np.hstack([xy, heading]).astype(np.float32).take(agent, 0).T
    north, east, to_north, to_east = north - own[0], east - own[1], to_north / _ONE, to_east / _ONE

    # The triangle along the route sums to one over a trip's evenly spaced points.
    ahead = np.maximum(1 - np.abs(north * to_north + east * to_east) / ROUTE_SPACING, 0)
    passing = ahead * np.exp(np.square(north * to_east - east * to_north) * (-0.5 / SAME_PATH**2)) / _ONE
    agreement = own[2] * to_north + own[3] * to_east
    passing *= np.square(agreement)
    onward = passing * (agreement > 0)
    rows, size = agent * width, len(found) * width
    counts = [
        np.bincount(rows + goal, onward * weight, size),
        np.bincount(rows + goal, onward * here, size),
        np.bincount(rows + source, (passing - onward) * weight, size),
    ]
    return np.array(counts, np.float32).reshape(3, -1, width).swapaxes(0, 1)
