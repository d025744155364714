"""Finds where each place meets the paths, and the ground that it covers."""

from collections.abc import Hashable

import networkx as nx
import numpy as np
import shapely
from shapely import STRtree

from tomd.export.maps.paths import SPACING, PathGraph
from tomd.export.maps.source_map import MapFeature
from tomd.inference.arrays import Array

MAX_DOORS = 8
_ON_THE_WALL = 1.5  # metres


class DoorFinder:
    """Finds the vertices of the paths by which each place is entered."""

    def __init__(self, paths: PathGraph, entrances: Array) -> None:
        self._paths, self._entrances = paths, STRtree(shapely.points(entrances))
        self._points = STRtree(shapely.points(paths.tree.data))

    def of(self, place: MapFeature) -> tuple[list[Hashable], str]:
        """The vertices by which a place is entered, and how they were found."""
        if place.node is not None:
            return [place.node], "a node"
        if place.radius:
            return self._within(shapely.get_coordinates(place.shape)[0], place.radius)
        if not place.shape.area:
            return self._spread([self._nearest(xy) for xy in shapely.get_coordinates(place.shape)]), "the nearest path"
        walls = shapely.make_valid(place.shape).buffer(0).boundary
        marked = self._entrances.geometries[np.sort(self._entrances.query(walls, "dwithin", _ON_THE_WALL))]
        if place.building and len(marked):
            return self._spread([self._nearest(xy) for xy in shapely.get_coordinates(marked)]), "entrances"
        gap = self._points.query_nearest(walls, return_distance=True)[1][0]
        near = np.sort(self._points.query(walls, "dwithin", gap + 1.5 * SPACING))
        # A door is likelier to face a path than a lawn.
        off_path = np.array([self._paths.is_off_path(self._paths.vertices[point]) for point in near])
        gaps = shapely.distance(walls, self._points.geometries[near]) + SPACING * off_path
        beside = near[gaps <= gaps.min() + SPACING / 2]
        return self._spread([self._nearest(xy) for xy in self._paths.tree.data[beside]]), "the outline"

    def _within(self, centre: Array, radius: float) -> tuple[list[Hashable], str]:
        """A disc's doors lie in its inner half, so that walking on toward its centre still counts as progress."""
        tree = self._paths.tree
        metres, nearest = tree.query(centre)
        if metres > radius:
            return [self._paths.add_spur(centre)], "a straight link"
        inner = [self._paths.vertices[point] for point in (nearest, *sorted(tree.query_ball_point(centre, radius / 2)))]
        # A disc may reach through a wall, and what lies behind that is no way in.
        walkable = nx.single_source_dijkstra_path_length(self._paths.graph, inner[0], radius, "metres")
        return self._spread([vertex for vertex in inner if vertex in walkable]), "the paths inside"

    def _nearest(self, xy: Array) -> Hashable:
        """The vertex nearest to a position. A junction close by is preferred, which keeps the source's edges whole."""
        metres, points = self._paths.tree.query(xy, min(6, self._paths.tree.n))
        close: list[Hashable] = [
            self._paths.vertices[int(point)] for point in points[metres <= metres[0] + SPACING / 2]
        ]
        return max(close, key=self._paths.is_junction)

    def _spread(self, vertices: list[Hashable]) -> list[Hashable]:
        """Picks up to `MAX_DOORS` of the vertices, as far apart as possible."""
        xy, chosen = self._paths.xy(vertices), [0]
        while len(chosen) < MAX_DOORS:
            gaps = np.linalg.norm(xy[:, None] - xy[chosen], axis=2).min(1)
            if gaps.max() < 2 * SPACING:
                break
            chosen.append(int(gaps.argmax()))
        return [vertices[n] for n in chosen]


def footprint(place: MapFeature) -> Array:
    """Points that cover a place, so that the distance to it is the distance to the nearest of them."""
    shape = place.shape.buffer(0.999 * place.radius) if place.radius else place.shape
    spacing = max(SPACING, shape.area**0.5 / 30)
    low, high = np.reshape(shape.bounds, (2, 2))
    grid = np.mgrid[low[0] : high[0] : spacing, low[1] : high[1] : spacing].reshape(2, -1).T
    edge = shapely.segmentize(shape.simplify(2), spacing) if shape.area else shape
    return np.vstack([shapely.get_coordinates(edge), grid[shapely.contains_xy(shape, *grid.T)]])
