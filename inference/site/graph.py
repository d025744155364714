"""A site: a walking graph with places, and the folder that holds it.

The graph is stored as points. The first `node_count` are its nodes, where paths meet or a place has a door. The rest
lie along its edges, a few metres apart, and give them their shape.
"""

import hashlib
import io
import math
import os
import shutil
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
import numpy as np
from msgspec import Struct, structs
from scipy.sparse import csr_matrix

from tomd.clients.errors import TomdError
from tomd.inference.arrays import Array
from tomd.inference.site.frame import METRES_PER_DEGREE, Frame

FORMAT = 2  # adds the frame; a geographic site needs none, and is still written as format 1
MAP_FILE, MODEL_FILE, PRIOR_FILE, TRACKS_FILE = "map.npz", "model.onnx", "crowd.npz", "tracks.npz"
INFO_FILE = "site.json"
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

    def without_places(self, ids: Collection[str]) -> "Site":
        """The site without some of its places. Its graph is unchanged."""
        if unknown := sorted(set(ids) - {place.id for place in self.places}):
            raise TomdError(f"there is no place with the id {unknown[0]!r}")
        if not (kept := np.array([place.id not in ids for place in self.places])).any():
            raise TomdError("a site needs at least one place; add another first")
        about, spots = structs.replace(self.about, places=list(compress(self.places, kept))), kept[self.footprint_of]
        columns = kept.cumsum(dtype=np.int32) - 1
        return replace(
            self, about=about, footprints=self.footprints[spots], footprint_of=columns[self.footprint_of[spots]]
        )

    def save(self, folder: Path) -> None:
        """Replaces `map.npz` and `site.json` together. A reader gets both old or both new, even after a crash.

        Both are written as drafts, the map first. The change takes effect when the map's draft is renamed.
        """
        folder.mkdir(parents=True, exist_ok=True)
        if (current := _info_file(folder)).exists():
            current.replace(folder / INFO_FILE)  # finishes a save that was cut short
        _draft(folder / INFO_FILE).unlink(missing_ok=True)
        arrays, info = io.BytesIO(), msgspec.json.format(msgspec.json.encode(self.about), indent=1) + b"\n"
        np.savez_compressed(arrays, **{name: getattr(self, name) for name in _ARRAYS})
        files = {folder / MAP_FILE: arrays.getvalue(), folder / INFO_FILE: info}
        for path, content in files.items():
            with _draft(path).open("wb") as file:
                if path.exists():
                    _copy_access(path, _draft(path))
                file.write(content)
                file.flush()
                os.fsync(file)
        for path in files:
            _draft(path).replace(path)

    @classmethod
    def load(cls, folder: Path) -> "Site":
        path = folder / INFO_FILE
        if (info := _read_info(folder)) is None:
            raise TomdError(f"{folder} is not a site: it has no site.json; make one with `tomd map`")
        with report_damage(path):
            fields = msgspec.json.decode(info, type=dict)
            if fields["format"] > FORMAT:
                raise TomdError(f"{path} has format {fields['format']}, and this tomd reads {FORMAT}; upgrade tomd")
            about = msgspec.convert(fields, SiteInfo)
        time_zone(about.timezone)
        with report_damage(folder / MAP_FILE), np.load(folder / MAP_FILE) as arrays:
            site = cls(about, **{name: arrays[name] for name in _ARRAYS})
        return site if _read_info(folder) == info else cls.load(folder)  # it may have been saved meanwhile


def _draft(path: Path) -> Path:
    return path.with_name(f"{path.name}.new")


def _copy_access(source: Path, target: Path) -> None:
    """Gives a draft the mode and owner of the file that it replaces, so that a daemon can read what root has edited."""
    shutil.copymode(source, target)
    with suppress(PermissionError):
        os.chown(target, source.stat().st_uid, source.stat().st_gid)


def _info_file(folder: Path) -> Path:
    """The file that goes with the folder's map. It is the draft, between the two renamings of a save."""
    draft = _draft(folder / INFO_FILE)
    return draft if draft.exists() and not _draft(folder / MAP_FILE).exists() else folder / INFO_FILE


def _read_info(folder: Path) -> bytes | None:
    for path in (_info_file(folder), folder / INFO_FILE):  # a draft may be renamed at any moment
        with suppress(FileNotFoundError, NotADirectoryError):
            return path.read_bytes()
    return None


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
