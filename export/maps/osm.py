"""Reads an OpenStreetMap extract with osmium."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import osmium
import shapely
from osmium.osm import Area, Node, TagList, Way

from tomd.clients.errors import TomdError
from tomd.export.maps.source_map import FEATURE_KEYS, OSM_CREDIT, SourceMap

_NO_WALKING = {
    *("abandoned", "bus_guideway", "busway", "construction", "motorway", "motorway_link", "no", "planned"),
    *("proposed", "raceway", "razed"),
}
_FOR_PEOPLE = {"corridor", "cycleway", "elevator", "footway", "path", "pedestrian", "steps"}


def read_osm(path: Path) -> SourceMap:
    source_map, clipped = SourceMap(credit=OSM_CREDIT), 0
    try:
        for item in _objects(path):
            if isinstance(item, Way) and _is_walkable(item.tags):
                clipped += not _add_way(source_map, item)
            elif isinstance(item, Node) and item.location.valid():
                source_map.add_tagged(f"n{item.id}", dict(item.tags), shapely.Point(item.lon, item.lat))
            elif isinstance(item, Area) and "name" in item.tags and item.num_rings()[0]:
                shape = shapely.from_wkb(osmium.geom.WKBFactory().create_multipolygon(item))
                source_map.add_tagged(f"{'w' if item.from_way() else 'r'}{item.orig_id()}", dict(item.tags), shape)
    except (RuntimeError, ValueError) as error:
        raise TomdError(f"{path} cannot be read as OpenStreetMap data: {error}") from error
    if clipped:
        source_map.notes.append(f"{clipped} ways run off the extract; the parts inside it were kept")
    return source_map


def _objects(path: Path) -> Iterator[object]:
    # Overpass may write ways before their nodes and osmium needs them after, so the file is sorted first.
    with TemporaryDirectory() as folder:
        ordered, merger = Path(folder, "sorted.osm.pbf"), osmium.MergeInputReader()
        merger.add_buffer(path.read_bytes(), "pbf" if path.suffix.lower() == ".pbf" else "osm")
        with osmium.SimpleWriter(ordered) as writer:
            merger.apply(writer)
        wanted = osmium.filter.KeyFilter("highway", *FEATURE_KEYS)
        yield from osmium.FileProcessor(ordered).with_areas().with_filter(wanted)


def _is_walkable(tags: TagList) -> bool:
    """Private paths stay, since on a campus most are, and so do cycleways. Roads under the ground go: nobody walks
    there, and they would draw in the fixes of people above."""
    highway = tags.get("highway")
    if highway is None or highway in _NO_WALKING:
        return False
    if tags.get("tunnel") == "yes" and "-" in (tags.get("layer") or "") and highway not in _FOR_PEOPLE:
        return tags.get("foot") in ("yes", "designated")
    return highway == "cycleway" or tags.get("foot", tags.get("access")) != "no"


def _add_way(source_map: SourceMap, way: Way) -> bool:
    """Returns whether the extract has all of the way's nodes."""
    for a, b in pairwise(way.nodes):
        if a.location.valid() and b.location.valid() and a.ref != b.ref:
            source_map.paths.add_nodes_from((str(node.ref), {"lat": node.lat, "lon": node.lon}) for node in (a, b))
            source_map.paths.add_edge(str(a.ref), str(b.ref), tunnel=way.tags.get("tunnel") == "yes")
    return all(node.location.valid() for node in way.nodes)
