"""Simulates whole days as a phone reports them: trips with long pauses, and the stays between them.

A trip's fixes carry its name and goal, so that they can be scored. The fixes of a stay are a track with no name.
"""

import math
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from tomd.export.simulation.people import Community, Person
from tomd.export.simulation.routing import SiteRoutes
from tomd.export.simulation.sensors import Phone, correlated_noise
from tomd.inference.arrays import Array
from tomd.inference.files.tracks import Trip
from tomd.inference.site.matching import MapMatcher
from tomd.inference.site.steps import Step

PAUSES_A_TRIP, LONGEST_PAUSE = 0.5, 270.0  # seconds
LAST_STAY = 3_600.0  # seconds
DOORWAY = 30.0  # seconds over which the indoor drift sets in and dies away

_EXACT = Phone(interval=1, noise=0, outliers=0)


class Indoors(NamedTuple):
    """How a phone behaves while its owner stays somewhere."""

    interval: float  # seconds between fixes; infinite for a logger, which is on only during trips
    drift: float  # metres on each axis, which the fixes' `accuracy` does not admit to
    wander: float  # seconds for which the drift persists

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Indoors":
        interval = rng.choice([10, 30, 60, 900, math.inf], p=[0.2, 0.2, 0.2, 0.15, 0.25])
        return cls(interval, rng.choice([0, 5, 10, 20]), rng.choice([30, 100, 300]))


def community_days(routes: SiteRoutes, matcher: MapMatcher, counts: list[int], rng: np.random.Generator) -> list[Trip]:
    """One community's trips and stays in time order, with `counts` trips for each person."""
    community, tracks = Community(routes, matcher, rng), list[Trip]()
    for n, count in enumerate(counts, 1):
        tracks += days_of(f"walker-{n}", community, count, Phone.draw(rng), Indoors.draw(rng))
    return sorted(tracks, key=lambda track: track.steps[0].t)


def days_of(name: str, community: Community, count: int, phone: Phone, indoors: Indoors) -> Iterator[Trip]:
    """Yields one new person's `count` trips, each followed by its stay if the phone reports that."""
    rng, projection = community.rng, community.routes.site.projection
    trips = list(islice(Person(name, community, _EXACT).trips(), count))
    walks = [_with_pauses(trip.steps, community, math.isinf(indoors.interval)) for trip in trips]
    for before, after in pairwise(walks):  # pauses must not eat up the stay
        after[:, 0] += max(before[-1, 0] + 3 * LONGEST_PAUSE - after[0, 0], 0)
    for trip, walk, leaves in zip(trips, walks, [*(walk[0, 0] for walk in walks[1:]), walks[-1][-1, 0] + LAST_STAY]):
        arrives, every = walk[-1, 0], max(indoors.interval, phone.interval)
        yield Trip(name, trip.name, phone.record(walk[:, 0], walk[:, 1:], projection, rng), trip.goal or "")
        if len(times := np.arange(arrives + min(every, leaves), leaves - 1, min(every, leaves))):
            inside = np.clip(np.minimum(times - arrives, leaves - times) / DOORWAY, 0, 1)[:, None]
            drift = inside * correlated_noise(len(times), indoors.drift, every / indoors.wander, rng)
            yield Trip(name, "", phone.fixes(times, walk[-1, 1:] + drift, every, projection, rng))


def _with_pauses(steps: list[Step], community: Community, is_logged: bool) -> Array:
    """The true walk as [point, (t, north, east)]. Most pauses are at a place, or just after a logger is turned on."""
    site, rng = community.routes.site, community.rng
    xy = site.projection.to_metres(np.array([(step.lat, step.lon) for step in steps]))
    nearness = np.exp(-np.linalg.norm(xy[:, None] - site.centres, axis=2).min(1) / 30) + 0.1
    nearness[:45] = nearness[-1] = 0  # so near the start, a pause is part of the stay
    nearness[0] = is_logged * nearness.sum() / 4
    walk = np.column_stack([[step.t for step in steps], xy])
    count = min(rng.poisson(PAUSES_A_TRIP), len(steps) // 120)
    for at in sorted(rng.choice(len(steps), count, p=nearness / nearness.sum()) if count else (), reverse=True):
        walk = np.insert(walk, at, walk[at], axis=0)
        walk[at + 1 :, 0] += min(30 + rng.exponential(70), LONGEST_PAUSE)
    return walk
