"""Adds the straight crossings by which people cut over squares and lawns.

The open ground is cut into square cells. In each piece of a cell, the *stops* are the junctions of its paths. A piece
with no junction has one other point of a path, or else a new point in its middle. Gates are stops too. Pairs of nearby
stops that can see each other are then taken from the shortest up, and joined only if the graph so far makes the walk
between them a detour. This is the greedy spanner, which keeps the graph small.
"""

import math
from collections.abc import Callable, Hashable, Iterator

import networkx as nx
import numpy as np
import shapely
from scipy.spatial import cKDTree
from shapely import Geometry, STRtree

from tomd.export.maps.source_map import Terrain
from tomd.inference.arrays import Array

CELL = 20.0  # metres across
STRETCH, SLACK = 1.1, 4.0  # a walk is a detour if it is longer than STRETCH times the straight line, plus SLACK metres
VERGE = 8.0  # metres; a lawn that is nowhere as wide as this is not crossed
_MAX_CELLS = 2_000  # in one stretch of ground; a larger one gets larger cells
_REACH = 2.3  # cells; just past a knight's move
_KERB = 6.0  # metres from the edge of a lawn to the middle of a street that runs beside it
_ROUNDING = 0.2  # metres; a path drawn along a wall is not inside it
_GATE = 1.0  # metres to each side of a gap in a barrier


def add_crossings(graph: nx.Graph, terrain: Terrain, add_vertex: Callable[[Array], Hashable]) -> None:
    """Adds edges marked `crossing`. The terrain is in metres, and the graph has a vertex every few of them."""
    on_ground, off_ground = (
        [v for v in graph if any(edge.get("off_ground", False) == off for edge in graph[v].values())]
        for off in (False, True)
    )
    ends = [graph.nodes[v]["xy"] for v in on_ground if graph.degree[v] != 2]
    gates = STRtree(terrain.gates)
    decks = shapely.union_all(shapely.buffer(terrain.decks, _ROUNDING, quad_segs=1))
    for ground, vertices in ((_open_ground(terrain, ends), on_ground), (decks, off_ground)):
        xy = np.reshape([graph.nodes[v]["xy"] for v in vertices], (-1, 2))
        points = STRtree(shapely.points(xy))
        is_junction = np.array([graph.degree[v] != 2 for v in vertices])
        for region in shapely.get_parts(ground):
            shapely.prepare(region)
            if not len(points.query(region, "covers")):
                continue
            cell, stops = max(CELL, math.sqrt(region.area / _MAX_CELLS)), []
            for piece in _pieces(region, cell):
                inside, middle = np.sort(points.query(piece, "covers")), _middle(piece)
                if is_junction[inside].any():
                    stops += [vertices[n] for n in inside[is_junction[inside]]]
                elif len(inside):
                    stops.append(vertices[inside[np.hypot(*(xy[inside] - middle).T).argmin()]])
                elif piece.area > cell**2 / 4:
                    stops.append(add_vertex(middle))
            for gate in gates.geometries[np.sort(gates.query(region, "covers"))]:
                if not len(points.query(gate, "dwithin", _GATE)):
                    stops.append(add_vertex(shapely.get_coordinates(gate)[0]))
            _span(graph, list(dict.fromkeys(stops)), region, _REACH * cell)
    mapped = {*on_ground, *off_ground}
    graph.remove_nodes_from([v for part in nx.connected_components(graph) if mapped.isdisjoint(part) for v in part])


def _open_ground(terrain: Terrain, path_ends: list[Array]) -> Geometry:
    """Squares and lawns, out to the paths beside them, less what is in the way. A barrier is open at its gates, and
    wherever a path ends or forks on it."""
    lawns = [lawn for lawn in terrain.lawns if lawn.buffer(-VERGE / 2, quad_segs=1)]
    squares = [square.buffer(_KERB / 2, quad_segs=1) - _holes(square) for square in terrain.squares]
    ground = shapely.union_all([*squares, *shapely.buffer(lawns, _KERB, quad_segs=1)])

    def within_ground(shapes: list[Geometry]) -> Geometry:
        return shapely.union_all([shapes[n] for n in np.sort(STRtree(shapes).query(ground, "intersects"))])

    solid = within_ground([*terrain.buildings, *terrain.obstacles]).buffer(-_ROUNDING, join_style="mitre")
    barriers = within_ground(terrain.barriers).buffer(_ROUNDING, quad_segs=1)
    gaps = STRtree([*terrain.gates, *map(shapely.Point, path_ends)])
    gates = shapely.buffer(gaps.geometries[gaps.query(barriers, "intersects")], _GATE, quad_segs=1)
    return ground - solid - (barriers - shapely.union_all(gates))


def _holes(square: Geometry) -> Geometry:
    filled = shapely.union_all([shapely.Polygon(part.exterior) for part in shapely.get_parts(square) if part.area])
    return (filled - square).buffer(-_ROUNDING, join_style="mitre")


def _pieces(region: Geometry, cell: float) -> Iterator[Geometry]:
    """The connected pieces of the region in each cell. It is cut into strips first, which is much quicker."""
    south, west, north, east = region.bounds
    for row in cell * np.arange(south // cell, north // cell + 1):
        for strip in shapely.get_parts(region & shapely.box(row, west, row + cell, east)):
            if strip.area:
                columns = cell * np.arange(strip.bounds[1] // cell, strip.bounds[3] // cell + 1)
                pieces = shapely.get_parts(strip & shapely.box(row, columns, row + cell, columns + cell))
                yield from pieces[shapely.area(pieces) > 0]


def _middle(piece: Geometry) -> Array:
    centre = piece.centroid
    return np.asarray(shapely.get_coordinates(centre if piece.contains(centre) else piece.point_on_surface())[0])


def _span(graph: nx.Graph, stops: list[Hashable], region: Geometry, reach: float) -> None:
    xy = np.reshape([graph.nodes[stop]["xy"] for stop in stops], (-1, 2))
    pairs = cKDTree(xy).query_pairs(reach, output_type="ndarray")
    pairs = pairs[shapely.covers(region, shapely.linestrings(xy[pairs]))]
    lengths = np.hypot(*(xy[pairs[:, 0]] - xy[pairs[:, 1]]).T)
    walks = dict[Hashable, dict[Hashable, float]]()  # as last measured; a new edge can only shorten them
    for metres, (first, second) in sorted(zip(lengths.tolist(), pairs.tolist())):
        a, b, longest = stops[first], stops[second], STRETCH * metres + SLACK
        if min(walks.get(a, {}).get(b, math.inf), walks.get(b, {}).get(a, math.inf)) > longest:
            walks[a] = nx.single_source_dijkstra_path_length(
                graph, a, min(2 * longest, STRETCH * reach + SLACK), "metres"
            )
            if walks[a].get(b, math.inf) > longest:
                graph.add_edge(a, b, metres=max(metres, 0.01), crossing=True)
