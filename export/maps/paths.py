"""Makes a source map's paths into one connected graph, with a point every few metres."""

import math
from collections.abc import Hashable, Iterator
from itertools import count, pairwise
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import shapely
from scipy.spatial import cKDTree

from tomd.clients.errors import TomdError
from tomd.export.maps.crossings import add_crossings
from tomd.export.maps.source_map import SourceMap, Terrain
from tomd.inference.arrays import Array
from tomd.inference.site.graph import MAX_SPAN, Projection

SPACING = 10.0  # metres between points, at most
FRAGMENT = 100.0  # metres; a component with less path than this is a mapping leftover
MAX_GAP = 500.0  # metres; a small component farther off belongs to somewhere else


class GraphArrays(NamedTuple):
    """The arrays of a `Site`'s graph, and the source vertex of each point."""

    vertices: list[Hashable]
    edges: Array
    lengths: Array
    edge_of: Array
    along: Array


class PathGraph:
    """A map's walkable paths, projected to metres, joined into one component and subdivided."""

    def __init__(self, source_map: SourceMap, wanted: set[str]) -> None:
        """A disconnected component that holds a `wanted` vertex is kept, whatever its size."""
        graph, frame = source_map.paths, source_map.frame
        if not graph.number_of_edges():
            raise TomdError("the map has no paths to walk on")
        self.graph, self._report, self._zoom = graph, source_map.report, frame.zoom
        self._made_up = count(-1, -1)
        largest = list(max(nx.connected_components(graph), key=len))
        self.projection = Projection(self.latlon(largest))
        nx.set_node_attributes(graph, dict(zip(graph, self.projection.to_metres(self.latlon(list(graph))))), "xy")
        for a, b, data in graph.edges(data=True):
            # A length of zero would read as no edge at all in a sparse matrix.
            data["metres"] = max(data.get("metres", self._apart(a, b)), 0.01)
        self._cross(source_map.terrain, largest)
        self._join_components(wanted)
        if not frame.floors:
            self._check_span(list(graph))
        self._densify()
        # Where a door may be. A tunnel that passes under a building's entrance does not lead to it.
        self.vertices = [v for v in graph if not all(edge.get("tunnel") for edge in graph[v].values())] or list(graph)
        self.tree = cKDTree(self.xy(self.vertices))

    def latlon(self, vertices: list[Hashable]) -> Array:
        return np.array([(self.graph.nodes[v]["lat"], self.graph.nodes[v]["lon"]) for v in vertices])

    def xy(self, vertices: list[Hashable]) -> Array:
        return np.array([self.graph.nodes[v]["xy"] for v in vertices])

    def in_metres(self, shapes: Any) -> Any:
        """A shape, or a list of them, from longitude and latitude into metres north and east."""
        return shapely.transform(shapes, lambda lonlat: self.projection.to_metres(lonlat[:, ::-1]))

    def is_off_path(self, vertex: Hashable) -> bool:
        """Whether a vertex lies on open ground, and on none of the map's own paths."""
        return all(edge.get("crossing") for edge in self.graph[vertex].values())

    def crossing_metres(self) -> float:
        return float(sum(edge["metres"] for *_, edge in self.graph.edges(data=True) if edge.get("crossing")))

    def is_junction(self, vertex: Hashable) -> bool:
        return bool(self.graph.degree[vertex] != 2 or self.graph.nodes[vertex].get("junction"))

    def add_spur(self, xy: Array) -> Hashable:
        """Adds a vertex at a position, with a straight link to the nearest one."""
        (metres, nearest), vertex = self.tree.query(xy), self._add_vertex(xy)
        self.graph.add_edge(self.vertices[nearest], vertex, metres=max(metres, 0.01))
        return vertex

    def to_arrays(self, doors: set[Hashable]) -> GraphArrays:
        """Junctions and doors become the nodes, and each run of points between two of them an edge."""
        nodes = {v: n for n, v in enumerate(v for v in self.graph if v in doors or self.is_junction(v))}
        vertices, edges, lengths = list(nodes), list[tuple[int, int]](), []
        edge_of, along = list[int](), list[float]()
        for chain in self._chains(nodes):
            metres = np.cumsum([self.graph.edges[pair]["metres"] for pair in pairwise(chain)])
            vertices += chain[1:-1]
            edge_of += [len(edges)] * (len(chain) - 2)
            along += metres[:-1].tolist()
            edges.append((nodes[chain[0]], nodes[chain[-1]]))
            lengths.append(metres[-1])
        return GraphArrays(
            vertices, np.array(edges, "i4"), np.array(lengths), np.array(edge_of, "i4"), np.array(along, "f4")
        )

    def _chains(self, nodes: dict[Hashable, int]) -> Iterator[list[Hashable]]:
        walked = set()
        for node in nodes:
            for neighbour in self.graph[node]:
                if (node, neighbour) not in walked:
                    chain = [node, neighbour]
                    while chain[-1] not in nodes:
                        chain.append(next(v for v in self.graph[chain[-1]] if v != chain[-2]))
                    walked.add((chain[-1], chain[-2]))
                    yield chain

    def _check_span(self, vertices: list[Hashable]) -> None:
        if np.ptp(self.xy(vertices), axis=0).max() > MAX_SPAN:
            raise TomdError(f"the map is more than {MAX_SPAN // 1000} km across; use a smaller extract")

    def _cross(self, terrain: Terrain, largest: list[Hashable]) -> None:
        """Lets people cross the open ground. That comes before islands are joined, since a lawn may join them."""
        if count := len(terrain.squares) + len(terrain.decks) + len(terrain.lawns):
            self._check_span(largest)
            self._densify()
            in_metres = Terrain(**{name: list(self.in_metres(shapes)) for name, shapes in vars(terrain).items()})
            add_crossings(self.graph, in_metres, self._add_vertex)
            km = self.crossing_metres() / 1000
            self._report.note(f"{count} squares, lawns and other open areas gave {km:.1f} km of crossings")

    def _join_components(self, wanted: set[str]) -> None:
        """Links each component worth keeping to the largest. That makes every distance finite, and adds no shortcut."""
        order = {vertex: n for n, vertex in enumerate(self.graph)}
        parts = [sorted(part, key=order.__getitem__) for part in nx.connected_components(self.graph)]
        sized = [(sum(metres for *_, metres in self.graph.edges(part, data="metres")), part) for part in parts]
        (total, main_component), *components = sorted(sized, key=lambda pair: -pair[0])
        tree, gaps = cKDTree(self.xy(main_component)), []
        for metres, component in components:
            distances, nearest = tree.query(self.xy(component))
            closest = distances.argmin()
            worthwhile = metres > total / 10 or (metres > FRAGMENT and distances[closest] < MAX_GAP)
            if worthwhile or not wanted.isdisjoint(component):
                self.graph.add_edge(
                    component[closest], main_component[nearest[closest]], metres=max(distances[closest], 0.01)
                )
                gaps.append(distances[closest])
            else:
                self.graph.remove_nodes_from(component)
        if gaps:
            longest = max(gaps) / self._zoom
            self._report.note(f"{len(gaps)} islands were joined by a straight link, the longest {longest:.0f} m")
        if len(components) > len(gaps):
            self._report.note(f"{len(components) - len(gaps)} small or distant islands were left out")

    def _densify(self) -> None:
        for a, b, edge in list(self.graph.edges(data=True)):
            if (pieces := math.ceil(self._apart(a, b) / SPACING)) > 1 and not edge.get("bare"):
                xy = np.linspace(self.graph.nodes[a]["xy"], self.graph.nodes[b]["xy"], pieces + 1)[1:-1]
                between = [self._add_vertex(point) for point in xy]
                self.graph.remove_edge(a, b)
                nx.add_path(self.graph, [a, *between, b], **edge | {"metres": edge["metres"] / pieces})

    def _add_vertex(self, xy: Array) -> Hashable:
        vertex, (lat, lon) = next(self._made_up), self.projection.to_degrees(xy)
        self.graph.add_node(vertex, xy=xy, lat=lat, lon=lon)
        return vertex

    def _apart(self, a: Hashable, b: Hashable) -> float:
        return math.dist(self.graph.nodes[a]["xy"], self.graph.nodes[b]["xy"])
