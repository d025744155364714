"""Which of an agent's past trips came this way.

Past routes are compared by position and heading, not by graph node, so a shortcut that the map lacks counts too.
Their strides are sorted by band of latitude and then eastward, which makes a neighbourhood two slices.
"""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.memory import MAX_ROUTES, MICRO, ROUTE_SPACING, Memory
from tomd.inference.site import Projection

BAND = 64  # metres, and the width of the neighbourhood
SAME_PATH = 14.0  # metres to one side
_HALF_WORLD = 2**15  # metres; shifts coordinates into 16 bits
_STRIDE = np.dtype([("north", "i2"), ("east", "i2"), ("to_north", "i1"), ("to_east", "i1"), ("route", "i2")])


class Routes:
    def __init__(self, memory: Memory, projection: Projection) -> None:
        sizes = memory.trips["points"][-MAX_ROUTES:]
        route = np.repeat(np.arange(len(sizes), dtype=np.int16), sizes)
        north, east = (
            ((degrees - centre * MICRO) * (scale / MICRO)).astype(np.float32)
            for degrees, centre, scale in zip(memory.routes.T, projection.centre, projection.scale)
        )
        to_north, to_east = np.diff(north), np.diff(east)
        north, east = north[:-1] + to_north / 2, east[:-1] + to_east / 2
        # A route's last point starts no stride, and what lies off the index was remembered on another site.
        real = (route[1:] == route[:-1]) & (np.maximum(np.abs(north), np.abs(east)) < _HALF_WORLD - 2 * BAND)
        north, east, to_unit = north * real, east * real, 127 / (np.sqrt(to_north**2 + to_east**2) + 1e-3)
        strides = np.empty(len(real), _STRIDE)
        for name, values in zip(_STRIDE.fields or (), (north, east, to_north * to_unit, to_east * to_unit, route[1:])):
            strides[name] = np.rint(values)
        keys = _keys(north, east)[real]
        order = np.argsort(keys)
        self._keys = memoryview(keys[order])
        self._strides = strides.view(np.int64)[real][order].tobytes()

    def near(self, key: int) -> bytes:
        keys, strides, size, above = self._keys, self._strides, _STRIDE.itemsize, key + (1 << 16)
        return (
            strides[bisect_left(keys, key) * size : bisect_left(keys, key + BAND) * size]
            + strides[bisect_left(keys, above) * size : bisect_left(keys, above + BAND) * size]
        )


def passing(routes: Sequence[Routes], xy: Array, heading: Array) -> tuple[Array, Array, Array]:
    """The past routes that come near each agent: the agent's row, the route, and how surely it passed here.

    That is about 1 in all for a route that went the same way, and about -1 for one that went the other.
    """
    found = [own.near(key) for own, key in zip(routes, _keys(*(xy.T - BAND // 2)).tolist())]
    agent = np.repeat(np.arange(len(found)), [len(chunk) // _STRIDE.itemsize for chunk in found])
    strides = np.frombuffer(b"".join(found), _STRIDE)
    own = np.vstack([xy.T, heading.T]).astype(np.float32).take(agent, 1)
    north, east = strides["north"] - own[0], strides["east"] - own[1]
    to_north, to_east = strides["to_north"] / np.float32(127), strides["to_east"] / np.float32(127)

    # The triangle along the route sums to one over its evenly spaced strides.
    along = np.maximum(1 - np.abs(north * to_north + east * to_east) / ROUTE_SPACING, 0)
    beside = np.exp(np.square(north * to_east - east * to_north) * (-0.5 / SAME_PATH**2))
    return agent, strides["route"], along * beside * (own[2] * to_north + own[3] * to_east)


def _keys(north: Array, east: Array) -> Array:
    row, column = (np.clip(axis + _HALF_WORLD, 0, 2**16 - 1).astype(np.uint32) for axis in (north, east))
    return np.asarray(row // BAND << 16 | column)
