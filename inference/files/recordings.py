"""Repairs the times and trip names of a recording, in which each row can be judged by those around it."""

import time
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import cast

from more_itertools import map_reduce, split_into, split_when

from tomd.clients.messages import MAX_NAME, Event, LocalTimeEvent
from tomd.inference.files.reading import LeftOut
from tomd.inference.tracking.clock import CLOCK_SKEW, MAX_OFFSET
from tomd.inference.tracking.local_time import unfold_recording

LONGEST_PAUSE = 6 * 3_600.0  # seconds within a named trip; after a longer one, its name is being used again
SHORTEST_BREAK = 600.0  # the same, if another of the agent's trips lies in between
ISOLATED = 30 * 86_400.0  # seconds from every other row of a raw track, past which a row's date must be wrong

FUTURE, STRAY = "rows dated in the future", "rows dated far from the rest of their trip or track"


def is_future(t: float, now: float) -> bool:
    """Whether a time is further ahead than a sender's clock may be."""
    return t > now + CLOCK_SKEW + MAX_OFFSET


def wrong_times(times: Sequence[float], trips: Sequence[str]) -> dict[int, str]:
    """Those of an agent's rows whose time must be wrong, by index, each with the reason.

    The rows are in order of time, and each has the name of its trip, or "". An agent whose rows are all in the future
    is taken for a simulated one, and keeps them.
    """
    now, wrong = time.time(), dict[int, str]()
    if times and not is_future(times[0], now):
        wrong = {row: FUTURE for row, t in enumerate(times) if is_future(t, now)}
    for name, rows in map_reduce(range(len(times) - len(wrong)), trips.__getitem__).items():
        longest = LONGEST_PAUSE if name else ISOLATED
        breaks = [n for n, (a, b) in enumerate(pairwise(rows), 1) if times[b] - times[a] > longest]
        runs = list(pairwise([0, *breaks, len(rows)]))
        if len(runs) < len(rows):  # or no row has a neighbour, and none is more suspect than another
            wrong |= {rows[first]: STRAY for first, end in runs if end - first == 1}
    return wrong


def trip_sizes(times: Mapping[str, Sequence[float]]) -> dict[str, list[int]]:
    """How many rows each use of a trip's name has, given the sorted times of an agent's rows under each name."""
    runs = {name: list(split_when(own, lambda a, b: b - a > SHORTEST_BREAK)) for name, own in times.items()}
    starts = sorted((run[0], run[-1]) for own in runs.values() for run in own)

    def is_break(before: list[float], after: list[float]) -> bool:
        _, end = starts[bisect_right(starts, (before[-1], before[-1]))]  # of the next run to begin, under any name
        return after[0] - before[-1] > LONGEST_PAUSE or end < after[0]

    return {name: [sum(map(len, trip)) for trip in split_when(own, is_break)] for name, own in runs.items()}


def trip_name(name: str, use: int) -> str:
    """A name of its own for each use of a name, counted from 0."""
    return f"{name[: MAX_NAME - 12]} ({use + 1})" if use else name


def repair_events(events: Sequence[Event]) -> None:
    """Resolves the local times that occur twice, and renames trips that share a name. The events are as recorded."""
    for own in _by_agent(events).values():
        if any(isinstance(event, LocalTimeEvent) for event in own):
            readings = [(cast(float, event.t), getattr(event, "fold", 0.0)) for event in own]
            for event, t in zip(own, unfold_recording(readings)):
                if isinstance(event, LocalTimeEvent):
                    event.t, event.fold = t, 0.0
        named = sorted((event for event in own if event.trip is not None and event.has_position), key=_time)
        trips = map_reduce(named, lambda event: str(event.trip))
        for name, sizes in trip_sizes({name: list(map(_time, rows)) for name, rows in trips.items()}).items():
            for use, trip in enumerate(split_into(trips[name], sizes)):
                for event in trip:
                    event.trip = trip_name(name, use)


def tidy_events(events: list[Event], left_out: LeftOut) -> list[Event]:
    """The events of a file, repaired, and less the fixes whose time must be wrong."""
    dropped = set[int]()
    for own in _by_agent(events).values():
        fixes = sorted((event for event in own if event.has_position), key=_time)
        wrong = wrong_times(list(map(_time, fixes)), [str(event.trip or "") for event in fixes])
        left_out.update(wrong.values())
        dropped.update(id(fixes[row]) for row in wrong)
    repair_events(kept := [event for event in events if id(event) not in dropped])
    return kept


def _by_agent(events: Sequence[Event]) -> Mapping[object, list[Event]]:
    return map_reduce((event for event in events if event.t is not None), lambda event: event.agent)


def _time(event: Event) -> float:
    return cast(float, event.t)
