"""Reads what location apps and devices export, as the rows of a trips file."""

import re
from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import Any

import msgspec
from more_itertools import peekable

from tomd.inference.files import google, markup
from tomd.inference.files.archives import UnreadableError
from tomd.inference.files.documents import JSON_SUFFIXES, flat_feature
from tomd.inference.files.points import NO_POSITION, Item, point
from tomd.inference.files.tables import Table

_TIMELINES = ("semanticSegments", "rawSignals", "timelineObjects", "timelineEdits")
_ARRAYS = frozenset({"features", "locations", "data", "points", *_TIMELINES})  # in which apps put their entries
_FIT_EPOCH, _SEMICIRCLE = 631_065_600, 180 / 2**31  # the last day of 1989, and degrees


def is_export(table: Table) -> bool:
    """Whether a JSON file was written by an app, going by its first entry, and so does not hold tomd's own events."""
    for entry in table.objects(_ARRAYS):
        return table.array not in ("", "features") or _app_rows(entry, table.array) is not None or "fixTime" in entry
    return False


def _json(table: Table) -> Iterator[Item]:
    entries = peekable(table.objects(_ARRAYS))
    try:
        if not {"latitudeE7", "deviceTag"}.isdisjoint(entries.peek({})):
            yield from google.read_records(entries)
        for entry in entries:
            yield from _app_rows(entry, table.array) or [flat_feature(entry)]
    except (AttributeError, TypeError) as error:
        raise ValueError(f"it is not as its app writes it: {error}") from error


def _app_rows(entry: dict[str, Any], array: str) -> list[Item] | None:
    """The rows of an entry, or None if its fields have the names of columns, as Traccar's and GPSLogger's do."""
    match fields := flat_feature(entry):
        case _ if array in _TIMELINES or ("startTime" in entry and not google.SEGMENTS.isdisjoint(entry)):
            return list(google.read_entry(entry))
        case {"latitudeE7": _}:
            return list(google.read_records([entry]))
        case {"_type": str()} if "agent" not in entry:
            return [_owntracks(entry, array if "/" in array else None)]
        case {"tracker_id": _, "timestamp": time} if "battery_status" in fields or "lonlat" in fields:
            # Dawarich. Its `track_id` and `user_id` are keys in its database, and name nobody.
            lon, lat = re.findall(r"-?\d+\.\d+", fields.get("lonlat") or "") or map(fields.get, ("lon", "lat"))
            return [point(time, fields.get("latitude") or lat, fields.get("longitude") or lon, fields.get("accuracy"))]
        case {"battery_state": _, "timestamp": time} if entry is not fields:  # Overland
            fix = point(time, fields.get("lat"), fields.get("lon"), fields.get("horizontal_accuracy"))
            return [fix | {"agent": fields.get("device_id")}]
        case {"geometry": {"type": "LineString" | "MultiLineString" as kind, "coordinates": line}}:
            times = fields.get("coordTimes") or fields.get("coordinateProperties", {}).get("times") or []
            parts = zip_longest([line], [times]) if kind == "LineString" else zip_longest(line, times, fillvalue=[])
            timed = (each for part in parts for each in zip_longest(*part))
            return [fields | point(time, *at[1::-1]) for at, time in timed]
    return None


def _owntracks(message: dict[str, Any], agent: str | None) -> Item:
    """As in the preset, the agent is user/device. A ping is stamped with the present, however old its fix is."""
    if message.get("_type") != "location":
        return "OwnTracks messages that are not locations"
    time, lat, lon, accuracy, trigger = map(message.get, ("tst", "lat", "lon", "acc", "t"))
    topic = "/".join(str(message.get("topic", "")).split("/")[1:][-2:])
    if "username" in message and "device" in message:  # as Recorder's API adds them
        agent = f"{message['username']}/{message['device']}"
    return point(time, lat, lon, accuracy, inferred=trigger == "p") | {"agent": topic or agent}


def _recorder(table: Table) -> Iterator[Item]:
    """OwnTracks Recorder keeps rec/USER/DEVICE/YYYY-MM.rec, in which a line has a time, a subtopic and a message."""
    folders = table.file.path.absolute().parts[-4:-1]
    agent = "/".join(folders[1:]) if folders[0] == "rec" else None
    for line in table.lines():
        try:
            yield _owntracks(msgspec.json.decode(line[line.index("{") :], type=dict), agent)
        except ValueError:
            yield "lines that hold no whole OwnTracks message"


def _fit(table: Table) -> Iterator[Item]:
    import fitdecode

    # Watches often write a wrong checksum, or a field of an odd size.
    lenient = {"check_crc": fitdecode.CrcCheck.DISABLED, "error_handling": fitdecode.ErrorHandling.IGNORE}
    try:
        for frame in fitdecode.FitReader(bytes(table.file.read()), processor=None, **lenient):
            if frame.frame_type == fitdecode.FIT_FRAME_DATA and frame.name == "record":
                fields = {field.name: field.value for field in frame.fields}
                time, lat, lon = map(fields.get, ("timestamp", "position_lat", "position_long"))
                if lat is None or lon is None:
                    yield NO_POSITION
                else:
                    yield point(
                        time and time + _FIT_EPOCH, lat * _SEMICIRCLE, lon * _SEMICIRCLE, fields.get("gps_accuracy")
                    )
    except (fitdecode.FitError, AssertionError, TypeError) as error:
        raise UnreadableError(f"{table.file.path} cannot be read as FIT: {error}") from error


def _nmea(table: Table) -> Iterator[Item]:
    """Of a receiver's sentences, only RMC has both the date and the position."""
    import pynmea2

    for line in table.lines():
        if not (found := re.search(r"\$..RMC,[^*]*(\*\w\w)?", line)):
            yield "NMEA sentences other than RMC"
            continue
        try:
            fix = pynmea2.parse(found[0])
            yield point(fix.datetime.isoformat(), fix.latitude, fix.longitude) if fix.status == "A" else NO_POSITION
        except (ValueError, TypeError):
            yield "NMEA sentences that are damaged or have no time"


READERS: dict[str, Callable[[Table], Iterator[Item]]] = {
    **dict.fromkeys(JSON_SUFFIXES, _json),
    ".gpx": lambda table: markup.read_gpx(table.file),
    ".tcx": lambda table: markup.read_tcx(table.file),
    ".kml": lambda table: markup.read_kml(table.file),
    ".rec": _recorder,
    ".fit": _fit,
    ".nmea": _nmea,
}
