"""Reads OpenStreetMap's nodes, ways and relations from any of its files.

Every format is first mapped to the elements of Overpass's JSON. osmium reads the binary formats. It does not read the
XML, because it passes over JOSM's deletions, Overpass's error remarks and the geometry inside relations.
"""

from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree

import msgspec
import osmium

from tomd.clients.errors import TomdError
from tomd.export.maps.tags import Tags
from tomd.inference.files.archives import File, files_in

MAX_OBJECTS = 10_000_000
_MAX_BINARY = 20 * MAX_OBJECTS  # bytes; an object takes about 10
_BINARY = (".pbf", ".o5m")
_SUFFIXES = (".osm", *_BINARY)
_TOO_LARGE = f"it has over {MAX_OBJECTS:,} objects; cut your area out of it, as `osmium extract --bbox` does"

Element = dict[str, Any]
Position = tuple[float, float]  # longitude, latitude


class Way(NamedTuple):
    """A line through nodes. A node is known by its id, or by its position if the file gives only that."""

    nodes: list[Hashable]
    tags: Tags


class Relation(NamedTuple):
    """A group of ways, each with its role. A member is a way's id, or its nodes if the file has them in place."""

    members: list[tuple[int | list[Hashable], str]]
    tags: Tags


class Extract:
    """OpenStreetMap's objects, in whatever order they came and however often."""

    def __init__(self) -> None:
        self.positions: dict[Hashable, Position] = {}
        self.points: dict[str, tuple[Position, Tags]] = {}  # tagged nodes, and whatever has only a centre
        self.ways: dict[int, Way] = {}
        self.relations: dict[int, Relation] = {}
        self.deleted: list[Tags] = []

    def add(self, elements: Iterable[Element]) -> None:
        """Raises ValueError at an element that makes no sense, or that says the download failed."""
        for count, element in enumerate(elements):
            if count > MAX_OBJECTS:
                raise ValueError(_TOO_LARGE)
            try:
                self._add(element)
            except (AttributeError, KeyError, TypeError) as error:
                raise ValueError(f"object {count + 1} is incomplete: {error!r}") from error

    def _add(self, element: Element) -> None:
        kind, tags = element["type"], msgspec.convert(element.get("tags", {}), dict[str, str])
        if kind == "error" or (kind == "remark" and "error" in element["text"]):
            raise ValueError(f"the download is incomplete, so fetch it again. The server said: {element['text']!r}")
        if kind not in ("node", "way", "relation"):
            return
        number = int(element["id"])
        if element.get("action") == "delete" or element.get("visible") in (False, "false"):
            self.deleted.append(tags)
        elif kind == "node" or ("center" in element and "geometry" not in element):
            position = _position(element.get("center", element))
            if kind == "node":
                self.positions[number] = position
            if tags:
                self.points[f"{kind[0]}{number}"] = position, tags
        elif kind == "way" and (tags or number not in self.ways):  # `out skel` repeats objects without their tags
            self.ways[number] = Way(self._nodes(element), tags)
        elif kind == "relation" and tags:
            ways = [member for member in element.get("members", ()) if member["type"] == "way"]
            members = [(self._nodes(way) or int(way["ref"]), way.get("role", "")) for way in ways]
            self.relations[number] = Relation(members, tags)

    def _nodes(self, way: Element) -> list[Hashable]:
        """A way's nodes. With Overpass's `out geom`, their positions are here and nowhere else."""
        positions = [point and _position(point) for point in way.get("geometry", ())]
        nodes: list[Hashable] = [int(node) for node in way.get("nodes", ())] or list(positions)
        self.positions.update((node, position) for node, position in zip(nodes, positions) if position)
        return nodes


def is_osm(path: Path) -> bool:
    """Whether the path is an extract, or an archive with one in it."""
    return any(map(_is_osm, files_in(path))) if path.is_file() else File(path).suffix in _SUFFIXES


def read_extract(path: Path) -> Extract:
    """The objects of an extract, or of all those in an archive."""
    extract = Extract()
    for file in filter(_is_osm, files_in(path)):
        with file.open() as stream:
            try:
                extract.add(_binary(stream, file.suffix) if file.suffix in _BINARY else text_elements(stream))
            except (ElementTree.ParseError, RuntimeError, ValueError) as error:
                raise TomdError(f"{file.path} cannot be read as OpenStreetMap data: {error}") from error
    return extract


def text_elements(file: Any) -> Iterator[Element]:
    """The elements of a buffered binary stream of XML or of JSON."""
    head = file.peek(100)
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    file.read(len(head) - len(start))
    return _json(file) if start.startswith(b"{") else _xml(file)


def _is_osm(file: File) -> bool:
    """Goes by the content too, since Overpass's downloads are called `map`, `interpreter` or `export.json`."""
    if file.suffix in _SUFFIXES:
        return True
    with file.open() as stream:
        return b"<osm" in (head := stream.read(1_000)) or b'"elements"' in head


def _position(point: Element) -> Position:
    lon, lat = round(float(point["lon"]), 7), round(float(point["lat"]), 7)
    if not (abs(lat) <= 90 and abs(lon) <= 180):
        raise ValueError(f"{lat}, {lon} is not a latitude and a longitude")
    return lon, lat


def _json(file: IO[bytes]) -> Iterator[Element]:
    body = msgspec.json.decode(file.read(), type=dict)
    yield {"type": "remark", "text": body.get("remark", "")}
    yield from msgspec.convert(body.get("elements"), list[Element])


def _xml(file: IO[bytes]) -> Iterator[Element]:
    events = ElementTree.iterparse(file, ("start", "end"))
    if (root := next(events)[1]).tag != "osm":
        raise ValueError(f"it begins with <{root.tag}>, not <osm>")
    for event, item in events:
        if event == "end" and item.tag in ("node", "way", "relation"):
            yield _from_xml(item)
            root.clear()
        elif event == "end" and item.tag in ("remark", "error"):
            yield {"type": item.tag, "text": (item.text or "").strip()}


def _from_xml(item: ElementTree.Element) -> Element:
    element: Element = {"type": item.tag, **item.attrib}
    if not len(item):
        return element
    element["tags"] = {tag.get("k", ""): tag.get("v", "") for tag in item.findall("tag")}
    element["members"] = [_from_xml(member) for member in item.findall("member")]
    points = [point.attrib for point in item.findall("nd")]
    element["nodes"] = [point["ref"] for point in points if "ref" in point]
    if any("lat" in point for point in points):
        element["geometry"] = [point if "lat" in point else None for point in points]
    if (centre := item.find("center")) is not None:
        element["center"] = centre.attrib
    return element


def _binary(file: IO[bytes], suffix: str) -> Iterator[Element]:
    if len(content := file.read(_MAX_BINARY)) == _MAX_BINARY:
        raise ValueError(_TOO_LARGE)
    for item in osmium.FileProcessor(osmium.io.FileBuffer(content, suffix[1:])):
        element: Element = {"id": item.id, "tags": dict(item.tags) if item.tags else {}}
        if isinstance(item, osmium.osm.Node) and (location := item.location).valid():
            yield element | {"type": "node", "lat": location.lat, "lon": location.lon}
        elif isinstance(item, osmium.osm.Way):
            yield element | {"type": "way", "nodes": [node.ref for node in item.nodes]}
        elif isinstance(item, osmium.osm.Relation):
            members = [{"type": "way", "ref": way.ref, "role": way.role} for way in item.members if way.type == "w"]
            yield element | {"type": "relation", "members": members}
