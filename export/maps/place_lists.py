"""Reads a list of places: a table, a GIS file, or the rows that a command was given."""

import re
from collections.abc import Iterator
from pathlib import Path
from unicodedata import normalize

import numpy as np
import shapely
from shapely import Geometry, Point

from tomd.clients.errors import TomdError
from tomd.export.maps.layers import is_layer_file, read_features, to_degrees
from tomd.export.maps.report import Report
from tomd.export.maps.source_map import MapFeature, SourceMap
from tomd.inference.files.cells import Bounds, coordinates, number, unescape_formula
from tomd.inference.files.positions import COLUMNS
from tomd.inference.files.reading import describe
from tomd.inference.files.tables import COORDINATES, column_namer, open_table
from tomd.inference.files.tracks import locate_cells

Row = dict[str, str]

_NAMES = {"id": ("place id",), "name": ("place", "title"), "node": ("node id",)}
_IN_METRES = _NAMES | {name: COLUMNS[name] for name in ("x", "y", "floor")} | {"radius": ("r",)}
_IN_DEGREES = _NAMES | COORDINATES | {"x": ("easting",), "y": ("northing",), "geometry": ("wkt", "geom", "the geom")}
_OSM_ID = re.compile(r"(node|way|relation)/\d+")


def read_places(source: Path | list[Row], source_map: SourceMap) -> list[MapFeature]:
    """A place is at a node or a position. On a site in metres it may be a disc, and elsewhere points or a polygon."""
    places = _PlaceList(source_map)
    if not isinstance(source, Path):
        places.add_all(("", row) for row in source)
        return list(places.by_id.values())
    if is_layer_file(source):
        places.add_all(places.rows_of_layers(source))
    else:
        places.add_table(source)
    if not places.by_id:
        raise TomdError("; ".join([f"{source} lists no places", *places.report]))
    source_map.report.note(f"read {len(places.by_id)} places from {source}", *places.report)
    return list(places.by_id.values())


class _PlaceList:
    """The places that have been read so far, for one map."""

    def __init__(self, source_map: SourceMap) -> None:
        self.by_id: dict[str, MapFeature] = {}
        self._paths, self._frame, self.report = source_map.paths, source_map.frame, Report()
        self._columns = _IN_METRES if self._frame.metric else _IN_DEGREES
        self._bounds = Bounds.around(
            np.array([(at["lat"], at["lon"]) for at in self._paths.nodes.values()] or [(0, 0)])
        )
        self._crs = ""

    def add_table(self, path: Path) -> None:
        """QGIS writes a CSV file's positions as X and Y or as WKT, and their coordinate system in a `.prj` file."""
        if not self._frame.metric and (prj := path.with_suffix(".prj")).is_file():
            self._crs = prj.read_text("utf-8-sig", "replace")
        position = "node, or x and y" if self._frame.metric else "node, or lat and lon, or x and y, or geometry"
        with open_table(path, self._columns, ["id, or name", position]) as table:
            for cells in table:
                self._add(dict(zip(self._columns, cells)))
        self.report.note(*describe(table.left_out))

    def rows_of_layers(self, path: Path) -> Iterator[tuple[str, Row]]:
        """A GIS file often holds more than places, so its lines and its unnamed features are left out."""
        features, column = read_features(path, self.report), column_namer(self._columns)
        # A column's own name wins over its other names.
        fields = [{key.lower(): text for key, text in each.fields.items()} for each in features]
        rows = [{column(key): text for key, text in each.items()} | each for each in fields]
        if not (by_name := any("name" in row for row in rows)) and (others := sorted(set().union(*fields))):
            self.report.note(f"no feature has a field called name; the fields are {str(others)[1:-1]}")
        for (_, shape, where), row in zip(features, rows):
            if not ("name" in row if by_name else "id" in row and not _OSM_ID.fullmatch(row["id"])):
                self.report.leave_out("features with no name", row.get("id", ""))
            elif shape is None and row.keys().isdisjoint(("node", "lat", "x", "geometry")):
                self.report.leave_out("features with no readable position", row.get("name", ""))
            elif shape is None or self._frame.metric:
                yield where, row
            elif shapely.get_dimensions(shape) == 1:
                self.report.leave_out("lines, since a place is a point or a polygon", row.get("name", ""))
            else:
                yield where, row | {"lat": "", "x": "", "geometry": shapely.to_wkt(shape, rounding_precision=9)}

    def add_all(self, rows: Iterator[tuple[str, Row]]) -> None:
        for where, row in rows:
            try:
                self._add({name: normalize("NFC", row.get(name, "").strip()) for name in self._columns})
            except ValueError as error:
                raise TomdError(f"{where}{where and ': '}{error}") from error

    def _add(self, row: Row) -> None:
        place, name, node = (unescape_formula(row[column]) for column in _NAMES)
        place, name = place or name, name or place
        if not place or place in self.by_id:
            raise ValueError(f"place {place!r} needs an id of its own" if place else "a place needs a name")
        if node and node not in self._paths:
            raise ValueError(f"node {node!r} is not on the map's paths")
        if node and not any(row.get(column) for column in ("lat", "lon", "x", "y", "geometry")):
            shape = Point(self._paths.nodes[node]["lon"], self._paths.nodes[node]["lat"])
        elif self._frame.metric:
            shape = Point(locate_cells(row["x"], row["y"], row["floor"], self._frame)[::-1])
        else:
            shape = self._in_degrees(row)
        radius = number(row["radius"], "radius") if row.get("radius") else 0.0
        if radius < 0:
            raise ValueError(f"radius {row['radius']} is negative")
        self.by_id[place] = MapFeature(place, name, shape, node=node or None, radius=radius * self._frame.zoom)

    def _in_degrees(self, row: Row) -> Geometry:
        if row["lat"] or not (row["geometry"] or row["x"] or row["y"]):
            return Point(coordinates(row["lat"], row["lon"], self._bounds)[::-1])
        shape = _parsed(row["geometry"]) if row["geometry"] else Point(number(row["x"], "x"), number(row["y"], "y"))
        try:
            shape = to_degrees(shape, self._crs) if self._crs else shape
        except RuntimeError as error:
            raise ValueError("the .prj file beside it holds no coordinate system") from error
        if not (np.abs(shape.bounds) <= 180).all():
            raise ValueError("its position is not in degrees; save the layer in EPSG:4326, or as a GeoPackage")
        coordinates(str(shape.centroid.y), str(shape.centroid.x), self._bounds)
        return shape


def _parsed(text: str) -> Geometry:
    """The polygons of some WKT or GeoJSON, or else its points."""
    shape = (shapely.from_geojson if text.startswith("{") else shapely.from_wkt)(text, on_invalid="ignore")
    parts = shapely.get_parts(shapely.make_valid(shapely.force_2d(shape), method="structure") if shape else [])
    kept = [part for part in parts if part.area] or [part for part in parts if not part.length]
    if not kept:
        raise ValueError("a place is a point or a polygon")
    return shapely.union_all(kept)
