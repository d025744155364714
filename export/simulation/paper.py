"""Simulates the HiVAE paper's walkers. Each draws a goal from its preferences, and walks there from a random node."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.sparse.csgraph import yen
from scipy.special import softmax

from tomd.export.simulation.routing import SiteRoutes
from tomd.inference.arrays import Array
from tomd.inference.files.tracks import Trip
from tomd.inference.hivae.features.habits import DAY, HOUR, WALKING_PACE
from tomd.inference.site.steps import Step

START = 1_735_689_600.0  # 2025-01-01
_DETOUR = 50.0  # metres that make a path e times rarer


def paper_trips(
    routes: SiteRoutes,
    preferences: Mapping[str, Array],
    each: int,
    rng: np.random.Generator,
    paths: int = 1,
    start: float = START,
) -> Iterator[Trip]:
    """`preferences` gives each agent's probability of each place. A route is drawn from the `paths` shortest."""
    site = routes.site
    for n in range(each):
        for agent, preference in preferences.items():
            goal = site.places[rng.choice(len(preference), p=preference)]
            elsewhere = np.setdiff1d(rng.integers(site.node_count, size=16), goal.doors)
            route = routes.shortest.route(int(rng.choice(elsewhere)) if len(elsewhere) else 0, tuple(goal.doors))
            if paths > 1 and len(route) > 1:
                route = _one_of_the_shortest(routes, route[0], route[-1], paths, rng)
            t = start + n * DAY / 4 + rng.uniform(0, HOUR)
            yield Trip(agent, str(n + 1), visits(routes, route, t), goal.id)


def visits(routes: SiteRoutes, route: list[int], t: float, pace: float = WALKING_PACE) -> list[Step]:
    """A visit to each node of a route. A door that the import added has no id, so it is an exact fix instead."""
    site, zoom = routes.site, routes.site.frame.zoom
    times = t + routes.along(site.xy[route]) / (pace * zoom) + np.arange(len(route)) / zoom
    return [
        Step(when, lat, lon, 0.0, routes.ids[node]) if routes.ids[node] else Step(when, lat, lon, 1.0)
        for when, (lat, lon), node in zip(
            times.round(3 if site.frame.metric else 1).tolist(), site.latlon[route].tolist(), route
        )
    ]


def _one_of_the_shortest(routes: SiteRoutes, start: int, end: int, paths: int, rng: np.random.Generator) -> list[int]:
    lengths, before = yen(routes.site.graph, start, end, paths, return_predecessors=True)
    chosen, route = before[rng.choice(len(lengths), p=softmax(-lengths / _DETOUR))], [end]
    while route[-1] != start:
        route.append(int(chosen[route[-1]]))
    return route[::-1]
