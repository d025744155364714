"""Reads a floor plan: a table of nodes, and a table of the edges between them."""

import math
from pathlib import Path

import networkx as nx
import numpy as np
from shapely import Point

from tomd.clients.errors import TomdError
from tomd.export.maps.source_map import MapFeature, SourceMap
from tomd.inference.files.cells import coordinates, number
from tomd.inference.files.positions import COLUMNS
from tomd.inference.files.reading import describe
from tomd.inference.files.tables import COORDINATES, open_table
from tomd.inference.files.tracks import locate_cells
from tomd.inference.site.frame import Frame
from tomd.inference.site.graph import Projection

STAIRS = 10.0  # metres of walking that a change of floor adds, if its edge has no length
_MIN_SIZE = 0.5  # metres across

_METRES = {name: COLUMNS[name] for name in ("x", "y", "floor")}
_NODES = {"id": ("node", "node id"), **COORDINATES, **_METRES, "name": ("place", "label")}
_EDGES = {"from": ("source", "u"), "to": ("target", "v"), "length": ("metres", "meters", "distance")}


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
    source_map.report.note(*describe(table.left_out))
    if not frame.metric and len({floor for _, floor in source_map.paths.nodes(data="floor")} - {""}) > 1:
        source_map.report.note("the floors lie on top of each other; only x and y without --origin keep them apart")
    _read_edges(edges, nodes, source_map)
    paths = source_map.paths
    source_map.report.note(f"read a plan of {len(paths)} junctions and {paths.number_of_edges()} links")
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
    if xy and 0 < np.ptp(xy, axis=0).max() < _MIN_SIZE:
        raise TomdError(f"{nodes}: x and y span under {_MIN_SIZE} m; if they are degrees, call the columns lon and lat")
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
            else:
                source_map.report.leave_out("edges from a node to itself", a)
    source_map.report.note(*describe(table.left_out))
    if apart := [floor for floor in frame.floors if not nx.has_path(stairs, frame.floors[0], floor)]:
        raise TomdError(f"{edges}: no edge leads from floor {frame.floors[0]} to floor {apart[0]}; add the stairs")
