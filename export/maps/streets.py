"""Reads OSMnx graphs: a saved GraphML file, or a download for a place name."""

from itertools import pairwise
from pathlib import Path
from xml.etree.ElementTree import ParseError

import networkx as nx
import numpy as np
import osmnx
from shapely import Polygon

from tomd.clients.errors import TomdError
from tomd.export.maps.source_map import FEATURE_KEYS, OSM_CREDIT, SourceMap
from tomd.inference.site.graph import MAX_SPAN, Projection

_AROUND_A_POINT = 0.005  # degrees


def read_graphml(path: Path) -> SourceMap:
    try:
        graph = osmnx.load_graphml(path)
        if osmnx.projection.is_projected(graph.graph.get("crs", "epsg:4326")):
            graph = osmnx.project_graph(graph, to_latlong=True)
        return _source_map(graph, junctions=True)
    except (ParseError, nx.NetworkXError, ValueError, KeyError) as error:
        raise TomdError(f"{path} is not GraphML as OSMnx saves it: {error!r}") from error


def download(name: str) -> SourceMap:
    osmnx.settings.use_cache = False  # its cache is a folder wherever the command is run
    try:
        area = osmnx.geocode_to_gdf(name, which_result=1).geometry.iloc[0]
        area = area if area.area else area.buffer(_AROUND_A_POINT)
        corners = np.reshape(area.bounds, (2, 2))[:, ::-1]
        if np.ptp(Projection(corners).to_metres(corners), axis=0).max() > MAX_SPAN:
            raise TomdError(f"{name!r} is more than {MAX_SPAN // 1000} km across; name a campus or a district")
        graph = osmnx.graph_from_polygon(area, network_type="walk", simplify=False, retain_all=True)
        source_map = _source_map(graph, junctions=False)
        _add_features(source_map, area)
    except (OSError, ValueError) as error:
        raise TomdError(f"{name!r} is not a file, and could not be downloaded as a place: {error}") from error
    return source_map


def _add_features(source_map: SourceMap, area: Polygon) -> None:
    features = osmnx.features_from_polygon(area, dict.fromkeys(FEATURE_KEYS, True))
    for (kind, osm_id), row in features.iterrows():
        source_map.add_tagged(f"{kind[0]}{osm_id}", row.dropna(), row.geometry)


def _source_map(graph: nx.MultiDiGraph, junctions: bool) -> SourceMap:
    source_map = SourceMap(credit=OSM_CREDIT)
    paths = source_map.paths
    for node, data in graph.nodes(data=True):
        paths.add_node(str(node), lat=float(data["y"]), lon=float(data["x"]), junction=junctions)
    seen = set()
    for u, v, data in graph.edges(data=True):
        ends = np.array([(graph.nodes[node]["y"], graph.nodes[node]["x"]) for node in (u, v)])
        line = np.array(data["geometry"].coords)[:, ::-1] if "geometry" in data else ends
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
        parts *= data.get("length", parts.sum()) / parts.sum()
        for (a, b), metres in zip(pairwise([str(u), *bends, str(v)]), parts):
            paths.add_edge(a, b, metres=metres, tunnel=data.get("tunnel") == "yes")
    return source_map
