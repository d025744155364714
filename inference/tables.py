"""Reads CSV as spreadsheets save it: any separator, a decimal comma, a title above the header, empty rows."""

import csv
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, tzinfo
from itertools import islice
from pathlib import Path
from typing import TextIO
from unicodedata import normalize

from dateutil import parser

from tomd.inference.errors import TomdError
from tomd.inference.messages import unix_time

COORDINATES = {"lat": ("latitude",), "lon": ("lng", "long", "longitude")}
_HEADER_WITHIN = 20  # lines
_YEAR_5138 = 1e11  # a larger time is in milliseconds


class Table:
    """Rows as lists of stripped cells in the order of `columns`, with "" for a column that the file lacks."""

    def __init__(self, path: Path, file: TextIO, columns: Mapping[str, Sequence[str]], required: Sequence[str]) -> None:
        self.path = path
        names = {_plain(alias): name for name, aliases in columns.items() for alias in (name, *aliases)}
        skipped, separator, header = _find_header(list(islice(file, _HEADER_WITHIN)), names)
        if missing := [name for name in required if name not in header]:
            raise TomdError(f"{path} has no column {', '.join(missing)}; its columns may be {', '.join(columns)}")
        if twice := [name for name in columns if header.count(name) > 1]:
            raise TomdError(f"{path} has two columns that both mean {twice[0]}; rename one")
        self.columns = set(header) & set(columns)
        self._width = len(header)
        self._picks = [header.index(name) if name in header else -1 for name in columns]
        file.seek(0)
        self._reader = csv.reader(file, delimiter=separator, skipinitialspace=separator != "\t")
        self._skipped = skipped

    def __iter__(self) -> Iterator[list[str]]:
        width, picks = self._width, self._picks
        for cells in self._reader:
            if self._reader.line_num <= self._skipped:
                continue
            if len(cells) != width:
                if "".join(cells[width:]).strip():
                    raise ValueError(
                        f"{len(cells)} cells under {width} columns; quote any cell that holds the separator"
                    )
                cells += [""] * (width - len(cells))
            cells.append("")
            row = [normalize("NFC", cells[pick].strip()) for pick in picks]
            if any(row):
                yield row

    @property
    def line(self) -> int:
        return self._reader.line_num


@contextmanager
def open_table(path: Path, columns: Mapping[str, Sequence[str]], required: Sequence[str]) -> Iterator[Table]:
    """A ValueError raised while the table is open is reported with the file and the line being read."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            table = Table(path, file, columns, required)
            try:
                yield table
            except UnicodeDecodeError:
                raise
            except (ValueError, csv.Error) as error:
                raise TomdError(f"{path}, line {table.line}: {error}") from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise TomdError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from error


def _plain(heading: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", heading).lower()


def _find_header(lines: list[str], names: Mapping[str, str]) -> tuple[int, str, list[str]]:
    """The line and separator that show the most known columns."""
    readings = [
        (number, separator, [names.get(_plain(cell), "") for cell in next(csv.reader([line], delimiter=separator), [])])
        for number, line in enumerate(lines, 1)
        for separator in ",;\t|"
    ]
    return max(readings, key=lambda reading: len(set(reading[2]) - {""}), default=(0, ",", []))


def number(cell: str, name: str) -> float:
    try:
        value = float(cell)
    except ValueError:
        try:
            value = float(cell.replace(",", ".").replace("−", "-"))
        except ValueError:
            value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{name} {cell!r} is not a number")
    return value


def ungrouped(cell: str, decimal: str) -> str:
    """A number without its thousands separators. `decimal` is a neighbour that shows the file's decimal mark."""
    mark = "." if "," in decimal else ","
    return re.sub(rf"[\s{mark}]", "", cell) if re.fullmatch(rf"[1-9]\d?\d?([\s{mark}]\d\d\d)+", cell) else cell


def coordinates(lat: str, lon: str) -> tuple[float, float]:
    north, east = number(lat, "lat"), number(lon, "lon")
    if abs(north) > 90 or abs(east) > 180:
        raise ValueError(f"{lat}, {lon} is not a latitude and a longitude; are the columns swapped?")
    return north, east


def moment(cell: str, zone: tzinfo | None) -> float:
    """Unix seconds from seconds, milliseconds, ISO 8601, or a date that can be read in only one way."""
    try:
        t = unix_time(cell.replace(",", "."), zone)
    except ValueError:
        t = _spelled_date(cell, zone)
    if not 0 <= t < _YEAR_5138 * 1000:
        raise ValueError(f"time {cell!r} is not a time since 1970")
    return t / 1000 if t >= _YEAR_5138 else t


def _spelled_date(cell: str, zone: tzinfo | None) -> float:
    try:
        # Different defaults expose a date with a missing part, as different orders expose an ambiguous one.
        dotted, year_first = re.match(r"\d\d?\.", cell) is not None, re.match(r"\d{4}\D", cell) is not None
        first = parser.parse(cell, default=datetime(2000, 1, 1), dayfirst=dotted)
        second = parser.parse(cell, default=datetime(2004, 3, 3), dayfirst=not year_first)
    except (ValueError, OverflowError):
        raise ValueError(f"time {cell!r} is not a date and time; use ISO 8601 or Unix seconds") from None
    if first != second:
        raise ValueError(f"time {cell!r} can be read as more than one date; write it as YYYY-MM-DD HH:MM:SS")
    return first.replace(tzinfo=first.tzinfo or zone).timestamp()
