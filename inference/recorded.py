"""Trips as a file records them."""

import csv
import math
import sys
from collections.abc import Iterable, Iterator
from datetime import tzinfo
from itertools import pairwise
from operator import attrgetter
from pathlib import Path

import numpy as np
from msgspec import Struct

from tomd.inference.errors import TomdError
from tomd.inference.matching import USUAL_ACCURACY, Matcher, Step
from tomd.inference.messages import AGENT_RULE, Event, is_agent_id
from tomd.inference.tables import COORDINATES, coordinates, moment, number, open_table, ungrouped
from tomd.inference.tracker import IngestRules
from tomd.inference.trips import Arrival, Journey, TripCutter

_COLUMNS = {
    "agent": ("agent id", "user", "person"),
    "trip": ("trip id",),
    "time": ("t", "timestamp", "datetime"),
    "node": ("node id",),
    **COORDINATES,
    "accuracy": ("acc",),
    "goal": ("destination",),
}


class Trip(Struct):
    agent: str
    name: str
    steps: list[Step]
    goal: str | None = None  # left out, it is the place where the trip ends

    def events(self) -> Iterator[Event]:
        for step in self.steps:
            event = Event(self.agent, step.t, node=step.node, trip=self.name, end=step is self.steps[-1] or None)
            if step.node is None:
                event.lat, event.lon, event.accuracy = step.lat, step.lon, step.accuracy
            yield event

    def follow(self, cutter: TripCutter) -> tuple[list[Step], list[int], Arrival | None]:
        """What the daemon would make of the trip: its steps, how many were known after each row, and its arrival."""
        journey, steps, known = Journey(), list[Step](), []
        for step in self.steps:
            cutter.observe(journey, step, self.name)
            if journey.steps[-1] is step:
                steps.append(step)
            known.append(len(steps))
        arrival = cutter.finish(journey)
        return steps, known, arrival and Arrival(arrival.steps, self.goal or arrival.place)


def read_trips(path: Path, zone: tzinfo | None) -> list[Trip]:
    """Trips in the order in which they began. Node visits have no coordinates yet."""
    trips: dict[tuple[str, str], Trip] = {}
    with open_table(path, _COLUMNS, ("agent", "trip", "time")) as table:
        if not ("node" in table.columns or {"lat", "lon"} <= table.columns):
            raise TomdError(f"{path} needs a node column, or lat and lon")
        for agent, name, time, node, lat, lon, accuracy, goal in table:
            if (trip := trips.get((agent, name))) is None:
                if not is_agent_id(agent) or not name:
                    raise ValueError(f"a row needs an agent and a trip; {AGENT_RULE}")
                trip = trips[agent, name] = Trip(agent, name, [])
            if goal and goal != trip.goal:
                if trip.goal:
                    raise ValueError(f"trip {name} has two goals, {trip.goal!r} and {goal!r}")
                trip.goal = goal
            t = moment(time, zone)
            if node:
                trip.steps.append(Step(t, math.nan, math.nan, 0.0, sys.intern(node)))
            else:
                metres = number(ungrouped(accuracy, lat), "accuracy") if accuracy else 0
                trip.steps.append(Step(t, *coordinates(lat, lon), metres if metres > 0 else USUAL_ACCURACY))
    if not trips:
        raise TomdError(f"{path} has no trips")
    for trip in trips.values():
        trip.steps.sort(key=attrgetter("t"))
    if 0 < max(trip.steps[-1].t - trip.steps[0].t for trip in trips.values()) < 1:
        raise TomdError(
            f"{path}: every trip lasts under a second; if times are a spreadsheet's days, format them as dates"
        )
    return sorted(trips.values(), key=lambda trip: trip.steps[0].t)


def load_trips(path: Path, matcher: Matcher, rules: IngestRules) -> list[Trip]:
    """Trips on a site, less the rows that the daemon would refuse."""
    trips = read_trips(path, matcher.site.zone)
    names = {place.name.casefold(): place.id for place in matcher.site.places}
    names |= {place.id.casefold(): place.id for place in matcher.site.places}
    for trip in trips:
        where = f"{path}, trip {trip.name} of {trip.agent}"
        if trip.goal and trip.goal not in matcher.columns:
            if trip.goal.casefold() not in names:
                raise TomdError(f"{where}: goal {trip.goal!r} is not a place of this site")
            trip.goal = names[trip.goal.casefold()]
        steps = [step if step.node is None else matcher.visit(step.t, step.node) for step in trip.steps]
        if not all(steps):
            raise TomdError(f"{where}: node {trip.steps[steps.index(None)].node!r} is not on this site's map")
        trip.steps = _acceptable([step for step in steps if step], matcher, rules)
    if not any(trip.steps for trip in trips):
        raise TomdError(f"{path}: no fix is both accurate and near this site's map; are lat and lon swapped?")
    return [trip for trip in trips if trip.steps]


def _acceptable(steps: list[Step], matcher: Matcher, rules: IngestRules) -> list[Step]:
    if not all(step.node for step in steps):
        off_map = matcher.off_map(np.array([(step.lat, step.lon) for step in steps]), rules.max_off_map).tolist()
        steps = [step for step, off in zip(steps, off_map) if not off and step.accuracy <= rules.max_accuracy]
    return steps[:1] + [step for before, step in pairwise(steps) if step.t > before.t]


def write_trips(path: Path, trips: Iterable[Trip]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(_COLUMNS)
        for trip in trips:
            for step in trip.steps:
                fix = ("", "", "") if step.node else (f"{step.lat:.7f}", f"{step.lon:.7f}", f"{step.accuracy:g}")
                writer.writerow([trip.agent, trip.name, f"{step.t:.1f}", step.node, *fix, trip.goal])
