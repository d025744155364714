"""`Step`, which is one timed position, and `Track`, which stores many steps compactly."""

import struct
from collections.abc import Iterable, Iterator

import numpy as np
from msgspec import Struct, field

from tomd.inference.arrays import Array

USUAL_ACCURACY = 10.0  # metres, for a fix that states none
PER_DEGREE = 1e7  # a packed coordinate is good to a centimetre

_ROW = np.dtype([("t", "<f8"), ("latlon", "<i4", 2), ("accuracy", "<f4")])
_PACKING = struct.Struct("<diif")
_SIZE = _PACKING.size


class Step(Struct, array_like=True, omit_defaults=True, gc=False):
    """One position at one time. It is either a fix, or a visit to a node, with the node's id and an accuracy of 0."""

    t: float
    lat: float
    lon: float
    accuracy: float = USUAL_ACCURACY
    node: str | None = None


class Track(Struct, array_like=True, gc=False):
    """An append-only list of steps, packed into 20 bytes each, which is an eighth of the memory of a list."""

    packed: bytearray = field(default_factory=bytearray)
    nodes: dict[int, str] = field(default_factory=dict)  # of the steps that are visits

    @classmethod
    def of(cls, steps: Iterable[Step]) -> "Track":
        track = cls()
        for step in steps:
            track.append(step)
        return track

    @classmethod
    def joined(cls, spans: Iterable[tuple["Track", int, int]]) -> "Track":
        """Concatenates slices of tracks. Each span is a track, with the start and end of its slice."""
        packed, nodes = bytearray(), dict[int, str]()
        for track, start, end in spans:
            if track.nodes:
                shift = len(packed) // _SIZE - start
                nodes |= {n + shift: track.nodes[n] for n in range(start, end) if n in track.nodes}
            packed += track.packed[start * _SIZE : end * _SIZE]
        return cls(packed, nodes)

    @property
    def rows(self) -> Array:
        return np.frombuffer(bytes(self.packed), _ROW)

    def append(self, step: Step) -> None:
        if step.node is not None:
            self.nodes[len(self)] = step.node
        self.packed += _PACKING.pack(step.t, round(step.lat * PER_DEGREE), round(step.lon * PER_DEGREE), step.accuracy)

    def __len__(self) -> int:
        return len(self.packed) // _SIZE

    def __getitem__(self, index: int) -> Step:
        t, lat, lon, accuracy = _PACKING.unpack_from(self.packed, index * _SIZE)
        node = self.nodes.get(index % len(self)) if self.nodes else None
        return Step(t, lat / PER_DEGREE, lon / PER_DEGREE, accuracy, node)

    def __iter__(self) -> Iterator[Step]:
        rows, node = enumerate(_PACKING.iter_unpack(bytes(self.packed))), self.nodes.get
        return (Step(t, lat / PER_DEGREE, lon / PER_DEGREE, accuracy, node(n)) for n, (t, lat, lon, accuracy) in rows)
