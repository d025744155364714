"""Reads a street graph from GraphML, as OSMnx saves it."""

from itertools import pairwise
from pathlib import Path
from xml.etree.ElementTree import ParseError

import networkx as nx
import numpy as np
import shapely
from pyproj import Transformer
from pyproj.exceptions import CRSError
from shapely.errors import GEOSException

from tomd.clients.errors import TomdError
from tomd.export.maps.source_map import OSM_CREDIT, SourceMap
from tomd.inference.arrays import Array
from tomd.inference.site.graph import Projection


def read_graphml(path: Path) -> SourceMap:
    path.stat()  # a missing file is reported as any other is
    try:
        return _source_map(nx.read_graphml(path, force_multigraph=True))
    except (CRSError, EOFError, GEOSException, KeyError, OSError, ParseError, ValueError, nx.NetworkXError) as error:
        raise TomdError(f"{path} is not GraphML as OSMnx saves it: {error}") from error


def _source_map(graph: nx.MultiGraph) -> SourceMap:
    transformer = Transformer.from_crs(graph.graph.get("crs", "EPSG:4326"), "EPSG:4326", always_xy=True)

    def latlon(xy: Array) -> Array:
        points = np.column_stack(transformer.transform(*xy.T)[::-1])
        if not (np.abs(points) <= (90, 180)).all():
            raise ValueError("its x and y are not degrees, so the graph needs a `crs` that says what they are")
        return points

    if lost := [node for node, data in graph.nodes(data=True) if not {"x", "y"} <= data.keys()]:
        raise ValueError(f"node {lost[0]!r} has no x and y")
    source_map = SourceMap(credit=OSM_CREDIT)
    source_map.report.note(f"read a graph of {len(graph)} junctions and {graph.number_of_edges()} links")
    xy = np.array([(data["x"], data["y"]) for data in graph.nodes.values()], float).reshape(-1, 2)
    paths, positions, seen = source_map.paths, dict(zip(graph, latlon(xy))), set()
    for node, (lat, lon) in positions.items():
        paths.add_node(node, lat=lat, lon=lon, junction=True)
    for u, v, data in graph.edges(data=True):
        ends = np.array([positions[u], positions[v]])
        line = latlon(shapely.get_coordinates(shapely.from_wkt(data["geometry"]))) if data.get("geometry") else ends
        if np.abs(line[0] - ends[0]).sum() > np.abs(line[0] - ends[1]).sum():
            line = line[::-1]
        # Every path is listed once for each direction.
        identity = frozenset((u, v)), frozenset(map(tuple, line[1:-1].round(7)))
        if identity in seen or (u == v and len(line) < 4):
            continue
        seen.add(identity)
        bends = range(len(paths), len(paths) + len(line) - 2)
        paths.add_nodes_from((bend, {"lat": lat, "lon": lon}) for bend, (lat, lon) in zip(bends, line[1:-1]))
        parts = np.hypot(*np.diff(Projection(line).to_metres(line), axis=0).T) + 1e-9
        parts *= float(data.get("length", parts.sum())) / parts.sum()
        for (a, b), metres in zip(pairwise([u, *bends, v]), parts):
            paths.add_edge(a, b, metres=metres, tunnel=data.get("tunnel") == "yes")
    return source_map
