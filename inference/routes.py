"""Which of an agent's past trips came this way.

Past routes are compared by position and heading, not by graph node, so a shortcut that the map lacks counts too.
Their strides are sorted by band of latitude and then eastward, which makes a neighbourhood two slices.
"""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.memory import MICRO, ROUTE_SPACING, Memory
from tomd.inference.site import Projection

BAND = 64  # metres, and the width of the neighbourhood
SAME_PATH = 11.0  # metres to one side
_HALF_WORLD = 2**15  # metres; shifts coordinates into 16 bits
_ONE = 255  # a weight, in a byte

# A trip walked one way: where it leads, its weight, and its weight if it had to begin where the open trip did.
_WAY = np.dtype([("goal", "u2"), ("weight", "u1"), ("from_here", "u1")])
_STRIDE = np.dtype([("north", "i2"), ("east", "i2"), ("to_north", "i2"), ("to_east", "i2"), ("ways", "u4", 2)])


class Routes:
    def __init__(self, memory: Memory, projection: Projection, goals: Array, weights: Array, from_here: Array) -> None:
        """`goals` and `from_here` are [2, trip]: for each trip as it was walked, and as if it were walked back."""
        ways = np.empty((len(weights), 2), _WAY)
        ways["goal"], ways["weight"], ways["from_here"] = goals.T, weights[:, None] * _ONE, from_here.T * _ONE
        trip = np.repeat(np.arange(len(weights)), memory.trips["points"])
        north, east = (
            ((degrees - centre * MICRO) * (scale / MICRO)).astype(np.float32)
            for degrees, centre, scale in zip(memory.routes.T, projection.centre, projection.scale)
        )
        to_north, to_east = np.diff(north), np.diff(east)
        north, east = north[:-1] + to_north / 2, east[:-1] + to_east / 2
        # A route's last point starts no stride, and what lies off the index was remembered on another site.
        real = (trip[1:] == trip[:-1]) & (np.maximum(np.abs(north), np.abs(east)) < _HALF_WORLD - 2 * BAND)
        keys = _keys(north, east)
        order = np.flatnonzero(real)[np.argsort(keys[real])]
        to_unit = _ONE / (np.sqrt(to_north**2 + to_east**2) + 1e-3)
        strides = np.empty(len(order), _STRIDE)
        for name, values in zip(_STRIDE.names or (), (north, east, to_north * to_unit, to_east * to_unit)):
            strides[name] = np.rint(values[order])
        strides["ways"] = ways.view("u4").take(trip[order], 0)
        self._keys, self._strides = keys[order].data, strides.tobytes()

    def near(self, key: int) -> bytes:
        keys, strides, size, above = self._keys, self._strides, _STRIDE.itemsize, key + (1 << 16)
        return (
            strides[bisect_left(keys, key) * size : bisect_left(keys, key + BAND) * size]
            + strides[bisect_left(keys, above) * size : bisect_left(keys, above + BAND) * size]
        )


def count_passing(routes: Sequence[Routes], xy: Array, heading: Array, width: int) -> Array:
    """[agent, 4, goal]: past trips that passed this way to each goal, and those of them that began where this one did;
    then the same for trips that passed the other way, coming from each goal."""
    found = [own.near(key) for own, key in zip(routes, _keys(*(xy.T - BAND // 2)).tolist())]
    agent = np.repeat(np.arange(len(found)), [len(chunk) // _STRIDE.itemsize for chunk in found])
    strides = np.frombuffer(b"".join(found), _STRIDE)
    own = np.vstack([xy.T, heading.T]).astype(np.float32).take(agent, 1)
    north, east = strides["north"] - own[0], strides["east"] - own[1]
    to_north, to_east = strides["to_north"] / np.float32(_ONE), strides["to_east"] / np.float32(_ONE)

    # The triangle along a route sums to one over its evenly spaced strides.
    along = np.maximum(1 - np.abs(north * to_north + east * to_east) / ROUTE_SPACING, 0)
    beside = np.exp(np.square(north * to_east - east * to_north) * (-0.5 / SAME_PATH**2))
    agreement = own[2] * to_north + own[3] * to_east
    passing, back = along * beside * np.abs(agreement) / _ONE, agreement < 0
    ways = np.where(back, strides["ways"][:, 1], strides["ways"][:, 0]).view(_WAY)
    cell, cells = (agent * 2 + back) * width + ways["goal"], len(found) * 2 * width
    counts = [np.bincount(cell, passing * ways[name], cells).reshape(-1, width) for name in ("weight", "from_here")]
    return np.stack(counts, 1).reshape(len(found), 4, width)


def _keys(north: Array, east: Array) -> Array:
    row, column = (np.clip(axis + _HALF_WORLD, 0, 2**16 - 1).astype(np.uint32) for axis in (north, east))
    return np.asarray(row // BAND << 16 | column)
