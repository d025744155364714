"""What is remembered of one agent's past trips.

It holds place ids and coordinates, and nothing of the graph or the model, so it outlives both.
"""

import numpy as np
from msgspec import Struct, field

from tomd.inference.arrays import Array
from tomd.inference.matching import Matcher, Step
from tomd.inference.site import Projection
from tomd.inference.trips import Arrival

MAX_TRIPS = 1_000
MAX_ROUTES = 250  # only the latest trips keep their routes
MAX_ROUTE_POINTS = 200
ROUTE_SPACING = 20.0  # metres
MICRO = 1e6  # coordinates are stored in millionths of a degree

PAST_TRIP = np.dtype(
    [("began", "<f8"), ("ended", "<f8"), ("start", "<i4", 2), ("goal", "<u2"), ("points", "<u2"), ("pace", "<f4")]
)
_POINT_BYTES = 8


class Memory(Struct, frozen=True):
    """Trips in time order. It is never changed in place, so an open trip can keep the one that it began with."""

    goals: list[str | None] = field(default_factory=list)  # what `goal` indexes; None is somewhere unlisted
    packed_trips: bytes = b""
    packed_routes: bytes = b""

    @property
    def trips(self) -> Array:
        return np.frombuffer(self.packed_trips, PAST_TRIP)

    @property
    def routes(self) -> Array:
        """[point, 2]: the routes end to end, in millionths of a degree."""
        return np.frombuffer(self.packed_routes, "<i4").reshape(-1, 2)

    def columns(self, matcher: Matcher) -> Array:
        """Each trip's goal on this site. A place that has been removed counts as unlisted."""
        known = np.array([matcher.columns.get(goal or "", matcher.unlisted) for goal in self.goals], np.intp)
        return np.asarray(known[self.trips["goal"]])

    def learn(self, arrival: Arrival, projection: Projection) -> "Memory":
        """Adds a trip. One that overlaps a known trip in time is that trip, seen again."""
        trips, first, last = self.trips, arrival.steps[0], arrival.steps[-1]
        index = int(np.searchsorted(trips["began"], first.t, "right"))
        repeats = index > 0 and trips["began"][index - 1] == first.t and trips["ended"][index - 1] == last.t
        if repeats or ((trips["began"] < last.t) & (trips["ended"] > first.t)).any():
            return self
        goals = self.goals if arrival.place in self.goals else [*self.goals, arrival.place]
        route, metres = _resample(arrival.steps, projection)
        route = np.round(route * MICRO).astype("<i4")
        pace = metres / max(last.t - first.t, 1e-3)
        trip = np.array([(first.t, last.t, route[0], goals.index(arrival.place), len(route), pace)], PAST_TRIP)

        at, routes_at = index * PAST_TRIP.itemsize, int(trips["points"][:index].sum()) * _POINT_BYTES
        trips = np.frombuffer(bytearray(self.packed_trips[:at] + trip.tobytes() + self.packed_trips[at:]), PAST_TRIP)
        routes = self.packed_routes[:routes_at] + route.tobytes() + self.packed_routes[routes_at:]
        dropped = int(trips["points"][:-MAX_ROUTES].sum())
        trips["points"][:-MAX_ROUTES] = 0
        return Memory(goals, trips[-MAX_TRIPS:].tobytes(), routes[dropped * _POINT_BYTES :])


def _resample(steps: list[Step], projection: Projection) -> tuple[Array, float]:
    """Evenly spaced points along the steps, and the length of the line through those points."""
    latlon = np.array([(step.lat, step.lon) for step in steps])
    along = np.concatenate([[0], np.hypot(*(np.diff(latlon, axis=0) * projection.scale).T).cumsum()])
    at = np.linspace(0, along[-1], min(int(along[-1] / ROUTE_SPACING) + 2, MAX_ROUTE_POINTS))
    route = np.column_stack([np.interp(at, along, column) for column in latlon.T])
    return route, float(np.hypot(*(np.diff(route, axis=0) * projection.scale).T).sum())
