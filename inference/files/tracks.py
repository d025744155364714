"""Reads trips, raw tracks and events from files, and writes trips to CSV."""

import csv
import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import tzinfo
from itertools import chain, compress, pairwise
from operator import attrgetter
from pathlib import Path

import numpy as np
from more_itertools import map_reduce, split_into
from msgspec import Struct
from msgspec.structs import asdict, astuple

from tomd.clients.errors import TomdError
from tomd.clients.messages import AGENT_RULE, Event, LocalTimeEvent, Refusal, is_agent_id, to_event
from tomd.inference.arrays import Array
from tomd.inference.files.cells import (
    Bounds,
    coordinates,
    escape_formula,
    number,
    parse_time,
    unescape_formula,
    ungrouped,
)
from tomd.inference.files.recordings import (
    LeftOut,
    report_left_out,
    tidy_events,
    trip_name,
    trip_sizes,
    wrong_times,
)
from tomd.inference.files.tables import COORDINATES, JSON_SUFFIXES, is_bag, open_table
from tomd.inference.site.frame import Frame
from tomd.inference.site.graph import Site
from tomd.inference.site.matching import MapMatcher
from tomd.inference.site.steps import USUAL_ACCURACY, Step
from tomd.inference.tracking.admission import IngestRules, PlaceIds
from tomd.inference.tracking.local_time import unfold_recording
from tomd.inference.tracking.trips import Arrival, TripRules, TripSegmenter, TripState

TRACK_GAP = 2.0  # seconds without a report after which a tracker's id counts as a new track, at the least
LONGEST_TRACK = 1_800.0  # seconds; someone who is followed for longer has stays, and so several trips
MANY_TRIPS = 30

COLUMNS = {
    "agent": ("agent id", "track", "track id", "user", "user id", "person", "device", "device id"),
    "trip": ("trip id",),
    "time": ("t", "timestamp", "datetime"),
    "node": ("node id",),
    **COORDINATES,
    "x": ("pos x",),
    "y": ("pos y",),
    "floor": ("level",),
    "accuracy": ("acc",),
    "goal": ("destination",),
}


class Trip(Struct):
    """One agent's recorded trip, or its raw track."""

    agent: str
    name: str  # empty for a raw track, which has yet to be cut into trips
    steps: list[Step]
    goal: str | None = None  # left out, it is the place where the trip ends; empty, it is somewhere unlisted

    def events(self, frame: Frame = Frame()) -> Iterator[Event]:
        """The events that a sender would have published for this trip. They never name the goal."""
        for step in self.steps:
            event = Event(self.agent, step.t, node=step.node)
            if self.name:
                event.trip, event.end = self.name, step is self.steps[-1] or None
            if step.node is None:
                event.lat, event.lon, event.x, event.y, event.floor = astuple(frame.position(step.lat, step.lon))
                event.accuracy = step.accuracy / frame.zoom
            yield event

    def destination(self, segmenter: TripSegmenter) -> str | None:
        """The id of the place that the trip led to, or None for somewhere unlisted."""
        return segmenter.place_at(self.steps[-1]) if self.goal is None else self.goal or None

    def split(self) -> list["Trip"]:
        """Splits a people tracker's track where it breaks off, since the tracker may then have reused the id."""
        times = np.array([step.t for step in self.steps])
        return [Trip(self.agent, f"{times[a]:.3f}", self.steps[a:b], self.goal) for a, b in unbroken_spans(times)]

    def follow(self, segmenter: TripSegmenter) -> tuple[list[Step], list[int], Arrival | None]:
        """Runs the trip through a segmenter, as the daemon would.

        Returns the steps that were kept, how many had been kept after each row, and the arrival if it went anywhere.
        """
        state, steps, known = TripState(), list[Step](), []
        for step in self.steps:
            segmenter.observe(state, step, self.name)
            if state.steps[-1].t == step.t:
                steps.append(step)
            known.append(len(steps))
        arrival = segmenter.finish(state)
        if arrival and self.goal is not None:
            arrival = Arrival(arrival.steps, self.goal or None, named=True)
        return steps, known, arrival

    def cut(self, segmenter: TripSegmenter) -> list["Trip"]:
        """Splits a raw track into the trips that the daemon would find in it."""
        state = TripState()
        arrivals = [
            arrival
            for step in self.steps
            for arrival in (segmenter.expire(state, step.t), segmenter.observe(state, step))
            if arrival
        ]
        if last := segmenter.fall_silent(state):
            arrivals.append(last)
        return [Trip(self.agent, f"{steps[0].t:.3f}", steps) for steps, *_ in arrivals]


def unbroken_spans(times: Array) -> list[tuple[int, int]]:
    """The start and end of each run of a tracker's reports that has no long gap."""
    gaps = np.diff(times)
    longest = max(TRACK_GAP, 5 * float(np.median(gaps))) if len(gaps) else TRACK_GAP
    return list(pairwise([0, *(np.flatnonzero(gaps > longest) + 1).tolist(), len(times)]))


def ids_return(trips: Sequence[Trip]) -> bool:
    """False if there are many trips, and hardly any id makes more than one. Such ids are a people tracker's."""
    return len(trips) < MANY_TRIPS or len({trip.agent for trip in trips}) < 0.8 * len(trips)


def row_time(date: str, time: str, zone: tzinfo) -> float:
    """Unix seconds from a row's `time`, and from its `date` if the time has none."""
    return _row_instants(date, time, zone)[0]


def _row_instants(date: str, time: str, zone: tzinfo) -> tuple[float, float]:
    return parse_time(f"{date} {time}".strip() if ":" in time[:3] or not time else time, zone)


class _Row(Struct, gc=False):
    step: Step
    fold: float  # seconds to the second occurrence of its local time
    trip: str
    goal: str | None


def read_trips(path: Path, site: Site, left_out: LeftOut | None = None) -> list[Trip]:
    """Trips in the order in which they began. Node visits have no coordinates yet.

    GPX names nobody, so its agent is the file's name. In a folder of GPX files, it may be a subfolder's. Rows whose
    time must be wrong are counted in `left_out`, or else logged as a warning.
    """
    rows = defaultdict[str, list[_Row]](list)
    if path.is_dir() and not is_bag(path):
        for file in sorted(path.rglob("*.[gG][pP][xX]")):
            _read_rows(file, site, rows, file.with_suffix("").relative_to(path).parts[0])
    else:
        _read_rows(path, site, rows, path.stem if path.suffix.lower() == ".gpx" else "")
    if not rows:
        raise TomdError(f"{path} has no trips: no row has a node, or {' and '.join(site.frame.axes)}")
    counts = LeftOut() if left_out is None else left_out
    try:
        trips = [trip for agent, own in rows.items() for trip in _trips_in(agent, own, site.frame.metric, counts)]
    except ValueError as error:
        raise TomdError(f"{path}: {error}") from error
    lists_goals = site.frame.metric and any(trip.goal for trip in trips)
    for trip in trips:
        trip.goal = trip.goal or ("" if lists_goals else None)
    if 0 < max(trip.steps[-1].t - trip.steps[0].t for trip in trips) < 1:
        raise TomdError(
            f"{path}: every trip lasts under a second; if times are a spreadsheet's days, format them as dates"
        )
    if left_out is None:
        report_left_out(path, counts)
    return sorted(trips, key=lambda trip: trip.steps[0].t)


def _read_rows(path: Path, site: Site, rows: dict[str, list[_Row]], owner: str) -> None:
    """Adds the file's rows to those of each agent."""
    nodes, bounds, places, frame = set(site.ids.tolist()), Bounds.around(site.latlon), PlaceIds(site), site.frame
    with open_table(path, COLUMNS | {"date": ("day",)}, ["agent", "node, or {} and {}".format(*frame.axes)]) as table:
        for agent, name, time, node, lat, lon, x, y, floor, accuracy, goal, date in table:
            if not (node or (x or y if frame.metric else lat or lon)):
                continue  # a tracker that had no fix
            agent, name, node, goal = map(unescape_formula, (agent, name, node, goal))
            if (agent := agent or owner) not in rows and not is_agent_id(agent):
                raise ValueError(f"a row needs an agent; {AGENT_RULE}")
            if (place := places.find(goal) if goal else None) is None and goal:
                raise ValueError(f"goal {goal!r} is not a place of this site")
            t, fold = _row_instants(date, time, site.zone)
            if not node:
                metres = number(ungrouped(accuracy, lat or x), "accuracy") * frame.zoom if accuracy else 0
                fix = locate_cells(x, y, floor, frame) if frame.metric else coordinates(lat, lon, bounds)
                step = Step(t, *fix, metres if metres > 0 else USUAL_ACCURACY)
            elif node in nodes:
                step = Step(t, math.nan, math.nan, 0.0, sys.intern(node))
            else:
                raise ValueError(f"node {node!r} is not on this site's map")
            rows[agent].append(_Row(step, fold, sys.intern(name), place))


def _trips_in(agent: str, rows: list[_Row], is_metric: bool, left_out: LeftOut) -> Iterator[Trip]:
    """The named trips and raw tracks among one agent's rows, which are in the order of the file."""
    if any(row.fold for row in rows):
        for row, t in zip(rows, unfold_recording([(row.step.t, row.fold) for row in rows])):
            row.step.t = t
    rows.sort(key=attrgetter("step.t"))
    times, names = [row.step.t for row in rows], [row.trip for row in rows]
    wrong = wrong_times(times, names)
    left_out.update(wrong.values())
    kept = (row for n, row in enumerate(rows) if n not in wrong)
    # On a site in metres an id may be reused, and so have two goals.
    groups = map_reduce(kept, lambda row: (row.trip, row.goal if is_metric and not row.trip else None))
    sizes = trip_sizes({name: [row.step.t for row in own] for (name, _), own in groups.items() if name})
    for (name, _), own in groups.items():
        for use, part in enumerate(split_into(own, sizes[name] if name else [len(own)])):
            goals = list(dict.fromkeys(row.goal for row in part if row.goal))
            if name and len(goals) > 1:
                raise ValueError(f"trip {name} of {agent} has two goals, {goals[0]!r} and {goals[1]!r}")
            yield Trip(agent, trip_name(name, use), [row.step for row in part], goals[-1] if goals else None)


def locate_cells(x: str, y: str, floor: str, frame: Frame) -> tuple[float, float]:
    """The inside position that a row gives on a site in metres."""
    floor = unescape_formula(floor)
    if frame.floors and floor not in frame.floors:
        raise ValueError(f"floor {floor!r} is not one of this site's: {', '.join(frame.floors)}")
    return frame.to_latlon(number(x, "x"), number(y, "y"), floor)


def load_trips(
    path: Path,
    matcher: MapMatcher,
    rules: IngestRules,
    segmenter: TripSegmenter | None = None,
    left_out: LeftOut | None = None,
) -> list[Trip]:
    """Trips on a site, less the rows that the daemon would refuse. Raw tracks are cut as the daemon cuts them.

    What is left out is counted in `left_out`, or else logged as a warning.
    """
    counts = LeftOut() if left_out is None else left_out
    tracks = read_trips(path, matcher.site, counts)
    segmenter = segmenter or TripSegmenter(matcher, matcher.usual_reach, TripRules())
    for track in tracks:
        steps = [(step.node and matcher.visit(step.t, step.node)) or step for step in track.steps]
        track.steps = _acceptable(steps, matcher, rules, counts)
    if not any(track.steps for track in tracks):
        raise TomdError(f"{path}: no fix is both accurate and near this site's map")
    found = [_trips_of(track, segmenter) for track in tracks if track.steps]
    if not any(found):
        raise TomdError(f"{path}: no track stops anywhere, or ends at a place; mark the trips with a trip column")
    counts["raw tracks with no finished trip"] += found.count([])
    if left_out is None:
        report_left_out(path, counts)
    return sorted(chain.from_iterable(found), key=lambda trip: trip.steps[0].t)


def _trips_of(track: Trip, segmenter: TripSegmenter) -> list[Trip]:
    """A named trip is one trip, and so is a people tracker's unbroken track. Anything else is cut at its stays."""
    if track.name:
        return [track]
    if not segmenter.matcher.site.frame.metric or any(step.node for step in track.steps):
        return track.cut(segmenter)
    is_short = [(each, each.steps[-1].t - each.steps[0].t <= LONGEST_TRACK) for each in track.split()]
    return [trip for each, short in is_short for trip in ([each] if short else each.cut(segmenter))]


def read_events(path: Path, site: Site | None) -> list[Event]:
    """JSON holds events as they are sent, each naming its agent. Any other file holds trips.

    Rows whose time must be wrong are left out, with a warning in the log.
    """
    left_out = LeftOut()
    if path.suffix.lower() in JSON_SUFFIXES:
        events = tidy_events(_json_events(path, site), left_out)
    elif site:
        events = [event for trip in read_trips(path, site, left_out) for event in trip.events(site.frame)]
    else:
        raise TomdError("trips need a [site] in the settings")
    report_left_out(path, left_out)
    return events


def _json_events(path: Path, site: Site | None) -> list[Event]:
    events, zone, bounds = list[Event](), site.zone if site else None, Bounds.around(site.latlon) if site else None
    with open_table(path, dict.fromkeys(set(Event.__struct_fields__) - {"t"}, ()) | COLUMNS) as table:
        for record in table.records():
            fold = 0.0
            if record.get("time") is not None:
                record["t"], fold = parse_time(str(record["time"]), zone)
            if record.get("lat") is not None:
                record["lat"], record["lon"] = coordinates(str(record["lat"]), str(record.get("lon")), bounds)
            if isinstance(event := to_event(record, "", zone), Refusal):
                raise ValueError(event.detail)
            events.append(LocalTimeEvent(**asdict(event), fold=fold) if fold else event)
    if not events:
        raise TomdError(f"{path} has no events")
    return events


def _acceptable(steps: list[Step], matcher: MapMatcher, rules: IngestRules, left_out: LeftOut) -> list[Step]:
    if not all(step.node for step in steps):
        accurate = [step for step in steps if step.accuracy <= rules.max_accuracy]
        latlon = np.array([(step.lat, step.lon) for step in accurate]).reshape(-1, 2)
        near = list(compress(accurate, ~matcher.off_map(latlon, rules.max_off_map)))
        left_out["rows coarser than ingest.max_accuracy"] += len(steps) - len(accurate)
        left_out["rows off the map"] += len(accurate) - len(near)
        steps = near
    distinct = steps[:1] + [step for before, step in pairwise(steps) if step.t > before.t]
    left_out["rows that repeat a time"] += len(steps) - len(distinct)
    return distinct


def write_trips(path: Path, trips: Iterable[Trip], frame: Frame = Frame()) -> None:
    """Writes a trips file. On a site in metres, it leaves out the columns that would say nothing."""
    trips, columns = list(trips), ["agent", "trip", "time", "node", *frame.axes, "floor", "accuracy", "goal"]
    needed = {"floor": bool(frame.floors)}
    if frame.metric:
        needed["trip"] = any(trip.name for trip in trips)
        needed["node"] = any(step.node for trip in trips for step in trip.steps)
        needed["accuracy"] = any(step.accuracy not in (0, USUAL_ACCURACY) for trip in trips for step in trip.steps)
    kept = [needed.get(name, True) for name in columns]
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = chain([columns], (row for trip in trips for row in _rows(trip, frame)))
        csv.writer(file).writerows(compress(row, kept) for row in rows)


def _rows(trip: Trip, frame: Frame) -> Iterator[list[str]]:
    agent, name, goal = map(escape_formula, (trip.agent, trip.name, trip.goal or ""))
    latlon = np.array([(step.lat, step.lon) for step in trip.steps]).reshape(-1, 2)
    for step, x, y, floor in zip(trip.steps, *frame.columns(latlon)[2:]):
        time = f"{step.t:.3f}" if frame.metric else f"{step.t:.1f}"
        where = (str(x), str(y)) if frame.metric else (f"{step.lat:.7f}", f"{step.lon:.7f}")
        fix = ("",) * 4 if step.node else (*where, escape_formula(floor or ""), f"{step.accuracy / frame.zoom:g}")
        yield [agent, name, time, escape_formula(step.node or ""), *fix, goal]
