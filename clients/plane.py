"""Measures distances on any kind of site, by laying its positions on a plane in metres."""

import math

from tomd.clients.messages import Goal, Position, Waypoint

METRES_PER_DEGREE = 111_195.0

Point = tuple[float, float]  # in the site's own coordinates: (lat, lon), or (x, y)


def point_of(where: Position | Waypoint | Goal) -> Point | None:
    """The coordinates that a message has. A goal in words has none."""
    first, second = (where.lat, where.lon) if where.x is None else (where.x, where.y)
    return None if first is None or second is None else (first, second)


class Plane:
    """The ground around one position of a site. A point on it is a complex number of metres."""

    def __init__(self, around: Position | Goal) -> None:
        self._metric = around.x is not None
        self._scale = (
            (1.0, 1.0)
            if self._metric
            else (METRES_PER_DEGREE, METRES_PER_DEGREE * math.cos(math.radians(around.lat or 0)))
        )

    def place(self, point: Point) -> complex:
        return complex(point[0] * self._scale[0], point[1] * self._scale[1])

    def position(self, at: complex, floor: str | None = None) -> Position:
        first, second = at.real / self._scale[0], at.imag / self._scale[1]
        return Position(x=first, y=second, floor=floor) if self._metric else Position(first, second)
