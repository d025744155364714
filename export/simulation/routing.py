"""Plans the routes that simulated people take over a site's graph."""

from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra

from tomd.inference.arrays import Array
from tomd.inference.site.graph import Site

DoorNodes = tuple[int, ...]


class RoutePlanner:
    """Finds the cheapest routes, given a cost for each edge in each direction."""

    def __init__(self, costs: csr_matrix) -> None:
        self._graph = costs
        self._toward = lru_cache(maxsize=256)(self._next_nodes)

    @classmethod
    def with_random_costs(cls, site: Site, spread: float, rng: np.random.Generator) -> "RoutePlanner":
        """A planner that avoids some nodes more than others. Half of such planners also come back by another way."""
        edges, node_costs = site.graph.tocoo(), rng.lognormal(0, spread, site.node_count)
        costs = edges.data * (node_costs[edges.row] + node_costs[edges.col])
        costs *= rng.lognormal(0, rng.choice([0, spread]), len(costs))
        return cls(csr_matrix((costs, (edges.row, edges.col)), edges.shape))

    def route(self, start: int, doors: DoorNodes) -> list[int]:
        toward, route = self._toward(doors), [start]
        while (node := toward[route[-1]]) >= 0:
            route.append(int(node))
        return route

    def _next_nodes(self, doors: DoorNodes) -> Array:
        return np.asarray(dijkstra(self._graph, indices=doors, min_only=True, return_predecessors=True)[1])


class SiteRoutes:
    """A site's shortest routes, and the points that a route passes between its nodes."""

    def __init__(self, site: Site) -> None:
        self.site, self.shortest = site, RoutePlanner(site.graph)
        self.ids: list[str] = site.ids.tolist()
        self._shapes: dict[tuple[int, int], list[int]] = {}
        for edge in np.argsort(-site.lengths).tolist():  # so that the shortest of parallel edges wins
            shape = site.shape(edge)
            self._shapes[shape[0], shape[-1]], self._shapes[shape[-1], shape[0]] = shape[1:], shape[-2::-1]

    def points(self, route: list[int]) -> list[int]:
        return [route[0], *(point for pair in pairwise(route) for point in self._shapes[pair])]

    def changes_floor(self, line: Array) -> Array:
        """Whether each stride of a line leads to another floor. Floors lie side by side, so such a stride is a leap."""
        frame = self.site.frame
        return np.asarray(np.abs(np.diff(line[:, 1])) >= (frame.floor_pitch * frame.zoom / 2 or np.inf))

    def along(self, line: Array) -> Array:
        """The site metres walked up to each point of a line. A leap to another floor adds none."""
        return np.concatenate([[0], (np.hypot(*np.diff(line, axis=0).T) * ~self.changes_floor(line)).cumsum()])
