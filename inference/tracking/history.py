"""`TripHistory`, the packed record of one agent's finished trips, from which its habits are counted.

It holds place ids and coordinates, and nothing of the graph or the model, so it stays valid when either changes.

`packed_trips` is an array of `PAST_TRIP`, with a row for each trip in time order:

    began, ended   Unix seconds
    start          latitude and longitude, in millionths of a degree
    goal           an index into `goals`
    pace           metres a second
    strides        how many rows of `packed_strides` are this trip's; 0 once its route has been dropped
    unit           millionths of a degree in one unit of those strides
    low, high      the corners of the box around the route, in units from the start

`packed_strides` is int8 [stride, 2]: the routes of all trips, end to end. A stride is a move north and east of up to
about `ROUTE_SPACING` metres, or longer on a very long trip. So a trip's route is

    point[k] = start + unit · (stride[1] + … + stride[k])
"""

import sys

import numpy as np
from msgspec import Struct, field

from tomd.inference.arrays import Array
from tomd.inference.site.graph import Projection
from tomd.inference.site.matching import MapMatcher
from tomd.inference.site.steps import Step
from tomd.inference.tracking.trips import Arrival

MAX_TRIPS = 1_000
MAX_ROUTES = 250  # only the latest trips keep their routes
MAX_ROUTE_POINTS = 200
ROUTE_SPACING = 20.0  # metres
MICRO = 1e6  # coordinates are stored in millionths of a degree

PAST_TRIP = np.dtype(
    [
        *(("began", "<f8"), ("ended", "<f8"), ("start", "<i4", 2), ("goal", "<u2"), ("pace", "<f4")),
        # A route is strides from the start, each a byte north and a byte east, in a unit of so many millionths.
        *(("strides", "<u2"), ("unit", "<u2"), ("low", "<i2", 2), ("high", "<i2", 2)),
    ]
)


class TripHistory(Struct, frozen=True, gc=False):
    """One agent's finished trips. It is never changed in place, so an open trip can keep the one that it began with."""

    goals: list[str | None] = field(default_factory=list)  # what `goal` indexes; None is somewhere unlisted
    packed_trips: bytes = b""
    packed_strides: bytes = b""

    def __post_init__(self) -> None:
        self.goals[:] = [goal and sys.intern(goal) for goal in self.goals]  # every agent names the same few places

    @property
    def trips(self) -> Array:
        return np.frombuffer(self.packed_trips, PAST_TRIP)

    def columns(self, matcher: MapMatcher) -> Array:
        """Each trip's goal on this site. A place that has been removed counts as unlisted."""
        known = np.array([matcher.columns.get(goal or "", matcher.unlisted) for goal in self.goals], np.intp)
        return np.asarray(known[self.trips["goal"]])

    def learn(self, arrival: Arrival, projection: Projection) -> "TripHistory":
        """Returns this history with one more trip."""
        first, last, (route, metres) = arrival.steps[0], arrival.steps[-1], _resample(arrival.steps, projection)
        start, unit = np.rint(route[0] * MICRO), int(np.abs(np.diff(route, axis=0)).max() * MICRO / 125) + 1
        points = np.rint((route[1:] * MICRO - start) / unit)
        strides, pace = np.diff(points, axis=0, prepend=0).astype(np.int8), metres / max(last.t - first.t, 1e-3)
        row = first.t, last.t, start, 0, pace, len(strides), unit, points.min(0), points.max(0)
        return self._with(np.array([row], PAST_TRIP), arrival.place, strides.tobytes())

    def merged(self, other: "TripHistory") -> "TripHistory":
        """Returns this history with the trips of another."""
        history, trips, at = self, other.trips, 0
        for n, (goal, size) in enumerate(zip(trips["goal"].tolist(), (2 * trips["strides"]).tolist())):
            history = history._with(trips[n : n + 1], other.goals[goal], other.packed_strides[at : at + size])
            at += size
        return history

    def _with(self, row: Array, place: str | None, strides: bytes) -> "TripHistory":
        """Inserts a trip in time order. One that overlaps a known trip in time is a duplicate, and is left out."""
        trips, began, ended = self.trips, row["began"][0], row["ended"][0]
        index = int(np.searchsorted(trips["began"], began, "right"))
        repeats = index > 0 and trips["began"][index - 1] == began and trips["ended"][index - 1] == ended
        if repeats or ((trips["began"] < ended) & (trips["ended"] > began)).any():
            return self
        goals = self.goals if place in self.goals else [*self.goals, place]
        trips, at = np.insert(trips, index, row), 2 * int(trips["strides"][:index].sum())
        trips["goal"][index] = goals.index(place)
        packed = self.packed_strides[:at] + strides + self.packed_strides[at:]
        dropped = 2 * int(trips["strides"][:-MAX_ROUTES].sum())
        trips["strides"][:-MAX_ROUTES] = 0
        return TripHistory(goals, trips[-MAX_TRIPS:].tobytes(), packed[dropped:])


def _resample(steps: list[Step], projection: Projection) -> tuple[Array, float]:
    """Evenly spaced points along the steps, and the length of the line through those points."""
    latlon = np.array([(step.lat, step.lon) for step in steps])
    along = np.concatenate([[0], np.hypot(*(np.diff(latlon, axis=0) * projection.scale).T).cumsum()])
    at = np.linspace(0, along[-1], min(int(along[-1] / ROUTE_SPACING) + 2, MAX_ROUTE_POINTS))
    route = np.column_stack([np.interp(at, along, column) for column in latlon.T])
    return route, float(np.hypot(*(np.diff(route, axis=0) * projection.scale).T).sum())
