"""Simulates what a people tracker reports on a site in metres: strangers who cross it, each under a new id."""

from collections.abc import Iterator
from itertools import count, islice

import numpy as np
from scipy.ndimage import gaussian_filter1d

from tomd.export.simulation.paper import START
from tomd.export.simulation.routing import RoutePlanner, SiteRoutes
from tomd.inference.arrays import Array
from tomd.inference.files.tracks import Trip
from tomd.inference.hivae.features.habits import WALKING_PACE
from tomd.inference.site.matching import MapMatcher
from tomd.inference.site.steps import Step

RATE = 5.0  # fixes a second
NOISE = 0.03  # metres on each axis
SWAY = 0.08  # metres by which a walker wanders off the route
TURNING = 0.4  # seconds over which a turn, a stop or a start is spread
PAUSE_RATE, GOAL_CHANGE_RATE, UNLISTED_RATE = 0.12, 0.06, 0.06  # of tracks
PRESENT = 6  # people in view at once, on average
_KINDS_OF_ORIGIN = 32  # bounds the table of where people go from where
_SPOTS = 5  # in each place, at which tracks begin and end


class Crowd:
    """The people who cross one site. They share how busy the way from each place to each other is, and a few routes."""

    def __init__(self, matcher: MapMatcher, rng: np.random.Generator) -> None:
        self._site = site = matcher.site
        self._routes, places = SiteRoutes(site), len(site.places)
        self._popularity = rng.dirichlet(np.full(places, 4.0))
        self._affinities = rng.lognormal(0, 0.6, (_KINDS_OF_ORIGIN, places))
        self._planners = [self._routes.shortest, *(RoutePlanner.with_random_costs(site, 0.1, rng) for _ in range(2))]
        nodes = site.xy[: site.node_count]
        self._spots = []
        for column, place in enumerate(site.places):
            inside = np.hypot(*(nodes - site.centres[column]).T) <= 0.75 * place.radius
            inside &= matcher.distances[:, column] <= place.radius  # and not behind a wall
            self._spots.append(rng.choice(np.union1d(np.flatnonzero(inside), place.doors), _SPOTS))
        remote = np.flatnonzero(matcher.nearest_places(nodes)[0] > 0.6 * matcher.usual_reach)
        self._has_unlisted = len(remote) > 0
        self._spots.append(rng.choice(remote if len(remote) else site.node_count, 4 * _SPOTS))

    def tracks(self, t: float, rng: np.random.Generator) -> Iterator[Trip]:
        """Endless tracks from time `t`, in the order in which they begin. Their fixes fall on the tracker's frames."""
        for number in count(1):
            route, goal = self._route(rng)
            xy = self._walk(self._site.xy[self._routes.points(route)], rng)
            times = (round(t * RATE) + np.arange(len(xy))) / RATE
            steps = list(map(Step, times.tolist(), *self._site.projection.to_degrees(xy).T.tolist()))
            yield Trip(f"track-{number}", "1", steps, goal)
            t += rng.exponential(len(xy) / RATE / PRESENT)

    def _route(self, rng: np.random.Generator) -> tuple[list[int], str]:
        """The nodes of one walk, and the id of its place, or "" if it ends elsewhere."""
        places, planner = self._site.places, self._planners[rng.integers(len(self._planners))]
        origin = int(rng.choice(len(places), p=self._popularity))
        if len(places) == 1 and rng.random() < 0.8:
            origin = len(places)
        goal = self._goal(origin, rng)
        route = planner.route(self._spot(origin, rng), (self._spot(goal, rng),))
        if len(route) > 4 and rng.random() < GOAL_CHANGE_RATE:
            turn, goal = rng.integers(2, len(route) - 1), self._goal(goal, rng)
            route = route[:turn] + planner.route(route[turn], (self._spot(goal, rng),))
        return route, places[goal].id if goal < len(places) else ""

    def _goal(self, origin: int, rng: np.random.Generator) -> int:
        """The index of a place other than `origin`. One past the last place is somewhere unlisted."""
        places = len(self._popularity)
        weights = self._popularity * self._affinities[origin % _KINDS_OF_ORIGIN] * (np.arange(places) != origin)
        if not weights.any() or (self._has_unlisted and rng.random() < UNLISTED_RATE):
            return places
        return int(rng.choice(places, p=weights / weights.sum()))

    def _spot(self, place: int, rng: np.random.Generator) -> int:
        return int(self._spots[place][rng.integers(len(self._spots[place]))])

    def _walk(self, line: Array, rng: np.random.Generator) -> Array:
        """[fix, 2]: where the tracker sees someone who walks along a line, in site metres."""
        zoom, along = self._site.frame.zoom, self._routes.along(line)
        stride = zoom * min(max(rng.normal(WALKING_PACE, 0.22), 0.6), 2.0) / RATE
        strides = np.full(int(along[-1] / stride) + 2, stride)
        drifts = gaussian_filter1d(rng.normal(size=(3, len(strides))), RATE) * np.sqrt(3.5 * RATE)  # of variance 1
        strides *= np.exp(0.08 * drifts[0])
        walked = np.r_[0, strides[1:].cumsum()] * (along[-1] / strides[1:].sum())
        xy = np.column_stack([np.interp(walked, along, axis) for axis in line.T]) + SWAY * zoom * drifts[1:].T
        if rng.random() < PAUSE_RATE:
            at = rng.integers(len(xy))
            xy = np.insert(xy, [at] * int(RATE * rng.uniform(1, 8)), xy[at], axis=0)
        floors = np.split(xy, np.flatnonzero(self._routes.changes_floor(xy)) + 1)
        xy = np.vstack([_rounded(part) for part in floors])
        return xy + rng.normal(0, NOISE * zoom, xy.shape)


def simulate_tracks(matcher: MapMatcher, count: int, rng: np.random.Generator) -> list[Trip]:
    """The tracks of one crowd, in the order in which they begin."""
    return list(islice(Crowd(matcher, rng).tracks(START, rng), count))


def _rounded(xy: Array) -> Array:
    """Smooths a walk. Its ends stay where they are, and keep their speed."""
    straight = np.linspace(xy[0], xy[-1], len(xy))
    detour = xy - straight
    mirrored = np.vstack([detour, -detour[-2:0:-1]])
    return np.asarray(straight + gaussian_filter1d(mirrored, TURNING * RATE, axis=0, mode="wrap")[: len(xy)])
