"""Parses a table's cells as numbers and coordinates, in the many ways that people write them."""

import math
import re
from typing import NamedTuple

from tomd.inference.arrays import Array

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
    north, east = _degrees(lat, "lat", "NS"), _degrees(lon, "lon", "EW")
    if abs(north) > 90 or abs(east) > 180:
        raise ValueError(f"{lat}, {lon} is not a latitude and a longitude in degrees; are they swapped?")
    if bounds and not bounds.contains(north, east) and bounds.contains(east, north):
        raise ValueError(f"lat {lat} and lon {lon} are swapped: only the other way round are they on the map")
    return north, east


def _degrees(cell: str, name: str, sides: str) -> float:
    """Decimal degrees, which may have a degree sign and the letter of their hemisphere."""
    try:
        return number(cell, name)
    except ValueError:
        if not (found := re.fullmatch(rf"([{sides}]?) ?([-−]?[\d.,]+) ?°? ?([{sides}]?)", cell.upper())):
            raise
        degrees = number(found[2], name)
        return -abs(degrees) if sides[1] in (found[1], found[3]) else degrees


def escape_formula(text: str) -> str:
    """Puts an apostrophe before what a spreadsheet would otherwise run as a formula."""
    return _UNESCAPED.sub(r"\1'", text)


def unescape_formula(cell: str) -> str:
    """Undoes `escape_formula`."""
    return _ESCAPED.sub(r"\1", cell) if "'" in cell else cell
