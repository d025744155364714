"""Parses a table's cells as numbers, coordinates and times, in the many ways that people write them."""

import math
import re
from datetime import datetime, tzinfo
from typing import NamedTuple

from dateutil import parser

from tomd.clients.messages import instants, read_time
from tomd.inference.arrays import Array

_YEAR_5138 = 1e11  # a larger time is in milliseconds
_MARGIN = 0.005  # degrees; about 500 m
# Where a spreadsheet could see a formula begin. Some split a row at semicolons and tabs, whatever the quotes.
_FORMULA = r"(?=[' ]*(?:[=+@]|-(?!\d+$)))"
_UNESCAPED, _ESCAPED = re.compile(rf"(^|[;\t\r\n]){_FORMULA}"), re.compile(rf"(^|[;\t\r\n])'{_FORMULA}")


class Bounds(NamedTuple):
    """A box of latitudes and longitudes around a map. It is used to notice coordinates that have been swapped."""

    south: float
    west: float
    north: float
    east: float

    @classmethod
    def around(cls, latlon: Array) -> "Bounds":
        return cls(*(latlon.min(0) - _MARGIN).tolist(), *(latlon.max(0) + _MARGIN).tolist())

    def contains(self, lat: float, lon: float) -> bool:
        return self.south <= lat <= self.north and self.west <= lon <= self.east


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


def coordinates(lat: str, lon: str, bounds: Bounds | None = None) -> tuple[float, float]:
    north, east = number(lat, "lat"), number(lon, "lon")
    if abs(north) > 90 or abs(east) > 180:
        raise ValueError(f"{lat}, {lon} is not a latitude and a longitude in degrees; are they swapped?")
    if bounds and not bounds.contains(north, east) and bounds.contains(east, north):
        raise ValueError(f"lat {lat} and lon {lon} are swapped: only the other way round are they on the map")
    return north, east


def parse_time(cell: str, zone: tzinfo | None) -> tuple[float, float]:
    """Reads seconds, milliseconds, ISO 8601, or a date that can be read in only one way.

    Returns Unix seconds, and for a local time that occurs twice, the seconds until it does so again.
    """
    if not cell:
        raise ValueError("a row needs a time")
    try:
        t, fold = read_time(cell.replace(",", "."), zone)
    except ValueError:
        t, fold = instants(_spelled_date(cell), zone)
    if not 0 <= t < _YEAR_5138 * 1000:
        raise ValueError(f"time {cell!r} is not a time since 1970")
    return t / 1000 if t >= _YEAR_5138 else t, fold


def _spelled_date(cell: str) -> datetime:
    try:
        # Different defaults expose a date with a missing part, as different orders expose an ambiguous one.
        dotted, year_first = re.match(r"\d\d?\.", cell) is not None, re.match(r"\d{4}\D", cell) is not None
        first = parser.parse(cell, default=datetime(2000, 1, 1), dayfirst=dotted)
        second = parser.parse(cell, default=datetime(2004, 3, 3), dayfirst=not year_first)
    except (ValueError, OverflowError):
        raise ValueError(f"time {cell!r} is not a date and time; use ISO 8601 or Unix seconds") from None
    if first != second:
        raise ValueError(f"time {cell!r} can be read as more than one date; write it as YYYY-MM-DD HH:MM:SS")
    return first


def escape_formula(text: str) -> str:
    """Puts an apostrophe before what a spreadsheet would otherwise run as a formula."""
    return _UNESCAPED.sub(r"\1'", text)


def unescape_formula(cell: str) -> str:
    """Undoes `escape_formula`."""
    return _ESCAPED.sub(r"\1", cell) if "'" in cell else cell
