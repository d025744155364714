"""Reads the maps that people write by hand: a floor plan's nodes and edges, and a list of places."""

from pathlib import Path

import numpy as np
import shapely
from shapely import Point

from tomd.export.maps.source_map import MapFeature, SourceMap
from tomd.inference.files.cells import Bounds, coordinates, number
from tomd.inference.files.tables import COORDINATES, open_table
from tomd.inference.site.graph import Projection

_NODES = {"id": ("node", "node id"), **COORDINATES, "x": (), "y": (), "name": ("place", "label")}
_EDGES = {"from": ("source", "u"), "to": ("target", "v"), "length": ("metres", "meters", "distance")}
_PLACES = {"id": ("place id",), "name": ("place", "title"), **COORDINATES, "node": ("node id",), "geometry": ()}


def read_floor_plan(nodes: Path, edges: Path, origin: tuple[float, float]) -> SourceMap:
    """Nodes have `lat` and `lon`, or `x` and `y` in metres east and north of `origin`. A named node is a place."""
    source_map, projection = SourceMap(), Projection(np.array([origin]))
    with open_table(nodes, _NODES, ["id", "lat and lon, or x and y"]) as table:
        for node, lat, lon, x, y, name in table:
            if not node or node in source_map.paths:
                raise ValueError(f"node {node!r} needs an id of its own")
            if lat or not x:
                north, east = coordinates(lat, lon)
            else:
                north, east = projection.to_degrees(np.array([number(y, "y"), number(x, "x")]))
            source_map.paths.add_node(node, lat=north, lon=east, junction=True)
            if name:
                source_map.features.append(MapFeature(node, name, Point(east, north), node=node))
    with open_table(edges, _EDGES, ["from", "to"]) as table:
        for a, b, length in table:
            if unknown := [node for node in (a, b) if node not in source_map.paths]:
                raise ValueError(f"node {unknown[0]!r} is not in {nodes.name}")
            if length and number(length, "length") < 0:
                raise ValueError(f"length {length} is negative")
            if a != b:
                source_map.paths.add_edge(a, b, **({"metres": number(length, "length")} if length else {}))
    return source_map


def read_places(path: Path, source_map: SourceMap) -> list[MapFeature]:
    places: dict[str, MapFeature] = {}
    bounds = Bounds.around(np.array([(at["lat"], at["lon"]) for at in source_map.paths.nodes.values()] or [(0, 0)]))
    with open_table(path, _PLACES, ["id, or name", "node, or lat and lon"]) as table:
        for place, name, lat, lon, node, geometry in table:
            place, name = place or name, name or place
            if not place or place in places:
                raise ValueError(f"place {place!r} needs an id of its own" if place else "a place needs a name")
            if node and node not in source_map.paths:
                raise ValueError(f"node {node!r} is not on the map's paths")
            if geometry and not lat:
                shape = _area(geometry, bounds)
            else:
                vertex = source_map.paths.nodes[node] if node and not (lat or lon) else None
                north, east = (vertex["lat"], vertex["lon"]) if vertex else coordinates(lat, lon, bounds)
                shape = Point(east, north)
            places[place] = MapFeature(place, name, shape, node=node or None)
    return list(places.values())


def _area(geojson: str, bounds: Bounds) -> shapely.Geometry:
    shape = shapely.from_geojson(geojson, on_invalid="ignore")
    if shape is None or not shape.area:
        raise ValueError("a place is a point or a polygon")
    coordinates(str(shape.centroid.y), str(shape.centroid.x), bounds)
    return shapely.make_valid(shapely.force_2d(shape), method="structure")
