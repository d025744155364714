"""Adds places to a finished site. It needs no source map, since the site's own graph serves as one."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import shapely

from tomd.clients.errors import TomdError
from tomd.export.maps.build import PlaceOnPaths, assemble, attach, check_places
from tomd.export.maps.doors import DoorFinder
from tomd.export.maps.paths import PathGraph
from tomd.export.maps.place_lists import read_places
from tomd.export.maps.report import Report
from tomd.export.maps.source_map import SourceMap
from tomd.inference.site.graph import Site


def with_places(site: Site, places: Path | list[dict[str, str]], report: Report | None = None) -> Site:
    """The site with more places: those of a places file, or rows like that file's.

    The places that it has keep their doors and outlines, and its nodes keep their order. The `report` is told
    what was read and left out.
    """
    vertices = [name or point for point, name in enumerate(site.ids.tolist())]
    source_map = _as_source(site, vertices)
    source_map.report = report or source_map.report
    listed, taken = read_places(places, source_map), {place.id for place in site.places}
    if again := [place.id for place in listed if place.id in taken]:
        raise TomdError(f"there is a place {again[0]!r} already; to move it, remove it first")
    paths = PathGraph(source_map, set())
    listed = [replace(place, shape=paths.in_metres(place.shape)) for place in listed]
    check_places(listed, paths, site.frame, len(taken))
    finder = DoorFinder(paths, np.zeros((0, 2)))
    footprints = np.split(site.footprints, np.searchsorted(site.footprint_of, np.arange(1, len(site.places))))
    old = [
        PlaceOnPaths(place, [vertices[door] for door in place.doors], spots)
        for place, spots in zip(site.places, footprints)
    ]
    new = [
        attach(place, shapely.point_on_surface(place.shape), finder.of(place)[0], paths, site.frame) for place in listed
    ]
    return assemble(site.about, paths, old + new)


def _as_source(site: Site, vertices: list[str | int]) -> SourceMap:
    """A source map with a vertex for each of the site's points."""
    source_map = SourceMap(frame=site.frame)
    for point, (lat, lon) in enumerate(site.latlon.tolist()):
        source_map.paths.add_node(vertices[point], lat=lat, lon=lon, junction=point < site.node_count)
    for edge, length in enumerate(site.lengths.tolist()):
        points = site.shape(edge)
        along = [0, *(float(site.along[point - site.node_count]) for point in points[1:-1]), length]
        for (a, b), (start, end) in zip(pairwise(points), pairwise(along)):
            source_map.paths.add_edge(vertices[a], vertices[b], metres=end - start, bare=True)
    return source_map
