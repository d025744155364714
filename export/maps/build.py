"""`tomd map`: reads a source map, builds a site from it, and reports what was found."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from msgspec import structs
from shapely import Point

from tomd.clients.errors import TomdError
from tomd.export.maps.doors import DoorFinder, footprint
from tomd.export.maps.exits import find_exits
from tomd.export.maps.extract import is_osm, read_extract
from tomd.export.maps.floor_plan import read_floor_plan
from tomd.export.maps.floors import mapped_floor, read_open_floor
from tomd.export.maps.graphml import read_graphml
from tomd.export.maps.layer_map import read_layer_map
from tomd.export.maps.layers import is_layer_file
from tomd.export.maps.osm import from_extract
from tomd.export.maps.paths import PathGraph
from tomd.export.maps.place_lists import read_places
from tomd.export.maps.places import MAX_OFF_PATH, choose_places, is_near, outline
from tomd.export.maps.ros_map import read_ros_map
from tomd.export.maps.source_map import MapFeature, SourceMap
from tomd.inference.arrays import Array
from tomd.inference.files.positions import holds_tracks
from tomd.inference.site.frame import Frame
from tomd.inference.site.graph import FORMAT, Place, Site, SiteInfo

MAX_PLACES = 20_000


class PlaceOnPaths(NamedTuple):
    """A place before the site's nodes are numbered: its doors are vertices of the paths."""

    place: Place
    doors: list[Hashable]
    footprint: Array  # [spot, 2]: degrees


def read_source(
    source: str,
    edges: Path | None = None,
    origin: tuple[float, float] | None = None,
    tracks: Path | None = None,
    previous: Frame = Frame(),
) -> SourceMap:
    """Reads any kind of map. A site in metres keeps its `previous` frame if the map still fits it."""
    path = Path(source)
    suffix = path.suffix.lower()
    is_table = suffix in (".csv", ".tsv") and not path.is_dir()
    is_grid = suffix in (".yaml", ".yml")
    is_tracks = holds_tracks(path)
    if tracks and not is_grid:
        raise TomdError("--tracks goes with a ROS map's .yaml; for an open floor, give the tracks as the source")
    if (is_grid or is_tracks) and (edges or origin):
        raise TomdError(f"--edges and --origin go with a floor plan, which {source} is not")
    if is_grid:
        return mapped_floor(read_ros_map(path), tracks, previous)
    if is_tracks:
        return read_open_floor(path, previous)
    if path.is_dir() and not is_layer_file(path):
        return read_floor_plan(path / "nodes.csv", edges or path / "edges.csv", origin, previous)
    if is_table:
        return read_floor_plan(path, edges or path.with_name(f"edges{path.suffix}"), origin, previous)
    if ".graphml" in path.name.lower():
        return read_graphml(path)
    if is_osm(path):
        return from_extract(read_extract(path))
    if is_layer_file(path):
        return read_layer_map(path)
    # A mistyped path must not be sent to a geocoder.
    if path.exists() or "/" in source or (suffix[1:].isalnum() and " " not in source):
        raise TomdError(
            f"{source} is not a map: give .osm, .osm.pbf, .graphml, a GIS file, a ROS map's .yaml, tracks, "
            "a floor plan's CSVs, or a place name"
        )
    from tomd.export.maps.download import download  # OSMnx takes a second to import

    return download(source)


def build_site(
    source_map: SourceMap, name: str, timezone: str, places_file: Path | None = None
) -> tuple[Site, list[str]]:
    """The site, and the lines that say what was read, what was left out and what was made."""
    frame, report, is_listed = source_map.frame, source_map.report, bool(places_file or source_map.tracks)
    listed = read_places(places_file, source_map) if places_file else _exits(source_map)
    paths = PathGraph(source_map, {place.node for place in listed or source_map.features if place.node})
    features, listed = (
        [replace(feature, shape=paths.in_metres(feature.shape)) for feature in group]
        for group in (source_map.features, listed)
    )
    if source_map.tracks and not places_file and listed:
        report.note("the places were found where the tracks end; to choose your own, give --places")
    if is_listed:
        chosen = outline(listed, features, paths.in_metres(source_map.terrain.buildings))
    else:
        chosen = listed = choose_places(features, source_map.no_places, paths, report)
    if not chosen:
        raise TomdError(_why_no_places(source_map))
    check_places(listed, paths, frame, source=places_file or "the tracks")

    centres = [place.shape.point_on_surface() for place in listed]
    finder = DoorFinder(paths, paths.projection.to_metres(np.reshape(source_map.entrances, (-1, 2))[:, ::-1]))
    doors, methods = zip(*map(finder.of, chosen))
    places = [attach(place, centre, group, paths, frame) for place, centre, group in zip(chosen, centres, doors)]
    about = SiteInfo(1, name, timezone, source_map.credit, [])
    if frame.metric:  # only then, since a field that is set is written out even if it equals its default
        about = structs.replace(about, format=FORMAT, frame=frame)
    site = assemble(about, paths, places)
    attached = ", ".join(f"{count} by {method}" for method, count in Counter(methods).most_common())
    metres = site.lengths.sum() - paths.crossing_metres()
    graph = f"{site.node_count} nodes, {len(site.edges)} edges, {metres / 1000:.1f} km of path"
    if frame.metric:
        graph = f"a site in metres with a zoom of {frame.zoom:g}: {site.node_count} nodes, {len(site.edges)} edges"
    return site, [*report, graph, f"{len(places)} places, attached {attached}"]


def check_places(
    places: list[MapFeature], paths: PathGraph, frame: Frame, others: int = 0, source: Path | str = ""
) -> None:
    """Raises TomdError if a place is far from the paths, or if with so many `others` there are too many."""
    if lost := [place.id for place in places if not is_near(place, paths)]:
        fault = f"place {lost[0]!r} is over {MAX_OFF_PATH / frame.zoom:.0f} m from every path"
        raise TomdError(f"{source}: {fault}" if source else fault)
    if (count := others + len(places)) > MAX_PLACES:
        raise TomdError(f"{count} places is past the limit of {MAX_PLACES}; choose some with --places")


def attach(feature: MapFeature, centre: Point, doors: list[Hashable], paths: PathGraph, frame: Frame) -> PlaceOnPaths:
    """Makes a place of a feature whose shape and `centre` are in metres."""
    to_degrees = paths.projection.to_degrees
    lat, lon = to_degrees(shapely.get_coordinates(centre)[0]).round(12 if frame.metric else 7).tolist()
    place = Place(feature.id, feature.name, lat, lon, [])
    if frame.metric:
        place = structs.replace(place, radius=feature.radius)
    return PlaceOnPaths(place, doors, to_degrees(np.vstack([footprint(feature), paths.xy(doors)])).round(7))


def assemble(about: SiteInfo, paths: PathGraph, places: list[PlaceOnPaths]) -> Site:
    """The site that has these paths and places."""
    arrays = paths.to_arrays({door for each in places for door in each.doors})
    points = {vertex: point for point, vertex in enumerate(arrays.vertices)}
    listed = [structs.replace(each.place, doors=sorted({points[door] for door in each.doors})) for each in places]
    return Site(
        structs.replace(about, places=listed),
        np.array([vertex if isinstance(vertex, str) else "" for vertex in arrays.vertices]),
        paths.latlon(arrays.vertices).round(7),
        *arrays[1:],
        np.vstack([each.footprint for each in places]),
        np.repeat(np.arange(len(places), dtype=np.int32), [len(each.footprint) for each in places]),
    )


def _exits(source_map: SourceMap) -> list[MapFeature]:
    frame = source_map.frame
    return [
        MapFeature(place, name, shapely.Point(frame.to_latlon(*centre)[::-1]), radius=radius * frame.zoom)
        for place, name, centre, radius in (find_exits(source_map.tracks) if source_map.tracks else [])
    ]


def _why_no_places(source_map: SourceMap) -> str:
    columns = "id,name,x,y,radius" if source_map.frame.metric else "id,name,lat,lon"
    advice = f"list them in a CSV ({columns}) and pass it with --places"
    if source_map.tracks:
        return f"no places were found, since too few of the {len(source_map.tracks)} tracks end together; {advice}"
    return f"no places were found; {advice}{', or give --tracks' if source_map.grid else ''}"
