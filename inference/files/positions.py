"""Reads each agent's timed positions from a file, a folder or an archive, and accounts for all that it leaves out."""

import re
import sys
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, timedelta, timezone, tzinfo
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from tomd.clients.errors import TomdError
from tomd.clients.messages import AGENT_RULE, is_agent_id
from tomd.inference.files.apps import READERS
from tomd.inference.files.archives import File, UnreadableError, files_in, is_bag, is_collection
from tomd.inference.files.cells import coordinates, number, unescape_formula, ungrouped
from tomd.inference.files.owners import JUMP, checked, holds_several, owner_of, renamed
from tomd.inference.files.points import NO_POSITION, NO_TIME
from tomd.inference.files.reading import LeftOut, Reading, some
from tomd.inference.files.sheets import WORKBOOK_SUFFIXES
from tomd.inference.files.tables import COORDINATES, Table, WrongTableError, open_table
from tomd.inference.files.times import heading_zone, joined, parse_time, zone_named
from tomd.inference.site.steps import USUAL_ACCURACY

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
FALLBACKS = {
    "agent": (
        *("person id", "participant", "participant id", "subject", "subject id", "pedestrian id"),
        *("user name", "device name"),
    ),
    # The time of the fix comes before those at which it was sent and received. OwnTracks' `t` is no time.
    "time": (
        *("fix time", "tst", "isotst", "t", "timestamp ms", "time ms", "unix time", "unix timestamp", "epoch", "ts"),
        *(
            "gps time",
            "location timestamp",
            "utc",
            "local time",
            "time local",
            "recorded at",
            "device time",
            "server time",
        ),
    ),
    "lat": ("latitude deg", "lat deg"),
    "lon": ("longitude deg", "lon deg"),
    "accuracy": (
        *("horizontal accuracy", "accuracy horizontal", "h accuracy", "h acc", "hor accur", "gps accuracy"),
        *("accuracy m", "accuracy meters", "horizontal accuracy meters", "eph"),
    ),
}
METRES_AN_HDOP = 5.0  # a phone's or a watch's usual error in the range to a satellite

_MORE_COLUMNS = {"date": ("day",), "zone": ("time zone", "tz"), "valid": (), "hdop": (), "inferred": ()}
_TABLES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
_UNITS = {"mm": 0.001, "cm": 0.01, "ft": 0.3048, "feet": 0.3048, "km": 1000.0}
_MISSING = frozenset({"", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "NaT", "-"})

Row = TypeVar("Row")


class Cells(NamedTuple):
    """One row that has a time and a position. `first` and `second` are lat and lon, or x and y in metres."""

    t: float
    fold: float  # seconds to the second occurrence of its local time
    trip: str
    node: str
    first: str
    second: str
    floor: str
    accuracy: float  # metres, or 0 if it is not known
    goal: str
    is_inferred: bool


def read_positions(
    path: Path, axes: Sequence[str], zone: tzinfo, convert: Callable[[Cells], Row], reading: Reading
) -> dict[str, list[Row]]:
    """Each agent's rows in the order of the files, as `convert` makes them. A ValueError from that names the row."""
    if path.name == "activities.csv" and path.with_suffix("").is_dir():  # Strava's list of the files in that folder
        path = path.parent
    named, unnamed = defaultdict[str, list[Row]](list), defaultdict[str, list[Row]](list)
    is_many, files, others = is_collection(path), 0, list[str]()
    for file in files_in(path):
        inside = file.path.relative_to(path)
        if is_many and (file.suffix not in (*READERS, *_TABLES) or file.stem.startswith(".")):
            others.append(str(inside))
            continue
        try:
            rows, left_out = _FileReader(axes, zone, convert, reading.agent).read(file)
        except (UnreadableError, WrongTableError) as error:
            if not is_many:
                raise
            if isinstance(error, UnreadableError):
                reading.left_out[f"file: {error}"] += 1
            else:
                others.append(str(inside))
            continue
        if is_many and not rows:
            others.append(str(inside))
            continue
        files += 1
        reading.left_out.update(left_out)
        for agent, own in rows.items():
            (named[agent] if agent else unnamed[checked(reading.agent or owner_of(file, path), file.path)]).extend(own)
    if others:
        reading.left_out[f"files with no timed position: {some(others)}"] += len(others)
    agents = defaultdict[str, list[Row]](list, unnamed)
    for name, new_name in renamed(named, reading, path).items():
        agents[new_name] += named.pop(name)
    if not agents:
        need = f"a time, and a node or {' and '.join(axes)}"
        raise TomdError(reading.explained(f"{path} has no trips: no row has {need}"))
    source = f"{files} files in {path}" if is_many else path
    count, of_others = (sum(map(len, each.values())) for each in (agents, named))
    reading.note(f"{count} positions", agents, source, unnamed, of_others)
    return agents


def holds_tracks(path: Path) -> bool:
    """Whether a file that is given as a map is one of tracks. A floor plan's nodes have an id, and no time."""
    suffix = File(path).suffix
    if suffix not in (".csv", ".tsv", *WORKBOOK_SUFFIXES) or path.is_dir():
        return suffix in (".jsonl", ".ndjson") or is_bag(path)
    with open_table(path, COLUMNS | {"id": ()}, fallbacks=FALLBACKS) as table:
        columns = table.header()
    return "time" in columns or ("agent" in columns and columns.isdisjoint({"id", "node"}))


class _FileReader(Generic[Row]):
    def __init__(self, axes: Sequence[str], zone: tzinfo, convert: Callable[[Cells], Row], agent: str | None) -> None:
        self._axes, self._zone, self._convert, self._agent = axes, zone, convert, agent

    def read(self, file: File) -> tuple[dict[str, list[Row]], LeftOut]:
        """The rows under the agent that they name, or under ""."""
        rows, fixes, blank = defaultdict[str, list[Row]](list), array("d"), ""
        is_table, required = file.suffix not in READERS, ["time, or date", "node, or {} and {}".format(*self._axes)]
        with open_table(file, COLUMNS | _MORE_COLUMNS, required, FALLBACKS) as table:
            for agent, cells in self._cells(table):
                if agent not in rows and agent and not is_agent_id(agent):
                    raise ValueError(AGENT_RULE)
                rows[agent].append(self._convert(cells))
                blank = blank or ("" if agent else table.where)
                if is_table and not (agent or self._agent or cells.node) and cells.accuracy < JUMP / 2:
                    if self._axes[0] == "x":
                        raise ValueError("a row needs an agent, which is its track's id, in the column agent")
                    fixes.extend((cells.t, *coordinates(cells.first, cells.second)))
            if "" in rows and len(rows) > 1:
                if is_table or len(rows) > 2:
                    table.where = blank
                    raise ValueError("a row needs an agent, since others have one")
                rows[max(rows)] += rows.pop("")  # the app was given its device's name later on
        if holds_several(np.frombuffer(fixes).reshape(-1, 3)):
            problem = "it needs the column agent, since its rows jump to and fro as several people's would"
            raise TomdError(f"{file.path}: {problem}; if they are one person's, give --agent")
        return rows, table.left_out

    def _cells(self, table: Table) -> Iterator[tuple[str, Cells]]:
        is_metric, reader = self._axes[0] == "x", READERS.get(table.file.suffix)
        headings, units = None, dict[str, float]()
        for row in table.rows(reader(table)) if reader else table:
            agent, trip, time, node, lat, lon, x, y, floor, accuracy, goal, date, zone, valid, hdop, inferred = row
            first, second = (x, y) if is_metric else (lat, lon)
            if not node and first in _MISSING and second in _MISSING:
                table.left_out[NO_POSITION] += 1
            elif valid.lower() in ("false", "0", "no"):
                table.left_out["rows marked as not valid"] += 1
            elif (time in _MISSING and ":" not in date and "time" in table.headings) or not (time or date):
                table.left_out[NO_TIME] += 1
            else:
                if table.headings is not headings:
                    headings, units = table.headings, _units(table.headings)
                if units.keys() & {"x", "y"} and is_metric and not node:
                    first, second = (str(number(cell, n) * units.get(n, 1)) for n, cell in (("x", x), ("y", y)))
                metres = 0.0 if accuracy in _MISSING or node else number(ungrouped(accuracy, first), "accuracy")
                if metres <= 0 and hdop not in _MISSING:
                    metres = max(METRES_AN_HDOP * number(hdop, "hdop"), USUAL_ACCURACY)
                t, fold = row_time(joined(date, time), zone, table.headings, self._zone)
                agent, trip, node, goal = map(unescape_formula, (agent, trip, node, goal))
                metres *= units.get("accuracy", 1)
                is_inferred = inferred.lower() == "true"
                yield agent, Cells(t, fold, sys.intern(trip), node, first, second, floor, metres, goal, is_inferred)


def row_time(time: str, zone: str, headings: dict[str, str], local: tzinfo | None) -> tuple[float, float]:
    """Reads a time as `parse_time` does. If it names no zone, its heading may, or else the row's `zone`."""
    try:
        stated = heading_zone(f"{headings.get('time', '')} {headings.get('date', '')}", local)
        local = stated or (zone_named(zone, local) if zone else local)
    except ValueError:
        if parse_time(time, UTC) != parse_time(time, timezone(timedelta(hours=1))):
            raise
    return parse_time(time, local)


def _units(headings: dict[str, str]) -> dict[str, float]:
    """The metres in the unit that each heading names, as `x (cm)` does."""
    found = ((name, re.search(r"[(\[](\w+)[)\]]", heading.lower())) for name, heading in headings.items())
    return {name: _UNITS[unit[1]] for name, unit in found if unit and unit[1] in _UNITS}
