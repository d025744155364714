"""Finds where and when a person will cross a robot's route, from the paths in a posterior.

Both are taken to move in straight lines between their points. The robot waits at the two ends of its route.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from tomd.clients.errors import TomdError
from tomd.clients.messages import DIGITS, Position, Posterior, Waypoint
from tomd.clients.plane import Plane, point_of


class Crossing(Struct, frozen=True):
    """Where a person first crosses a route, or else comes closest to it. Units are metres and Unix seconds."""

    position: Position  # on the route
    t: float  # when the person is there, or closest to it
    robot_t: float  # when the robot is there
    distance: float  # from the person's path to the route; 0 if they cross
    radius: float  # of the person's path at `t`
    margin: float  # the least that the robot ever stays outside the radius; negative if it goes inside
    goal: str | None  # the id of the goal whose path this is, or None for the overall waypoints
    p: float  # the probability of all paths that come within the clearance of the route, at any time
    p_conflict: float  # the probability of all paths whose margin is less than the clearance


class _Knot(NamedTuple):
    t: float
    at: complex
    radius: float = 0.0


class _Approach(NamedTuple):
    weight: float
    goal: str | None
    person: _Knot
    robot: _Knot
    margin: float

    @property
    def distance(self) -> float:
        return round(abs(self.person.at - self.robot.at), 3)


def crossing(
    posterior: Posterior,
    route: Sequence[Sequence[float]],
    *,
    speed: float | None = None,
    start: float | None = None,
    clearance: float = 1.0,
    floor: str | None = None,
) -> Crossing | None:
    """The crossing on the likeliest path that comes within `clearance` of the route, or else on the closest path.

    Each point of `route` is (t, lat, lon) or (t, x, y). With a `speed` the points have no t, and the robot sets out at
    `start`, by default the posterior's time. With a `floor`, only the parts of paths on that floor count. The overall
    waypoints stand for `other`. The result is None if the person is lost or there is no path, as after an arrival.
    """
    here = posterior.position
    if here is None or not posterior.waypoints or posterior.status == "lost":
        return None
    plane = Plane(here)
    robot = _timed(route, plane, speed, posterior.t if start is None else start)
    now = Waypoint(posterior.t, here.lat, here.lon, here.x, here.y, here.floor)
    paths = [(goal.p, goal.id, goal.path) for goal in posterior.goals if goal.path]
    approaches = []
    for weight, goal, path in [*paths, (posterior.other, None, posterior.waypoints)]:
        if legs := list(_legs([now, *(each for each in path if each.t > now.t)], plane, floor)):
            pairs = (pair for leg in legs for stretch in pairwise(robot) for pair in _nearest(*leg, *stretch))
            nearest = min(pairs, key=lambda pair: (round(abs(pair[0].at - pair[1].at), 3), pair[0].t))
            approaches.append(_Approach(weight, goal, *nearest, min(_margin(*leg, robot) for leg in legs)))
    if not approaches:
        return None
    near = [each for each in approaches if each.distance <= clearance]
    best = max(near, key=attrgetter("weight")) if near else min(approaches, key=attrgetter("distance"))
    return Crossing(
        plane.position(best.robot.at, floor),
        best.person.t,
        best.robot.t,
        best.distance,
        best.person.radius,
        best.margin,
        best.goal,
        _total(near),
        _total([each for each in approaches if each.margin < clearance]),
    )


def _total(approaches: list[_Approach]) -> float:
    return min(round(math.fsum(each.weight for each in approaches), DIGITS), 1.0)


def _timed(route: Sequence[Sequence[float]], plane: Plane, speed: float | None, start: float) -> list[_Knot]:
    """The route as two knots or more."""
    size = 3 if speed is None else 2
    if not len(route) or not all(len(point) == size and all(map(math.isfinite, point)) for point in route):
        raise TomdError("a route is a list of (t, lat, lon) or (t, x, y); with a speed, of (lat, lon) or (x, y)")
    points = [plane.place((point[-2], point[-1])) for point in route]
    if speed is None:
        times = [point[0] for point in route]
    elif speed > 0:
        times = list(accumulate((abs(b - a) / speed for a, b in pairwise(points)), initial=start))
    else:
        raise TomdError("speed must be above 0; for a robot that stands still, give a route of one timed point")
    if times != sorted(times):
        raise TomdError("a route's times must be in order")
    knots = list(map(_Knot, times, points))
    return knots if len(knots) > 1 else 2 * knots


def _legs(path: list[Waypoint], plane: Plane, floor: str | None) -> Iterator[tuple[_Knot, _Knot]]:
    """The straight legs of a path. Of a leg between two floors, only the end that is on `floor` is kept."""
    for leg in pairwise(path):
        ends = [
            _Knot(each.t, plane.place(point), each.radius or 0.0)
            for each in leg
            if (point := point_of(each)) and (floor is None or each.floor in (None, floor))
        ]
        if ends:
            yield ends[0], ends[-1]


def _between(a: _Knot, b: _Knot, share: float) -> _Knot:
    share = min(max(share, 0), 1)
    return _Knot(a.t + share * (b.t - a.t), a.at + share * (b.at - a.at), a.radius + share * (b.radius - a.radius))


def _nearest(a: _Knot, b: _Knot, c: _Knot, d: _Knot) -> Iterator[tuple[_Knot, _Knot]]:
    """Pairs of a point on the segment ab and one on cd, among which is the closest pair."""
    for end in (a, b):
        yield end, _foot(end.at, c, d)
    for end in (c, d):
        yield _foot(end.at, a, b), end
    if turn := _cross(b.at - a.at, d.at - c.at):
        meeting = _between(a, b, _cross(c.at - a.at, d.at - c.at) / turn)
        yield meeting, _foot(meeting.at, c, d)


def _foot(at: complex, a: _Knot, b: _Knot) -> _Knot:
    return a if a.at == b.at else _between(a, b, ((at - a.at) / (b.at - a.at)).real)


def _cross(u: complex, v: complex) -> float:
    return (u.conjugate() * v).imag


def _margin(a: _Knot, b: _Knot, robot: list[_Knot]) -> float:
    """The least of  |person - robot| - radius  while the person walks from a to b."""
    gaps = []
    for t in (a.t, *(knot.t for knot in robot if a.t < knot.t < b.t), b.t):
        after = min(max(bisect_right(robot, t, key=attrgetter("t")), 1), len(robot) - 1)
        person = _at_time(a, b, t)
        gaps.append(person._replace(at=person.at - _at_time(robot[after - 1], robot[after], t).at))
    return min(abs(each.at) - each.radius for pair in pairwise(gaps) for each in (*pair, _tightest(*pair)))


def _at_time(a: _Knot, b: _Knot, t: float) -> _Knot:
    return b if t >= b.t else a if t <= a.t else _between(a, b, (t - a.t) / (b.t - a.t))


def _tightest(a: _Knot, b: _Knot) -> _Knot:
    """Where  |at| - radius  is level between a and b. It is convex, so its least is there or at an end."""
    move, growth = b.at - a.at, b.radius - a.radius
    if abs(move) <= abs(growth) + 1e-9:
        return b
    closest = -a.at / move
    return _between(a, b, closest.real + abs(closest.imag) * growth / math.sqrt(abs(move) ** 2 - growth**2))
