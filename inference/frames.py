"""pandas frames in and out of a `GoalTracker`."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator
from datetime import tzinfo
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, cast

import msgspec
import pandas as pd
from more_itertools import chunked, map_reduce

from tomd.clients.errors import TomdError
from tomd.clients.messages import Event, Posterior, Refusal
from tomd.inference.files.positions import COLUMNS
from tomd.inference.files.recordings import repair_events
from tomd.inference.files.tables import column_namer
from tomd.inference.files.times import heading_zone
from tomd.inference.inputs import RefusedEventsWarning, read_event, warn_of_refusals
from tomd.inference.site.frame import Frame
from tomd.inference.tracking.admission import HELD
from tomd.inference.tracking.agent import Agent, StoredEvent

if TYPE_CHECKING:
    from tomd.inference.tracker import GoalTracker

_POSITION = ("lat", "lon", "x", "y", "node")
_RESULT = {
    "agent": "string",
    "time": float,
    "seq": int,
    "status": "string",
    "goal": "string",
    "name": "string",
    "p": float,
    "eta": float,
}

Run = list[tuple[int, Agent, Event, float]]  # each accepted fix's row, the agent's copy, the fix, and its arrival time


def track_frame(tracker: "GoalTracker", fixes: pd.DataFrame) -> pd.DataFrame:
    """The posterior after each fix, as `GoalTracker.track` describes it.

    A call of the network has a high fixed cost, so each agent's fixes are cut into runs. The tracker first takes the
    runs without estimating. Then they are all replayed side by side, each on a copy of the agent as it was before it.
    """
    if not isinstance(fixes, pd.DataFrame):
        raise TomdError("track takes a pandas DataFrame; for a list of events, use update")
    events = dict(_events(tracker, fixes))
    repair_events(list(events.values()))
    events = dict(sorted(events.items(), key=lambda each: cast(float, each[1].t)))
    runs = _admit(tracker, events)
    warn_of_refusals(tracker.refusals.values(), len(events))
    posteriors = dict(_replay(tracker.blank(), runs))
    lines = [(row, each.agent, *line) for row, each in events.items() for line in _lines(posteriors.get(row))]
    result = pd.DataFrame(lines, columns=["row", *_RESULT]).astype(_RESULT)
    result.index = fixes.index[result.pop("row").to_numpy(int)]
    times = pd.to_datetime((result["time"] * 1e6).round().astype("int64"), unit="us", utc=True)
    return result.assign(time=times.dt.tz_convert(tracker.site.zone) if tracker.site else times)


def _admit(tracker: "GoalTracker", events: dict[int, Event]) -> list[Run]:
    runs, refusals = list[Run](), dict[int, Refusal]()
    length = math.isqrt(len(events)) + 1  # balances the number of calls against the number of copies
    with warnings.catch_warnings(action="ignore", category=RefusedEventsWarning):
        for name, all_rows in map_reduce(events, lambda row: str(events[row].agent)).items():
            for rows in chunked(all_rows, length):
                copy = msgspec.msgpack.decode(msgspec.msgpack.encode(tracker.agents.find(name)), type=Agent)
                copy.name = str(len(runs))
                tracker.admit([events[row] for row in rows])
                refusals |= {rows[index]: refusal for index, refusal in tracker.refusals.items()}
                now = tracker.agents.find(name).heard
                counted = (row for row in rows if row not in refusals or refusals[row].partial or refusals[row] is HELD)
                runs.append([(row, copy, event, now) for row, event in zip(counted, tracker.accepted)])
    tracker.refusals = refusals
    return runs


def _replay(tracker: "GoalTracker", runs: list[Run]) -> Iterator[tuple[int, Posterior]]:
    for together in zip_longest(*runs):
        agents = dict[int, Agent]()
        for row, agent, event, now in filter(None, together):
            tracker.agents.apply(agent, event, now)
            if not (isinstance(event, StoredEvent) and event.is_backlog):  # the posterior is of a later time
                agents[row] = agent
        yield from zip(agents, tracker.estimate(list(agents.values())))


def _events(tracker: "GoalTracker", fixes: pd.DataFrame) -> Iterator[tuple[int, Event]]:
    """Each row's number and event. As in a trips file, a row with no position is skipped."""
    columns = _columns(fixes, tracker.site.frame if tracker.site else Frame())
    zone: tzinfo | None = tracker.site.zone if tracker.site else None
    name_of = column_namer(COLUMNS)
    for heading in (str(each) for each in (*fixes.index.names, *fixes) if name_of(str(each)) == "time"):
        try:
            zone = heading_zone(heading, zone) or zone
        except ValueError as error:
            raise TomdError(f"the frame's column {heading}: {error}") from error
    for row, cells in enumerate(zip(*columns.values())):
        fields = {name: cell for name, cell in zip(columns, cells) if cell is not None}
        if not (fields.get("end") or any(name in fields for name in _POSITION)):
            continue
        if "time" not in fields:
            raise TomdError(f"row {fixes.index[row]} of the frame has no time")
        if not fields.get("end"):
            fields.pop("goal", None)
        for name in ("floor", "goal"):
            if isinstance(value := fields.get(name), float):  # as pandas holds whole numbers in a column with gaps
                fields[name] = f"{value:.15g}"
        fields["t"] = fields.pop("time")
        if isinstance(event := read_event(fields, zone), Refusal):
            raise TomdError(f"row {fixes.index[row]} of the frame: {event.detail}")
        yield row, event


def _columns(fixes: pd.DataFrame, frame: Frame) -> dict[str, list[Any]]:
    """The columns that tomd reads, found by the same headings as in a trips file. A named index counts as a column."""
    ignored = {"goal", "lat", "lon", "x", "y", "floor"} - {*frame.axes, "floor" if frame.floors else ""}
    read = {name: aliases for name, aliases in COLUMNS.items() if name not in ignored}
    name_of = column_namer(read | {"end": (), "goal": ()})
    levels = [(name, fixes.index.get_level_values(name)) for name in fixes.index.names if name and name not in fixes]
    found = [(name, cells) for heading, cells in [*fixes.items(), *levels] if (name := name_of(str(heading)))]
    counts = Counter(name for name, _ in found)
    for name in ("agent", "time", *(() if counts["node"] else frame.axes), *counts):
        if counts[name] != 1:
            problem = "more than one column" if counts[name] else "no column"
            position = " and ".join(frame.axes)
            raise TomdError(f"the frame has {problem} for {name}; it needs agent, time, and {position} or node")
    return {name: cells.astype(object).where(cells.notna(), None).tolist() for name, cells in found}


def _lines(posterior: Posterior | None) -> Iterator[tuple[object, ...]]:
    if posterior:
        about = posterior.t, posterior.seq, posterior.status
        yield from ((*about, goal.id, goal.name, goal.p, goal.eta) for goal in posterior.goals)
        yield *about, None, "other", posterior.other, None
