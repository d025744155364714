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

`packed_ends` is an array of `TRIP_END`, with a row for each trip. A trip's goal is found afresh from where it ended, so
past trips count for a place whenever it is added:

    latlon   where the trip ended, in millionths of a degree
    named    whether `goal` holds wherever the trip ended, for as long as that place is listed
    radius   the metres within which another trip's end may be the same spot, given the accuracy of this one
    spot     an opaque number that the trips which ended at one spot share; it outlasts the first of those trips
"""

import hashlib
import math
import sys
from collections.abc import Sequence

import numpy as np
from msgspec import Struct, field
from msgspec.structs import force_setattr

from tomd.inference.arrays import Array
from tomd.inference.site.frame import METRES_PER_DEGREE
from tomd.inference.site.graph import Projection
from tomd.inference.site.matching import MapMatcher
from tomd.inference.site.steps import Step
from tomd.inference.tracking.trips import Arrival

MAX_TRIPS = 1_000
MAX_ROUTES = 250  # only the latest trips keep their routes
MAX_ROUTE_POINTS = 200
ROUTE_SPACING = 20.0  # metres
LONGEST_TRIP = 6 * 3_600.0  # seconds; a longer one has a wrong time in it, or was left open
SPOT_RADIUS = 50  # metres, at the most
MICRO = 1e6  # coordinates are stored in millionths of a degree

PAST_TRIP = np.dtype(
    [
        *(("began", "<f8"), ("ended", "<f8"), ("start", "<i4", 2), ("goal", "<u2"), ("pace", "<f4")),
        # A route is strides from the start, each a byte north and a byte east, in a unit of so many millionths.
        *(("strides", "<u2"), ("unit", "<u2"), ("low", "<i2", 2), ("high", "<i2", 2)),
    ]
)
TRIP_END = np.dtype([("latlon", "<i4", 2), ("named", "?"), ("radius", "u1"), ("spot", "<u4")])


class TripHistory(Struct, frozen=True, omit_defaults=True, gc=False):
    """One agent's finished trips. It is never changed in place, so an open trip can keep the one that it began with."""

    goals: list[str | None] = field(default_factory=list)  # what `goal` indexes; None is somewhere unlisted
    packed_trips: bytes = b""
    packed_strides: bytes = b""
    packed_ends: bytes = b""
    end_nodes: dict[float, str] = field(default_factory=dict)  # of trips to an unlisted node, by when they began

    def __post_init__(self) -> None:
        self.goals[:] = [goal and sys.intern(goal) for goal in self.goals]  # every agent names the same few places
        if self.packed_trips and not self.packed_ends:
            force_setattr(self, "packed_ends", self._recover_ends().tobytes())

    @property
    def trips(self) -> Array:
        return np.frombuffer(self.packed_trips, PAST_TRIP)

    @property
    def ends(self) -> Array:
        """[trip, 2]: the latitude and longitude at which each trip ended, in degrees."""
        return np.asarray(self._end_rows["latlon"] / MICRO)

    @property
    def spots(self) -> Array:
        """[trip]: a number that is the same for trips which ended together, and says nothing of where."""
        return self._end_rows["spot"]

    @property
    def _end_rows(self) -> Array:
        return np.frombuffer(self.packed_ends, TRIP_END)

    @property
    def count(self) -> int:
        return len(self.packed_trips) // PAST_TRIP.itemsize

    def columns(self, matcher: MapMatcher, reach: float | None = None) -> Array:
        """Each trip's goal on this site, as `goal_columns` finds it. The default reach is the site's usual one."""
        return goal_columns([self], matcher, reach or matcher.usual_reach)

    def learn(self, arrival: Arrival, projection: Projection) -> "TripHistory":
        """Returns this history with one more trip, or this history itself if it has the trip already."""
        first, last, (route, metres) = arrival.steps[0], arrival.steps[-1], _resample(arrival.steps, projection)
        start, unit = np.rint(route[0] * MICRO), int(np.abs(np.diff(route, axis=0)).max() * MICRO / 125) + 1
        points = np.rint((route[1:] * MICRO - start) / unit)
        strides, pace = np.diff(points, axis=0, prepend=0).astype(np.int8), metres / max(last.t - first.t, 1e-3)
        row = first.t, last.t, start, 0, pace, len(strides), unit, points.min(0), points.max(0)
        # Floors may share coordinates, so a visit to a node says more than its position does.
        named = arrival.place is not None and (arrival.named or last.node is not None)
        end = np.array([(np.rint(route[-1] * MICRO), named, min(max(15 * last.accuracy, 2), SPOT_RADIUS), 0)], TRIP_END)
        node = None if named else last.node
        return self._with(np.array([row], PAST_TRIP), arrival.place, strides.tobytes(), end, node)

    def merged(self, other: "TripHistory") -> "TripHistory":
        """Returns this history with the trips of another."""
        history, trips, ends, at = self, other.trips, other._end_rows, 0
        for n, (began, goal, size) in enumerate(trips[["began", "goal", "strides"]].tolist()):
            strides, node = other.packed_strides[at : at + 2 * size], other.end_nodes.get(began)
            history = history._with(trips[n : n + 1], other.goals[goal], strides, ends[n : n + 1], node)
            at += 2 * size
        return history

    def _with(self, row: Array, place: str | None, strides: bytes, end: Array, node: str | None) -> "TripHistory":
        """Inserts a trip in time order. One that overlaps a known trip in time is a duplicate, and is left out.

        A known trip that is longer than `LONGEST_TRIP` keeps out only its own copies.
        """
        trips, began, ended = self.trips, float(row["began"][0]), float(row["ended"][0])
        repeats = (trips["began"] == began) & (trips["ended"] == ended)
        overlaps = (trips["began"] < ended) & (trips["ended"] > began)
        if (repeats | (overlaps & (trips["ended"] - trips["began"] <= LONGEST_TRIP))).any():
            return self
        index = int(np.searchsorted(trips["began"], began, "right"))
        goals = self.goals if place in self.goals else [*self.goals, place]
        trips, at = _inserted(trips, index, row), 2 * int(trips["strides"][:index].sum())
        trips["goal"][index] = goals.index(place)
        packed = self.packed_strides[:at] + strides + self.packed_strides[at:]
        dropped = 2 * int(trips["strides"][:-MAX_ROUTES].sum())
        trips["strides"][:-MAX_ROUTES] = 0
        ends = _inserted(self._end_rows, index, end)
        _join_spot(ends, index, int(end["spot"][0]) or _new_spot(row))
        trips, ends = trips[-MAX_TRIPS:], ends[-MAX_TRIPS:]
        oldest, nodes = float(trips["began"][0]), self.end_nodes | ({began: node} if node else {})
        nodes = {t: name for t, name in nodes.items() if t >= oldest}
        return TripHistory(goals, trips.tobytes(), packed[dropped:], ends.tobytes(), nodes)

    def _recover_ends(self) -> Array:
        """The rows of `TRIP_END` for a history that was stored without them.

        A trip ended where its route does, or where the next trip began if its route has been dropped. Whether a sender
        named its goal was not recorded, so a listed goal is kept as if one had.
        """
        trips, strides = self.trips, np.frombuffer(self.packed_strides, np.int8).reshape(-1, 2)
        totals = np.vstack([[0, 0], strides.cumsum(0)])[trips["strides"].cumsum(dtype=np.intp)]
        routed = trips["start"] + trips["unit"][:, None] * np.diff(totals, axis=0, prepend=0)
        following = np.vstack([trips["start"][1:], trips["start"][-1:]])
        ends = np.zeros(len(trips), TRIP_END)
        ends["latlon"] = np.where(trips["strides"][:, None] > 0, routed, following)
        ends["named"] = np.array([goal is not None for goal in self.goals])[trips["goal"]]
        ends["radius"] = SPOT_RADIUS
        for goal in np.unique(trips["goal"][ends["named"]]):
            ends["spot"][trips["goal"] == goal] = _new_spot(trips[trips["goal"] == goal][:1])
        unlisted = ends[rows := np.flatnonzero(~ends["named"])]
        for n, row in enumerate(rows):
            _join_spot(unlisted[: n + 1], n, _new_spot(trips[row : row + 1]))
        ends[rows] = unlisted
        return ends


def goal_columns(histories: Sequence[TripHistory], matcher: MapMatcher, reach: float) -> Array:
    """The goals of the histories' trips on this site, end to end.

    A trip's goal is the one that was named, if it is listed, or else the place where it ended. A trip that ended more
    than `reach` metres from every place is unlisted.
    """
    ends = np.frombuffer(b"".join([each.packed_ends for each in histories]), TRIP_END)
    columns, nodes = np.full(len(ends), -1), list[str | None]()
    if ends["named"].any():
        known = (np.array([matcher.columns.get(goal or "", -1) for goal in each.goals], np.intp) for each in histories)
        named = np.concatenate([own[each.trips["goal"]] for own, each in zip(known, histories)])
        columns = np.where(ends["named"], named, -1)
    if len(rows := (columns < 0).nonzero()[0]):
        if any(each.end_nodes for each in histories):
            every = [each.end_nodes.get(began) for each in histories for began in each.trips["began"].tolist()]
            nodes = [every[row] for row in rows.tolist()]
        columns[rows] = matcher.places_at(matcher.site.projection.to_metres(ends["latlon"][rows] / MICRO), reach, nodes)
    return columns


def _inserted(rows: Array, index: int, row: Array) -> Array:
    """A copy with one more row. `np.insert` takes ten times as long on records."""
    return np.frombuffer(bytearray().join([rows[:index].tobytes(), row.tobytes(), rows[index:].tobytes()]), rows.dtype)


def _new_spot(trip: Array) -> int:
    """The number for a spot that a trip is the first to reach."""
    return int.from_bytes(hashlib.blake2b(trip["began"].tobytes() + trip["ended"].tobytes(), digest_size=4).digest())


def _join_spot(ends: Array, index: int, new: int) -> None:
    """Gives one end the number of the nearest spot whose mean is within its radius, or else the `new` number.

    A stray first fix may have split a spot in two. So a spot whose mean comes that near to another's merges with it,
    under the number of the one with more trips.
    """
    spots, radius = ends["spot"], ends["radius"][index]
    scale = METRES_PER_DEGREE / MICRO * np.array([1, math.cos(math.radians(ends["latlon"][index, 0] / MICRO))])
    offsets = ((ends["latlon"] - ends["latlon"][index].astype(float)) * scale) @ [1, 1j]
    near = np.abs(offsets) <= 3.0 * radius
    near[index] = False
    means = {spot: offsets[near & (spots == spot)].mean() for spot in dict.fromkeys(spots[near].tolist())}
    nearest = min(means, key=lambda spot: abs(means[spot]), default=None)
    if nearest is None or abs(means[nearest]) > radius:
        spots[index] = new
        return
    spots[index] = nearest
    same = [spot for spot, mean in means.items() if abs(mean - means[nearest]) <= radius]
    if len(same) > 1:
        spots[np.isin(spots, same)] = max(same, key=lambda spot: np.count_nonzero(spots == spot))


def _resample(steps: list[Step], projection: Projection) -> tuple[Array, float]:
    """Evenly spaced points along the steps, and the length of the line through those points."""
    latlon = np.array([(step.lat, step.lon) for step in steps])
    along = np.concatenate([[0], _strides(latlon, projection).cumsum()])
    at = np.linspace(0, along[-1], min(int(along[-1] / ROUTE_SPACING) + 2, MAX_ROUTE_POINTS))
    route = np.column_stack([np.interp(at, along, column) for column in latlon.T])
    return route, float(_strides(route, projection).sum())


def _strides(latlon: Array, projection: Projection) -> Array:
    """The metres from each point to the next."""
    return np.asarray(np.hypot(*((latlon[1:] - latlon[:-1]) * projection.scale).T))
