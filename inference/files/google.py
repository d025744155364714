"""Maps the entries of Google's Timeline and Takeout files to the rows of a trips file."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC
from itertools import groupby
from typing import Any

from more_itertools import map_reduce

from tomd.inference.files.points import NO_POSITION, Item, point, spread
from tomd.inference.files.times import parse_time

Entry = dict[str, Any]
SEGMENTS = frozenset({"timelinePath", "visit", "activity", "timelineMemory"})  # the kinds of entry in a phone's export


def read_records(entries: Iterable[Entry]) -> Iterator[Item]:
    """Takeout's raw fixes. They come from all of an account's devices, so each day's are those that moved furthest."""

    def day(entry: Entry) -> float:
        return parse_time(str(_time(entry) or 0), UTC)[0] // 86_400

    def reach(rows: list[Entry]) -> tuple[float, int]:
        good = [(row["lat"], row["lon"]) for row in rows if row["lat"] is not None and (row["accuracy"] or 0) < 100]
        return sum(max(axis) - min(axis) for axis in zip(*good)), len(rows)

    for _, of_day in groupby(entries, day):
        devices = map_reduce(of_day, lambda entry: str(entry.get("deviceTag")), _fix)
        carried = max(devices.values(), key=reach)
        for rows in devices.values():
            yield from rows if rows is carried else ["fixes of a second device, which moved less that day"] * len(rows)


def read_entry(entry: Entry) -> Iterator[Item]:
    """One entry of a phone's Timeline export, of Takeout's Semantic Location History, or of its Timeline Edits."""
    span = entry.get("startTime"), entry.get("endTime")
    match entry:
        case {"timelinePath": list(path)}:
            for each in path:
                minutes = each.get("durationMinutesOffsetFromStartTime")  # on an iPhone
                time = each.get("time") if minutes is None else parse_time(str(span[0]), UTC)[0] + 60 * float(minutes)
                yield point(time, *_latlon(each))
        case {"visit": {"topCandidate": {"placeLocation": place}}}:
            yield from spread([_latlon(place)], *span)
        case {"activity": {"start": start, "end": end}}:
            yield from spread([_latlon(start), _latlon(end)], *span)
        case {"position": dict(fix)} | {"rawSignal": {"signal": {"position": dict(fix)}}}:
            yield _fix(fix)
        case {"placeVisit": dict(visit)}:
            centre = {"latE7": visit.get("centerLatE7"), "lngE7": visit.get("centerLngE7")}
            yield from spread([_latlon(centre if centre["latE7"] else visit.get("location"))], *_duration(visit))
        case {"activitySegment": dict(segment)}:
            route = segment.get("waypointPath", {}).get("waypoints", [])
            line = [segment.get("startLocation"), *route, segment.get("endLocation")]
            yield from spread(list(map(_latlon, line)), *_duration(segment))
            yield from map(_fix, segment.get("simplifiedRawPath", {}).get("points", []))
        case _:
            yield NO_POSITION


def _fix(entry: Entry) -> Entry:
    millimetres = entry.get("accuracyMm")
    accuracy = entry.get("accuracy", entry.get("accuracyMeters", millimetres and millimetres / 1000))
    return point(_time(entry), *_latlon(entry), accuracy)


def _time(entry: Entry, name: str = "timestamp") -> object:
    return entry.get(name, entry.get(f"{name}Ms"))


def _duration(entry: Entry) -> tuple[object, object]:
    duration = entry.get("duration", {})
    return _time(duration, "startTimestamp"), _time(duration, "endTimestamp")


def _latlon(where: object) -> tuple[Any, Any]:
    match where:
        case {"latitudeE7": int(lat), "longitudeE7": int(lon)} | {"latE7": int(lat), "lngE7": int(lon)}:
            # Some exports wrote negative numbers as unsigned ones.
            return (lat - 2**32 * (lat >= 2**31)) / 1e7, (lon - 2**32 * (lon >= 2**31)) / 1e7
        case {"point": inner} | {"latLng": inner} | {"LatLng": inner}:
            return _latlon(inner)
        case str(text) if found := re.fullmatch(
            r"(?:geo:)?(-?[\d.,]+?)°?, ?(-?[\d.]+|-?[\d,]+(?=°))°?(?:[,?;].*)?", text
        ):
            return found[1], found[2]
    return None, None
