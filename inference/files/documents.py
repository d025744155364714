"""Finds the objects in a JSON or JSON Lines file, however it wraps them."""

from codecs import BOM_UTF8
from collections.abc import Iterator, Set
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from tomd.inference.files.archives import File, UnreadableError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json", ".geojson")

# The items of the outer arrays are decoded one at a time, so that a file of gigabytes is never in memory as objects.
_Outer = dict[str, list[Raw] | dict[str, Any] | str | int | float | bool | None] | list[Raw]
_decode, _decode_outer = msgspec.json.Decoder().decode, msgspec.json.Decoder(_Outer).decode


class Found(NamedTuple):
    """A value in a file, with the words that point to it, and the name of the array that holds it, or ""."""

    where: str
    array: str
    value: Any


def values_in(file: File, arrays: Set[str]) -> Iterator[Found]:
    """The file's values. An array stands for its items, and so does an object that has any of the named `arrays`."""
    if file.suffix in (".json", ".geojson") and (body := _document(file, arrays)) is not None:
        yield from _unwrapped(Found("", "", body), arrays)
        return
    with file.text() as text:
        for number, line in enumerate(text, 1):
            try:
                body = [] if line.isspace() else _decode(line)
            except msgspec.DecodeError as error:
                raise UnreadableError(f"{file.path}, line {number}: {error}") from error
            yield from _unwrapped(Found(f"line {number}", "", body), arrays)


def flat_feature(item: dict[str, Any]) -> dict[str, Any]:
    """A GeoJSON feature as one map. Any other object is returned as it is."""
    if item.get("type") != "Feature":
        return item
    record = {"id": item["id"]} if "id" in item else {}
    record |= msgspec.convert(item.get("properties") or {}, dict)
    match item.get("geometry"):
        case {"type": "Point", "coordinates": [lon, lat, *_]}:
            return record | {"lat": lat, "lon": lon}
        case geometry:
            return record | {"geometry": geometry}


def _document(file: File, arrays: Set[str]) -> Any:
    """The file's one value, or None if it has one on each line after all."""
    content = file.read()
    view = memoryview(content)[len(BOM_UTF8) * content.startswith(BOM_UTF8) :]
    try:
        body = _decode_outer(view) if content and not content.isspace() else []
        return body if isinstance(body, list) or _arrays_of(body, arrays) else _decode(view)
    except msgspec.DecodeError as error:
        if "trailing characters" in str(error):
            return None
        raise UnreadableError(f"{file.path} cannot be read as JSON in UTF-8: {error}") from error


def _unwrapped(found: Found, arrays: Set[str]) -> Iterator[Found]:
    where, _, body = found
    if not (inner := {"": body} if isinstance(body, list) else _arrays_of(body, arrays)):
        yield found
    for array, items in inner.items():
        for index, item in enumerate(items, 1):
            value = _decode(item) if isinstance(item, Raw) else item
            if array and "agent" in body and isinstance(value, dict):
                value.setdefault("agent", body["agent"])
            each = Found(where or f"item {index}{array and ' of '}{array}", array, value)
            yield from [each] if array or isinstance(value, list) else _unwrapped(each, arrays)


def _arrays_of(body: object, arrays: Set[str]) -> dict[str, list[Any]]:
    match body:
        case {"lat": _} | {"x": _} | {"node": _}:
            return {}
        case dict() if not arrays.isdisjoint(body):
            return {name: items for name, items in body.items() if name in arrays and isinstance(items, list)}
        case dict() if all(isinstance(own, dict) for own in body.values()):  # OwnTracks' {user: {device: [...]}}
            inner = {f"{user}/{device}": items for user, own in body.items() for device, items in own.items()}
            return inner if all(isinstance(items, list) for items in inner.values()) else {}
    return {}
