"""Reads a time in the many ways that people and programs write one, and refuses one that can be read in two ways."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache, lru_cache, partial
from zoneinfo import ZoneInfo, available_timezones

from dateutil import parser

from tomd.clients.messages import instants

_YEAR_1990, _YEAR_2286, _YEAR_5138 = 6.3e8, 1e10, 1e11
_COMPACT = re.compile(r"((?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d)(\d{4}|\d{6})(?:(?<=\d{14})\.?(\d{1,3}))?")
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+-])(\d\d?)(?::?(\d\d))?", re.IGNORECASE)
_REGION = r"[A-Z][a-z]+(?:/[A-Z][\w+-]+)+"  # such as Europe/Helsinki
ZONE_IN_HEADING = re.compile(rf"{_REGION}|(?i:utc|gmt)(?: ?[+-][\d:]+)?|(?<=[ _(\[])(?:[A-Z]{{1,3}}[DES]T|Z)\b")
_REWRITES = {  # of what dateutil would refuse or misread
    r"([+-]\d\d:?\d\d) (\(.*\)|[A-Z]{3,5})$": r"\1",  # the name that JavaScript and Go add to an offset
    r" ?\((.*)\)$": r" \1",
    r"(?:GMT|UTC) ?(?=[+-]\d)": "",  # it would turn the sign, as POSIX does
    r"^(\d{4}):(\d\d):": r"\1-\2-",  # a camera's date
    r"(\d,? \d\d?)\.(\d\d)\.(\d\d)$": r"\1:\2:\3",  # a clock with dots, as in 8.55.00
    r"(\d,? \d\d?)\.(\d\d)$": r"\1:\2",
}


def parse_time(cell: str, zone: tzinfo | None) -> tuple[float, float]:
    """Reads a Unix time, ISO 8601, or a date that can be read in only one way. One with no zone is in `zone`.

    Returns Unix seconds, and for a local time that occurs twice, the seconds until it does so again.
    """
    try:
        count = float(cell.replace(",", "."))
    except ValueError:
        t, fold = instants(_moment(cell, zone), zone)
    else:
        if count < _YEAR_5138 and "E" not in cell:
            t, fold = count, 0.0
        elif digits := _COMPACT.fullmatch(cell):
            t, fold = parse_time("{}T{:0<6}.{}".format(*digits.groups("0")), zone)
        else:
            t, fold = _unix_seconds(count, cell), 0.0
    if t < 0:
        raise ValueError(f"time {cell!r} is not a time since 1970")
    return t, fold


def joined(date: str, time: str) -> str:
    """A row's time, with its `date` if the time has none."""
    if not (date and time):
        return date or time
    if re.match(r"\d\d?(:|\.\d\d\.\d\d$)", time):
        return f"{date} {time}"
    if len(date) >= 6 and re.fullmatch(r"\d{1,6}([.,]\d*)?", time):
        if not (clock := re.fullmatch(r"(\d\d)(\d\d)(\d\d(\.\d+)?)", time)):
            raise ValueError(f"time {time!r} may be seconds or a time of day; write it as HH:MM:SS")
        return f"{date} {':'.join(clock.groups()[:3])}"
    return time


@lru_cache(maxsize=1_024)
def heading_zone(heading: str, local: tzinfo | None) -> tzinfo | None:
    """The zone that a heading names, as `Time (UTC)` and `time_utc` do."""
    return zone_named(found[0], local) if (found := ZONE_IN_HEADING.search(heading)) else None


@lru_cache(maxsize=1_024)
def zone_named(name: str, local: tzinfo | None) -> tzinfo:
    """The zone of an offset, a region or an abbreviation. The `local` zone's own abbreviations come first."""
    if name.upper() in ("UTC", "GMT", "Z"):
        return UTC
    if offset := _OFFSET.fullmatch(name):
        return timezone(int(f"{offset[1]}1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
    if "/" in name:
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(name)
    offsets = _abbreviations([local or UTC]).get(name) or _all_abbreviations().get(name, set())
    if len(offsets) != 1:
        meanings = " or ".join(str(timezone(offset)) for offset in sorted(offsets))
        problem = f"may mean {meanings}" if offsets else "is not known"
        raise ValueError(f"the time zone {name!r} {problem}; write it as an offset, such as +03:00")
    return timezone(min(offsets))


def _unix_seconds(count: float, cell: str) -> float:
    """The seconds in a count of seconds, milliseconds, microseconds or nanoseconds, which only its size tells apart."""
    if re.fullmatch(r"\d[.,]?\d{0,7}E\+\d+", cell):
        raise ValueError(f"time {cell!r} was rounded by a spreadsheet; export it again with all of its digits")
    for unit in (1, 1e3, 1e6, 1e9):
        if count < _YEAR_5138 or _YEAR_1990 <= count / unit < _YEAR_2286:
            return count / unit
    raise ValueError(f"time {cell!r} is neither a Unix time nor YYYYMMDDHHMMSS; write it as YYYY-MM-DD HH:MM:SS")


def _moment(cell: str, local: tzinfo | None) -> datetime:
    try:
        return datetime.fromisoformat(cell.upper())
    except ValueError:
        if region := re.search(rf" ?\[?({_REGION})\]?$", cell):
            moment = _moment(cell[: region.start()], local)
            return moment if moment.tzinfo else moment.replace(tzinfo=zone_named(region[1], local))
        return _spelled(cell, local)


def _spelled(cell: str, local: tzinfo | None) -> datetime:
    text, names = cell, list[str]()
    for pattern, replacement in _REWRITES.items():
        text = re.sub(pattern, replacement, text)

    def zone_of(name: str | None, offset: int | None) -> int | None:
        names.extend([name] if name and offset is None else [])
        return offset

    # Different defaults expose a date with a missing part, as different orders expose an ambiguous one.
    dotted, year_first = re.match(r"\d\d?\.", text) is not None, re.match(r"\d{4}", text) is not None
    parse = partial(parser.parse, text, default=datetime(2004, 3, 3), tzinfos=zone_of)
    try:
        moment = parse(default=datetime(2000, 1, 1), dayfirst=dotted)
        others = [parse(dayfirst=not year_first)]
        others += [parse(yearfirst=True)] if re.match(r"\d\d-\d\d-\d\d\b", text) else []
    except (ValueError, OverflowError):
        raise ValueError(f"time {cell!r} is not a date and time; use ISO 8601 or Unix seconds") from None
    if any(other != moment for other in others):
        raise ValueError(f"time {cell!r} can be read as more than one date; write it as YYYY-MM-DD HH:MM:SS")
    return moment.replace(tzinfo=zone_named(names[0], local)) if names else moment


def _abbreviations(zones: Iterable[tzinfo]) -> dict[str | None, set[timedelta]]:
    """The offsets that each abbreviation stands for in some zones, in this year's winter and summer."""
    found, year = dict[str | None, set[timedelta]](), datetime.now().year
    for moment in (datetime(year, month, 1, tzinfo=zone) for zone in zones for month in (1, 7)):
        found.setdefault(moment.tzname(), set()).add(moment.utcoffset() or timedelta())
    return found


@cache
def _all_abbreviations() -> dict[str | None, set[timedelta]]:
    return _abbreviations(map(ZoneInfo, available_timezones()))
