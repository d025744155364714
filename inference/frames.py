"""pandas frames in and out of a `GoalTracker`."""

import warnings
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import pandas as pd
from more_itertools import map_reduce

from tomd.clients.errors import TomdError
from tomd.clients.messages import Event, Posterior, Refusal
from tomd.inference.files.tables import column_namer
from tomd.inference.files.tracks import COLUMNS
from tomd.inference.tracker import GoalTracker, RefusedEventsWarning, warn_of_refusals

_RESULT = ["agent", "time", "seq", "status", "goal", "name", "p", "eta"]


def track_frame(tracker: GoalTracker, fixes: pd.DataFrame) -> pd.DataFrame:
    """Agents go side by side, each with one fix in an update, so that they share the network's calls."""
    events = tracker.check(_records(fixes))
    in_time = sorted(range(len(events)), key=lambda row: events[row].t or 0)
    posteriors, refusals = dict[int, Posterior](), dict[int, Refusal]()
    with warnings.catch_warnings(action="ignore", category=RefusedEventsWarning):
        for together in zip_longest(*map_reduce(in_time, lambda row: events[row].agent).values()):
            rows = [row for row in together if row is not None]
            newest = {each.agent: each for each in tracker.update([events[row] for row in rows])}
            refusals |= {rows[index]: refusal for index, refusal in tracker.refusals.items()}
            posteriors |= {row: newest[str(events[row].agent)] for row in rows if row not in refusals}
    tracker.refusals = refusals
    warn_of_refusals(refusals.values(), len(events))
    lines = [(row, *line) for row in in_time if row in posteriors for line in _lines(posteriors[row])]
    result = pd.DataFrame(lines, columns=["row", *_RESULT])
    result.index = fixes.index[result.pop("row").to_numpy(int)]
    times = pd.to_datetime(result["time"].astype(float), unit="s", utc=True).dt.round("us")
    return result.assign(time=times.dt.tz_convert(tracker.site.zone) if tracker.site else times)


def _records(fixes: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows as events. Columns go by the same names as in a trips file, and a named index counts as one."""
    name_of = column_namer(dict.fromkeys(set(Event.__struct_fields__) - {"t"}, ()) | COLUMNS)
    if any(name and name not in fixes for name in fixes.index.names):
        fixes = fixes.reset_index()
    known = {heading: name for heading in fixes.columns if (name := name_of(str(heading)))}
    if len(set(known.values())) < len(known) or not {"agent", "time"} <= set(known.values()):
        raise TomdError("the frame needs one column each for agent, time, and lat and lon or node")
    table = fixes[list(known)].rename(columns=known).rename(columns={"time": "t"}).convert_dtypes()
    if table["t"].isna().any():
        raise TomdError(f"row {table['t'].isna().idxmax()} of the frame has no time")
    return [{str(name): value for name, value in row.items() if value is not None} for row in table.to_dict("records")]


def _lines(posterior: Posterior) -> Iterator[tuple[object, ...]]:
    about = posterior.agent, posterior.t, posterior.seq, posterior.status
    yield from ((*about, goal.id, goal.name, goal.p, goal.eta) for goal in posterior.goals)
    yield *about, None, "other", posterior.other, None
