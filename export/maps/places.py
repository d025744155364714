"""Decides which features are one place, and where each place meets the paths."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import replace
from itertools import combinations

import networkx as nx
import numpy as np
import shapely
from shapely import Geometry, STRtree

from tomd.export.maps.paths import SPACING, PathGraph
from tomd.export.maps.source_map import MapFeature
from tomd.inference.arrays import Array

SAME_PLACE = 75.0  # metres between two features of one name
MAX_DOORS = 8
_ON_THE_WALL = 1.5  # metres


def in_metres(shape: Geometry, paths: PathGraph) -> Geometry:
    return shapely.transform(shape, lambda lonlat: paths.projection.to_metres(lonlat[:, ::-1]))


def merge(features: list[MapFeature]) -> list[MapFeature]:
    """Neighbours that share a name are one place, and so are a named building and what is inside it. Shapes are in
    metres. The largest building gives the place its id and name."""
    same, named = nx.empty_graph(len(features)), defaultdict(list)
    for n, feature in enumerate(features):
        for name in {re.sub(r"^the\b|\W", "", name.casefold()) for name in (feature.name, *feature.aliases)}:
            named[name].append(n)
    for namesakes in named.values():
        pairs = combinations(namesakes, 2)
        same.add_edges_from((a, b) for a, b in pairs if features[a].shape.distance(features[b].shape) < SAME_PLACE)
    buildings = [n for n, feature in enumerate(features) if feature.building]
    tree = STRtree([features[n].shape for n in buildings])
    for n, feature in enumerate(features):
        if not feature.building and feature.shape.area == 0 and not same[n]:
            same.add_edges_from((n, buildings[hit]) for hit in tree.query(feature.shape, "within")[:1])

    places = []
    for group in sorted(map(sorted, nx.connected_components(same))):
        members = [features[n] for n in group]
        main = max(members, key=lambda feature: (feature.building, feature.shape.area))
        parts = [shapely.make_valid(feature.shape) for feature in members if feature.building == main.building]
        places.append(replace(main, shape=shapely.union_all(parts)))
    return places


def outline(listed: list[MapFeature], features: list[MapFeature]) -> list[MapFeature]:
    """Gives a listed point the shape of the building it is in, or of the park it is in the middle of, unless another
    listed place has the same claim."""
    areas = sorted((feature for feature in features if feature.shape.area), key=lambda feature: feature.shape.area)
    tree = STRtree([area.shape.convex_hull for area in areas])  # a courtyard belongs to its building

    def host(point: Geometry) -> int | None:
        around = sorted(tree.query(point, "within"), key=lambda n: (point.distance(areas[n].shape), n))
        return next((n for n in around if areas[n].building or point.distance(areas[n].shape.centroid) < 30), None)

    hosts = [None if place.shape.area or place.radius else host(place.shape) for place in listed]
    claims = Counter(hosts)
    return [
        place if n is None or claims[n] > 1 else replace(place, shape=areas[n].shape, building=areas[n].building)
        for place, n in zip(listed, hosts)
    ]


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
            return [self._nearest(shapely.get_coordinates(place.shape)[0])], "the nearest path"
        walls = shapely.make_valid(place.shape).buffer(0).boundary
        marked = self._entrances.geometries[np.sort(self._entrances.query(walls, "dwithin", _ON_THE_WALL))]
        if place.building and len(marked):
            return self._spread([self._nearest(xy) for xy in shapely.get_coordinates(marked)]), "entrances"
        gap = self._points.query_nearest(walls, return_distance=True)[1][0]
        beside = np.sort(self._points.query(walls, "dwithin", gap + SPACING / 2))
        return self._spread([self._nearest(xy) for xy in self._paths.tree.data[beside]]), "the outline"

    def _within(self, centre: Array, radius: float) -> tuple[list[Hashable], str]:
        """A disc's doors lie in its inner half, so that walking on toward its centre still counts as progress."""
        tree = self._paths.tree
        metres, nearest = tree.query(centre)
        if metres > radius:
            return [self._paths.add_spur(centre)], "a straight link"
        points = [nearest, *sorted(tree.query_ball_point(centre, radius / 2))]
        return self._spread([self._paths.vertices[point] for point in points]), "the paths inside"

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
