"""Reads the maps that people write by hand: a floor plan's nodes and edges, and a list of places."""

import math
from collections.abc import Iterable
from pathlib import Path
from unicodedata import normalize

import networkx as nx
import numpy as np
import shapely
from shapely import Point

from tomd.clients.errors import TomdError
from tomd.export.maps.source_map import MapFeature, SourceMap
from tomd.inference.files.cells import Bounds, coordinates, number, unescape_formula
from tomd.inference.files.tables import COORDINATES, open_table
from tomd.inference.files.tracks import COLUMNS, locate_cells
from tomd.inference.site.frame import Frame
from tomd.inference.site.graph import Projection

STAIRS = 10.0  # metres of walking that a change of floor adds, if its edge has no length

_METRES = {name: COLUMNS[name] for name in ("x", "y", "floor")}
_NODES = {"id": ("node", "node id"), **COORDINATES, **_METRES, "name": ("place", "label")}
_EDGES = {"from": ("source", "u"), "to": ("target", "v"), "length": ("metres", "meters", "distance")}
_PLACES = {"id": ("place id",), "name": ("place", "title"), "node": ("node id",)}


def read_floor_plan(nodes: Path, edges: Path, origin: tuple[float, float] | None, previous: Frame) -> SourceMap:
    """Nodes have `lat` and `lon`, or `x` and `y` in metres. A named node is a place.

    With an `origin`, x and y are metres east and north of it. Without one, they make a site in metres.
    """
    frame = Frame() if origin else _frame_of(nodes, previous)
    source_map, projection = SourceMap(frame=frame), Projection(np.array([origin or (0, 0)]))
    with open_table(nodes, _NODES, ["id", "lat and lon, or x and y"]) as table:
        for node, lat, lon, x, y, floor, name in table:
            if not node or node in source_map.paths:
                raise ValueError(f"node {node!r} needs an id of its own")
            if frame.metric:
                north, east = locate_cells(x, y, floor, frame)
            elif lat or not x:
                north, east = coordinates(lat, lon)
            else:
                north, east = projection.to_degrees(np.array([number(y, "y"), number(x, "x")]))
            source_map.paths.add_node(node, lat=north, lon=east, junction=True, floor=floor)
            if name:
                source_map.features.append(MapFeature(node, name, Point(east, north), node=node))
    if not frame.metric and len({floor for _, floor in source_map.paths.nodes(data="floor")} - {""}) > 1:
        source_map.notes.append("the floors lie on top of each other; only x and y without --origin keep them apart")
    _read_edges(edges, nodes, source_map)
    return source_map


def _frame_of(nodes: Path, previous: Frame) -> Frame:
    """The frame of a plan that has no origin. It is geographic if any node has a latitude."""
    xy, floors = [], dict[str, None]()
    with open_table(nodes, _NODES, ["id", "lat and lon, or x and y"]) as table:
        for _, lat, _, x, y, floor, _ in table:
            if lat or not (x or y):
                return Frame()
            xy.append((number(x, "x"), number(y, "y")))
            floors[floor] = None
            if "" in floors and len(floors) > 1:
                raise ValueError("either every node has a floor, or none has")
    return previous.kept_for(np.array(xy), list(floors) if len(floors) > 1 else ()) if xy else Frame()


def _read_edges(edges: Path, nodes: Path, source_map: SourceMap) -> None:
    paths, frame = source_map.paths, source_map.frame
    stairs = nx.empty_graph(frame.floors)
    with open_table(edges, _EDGES, ["from", "to"]) as table:
        for a, b, length in table:
            if unknown := [node for node in (a, b) if node not in paths]:
                raise ValueError(f"node {unknown[0]!r} is not in {nodes.name}")
            if length and number(length, "length") < 0:
                raise ValueError(f"length {length} is negative")
            edge = {"metres": number(length, "length") * frame.zoom} if length else {}
            if frame.floors and paths.nodes[a]["floor"] != paths.nodes[b]["floor"]:
                ends = frame.columns(
                    np.array([(paths.nodes[node]["lat"], paths.nodes[node]["lon"]) for node in (a, b)])
                )
                edge = {"metres": (math.dist(*zip(*ends[2:4])) + STAIRS) * frame.zoom, "bare": True} | edge
                stairs.add_edge(*ends[4])
            if a != b:
                paths.add_edge(a, b, **edge)
    if apart := [floor for floor in frame.floors if not nx.has_path(stairs, frame.floors[0], floor)]:
        raise TomdError(f"{edges}: no edge leads from floor {frame.floors[0]} to floor {apart[0]}; add the stairs")


def read_places(source: Path | list[dict[str, str]], source_map: SourceMap) -> list[MapFeature]:
    """Reads a places file, or rows that a command was given.

    A place is at a node or a position. On a site in metres it may be a disc, and elsewhere a polygon.
    """
    frame = source_map.frame
    columns = _PLACES | (_METRES | {"radius": ("r",)} if frame.metric else COORDINATES | {"geometry": ()})
    if isinstance(source, Path):
        with open_table(source, columns, ["id, or name", "node, or {} and {}".format(*frame.axes)]) as table:
            return _places(table, source_map)
    try:
        return _places(
            ([normalize("NFC", row.get(name, "").strip()) for name in columns] for row in source), source_map
        )
    except ValueError as error:
        raise TomdError(str(error)) from error


def _places(rows: Iterable[list[str]], source_map: SourceMap) -> list[MapFeature]:
    places, frame = dict[str, MapFeature](), source_map.frame
    bounds = Bounds.around(np.array([(at["lat"], at["lon"]) for at in source_map.paths.nodes.values()] or [(0, 0)]))
    for cells in rows:
        (place, name, node), where = map(unescape_formula, cells[:3]), cells[3:]
        place, name = place or name, name or place
        if not place or place in places:
            raise ValueError(f"place {place!r} needs an id of its own" if place else "a place needs a name")
        if node and node not in source_map.paths:
            raise ValueError(f"node {node!r} is not on the map's paths")
        if node and not any(where[: 2 if frame.metric else 3]):
            shape = Point(source_map.paths.nodes[node]["lon"], source_map.paths.nodes[node]["lat"])
        else:
            shape = _shape(where, frame, bounds)
        radius = number(where[3], "radius") if frame.metric and where[3] else 0.0
        if radius < 0:
            raise ValueError(f"radius {where[3]} is negative")
        places[place] = MapFeature(place, name, shape, node=node or None, radius=radius * frame.zoom)
    return list(places.values())


def _shape(cells: list[str], frame: Frame, bounds: Bounds) -> shapely.Geometry:
    if frame.metric:
        x, y, floor, _ = cells
        return Point(locate_cells(x, y, floor, frame)[::-1])
    lat, lon, geometry = cells
    return _area(geometry, bounds) if geometry and not lat else Point(coordinates(lat, lon, bounds)[::-1])


def _area(geojson: str, bounds: Bounds) -> shapely.Geometry:
    shape = shapely.from_geojson(geojson, on_invalid="ignore")
    if shape is None or not shape.area:
        raise ValueError("a place is a point or a polygon")
    coordinates(str(shape.centroid.y), str(shape.centroid.x), bounds)
    return shapely.make_valid(shapely.force_2d(shape), method="structure")
