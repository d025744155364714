"""Reads the points of XML tracks, which are GPX, TCX and KML, as the rows of a trips file."""

import re
from codecs import BOM_UTF8
from collections.abc import Container, Iterator
from itertools import zip_longest
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from tomd.inference.files.archives import File, UnreadableError
from tomd.inference.files.points import Item, point, spread

_METRES_AS_HDOP = re.compile("osmand|locus", re.IGNORECASE)  # these apps write Android's accuracy in that element


def _elements(file: File, tags: Container[str]) -> Iterator[tuple[Element, Element]]:
    """Each element with one of the tags, after the root. Only a few are in memory at once.

    Tags lose their prefixes. Namespaces are not resolved, since loggers often use a prefix that they never declare.
    """
    builder, parser, opened, done = TreeBuilder(), expat.ParserCreate(), list[Element](), list[Element]()

    def end(_: str) -> None:
        if (element := builder.end(opened[-1].tag)).tag in tags and len(opened) > 1:
            done.append(element)
            del opened[-2][-1]
        opened[1:] = opened[1:-1]

    parser.StartElementHandler = lambda tag, fields: opened.append(builder.start(tag.rpartition(":")[2], fields))
    parser.EndElementHandler, parser.CharacterDataHandler = end, builder.data
    with file.open() as stream:
        chunk = stream.read(2**16).removeprefix(BOM_UTF8).lstrip()  # Strava and Garmin pad the start with spaces
        try:
            while chunk:
                parser.Parse(chunk)
                yield from ((opened[0], element) for element in done)
                done[:], chunk = [], stream.read(2**16)
            parser.Parse(b"", True)
            yield from ((opened[0], element) for element in done)
        except (expat.ExpatError, LookupError) as error:
            raise UnreadableError(f"{file.path} cannot be read as XML: {error}") from error


def _leaves(element: Element) -> dict[str, Any]:
    """The text under each tag in an element, at any depth, and its attributes. Of two, the first counts."""
    return {each.tag: each.text.strip() for each in list(element.iter())[:0:-1] if each.text} | element.attrib


def read_gpx(file: File) -> Iterator[Item]:
    for root, element in _elements(file, ("trkpt", "rtept", "wpt")):
        if element.tag != "trkpt":
            yield "GPX waypoints and route points, which are not part of a track"
            continue
        fields = _leaves(element)
        row = {name: value for name, value in fields.items() if name in ("lat", "lon", "hdop") or "acc" in name.lower()}
        if "hdop" in row and _METRES_AS_HDOP.search(root.get("creator", "")):
            row.setdefault("accuracy", row["hdop"])
        yield row | {"time": _in_utc(fields.get("time")), "valid": fields.get("fix") != "none"}


def read_tcx(file: File) -> Iterator[Item]:
    for _, element in _elements(file, ("Trackpoint",)):
        fields = _leaves(element)
        yield point(_in_utc(fields.get("Time")), fields.get("LatitudeDegrees"), fields.get("LongitudeDegrees"))


def read_kml(file: File) -> Iterator[Item]:
    """A track gives each point its time. Google's Timeline gives a place or a line the span of time spent on it."""
    for _, placemark in _elements(file, ("Placemark",)):
        for track in (tracks := list(placemark.iter("Track"))):
            accuracies = track.iterfind(".//SimpleArrayData[@name='accuracy_horizontal']/value")
            for when, coord, metres in zip_longest(track.iterfind("when"), track.iterfind("coord"), accuracies):
                lon, lat, *_ = *_text(coord).split(), None, None
                yield point(_text(when), lat, lon, _text(metres))
        if not tracks:
            fields = _leaves(placemark)
            tuples = re.findall(r"([^\s,]+), ?([^\s,]+)(?:, ?\S+)?", fields.get("coordinates", ""))
            line = [(lat, lon) for lon, lat in tuples]
            if "begin" in fields and "end" in fields:
                yield from spread(line, fields["begin"], fields["end"])
            else:
                yield from (point(fields.get("when") if len(line) == 1 else None, *each) for each in line)


def _text(element: Element | None) -> str:
    return "" if element is None else element.text or ""


def _in_utc(time: str | None) -> str | None:
    """GPX and TCX times are in UTC, whether or not they say so."""
    return f"{time}Z" if time and time[-1] != "Z" and re.fullmatch(r"[\d-]+[T ][\d:.]+", time) else time
