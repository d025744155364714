"""A site's coordinate frame: how the positions that users give map onto the plane that tomd works in.

Inside tomd, every position is a latitude and a longitude. On a geographic site they are the real ones. A site in metres
is laid out around latitude 0 and longitude 0, and magnified until it is about as large as a campus. So every distance
that tomd assumes, such as the radius of a stay or the accuracy of a fix, keeps its proportion to the site. Distances
inside tomd are therefore in *site metres*, which are real metres times `zoom`. Floors lie side by side, from west to
east.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from tomd.clients.messages import Event, Position
from tomd.inference.arrays import Array

METRES_PER_DEGREE = 111_195.0
CAMPUS_SIZE = 600.0  # site metres across
MAX_ZOOM = 32


class Frame(Struct, frozen=True, omit_defaults=True):
    """Converts positions at tomd's edges. The default is the frame of a geographic site, which changes nothing."""

    metric: bool = False
    origin: tuple[float, float] = (0.0, 0.0)  # the x and y of the site's centre
    zoom: float = 1.0
    floors: tuple[str, ...] = ()
    floor_pitch: float = 0.0  # real metres from one floor's centre to the next

    @classmethod
    def around(cls, xy: Array, floors: Sequence[str] = ()) -> "Frame":
        """The frame for a site in metres that covers these points, [point, (x, y)].

        The zoom is a power of two, so that a slightly different map of the same site gets the same one.
        """
        low, high = xy.min(0), xy.max(0)
        size = max(float(np.hypot(*(high - low))), 1.0)
        zoom = float(np.clip(2 ** round(math.log2(CAMPUS_SIZE / size)), 1, MAX_ZOOM))
        x, y = ((low + high) / 2).round().tolist()
        return cls(True, (x, y), zoom, tuple(floors), 2.0 * math.ceil(size) if floors else 0.0)

    def kept_for(self, xy: Array, floors: Sequence[str] = ()) -> "Frame":
        """This frame if it still suits a site that covers these points, and otherwise a new one.

        Stored habits and a trained model hold inside positions, so they last only as long as the frame does.
        """
        new, reach = Frame.around(xy, floors), float(np.abs(xy - self.origin).max())
        in_scale = (
            self.metric
            and 0.5 <= self.zoom / new.zoom <= 2
            and reach * self.zoom <= 2 * max(CAMPUS_SIZE, np.ptp(xy, axis=0).max())
        )
        same_floors = set(floors) == set(self.floors) and (not floors or reach < self.floor_pitch / 2)
        return self if in_scale and same_floors else new

    @property
    def axes(self) -> tuple[str, str]:
        """The names of the two coordinates that users see."""
        return ("x", "y") if self.metric else ("lat", "lon")

    def locate(self, event: Event) -> tuple[float, float] | None:
        """Where the event's fix lies inside tomd. None if it has no fix in this frame, or names an unknown floor."""
        if not self.metric:
            return None if event.lat is None or event.lon is None else (event.lat, event.lon)
        if event.x is None or event.y is None or (self.floors and event.floor not in self.floors):
            return None
        return self.to_latlon(event.x, event.y, str(event.floor))

    def to_latlon(self, x: float, y: float, floor: str = "") -> tuple[float, float]:
        """The inside position of a point of a site in metres."""
        east = x - self.origin[0] + (self.floors.index(floor) * self.floor_pitch if self.floors else 0)
        return (y - self.origin[1]) * self.zoom / METRES_PER_DEGREE, east * self.zoom / METRES_PER_DEGREE

    def position(self, lat: float, lon: float) -> Position:
        """An inside position as users see it."""
        if not self.metric:
            return Position(lat, lon)
        x, y, level = self._to_metres(lat, lon)
        return Position(None, None, round(float(x), 3), round(y, 3), self.floors[level] if self.floors else None)

    def columns(self, latlon: Array) -> list[list[Any]]:
        """The same as `position` for many points, [point, 2], as a list for each field of a `Position`."""
        nothing = [None] * len(latlon)
        if not self.metric:
            return [*latlon.round(7).T.tolist(), nothing, nothing, nothing]
        x, y, level = self._to_metres(*latlon.T)
        floors = [self.floors[n] for n in level.tolist()] if self.floors else nothing
        return [nothing, nothing, x.round(3).tolist(), y.round(3).tolist(), floors]

    def _to_metres(self, lat: Any, lon: Any) -> tuple[Any, Any, Any]:
        """The x, y and index of the floor of an inside position, or of arrays of them."""
        north, east = lat * METRES_PER_DEGREE / self.zoom, lon * METRES_PER_DEGREE / self.zoom
        level = np.rint(east / self.floor_pitch).clip(0, len(self.floors) - 1).astype(int) if self.floors else 0
        return east - level * self.floor_pitch + self.origin[0], north + self.origin[1], level
