"""`SourceMap`, the one form into which every kind of map is read."""

from dataclasses import dataclass, field
from enum import Enum, auto

import networkx as nx
from shapely import Geometry

from tomd.export.maps.floor_tracks import FloorTrack
from tomd.export.maps.grid import OccupancyGrid
from tomd.export.maps.report import Report
from tomd.inference.site.frame import Frame

OSM_CREDIT = "© OpenStreetMap contributors, ODbL 1.0"


class Kind(Enum):
    """The kinds of feature that have rules of their own for becoming a place."""

    OTHER = auto()
    STATION = auto()  # it is a place even under a building
    GROUNDS = auto()  # of a university or a hospital; its buildings are the places
    STRUCTURE = auto()  # a building of no stated use, which is a place unless it is tiny
    CAR_PARK = auto()  # an open one, which is a place only if it is large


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
    kind: Kind = Kind.OTHER


@dataclass
class Terrain:
    """What lies between a map's paths. Shapes have longitude as x and latitude as y."""

    squares: list[Geometry] = field(default_factory=list)
    lawns: list[Geometry] = field(default_factory=list)  # and whatever else may be crossed, such as car parks
    decks: list[Geometry] = field(default_factory=list)  # squares above or below the ground, or indoors
    buildings: list[Geometry] = field(default_factory=list)
    obstacles: list[Geometry] = field(default_factory=list)  # other areas that nobody crosses, such as ponds
    barriers: list[Geometry] = field(default_factory=list)  # lines that nobody crosses, such as fences
    gates: list[Geometry] = field(default_factory=list)  # points at which a barrier is open


@dataclass
class SourceMap:
    """The paths, named features and entrances of a map, as they were read.

    `paths` has `lat` and `lon` on its vertices, and maybe `metres`, `tunnel` and `off_ground` on its edges. A vertex
    whose key is not text was added by the import. One marked `junction` stays a node even where only one path runs
    through it. An edge marked `bare` gets no points along it. On a site in metres, positions and lengths are inside
    ones, by `frame`.
    """

    paths: nx.Graph = field(default_factory=nx.Graph)
    features: list[MapFeature] = field(default_factory=list)
    no_places: list[tuple[str, str]] = field(
        default_factory=list
    )  # what else might have been a place: its name, and why not
    entrances: list[tuple[float, float]] = field(default_factory=list)  # longitude, latitude
    terrain: Terrain = field(default_factory=Terrain)
    credit: str = ""
    report: Report = field(default_factory=Report)
    frame: Frame = field(default_factory=Frame)
    tracks: list[FloorTrack] = field(default_factory=list)
    grid: OccupancyGrid | None = None
