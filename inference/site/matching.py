"""Map matching: finds where positions are on the graph, and how far each is from every place.

A noisy fix may belong to any of several nearby paths, and a wrong guess can cost hundreds of metres of detour. So the
distance is a minimum over the few points of the graph that are nearest to the fix:

    left(fix, place) = min over those points p of  |fix - p| + shortest path(p, place)

That changes smoothly as the fix moves, even across a lawn.

A table with a `goal` axis has one column for each place, and a last one, `unlisted`, for everywhere else.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import cKDTree

from tomd.inference.arrays import Array
from tomd.inference.kernels import kernel
from tomd.inference.site.graph import Site
from tomd.inference.site.steps import PER_DEGREE, Step, Track

NEAREST_POINTS = 4
NEAREST_DISCS = 32  # whose centres are nearest to a position; no other is taken to hold it


class MapMatches(NamedTuple):
    """Where the steps of a track are on the map. Each array has a row for each step."""

    t: Array
    xy: Array
    accuracy: Array
    node: Array  # the nearest along the graph
    off_path: Array
    left: Array  # [step, goal]: metres to walk


class MapMatcher:
    """Matches positions to one site. `distances` is [node, goal]: the metres of the shortest path to each place."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.unlisted = len(site.places)
        self.columns = {place.id: column for column, place in enumerate(site.places)}
        self.points = {name: point for point, name in enumerate(site.ids.tolist()) if name}
        self.distances = np.zeros((site.node_count, self.unlisted + 1), np.float32)
        for column, place in enumerate(site.places):
            self.distances[:, column] = dijkstra(site.graph, indices=place.doors, min_only=True)

        self._coordinates = site.latlon.tolist()
        self._paths = cKDTree(site.xy)
        self._footprints = cKDTree(site.projection.to_metres(site.footprints))
        self._discs = np.flatnonzero([place.radius for place in site.places])
        self._disc_centres, self._disc_radii = cKDTree(site.centres[self._discs]), site.radii[self._discs]
        nodes = np.arange(site.node_count)
        self._ends = np.vstack([np.c_[nodes, nodes], site.edges[site.edge_of]], dtype=np.intp)
        inner = np.c_[site.along, site.lengths[site.edge_of] - site.along]
        self._to_ends = np.vstack([np.zeros((len(nodes), 2)), inner]).astype(np.float32)
        self._node_of = self._ends[np.arange(len(self._ends)), self._to_ends.argmin(1)].astype(np.intp)

    def visit(self, t: float, node: str) -> Step | None:
        """The step for a visit to a node, or None if the map has no such node."""
        point = self.points.get(node)
        if point is None:
            return None
        lat, lon = self._coordinates[point]
        return Step(t, lat, lon, 0.0, node)

    def metres(self, steps: Sequence[Step]) -> Array:
        """The steps' positions as [step, 2], in metres north and east of the site's centre."""
        return self.site.projection.to_metres(np.array([(step.lat, step.lon) for step in steps]).reshape(-1, 2))

    def off_map(self, latlon: Array, metres: float) -> Array:
        """Whether each position is more than `metres` from every path."""
        gaps: Array = self._paths.query(self.site.projection.to_metres(latlon), distance_upper_bound=metres)[0]
        return gaps > metres

    def match(self, track: Track) -> MapMatches:
        rows = track.rows
        xy = self.site.projection.to_metres(rows["latlon"] / PER_DEGREE)
        visits = {step: self.points[node] for step, node in track.nodes.items() if node in self.points}
        if len(visits) < len(rows):
            hops, points = self._paths.query(xy, min(NEAREST_POINTS, len(self._ends)))
        else:
            hops, points = np.zeros((len(rows), 1)), np.zeros((len(rows), 1), np.intp)
        if visits:
            hops[list(visits)], points[list(visits)] = 0, np.array(list(visits.values()))[:, None]
        left, node, off_path = _distances_left(points, hops, self._ends, self._to_ends, self._node_of, self.distances)
        return MapMatches(rows["t"].copy(), xy, rows["accuracy"].copy(), node, off_path, left)

    def nodes(self, xy: Array) -> Array:
        """The node that is nearest along the graph to each position."""
        return np.asarray(self._node_of[self._paths.query(xy)[1]])

    def edge_ends(self, xy: Array, node: str | None = None) -> tuple[Array, Array]:
        """The ends of the edges near one position, [point, 2] and nearest first, and the metres to each of them."""
        if node in self.points:
            hops, points = np.zeros(1), np.array([self.points[node]])
        else:
            hops, points = self._paths.query(xy, range(1, min(NEAREST_POINTS, len(self._ends)) + 1))
        return self._ends[points], self._to_ends[points] + hops[:, None]

    def metres_from(self, place: int, xy: Array) -> float:
        """The straight distance from a place's footprint to one position."""
        first, last = self.site.footprint_of.searchsorted(np.array([place, place + 1], np.int32))
        return float(np.hypot(*(self._footprints.data[first:last] - xy).T).min())

    def nearest_places(self, xy: Array) -> tuple[Array, Array]:
        """Metres to the nearest place's footprint, and that place."""
        metres, spots = self._footprints.query(xy)
        return metres, self.site.footprint_of[spots]

    def place_at(self, step: Step, reach: float) -> int:
        """The place within `reach` metres of a step, or `unlisted`."""
        return int(self.places_at(self.metres([step]), reach, [step.node])[0])

    def places_at(self, xy: Array, reach: float, nodes: Sequence[str | None] = ()) -> Array:
        """The place within `reach` metres of each position, or `unlisted`. A position inside a disc is at that place.

        `nodes` names those of the positions that are visits. They go by the graph, since floors share coordinates.
        """
        columns = np.full(len(xy), self.unlisted)
        if len(self._discs) < self.unlisted:
            metres, spots = self._footprints.query(xy, distance_upper_bound=reach + 1)
            nearest = self.site.footprint_of.take(spots, mode="clip")
            if visits := {row: self.points[node] for row, node in enumerate(nodes) if node in self.points}:
                rows, points = list(visits), list(visits.values())
                left = (self.distances[self._ends[points], :-1] + self._to_ends[points][..., None]).min(1)
                metres[rows], nearest[rows] = left.min(1), left.argmin(1)
            columns = np.where(metres <= reach, nearest, columns)
        if len(self._discs):
            metres, discs = self._disc_centres.query(xy, range(1, min(NEAREST_DISCS, len(self._discs)) + 1))
            inside = metres <= self._disc_radii[discs]
            columns = np.where(inside.any(1), self._discs[discs[np.arange(len(xy)), inside.argmax(1)]], columns)
        return columns

    @cached_property
    def usual_reach(self) -> float:
        """How near counts as being at a place: half the usual gap between places, and 50 m at most."""
        centres = self.site.centres
        return float(np.clip(np.median(cKDTree(centres).query(centres, 2)[0][:, 1]) / 2, 1, 50))


@kernel
def _distances_left(
    points: Array, hops: Array, ends: Array, to_ends: Array, node_of: Array, distances: Array
) -> tuple[Array, Array, Array]:
    """The `left`, `node` and `off_path` of steps that are `hops` metres from their nearest `points`, [step, rank]."""
    places = distances.shape[1] - 1
    left = np.empty((len(points), places + 1), np.float32)
    node, off_path = np.empty(len(points), np.intp), np.empty(len(points))
    for step in range(len(points)):
        own = left[step]
        own[:], own[places], node[step], off_path[step] = np.inf, 0, node_of[points[step, 0]], hops[step, 0]
        for rank, point in enumerate(points[step]):
            for side in range(2):
                onward, extra = distances[ends[point, side]], to_ends[point, side] + np.float32(hops[step, rank])
                for place in range(places):
                    own[place] = min(own[place], onward[place] + extra)
    return left, node, off_path
