"""`SourceMap`, the one form into which every kind of map is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import networkx as nx
from shapely import Geometry

from tomd.export.maps.floor_tracks import FloorTrack
from tomd.export.maps.grid import OccupancyGrid
from tomd.inference.site.frame import Frame

OSM_CREDIT = "© OpenStreetMap contributors, ODbL 1.0"

_STREET_FURNITURE = {
    *("atm", "bench", "bicycle_parking", "bicycle_rental", "bicycle_repair_station", "car_sharing", "charging_station"),
    *("clock", "drinking_water", "fountain", "parking_entrance", "parking_space", "post_box", "recycling", "taxi"),
    *("telephone", "vending_machine", "waste_basket", "waste_disposal"),
}
_GROUNDS = {"university", "college", "hospital"}
_OUTDOORS = {("leisure", "park"), ("leisure", "garden"), ("leisure", "stadium"), ("place", "square")}
FEATURE_KEYS = ("building", "amenity", "leisure", "place", "entrance")


@dataclass
class MapFeature:
    """A named point or area that may become a place. Its shape has longitude as x and latitude as y."""

    id: str
    name: str
    shape: Geometry
    building: bool = False
    aliases: frozenset[str] = frozenset()
    node: str | None = None
    radius: float = 0.0  # site metres; with one, the shape is the centre of a disc


@dataclass
class SourceMap:
    """The paths, named features and entrances of a map, as they were read.

    `paths` has `lat` and `lon` on its vertices, and maybe `metres` and `tunnel` on its edges. A vertex whose key is not
    text was added by the import. One marked `junction` stays a node even where only one path runs through it. An edge
    marked `bare` gets no points along it. On a site in metres, positions and lengths are inside ones, by `frame`.
    """

    paths: nx.Graph = field(default_factory=nx.Graph)
    features: list[MapFeature] = field(default_factory=list)
    entrances: list[tuple[float, float]] = field(default_factory=list)  # longitude, latitude
    credit: str = ""
    notes: list[str] = field(default_factory=list)
    frame: Frame = field(default_factory=Frame)
    tracks: list[FloorTrack] = field(default_factory=list)
    grid: OccupancyGrid | None = None

    def add_tagged(self, osm_id: str, tags: Mapping[str, Any], shape: Geometry) -> None:
        """Takes an OpenStreetMap object, if it is an entrance or somewhere that people go."""
        if "entrance" in tags and shape.geom_type == "Point":
            if tags["entrance"] not in ("emergency", "exit", "no"):
                self.entrances.append((shape.x, shape.y))
        elif "name" in tags and is_destination(tags, shape.geom_type != "Point"):
            names = (tags.get(key) for key in ("name:en", "alt_name", "official_name", "wikidata"))
            aliases = frozenset(name for name in names if name)
            self.features.append(MapFeature(osm_id, tags["name"], shape, tags.get("building", "no") != "no", aliases))


def is_destination(tags: Mapping[str, Any], is_area: bool) -> bool:
    if tags.get("building", "no") != "no":
        return True
    if amenity := tags.get("amenity"):
        # A university's grounds hold the places; they are not one.
        return amenity not in _STREET_FURNITURE and not (is_area and amenity in _GROUNDS)
    return any(tags.get(key) == value for key, value in _OUTDOORS)
