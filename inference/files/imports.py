"""Turns a file's past trips into habits, and accounts for those that teach none."""

import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from tomd.inference.files.reading import LeftOut, Reading
from tomd.inference.files.recordings import FUTURE, is_future
from tomd.inference.files.tracks import Trip, load_trips
from tomd.inference.tracking.admission import IngestRules
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.history import MAX_TRIPS, TripHistory
from tomd.inference.tracking.trips import Arrival, TripSegmenter

KNOWN = "trips that were already known"


def load_past_trips(path: Path, segmenter: TripSegmenter, rules: IngestRules, reading: Reading) -> list[Trip]:
    """The trips to learn habits from. Unlike a simulation or a test set, none of them may lie in the future."""
    trips, now = load_trips(path, segmenter.matcher, rules, segmenter, reading), time.time()
    reading.left_out[FUTURE] += sum(len(trip.steps) for trip in trips if is_future(trip.steps[-1].t, now))
    return [trip for trip in trips if not is_future(trip.steps[-1].t, now)]


def arrivals_of(trips: Iterable[Trip], segmenter: TripSegmenter, left_out: LeftOut) -> dict[str, list[Arrival]]:
    """Each agent's trips as the daemon would have seen them end."""
    arrivals = defaultdict[str, list[Arrival]](list)
    for trip in trips:
        if arrival := trip.follow(segmenter)[2]:
            arrivals[trip.agent].append(arrival)
        else:
            left_out["trips that went nowhere"] += 1
    return arrivals


def count_stored(arrivals: list[Arrival], before: TripHistory, after: Agent, left_out: LeftOut) -> int:
    """How many of the trips that an agent was taught are new in its history. The rest are counted in `left_out`."""
    known, held = _spans(before), _spans(after.memory)
    new, stored = held - known, 0
    oldest = min(held)[0] if len(held) >= MAX_TRIPS else 0.0
    for arrival in arrivals:
        if (span := (arrival.steps[0].t, arrival.steps[-1].t)) in new:
            new.remove(span)
            stored += 1
        elif span in held:
            left_out[KNOWN] += 1
        elif after.erased and span[0] <= after.erased.t:
            left_out["trips from before `tomd forget`"] += 1
        elif span[0] < oldest:
            left_out[f"trips older than their agent's latest {MAX_TRIPS}"] += 1
        else:
            left_out["trips that overlap one already known"] += 1
    return stored


def _spans(history: TripHistory) -> set[tuple[float, float]]:
    return set(zip(history.trips["began"].tolist(), history.trips["ended"].tolist()))
