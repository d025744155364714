"""Makes a source map of a GIS file, by turning its features into OpenStreetMap's elements."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely
from shapely import Geometry, STRtree

from tomd.export.maps.extract import Element, Extract
from tomd.export.maps.layers import Feature, read_features
from tomd.export.maps.osm import from_extract
from tomd.export.maps.report import Report
from tomd.export.maps.source_map import SourceMap
from tomd.export.maps.tags import Tags

_SNAP = 5e-6  # degrees; about half a metre


def read_layer_map(path: Path) -> SourceMap:
    """A file with a `highway` field has OpenStreetMap's tags. In any other, each line is a path, and each named point
    or polygon is a place."""
    features = read_features(path, report := Report())
    is_tagged = any("highway" in feature.fields for feature in features)
    shapes = [(each.shape, each.fields) for each in features] if is_tagged else list(_tagged(features, report))
    parts = [(part, tags) for shape, tags in shapes for part in shapely.get_parts(shape)]
    extract = Extract()
    extract.add(_element(part, tags) | {"id": n} for n, (part, tags) in enumerate(parts, 1))
    source_map = from_extract(extract, report)
    source_map.credit = source_map.credit if is_tagged else ""
    return source_map


def _tagged(features: list[Feature], report: Report) -> Iterator[tuple[Geometry, Tags]]:
    lines = []
    for fields, shape, _ in features:
        if shapely.get_dimensions(shape) == 1:
            lines.append(shape)
        elif shape and (name := {key.lower(): text for key, text in fields.items()}.get("name")):
            yield shape, {"name": name, "amenity": "yes"}
        else:
            report.leave_out("features with no name" if shape else "features with no readable position")
    yield _joined(shapely.get_parts(lines)), {"highway": "path"}


def _joined(lines: Geometry) -> Geometry:
    """Lines that are drawn by hand share no points. They meet where they cross, and where one stops just short."""
    ends = np.concatenate([shapely.get_point(lines, 0), shapely.get_point(lines, -1)])
    end, line = STRtree(lines).query(ends, "dwithin", _SNAP)
    links = shapely.shortest_line(ends[end], lines[line])
    return shapely.union_all([*lines, *links[shapely.length(links) > 0]], grid_size=1e-7)


def _element(shape: Geometry, tags: Tags) -> Element:
    def way(line: Geometry) -> Element:
        return {"type": "way", "geometry": [{"lon": lon, "lat": lat} for lon, lat in shapely.get_coordinates(line)]}

    if shape.geom_type == "Point":
        return {"type": "node", "lon": shape.x, "lat": shape.y, "tags": tags}
    if shape.geom_type != "Polygon":
        return way(shape) | {"tags": tags}
    return {
        "type": "relation",
        "members": [*map(way, shapely.get_rings(shape))],
        "tags": {**tags, "type": "multipolygon"},
    }
