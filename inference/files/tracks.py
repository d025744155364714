"""Reads trips and raw tracks from files, and writes trips to CSV."""

import csv
import math
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress, pairwise
from operator import attrgetter
from pathlib import Path

import numpy as np
from more_itertools import map_reduce, split_into
from msgspec import Struct
from msgspec.structs import astuple

from tomd.clients.errors import TomdError
from tomd.clients.messages import Event
from tomd.inference.arrays import Array
from tomd.inference.files.cells import Bounds, coordinates, escape_formula, number, unescape_formula
from tomd.inference.files.positions import Cells, read_positions
from tomd.inference.files.reading import LeftOut, Reading
from tomd.inference.files.recordings import trip_name, trip_sizes, wrong_times
from tomd.inference.site.frame import Frame
from tomd.inference.site.graph import Site
from tomd.inference.site.matching import MapMatcher
from tomd.inference.site.steps import USUAL_ACCURACY, Step
from tomd.inference.tracking.admission import IngestRules, PlaceIds
from tomd.inference.tracking.local_time import unfold_recording
from tomd.inference.tracking.trips import FIRST_FIX, MAX_STEPS, Arrival, TripRules, TripSegmenter, TripState

TRACK_GAP = 2.0  # seconds without a report after which a tracker's id counts as a new track, at the least
LONGEST_TRACK = 1_800.0  # seconds; someone who is followed for longer has stays, and so several trips
MANY_TRIPS = 30
MEASURED_GAP = 180.0  # seconds between two measured positions, up to which an inferred one between them adds nothing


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

    def cut(self, segmenter: TripSegmenter, left_out: LeftOut) -> list["Trip"]:
        """Splits a raw track into the trips that the daemon would find in it, and counts those that break off."""
        state, arrivals, projection = TripState(), list[Arrival](), segmenter.matcher.site.projection
        for step in (*self.steps, None):
            walked = state.steps
            if step:
                ends = segmenter.expire(state, step.t), segmenter.observe(state, step)
            else:
                ends = segmenter.fall_silent(state), None
            if any(ends):
                arrivals += filter(None, ends)
            elif state.steps is not walked and 1 < len(walked) < MAX_STEPS:
                first, last = projection.to_metres(np.array([(at.lat, at.lon) for at in (walked[0], walked[-1])]))
                left_out["trips that break off away from any place"] += math.dist(first, last) > FIRST_FIX
        return [Trip(self.agent, f"{steps[0].t:.3f}", steps) for steps, *_ in arrivals]


def unbroken_spans(times: Array) -> list[tuple[int, int]]:
    """The start and end of each run of a tracker's reports that has no long gap."""
    gaps = np.diff(times)
    longest = max(TRACK_GAP, 5 * float(np.median(gaps))) if len(gaps) else TRACK_GAP
    return list(pairwise([0, *(np.flatnonzero(gaps > longest) + 1).tolist(), len(times)]))


def ids_return(trips: Sequence[Trip]) -> bool:
    """False if there are many trips, and hardly any id makes more than one. Such ids are a people tracker's."""
    return len(trips) < MANY_TRIPS or len({trip.agent for trip in trips}) < 0.8 * len(trips)


class _Row(Struct, gc=False):
    step: Step
    fold: float  # seconds to the second occurrence of its local time
    trip: str
    goal: str | None
    is_inferred: bool


def read_trips(path: Path, site: Site, reading: Reading | None = None) -> list[Trip]:
    """Trips in the order in which they began. Node visits have no coordinates yet.

    What is read and left out is noted in `reading`. Without one, what is left out is logged as a warning.
    """
    account = reading or Reading()
    rows = read_positions(path, site.frame.axes, site.zone, _row_reader(site), account)
    try:
        trips = [
            trip for agent, own in rows.items() for trip in _trips_in(agent, own, site.frame.metric, account.left_out)
        ]
    except ValueError as error:
        raise TomdError(f"{path}: {error}") from error
    lists_goals = site.frame.metric and any(trip.goal for trip in trips)
    for trip in trips:
        trip.goal = trip.goal or ("" if lists_goals else None)
    if 0 < max(trip.steps[-1].t - trip.steps[0].t for trip in trips) < 1:
        raise TomdError(
            f"{path}: every trip lasts under a second; if times are a spreadsheet's days, format them as dates"
        )
    if not reading:
        account.log(path)
    return sorted(trips, key=lambda trip: trip.steps[0].t)


def _row_reader(site: Site) -> Callable[[Cells], _Row]:
    nodes, bounds, places, frame = set(site.ids.tolist()), Bounds.around(site.latlon), PlaceIds(site), site.frame

    def read(cells: Cells) -> _Row:
        t, fold, trip, node, first, second, floor, metres, goal, is_inferred = cells
        if (place := places.find(goal) if goal else None) is None and goal:
            raise ValueError(f"goal {goal!r} is not a place of this site")
        if not node:
            fix = locate_cells(first, second, floor, frame) if frame.metric else coordinates(first, second, bounds)
            step = Step(t, *fix, metres * frame.zoom if metres > 0 else USUAL_ACCURACY)
        elif node in nodes:
            step = Step(t, math.nan, math.nan, 0.0, sys.intern(node))
        else:
            raise ValueError(f"node {node!r} is not on this site's map")
        return _Row(step, fold, trip, place, is_inferred)

    return read


def _trips_in(agent: str, rows: list[_Row], is_metric: bool, left_out: LeftOut) -> Iterator[Trip]:
    """The named trips and raw tracks among one agent's rows, which are in the order of the file."""
    if any(row.fold for row in rows):
        for row, t in zip(rows, unfold_recording([(row.step.t, row.fold) for row in rows])):
            row.step.t = t
    rows.sort(key=attrgetter("step.t"))
    if any(row.is_inferred for row in rows):
        rows = _measured_first(rows, left_out)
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


def _measured_first(rows: list[_Row], left_out: LeftOut) -> list[_Row]:
    """The rows, less the inferred ones that fall in a measured stretch, since the two kinds seldom agree."""
    measured = [-math.inf, *(row.step.t for row in rows if not row.is_inferred), math.inf]

    def is_covered(t: float) -> bool:
        after = bisect_left(measured, t)
        return measured[after] == t or measured[after] - measured[after - 1] <= MEASURED_GAP

    kept = [row for row in rows if not (row.is_inferred and is_covered(row.step.t))]
    left_out["positions that an app inferred, where it also has fixes"] += len(rows) - len(kept)
    return kept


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
    reading: Reading | None = None,
) -> list[Trip]:
    """Trips on a site, less the rows that the daemon would refuse. Raw tracks are cut as the daemon cuts them.

    What is read and left out is noted in `reading`. Without one, what is left out is logged as a warning.
    """
    account = reading or Reading()
    tracks, counts = read_trips(path, matcher.site, account), account.left_out
    segmenter = segmenter or TripSegmenter(matcher, matcher.usual_reach, TripRules())
    for track in tracks:
        steps = [(step.node and matcher.visit(step.t, step.node)) or step for step in track.steps]
        track.steps = _acceptable(steps, matcher, rules, counts)
    if not any(track.steps for track in tracks):
        raise TomdError(account.explained(f"{path}: no fix is both accurate and near this site's map"))
    found = [_trips_of(track, segmenter, counts) for track in tracks if track.steps]
    if not any(found):
        problem = "no track stops anywhere, or ends at a place; mark the trips with a trip column"
        raise TomdError(account.explained(f"{path}: {problem}"))
    counts["raw tracks with no finished trip"] += found.count([])
    if not reading:
        account.log(path)
    return sorted(chain.from_iterable(found), key=lambda trip: trip.steps[0].t)


def _trips_of(track: Trip, segmenter: TripSegmenter, left_out: LeftOut) -> list[Trip]:
    """A named trip is one trip, and so is a people tracker's unbroken track. Anything else is cut at its stays."""
    if track.name:
        return [track]
    if not segmenter.matcher.site.frame.metric or any(step.node for step in track.steps):
        return track.cut(segmenter, left_out)
    is_short = [(each, each.steps[-1].t - each.steps[0].t <= LONGEST_TRACK) for each in track.split()]
    return [trip for each, short in is_short for trip in ([each] if short else each.cut(segmenter, left_out))]


def _acceptable(steps: list[Step], matcher: MapMatcher, rules: IngestRules, left_out: LeftOut) -> list[Step]:
    if not all(step.node for step in steps):
        # A logger may have written the same fix to a second file, in a format that has no accuracy.
        coarse = {(step.t, round(step.lat, 4)) for step in steps if step.accuracy > rules.max_accuracy}
        accurate = [step for step in steps if (step.t, round(step.lat, 4)) not in coarse] if coarse else steps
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
