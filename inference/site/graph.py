"""A site: a walking graph with places, and the folder that holds it.

The graph is stored as points. The first `node_count` are its nodes, where paths meet or a place has a door. The rest
lie along its edges, a few metres apart, and give them their shape.
"""

import hashlib
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
import numpy as np
from msgspec import Struct
from scipy.sparse import csr_matrix

from tomd.clients.errors import TomdError
from tomd.inference.arrays import Array
from tomd.inference.site.frame import METRES_PER_DEGREE, Frame

FORMAT = 2  # adds the frame; a geographic site needs none, and is still written as format 1
MAP_FILE, MODEL_FILE, PRIOR_FILE, TRACKS_FILE = "map.npz", "model.onnx", "crowd.npz", "tracks.npz"
MAX_SPAN = 40_000  # metres; the flat projection relies on it

_ARRAYS = ("ids", "latlon", "edges", "lengths", "edge_of", "along", "footprints", "footprint_of")


class Place(Struct, frozen=True, omit_defaults=True):
    """A goal that agents may walk to. Its doors are the nodes of the graph by which it is entered."""

    id: str
    name: str
    lat: float
    lon: float
    doors: list[int]  # nodes
    radius: float = 0.0  # site metres; a place that has one is a disc, such as an exit


class SiteInfo(Struct, frozen=True, omit_defaults=True):
    """The readable part of a site: `site.json`."""

    format: int
    name: str
    timezone: str
    credit: str
    places: list[Place]
    frame: Frame = Frame()


class Projection:
    """Converts between degrees and metres north and east of a centre, treating the ground as flat."""

    def __init__(self, latlon: Array) -> None:
        self.centre = (latlon.min(0) + latlon.max(0)) / 2
        self.scale = METRES_PER_DEGREE * np.array([1, math.cos(math.radians(self.centre[0]))])

    def to_metres(self, latlon: Array) -> Array:
        return np.asarray((latlon - self.centre) * self.scale)

    def to_degrees(self, metres: Array) -> Array:
        return np.asarray(metres / self.scale + self.centre)


@dataclass(frozen=True, eq=False)
class Site:
    """A walking graph and its places, as `site.json` and `map.npz` hold them."""

    about: SiteInfo
    ids: Array  # [point]: the source map's id, or "" for a point that the import added
    latlon: Array  # [point, 2]
    edges: Array  # [edge, 2]: nodes
    lengths: Array  # [edge]
    edge_of: Array  # [point past the nodes], ascending
    along: Array  # [point past the nodes]: metres from its edge's first node
    footprints: Array  # [spot, 2]: latitudes and longitudes that cover the places
    footprint_of: Array  # [spot]: places

    @property
    def places(self) -> list[Place]:
        return self.about.places

    @property
    def frame(self) -> Frame:
        return self.about.frame

    @property
    def node_count(self) -> int:
        return len(self.latlon) - len(self.edge_of)

    @cached_property
    def zone(self) -> ZoneInfo:
        return time_zone(self.about.timezone)

    @cached_property
    def projection(self) -> Projection:
        return Projection(self.latlon)

    @cached_property
    def xy(self) -> Array:
        return self.projection.to_metres(self.latlon)

    @cached_property
    def centres(self) -> Array:
        """[place, 2]: site metres north and east."""
        return self.projection.to_metres(np.array([(place.lat, place.lon) for place in self.places]))

    @cached_property
    def radii(self) -> Array:
        return np.array([place.radius for place in self.places])

    @cached_property
    def graph(self) -> csr_matrix:
        """The symmetric adjacency matrix, [node, node], in metres. Of parallel edges it has the shortest."""
        pairs, lengths = np.vstack([self.edges, self.edges[:, ::-1]]), np.tile(self.lengths, 2)
        order = np.argsort(lengths, kind="stable")
        order = order[pairs[order, 0] != pairs[order, 1]]
        pairs, shortest = np.unique(pairs[order], axis=0, return_index=True)
        return csr_matrix((lengths[order][shortest], pairs.T), shape=(self.node_count,) * 2)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of what a model depends on. A place's name and the time zone are left out, so they may change."""
        goals = msgspec.json.encode([(place.id, place.doors) for place in self.places])
        return hashlib.sha256(goals + self.edges.astype("<i4").tobytes()).hexdigest()[:16]

    def shape(self, edge: int) -> list[int]:
        """The points of an edge, from its first node to its second."""
        first, last = np.searchsorted(self.edge_of, np.array([edge, edge + 1], np.int32)) + self.node_count
        return [int(self.edges[edge, 0]), *range(first, last), int(self.edges[edge, 1])]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(folder / MAP_FILE, **{name: getattr(self, name) for name in _ARRAYS})
        (folder / "site.json").write_bytes(msgspec.json.format(msgspec.json.encode(self.about), indent=1) + b"\n")

    @classmethod
    def load(cls, folder: Path) -> "Site":
        path = folder / "site.json"
        if not path.exists():
            raise TomdError(f"{folder} is not a site: it has no site.json; make one with `tomd map`")
        with report_damage(path):
            fields = msgspec.json.decode(path.read_bytes(), type=dict)
            if fields["format"] > FORMAT:
                raise TomdError(f"{path} has format {fields['format']}, and this tomd reads {FORMAT}; upgrade tomd")
            about = msgspec.convert(fields, SiteInfo)
        time_zone(about.timezone)
        with report_damage(folder / MAP_FILE), np.load(folder / MAP_FILE) as arrays:
            return cls(about, **{name: arrays[name] for name in _ARRAYS})


@contextmanager
def report_damage(path: Path) -> Iterator[None]:
    """Turns the ways in which a site's file can be damaged into one message."""
    try:
        yield
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise TomdError(f"{path} is damaged: {error}") from error


def time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise TomdError(f"{name!r} is not a time zone; use a name such as Europe/Helsinki") from error
