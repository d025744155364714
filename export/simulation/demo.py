"""Simulates the demo's walkers, who have ten days of past trips, or on a site in metres are a tracker's strangers."""

import heapq
from collections.abc import Iterator
from itertools import count, takewhile

import numpy as np

from tomd.clients.messages import Event
from tomd.export.simulation.people import Community, Person
from tomd.export.simulation.routing import SiteRoutes
from tomd.export.simulation.sensors import Phone
from tomd.export.simulation.tracks import Crowd
from tomd.inference.hivae.features.habits import DAY
from tomd.inference.site.matching import MapMatcher

WALKERS = 8
PAST_DAYS = 10


def demo_events(matcher: MapMatcher, now: float) -> Iterator[Event]:
    """Endless events in time order. Those before `now` teach the daemon each walker's habits."""
    if matcher.site.frame.metric:
        return _tracked_events(matcher, now)
    community = Community(SiteRoutes(matcher.site), matcher, np.random.default_rng())
    people = [Person(f"walker-{n + 1}", community, Phone(interval=3, noise=4)) for n in range(WALKERS)]
    return heapq.merge(
        *(_events_of(person, now, community.rng) for person in people), key=lambda event: float(event.t or 0)
    )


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


def _events_of(person: Person, now: float, rng: np.random.Generator) -> Iterator[Event]:
    for trip in takewhile(lambda trip: trip.steps[-1].t < now - 3_600, person.trips(now - PAST_DAYS * DAY)):
        yield from trip.events()
    t = now - rng.uniform(30, 120)
    while True:
        steps = person.trip(t).steps
        steps += person.stay(steps[-1].t + 3, rng.uniform(360, 420))
        yield from (Event(person.name, step.t, lat=step.lat, lon=step.lon, accuracy=step.accuracy) for step in steps)
        t = steps[-1].t + 3
