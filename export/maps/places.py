"""Decides which of a map's features are places, and which of them are the same place. Shapes here are in metres."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

import networkx as nx
import shapely
from shapely import Geometry, STRtree

from tomd.export.maps.paths import PathGraph
from tomd.export.maps.report import Report
from tomd.export.maps.source_map import Kind, MapFeature

MAX_OFF_PATH = 500.0  # metres from a place to the nearest path
SAME_PLACE = 75.0  # metres between two features of one name
MIN_CAR_PARK = 1_000.0  # square metres, which hold about 40 cars
MIN_STRUCTURE = 50.0  # square metres
_INSIDE = 0.8  # of an area must lie in a building for it to be part of that building


def choose_places(
    features: list[MapFeature], no_places: list[tuple[str, str]], paths: PathGraph, report: Report
) -> list[MapFeature]:
    """The places that a person would list, given a map's named features. The rest are reported with `no_places`."""
    for name, reason in no_places:
        report.leave_out(reason, name)
    buildings, wanted = STRtree([feature.shape for feature in features if feature.building]), []
    for feature in features:
        if not is_near(feature, paths):
            report.leave_out(f"named things over {MAX_OFF_PATH:.0f} m from every path", feature.name)
        elif feature.kind is Kind.CAR_PARK and feature.shape.area < MIN_CAR_PARK:
            report.leave_out("small car parks", feature.name)
        elif feature.kind is Kind.STRUCTURE and 0 < feature.shape.area < MIN_STRUCTURE:
            report.leave_out("huts and other very small buildings", feature.name)
        elif feature.kind is Kind.GROUNDS and feature.shape.area and len(buildings.query(feature.shape, "intersects")):
            report.leave_out("grounds whose buildings are the places", feature.name)
        else:
            wanted.append(feature)
    if any(feature.node for feature in wanted):  # a floor plan's names are already a list of places
        return wanted
    places = list(_without_tenants(_merge_namesakes(wanted)))
    if merged := len(wanted) - len(places):
        report.note(f"{merged} entries were merged into the place that they name or lie in")
    return places


def is_near(place: MapFeature, paths: PathGraph) -> bool:
    return bool(paths.tree.query(shapely.get_coordinates(place.shape))[0].min() <= MAX_OFF_PATH)


def outline(listed: list[MapFeature], features: list[MapFeature], buildings: Iterable[Geometry]) -> list[MapFeature]:
    """Gives a listed point the shape of the building it is in, or of the park it is in the middle of, unless another
    listed place has the same claim."""
    areas = [feature for feature in features if feature.shape.area and feature.kind is not Kind.GROUNDS]
    areas += [MapFeature("", "", shape, building=True) for shape in buildings if shape.area]
    areas.sort(key=lambda feature: feature.shape.area)
    # A courtyard belongs to its building. An unnamed outline is often a whole block, so it holds only what it covers.
    tree = STRtree([area.shape.convex_hull if area.name else area.shape for area in areas])

    def host(point: Geometry) -> int | None:
        around = sorted(tree.query(point, "within"), key=lambda n: (point.distance(areas[n].shape), n))
        return next((n for n in around if areas[n].building or point.distance(areas[n].shape.centroid) < 30), None)

    hosts = [None if place.shape.geom_type != "Point" or place.radius else host(place.shape) for place in listed]
    claims = Counter(hosts)
    return [
        place if n is None or claims[n] > 1 else replace(place, shape=areas[n].shape, building=areas[n].building)
        for place, n in zip(listed, hosts)
    ]


def _merge_namesakes(features: list[MapFeature]) -> list[MapFeature]:
    """Neighbours that share a name are one place. The largest building gives the place its id and name."""
    shapes, same = [feature.shape for feature in features], nx.empty_graph(len(features))
    named = defaultdict[str, list[int]](list)
    for n, feature in enumerate(features):
        for key in {_key(name) for name in (feature.name, *feature.aliases)}:
            named[key].append(n)
    for group in [*named.values(), [n for n, feature in enumerate(features) if feature.kind is Kind.STATION]]:
        if len(group) > 1:
            tree = STRtree([shapes[n] for n in group])
            pairs = ((group[a], group[b]) for a, b in tree.query(tree.geometries, "dwithin", SAME_PLACE).T)
            same.add_edges_from((a, b) for a, b in pairs if _are_one(features[a], features[b]))
    places = []
    for group in sorted(map(sorted, nx.connected_components(same))):
        members = [features[n] for n in group]
        main = max(members, key=lambda feature: (feature.building, feature.shape.area))
        is_alike = [
            (each.building, bool(each.shape.area)) == (main.building, bool(main.shape.area)) for each in members
        ]
        shape = shapely.union_all([each.shape for each, alike in zip(members, is_alike) if alike])
        is_station = any(each.kind is Kind.STATION for each in members)
        places.append(replace(main, shape=shape, kind=Kind.STATION if is_station else main.kind))
    return places


def _are_one(a: MapFeature, b: MapFeature) -> bool:
    """Whether two neighbours that share a name or an alias, or are both stations, are the same place."""
    if a.kind is b.kind is Kind.STATION:  # such as "Davis" and "Davis Station"
        words = [set(re.findall(r"\w+", each.name.casefold())) for each in (a, b)]
        if words[0] <= words[1] or words[1] <= words[0]:
            return True
    if a.building and b.building and a.shape.area and b.shape.area:  # all of a school's buildings may share an alias
        return _key(a.name) == _key(b.name)
    return not {*map(_key, (a.name, *a.aliases))}.isdisjoint(map(_key, (b.name, *b.aliases)))


def _key(name: str) -> str:
    """A name without its case, its "The", and its spaces and punctuation, except those that part two numbers."""
    text = re.sub(r"^the\s", "", unicodedata.normalize("NFKC", name).casefold()).replace("&", "and")
    words = ["".join(run) for is_gap, run in groupby(text, lambda c: unicodedata.category(c)[0] in "PZ") if not is_gap]
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(words)) or text


def _without_tenants(places: list[MapFeature]) -> Iterator[MapFeature]:
    """Leaves out what lies in a larger named building, since a position cannot tell the two apart. For the same reason,
    a park loses the ground on which such buildings stand."""
    tree = STRtree([place.shape for place in places if place.building and place.shape.area])
    for place in places:
        shape, around = place.shape, tree.geometries[tree.query(place.shape, "intersects")]
        outside = shape - shapely.union_all([each for each in around if not place.building or each.area > shape.area])
        if place.kind is Kind.STATION:
            yield place
        elif outside and outside.area >= (1 - _INSIDE) * shape.area:
            yield replace(place, shape=outside) if len(around) and not place.building else place
