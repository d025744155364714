"""Simulates the demo's walkers, who have ten days of past trips, or on a site in metres are a tracker's strangers."""

import heapq
from collections.abc import Iterator
from itertools import count, takewhile

import numpy as np
from msgspec.structs import replace

from tomd.clients.messages import Event
from tomd.export.simulation.people import Community, Person
from tomd.export.simulation.routing import SiteRoutes
from tomd.export.simulation.sensors import Phone
from tomd.export.simulation.tracks import Crowd
from tomd.inference.files.tracks import Trip
from tomd.inference.hivae.features.habits import DAY
from tomd.inference.site.matching import MapMatcher

WALKERS, AT_REST = 8, 2  # the last few begin at rest, so that a next trip can be seen at once
PAST_DAYS = 10


def demo_people(matcher: MapMatcher, now: float) -> tuple[list[Trip], Iterator[Event]]:
    """The past trips that give each walker its habits, and endless events from about `now`. Both are in time order."""
    if matcher.site.frame.metric:
        return [], _tracked_events(matcher, now)
    community = Community(SiteRoutes(matcher.site), matcher, np.random.default_rng())
    people = [Person(f"walker-{n + 1}", community, Phone(interval=3, noise=4)) for n in range(WALKERS)]
    past = heapq.merge(*(_past_of(person, now) for person in people), key=lambda trip: trip.steps[-1].t)
    events = (_events_of(person, now, n < AT_REST, community.rng) for n, person in enumerate(reversed(people)))
    return list(past), heapq.merge(*events, key=lambda event: float(event.t or 0))


def _tracked_events(matcher: MapMatcher, now: float) -> Iterator[Event]:
    # The crowd is that of `tomd simulate` with its default seed, so a model trained on such a file knows its ways.
    tracks = Crowd(matcher, np.random.default_rng(0)).tracks(now, np.random.default_rng())
    pending, order = list[tuple[float, int, Event]](), count()
    for track in tracks:
        while pending and pending[0][0] < track.steps[0].t:
            yield heapq.heappop(pending)[2]
        for step, event in zip(track.steps, track.events(matcher.site.frame)):
            event.trip = event.accuracy = None
            heapq.heappush(pending, (step.t, next(order), event))


def _past_of(person: Person, now: float) -> Iterator[Trip]:
    return takewhile(lambda trip: trip.steps[-1].t < now - 3_600, person.trips(now - PAST_DAYS * DAY))


def _events_of(person: Person, now: float, is_at_rest: bool, rng: np.random.Generator) -> Iterator[Event]:
    t = now - rng.uniform(30, 90)
    if is_at_rest:
        first, *others = Trip(person.name, "", steps := person.stay(t, rng.uniform(180, 300))).events()
        yield from (replace(first, end=True), *others)
        t = steps[-1].t + 3
    while True:
        steps = person.trip(t).steps
        steps += person.stay(steps[-1].t + 3, rng.uniform(360, 420))
        yield from Trip(person.name, "", steps).events()
        t = steps[-1].t + 3
