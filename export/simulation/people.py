"""Simulates people with routines, favourite routes and imperfect phones.

Every trait is drawn afresh for each person, from wide ranges. A model trained on them cannot assume any one kind of
behaviour, and has to learn from the evidence which kind it is watching.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from tomd.export.simulation.paper import START, visits
from tomd.export.simulation.routing import DoorNodes, RoutePlanner, SiteRoutes
from tomd.export.simulation.sensors import Phone
from tomd.inference.arrays import Array
from tomd.inference.files.tracks import Trip
from tomd.inference.hivae.features.habits import HOUR
from tomd.inference.site.matching import MapMatcher
from tomd.inference.site.steps import Step

GOAL_CHANGE_RATE = 0.06  # of trips
ROUTINE_CHANGE_RATE = 0.004  # for each trip


class Destination(NamedTuple):
    """Where a simulated trip leads: a place's id, or None for somewhere unlisted, and the nodes at which it may end."""

    place: str | None
    doors: DoorNodes


class Community:
    """What the simulated people of one site share: how popular each place is, and how often they go elsewhere."""

    def __init__(self, routes: SiteRoutes, matcher: MapMatcher, rng: np.random.Generator) -> None:
        self.routes, self.rng = routes, rng
        site = routes.site
        self.listed = [Destination(place.id, tuple(place.doors)) for place in site.places]
        self.popularity = rng.dirichlet(np.full(len(self.listed), rng.choice([0.5, 1, 5]))) + 1e-6
        remote = matcher.nearest_places(site.xy[: site.node_count])[0] > 1.2 * matcher.usual_reach
        self.remote = np.flatnonzero(remote)
        self.unlisted = rng.choice([0, 0.03, 0.1, 0.25]) if remote.any() else 0

    def anywhere_unlisted(self) -> Destination:
        return Destination(None, (int(self.rng.choice(self.remote)),))


class Person:
    """One simulated person, with a pace, a timetable, preferences over places and favourite routes."""

    def __init__(self, name: str, community: Community, phone: Phone | None) -> None:
        """A person with no phone is seen at the graph's nodes."""
        self.name, self.phone, self._community = name, phone, community
        self._routes, self._rng = community.routes, community.rng
        rng = self._rng
        self.pace = rng.uniform(3, 5.5) if rng.random() < 0.25 else rng.uniform(1, 1.7)
        self._planner = RoutePlanner.with_random_costs(self._routes.site, rng.uniform(0, 0.8), rng)
        self._route_consistency = rng.uniform(0.5, 1)  # to a favourite route
        self._returns = rng.choice([0, 0, 0.1, 0.4])  # how often the next trip leads straight back
        self._hours = np.sort(rng.choice(np.arange(7, 22, 2), rng.integers(2, 6), replace=False))  # of setting out
        self._lateness = rng.uniform(0.1, 0.8)  # hours
        self._has_weekends = rng.random() < 0.7
        self._cuts_corners = rng.choice([0, 0.3, 0.8])
        self._unlisted_favourites = [community.anywhere_unlisted() for _ in range(2 if community.unlisted else 0)]
        self._draw_routine()
        self._here = self._before = self._choose(None, 0)
        self._node, self._count = self._here.doors[0], 0

    def trips(self, start: float = START) -> Iterator[Trip]:
        """Yields the person's trips, day after day without end, with a stay at each destination."""
        rng, zone = self._rng, self._routes.site.zone
        day = datetime.fromtimestamp(start, zone).replace(hour=0, minute=0)
        free = 0.0
        while True:
            for hour in self._hours[rng.random(len(self._hours)) < 0.85]:
                t = (day + timedelta(hours=hour + rng.normal(0, self._lateness))).timestamp()
                trip = self.trip(max(t, free))
                free = trip.steps[-1].t + HOUR / 4
                yield trip
            day += timedelta(days=1)

    def trip(self, t: float) -> Trip:
        rng, moment = self._rng, datetime.fromtimestamp(t, self._routes.site.zone)
        if rng.random() < ROUTINE_CHANGE_RATE:
            self._draw_routine()
        outing = int(np.abs(self._hours - moment.hour - moment.minute / 60).argmin())
        period = outing + 6 * (self._has_weekends and moment.weekday() >= 5)
        returning = self._before != self._here and rng.random() < self._returns
        goal = self._before if returning else self._choose(self._here, period)
        route = self._route(self._node, goal)
        if len(route) > 4 and rng.random() < GOAL_CHANGE_RATE:
            turn, goal = rng.integers(2, len(route) - 1), self._choose(goal, period + 12)
            route = route[:turn] + self._route(route[turn], goal)
        self._before, self._here, self._node, self._count = self._here, goal, route[-1], self._count + 1
        return Trip(self.name, str(self._count), self._walk(route, t), goal.place)

    def stay(self, t: float, seconds: float) -> list[Step]:
        """What their phone reports while they sit where the last trip ended."""
        site = self._routes.site
        times, spot = np.array([t, t + seconds]), site.xy[[self._node] * 2]
        return self.phone.record(times, spot, site.projection, self._rng) if self.phone else []

    def _draw_routine(self) -> None:
        rng, popularity = self._rng, self._community.popularity
        preference = rng.dirichlet(rng.choice([3, 6, 15]) * popularity) + 0.05 * popularity
        self._preference, self._regularity = preference / preference.sum(), rng.choice([0.1, 0.7, 2, 5])
        self._mixture_weights = rng.dirichlet(
            [0.2, 0.3, 0.2, 0.7]
        )  # on preference alone, the origin, the hour, and both
        self._routines: dict[object, Array] = {}

    def _choose(self, origin: Destination | None, period: int) -> Destination:
        rng, community = self._rng, self._community
        if rng.random() < community.unlisted:
            return self._unlisted_favourites[rng.integers(2)] if rng.random() < 0.5 else community.anywhere_unlisted()
        routines = [self._preference, *map(self._routine, (origin, period, (origin, period)))]
        weights = 0.02 * self._preference + self._mixture_weights @ routines
        if origin in community.listed and len(weights) > 1:
            weights[community.listed.index(origin)] = 0
        return community.listed[rng.choice(len(weights), p=weights / weights.sum())]

    def _routine(self, key: object) -> Array:
        if key not in self._routines:
            self._routines[key] = self._rng.dirichlet(self._regularity * self._preference + 1e-4)
        return self._routines[key]

    def _route(self, start: int, goal: Destination) -> list[int]:
        rng, site = self._rng, self._routes.site
        if rng.random() < self._route_consistency:
            return self._planner.route(start, goal.doors)
        if rng.random() < 0.5:
            return self._routes.shortest.route(start, goal.doors)
        return RoutePlanner.with_random_costs(site, 0.7, rng).route(start, goal.doors)

    def _walk(self, route: list[int], t: float) -> list[Step]:
        rng, site = self._rng, self._routes.site
        pace = self.pace * rng.lognormal(0, 0.1)
        if self.phone is None:
            seen = rng.random(len(route)) >= self._cuts_corners / 2  # receivers miss some visits
            seen[[0, -1]] = True
            return [step for step, kept in zip(visits(self._routes, route, t, pace), seen) if kept]
        line = site.xy[self._routes.points(route)]
        if len(line) > 12 and rng.random() < self._cuts_corners:
            leaves = rng.integers(1, len(line) - 10)
            line = np.delete(line, np.s_[leaves : min(leaves + rng.integers(5, 30), len(line) - 1)], axis=0)
        seconds = np.diff(self._routes.along(line), prepend=0) / (pace * rng.lognormal(0, 0.15, len(line)))
        for _ in range(rng.poisson(0.5)):  # a red light, or a chat
            at = rng.integers(len(line))
            line, seconds = np.insert(line, at, line[at], axis=0), np.insert(seconds, at + 1, rng.uniform(5, 60))
        steps = self.phone.record(t + seconds.cumsum(), line, site.projection, rng)
        if site.frame.metric:  # the walk was timed over site metres, and the real one is shorter by the zoom
            for step in steps:
                step.t = round(t + (step.t - t) / site.frame.zoom, 3)
        return steps


def community_trips(routes: SiteRoutes, matcher: MapMatcher, counts: list[int], rng: np.random.Generator) -> list[Trip]:
    """One community's trips in time order, with `counts` of them for each person."""
    community = Community(routes, matcher, rng)
    # Indoors, where places are a few metres apart, GPS is of little use.
    at_nodes = 0.12 if matcher.usual_reach > 10 else 0.7
    trips = []
    for n, count in enumerate(counts, 1):
        person = Person(f"walker-{n}", community, None if rng.random() < at_nodes else Phone.draw(rng))
        trips += [trip for _, trip in zip(range(count), person.trips())]
    return sorted(trips, key=lambda trip: trip.steps[0].t)
