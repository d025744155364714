"""Finds unlisted spots at which many people's trips end, and leaves out any that could be a home."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tomd.inference.arrays import Array
from tomd.inference.hivae.features.clock import DAY, HOUR, to_local
from tomd.inference.hivae.own_places import OFF_MAP
from tomd.inference.site.matching import MapMatcher
from tomd.inference.tracking.history import MICRO, SPOT_RADIUS, TripHistory

MIN_VISITORS = 5  # people who use a spot and do not sleep there
CROWD = 20  # people; no home has so many, so they are enough even if they all seem to sleep there
NIGHT, SLEEPS = 3 * HOUR, 0.25  # someone sleeps at a spot if this share of their stays there last over this hour
MAX_DEVICES = 4  # so few names below one, such as ada/phone and ada/watch, are one person's


class Suggestion(NamedTuple):
    """A spot that may deserve to be a place."""

    lat: float
    lon: float
    people: int
    trips: int


class _Use(NamedTuple):
    """One agent's use of one unlisted spot."""

    agent: str
    north: float
    east: float
    trips: int
    nights: int


def suggest_places(histories: Iterable[tuple[str, TripHistory]], matcher: MapMatcher, reach: float) -> list[Suggestion]:
    """The spots that many of these agents use, with the most used first."""
    uses = [use for agent, history in histories for use in _uses(agent, history, matcher, reach)]
    if not uses:
        return []
    agents, north, east, trips, nights = zip(*uses)
    xy, people, counts = np.column_stack([north, east]), _people(agents), np.array([trips, nights])
    suggestions = []
    for centre, rows in _clusters(xy, min(reach, SPOT_RADIUS)):
        person = np.unique(people[rows], return_inverse=True)[1]
        visits, overnight = (np.bincount(person, each[rows]) for each in counts)
        is_public = np.count_nonzero(overnight < SLEEPS * visits) >= MIN_VISITORS or len(visits) >= CROWD
        if is_public and matcher.places_at(centre[None], reach)[0] == matcher.unlisted:
            lat, lon = matcher.site.projection.to_degrees(centre).round(7).tolist()
            suggestions.append(Suggestion(lat, lon, len(visits), int(visits.sum())))
    return sorted(suggestions, key=lambda each: (-each.people, -each.trips))


def _uses(agent: str, history: TripHistory, matcher: MapMatcher, reach: float) -> Iterator[_Use]:
    site, trips = matcher.site, history.trips
    ends, starts = site.projection.to_metres(history.ends), site.projection.to_metres(trips["start"] / MICRO)
    arrived, left = ((to_local(trips[name], site.zone) - NIGHT) // DAY for name in ("ended", "began"))
    nights = np.append((left[1:] > arrived[:-1]) & (np.hypot(*(starts[1:] - ends[:-1]).T) < 3 * SPOT_RADIUS), False)
    unlisted = (history.columns(matcher, reach) == matcher.unlisted) & ~matcher.off_map(history.ends, OFF_MAP)
    for spot in np.unique(history.spots[unlisted]):
        rows = np.flatnonzero(unlisted & (history.spots == spot))
        north, east = np.median(ends[rows], 0).tolist()
        yield _Use(agent, north, east, len(rows), int(nights[rows].sum()))


def _people(agents: tuple[str, ...]) -> Array:
    """A number for each agent, which the devices of one person share."""
    owners = {agent: agent.rpartition("/")[0] or agent for agent in agents}
    devices = Counter(owners.values())
    names = [owners[agent] if devices[owners[agent]] <= MAX_DEVICES else agent for agent in agents]
    return np.unique(names, return_inverse=True)[1]


def _clusters(xy: Array, radius: float) -> Iterator[tuple[Array, Array]]:
    """Yields the centre and the rows of each dense group of points, densest first. No point is in two."""
    tree, is_free = cKDTree(xy), np.ones(len(xy), bool)
    seeds = np.unique(xy // (radius / 2), axis=0, return_index=True)[1]  # one for each cell, however crowded it is
    densities = tree.query_ball_point(xy[seeds], radius, return_length=True)

    def around(centre: Array, metres: float) -> Array:
        rows = np.array(tree.query_ball_point(centre, metres), np.intp)
        return np.asarray(rows[is_free[rows]])

    for seed in seeds[np.argsort(-densities, kind="stable")[: np.count_nonzero(densities >= MIN_VISITORS)]]:
        if is_free[seed]:
            centre = np.median(xy[around(xy[seed], radius)], 0)
            if len(rows := around(centre, radius)) >= MIN_VISITORS:
                yield centre, rows
                is_free[around(centre, 1.5 * radius)] = False  # its stray ends make no second spot
