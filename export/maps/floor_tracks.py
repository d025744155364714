"""Reads a people tracker's tracks in real metres, for a site that does not exist yet."""

import sys
from datetime import UTC
from pathlib import Path
from typing import NamedTuple

import numpy as np
from more_itertools import map_reduce
from scipy.ndimage import uniform_filter1d

from tomd.clients.errors import TomdError
from tomd.inference.arrays import Array
from tomd.inference.files.cells import number
from tomd.inference.files.positions import Cells, read_positions
from tomd.inference.files.reading import Reading
from tomd.inference.files.tracks import unbroken_spans

_SMOOTHING = 1.0  # seconds


class FloorTrack(NamedTuple):
    """One unbroken track, with the goal that the file gives it, or ""."""

    t: Array
    xy: Array
    goal: str

    def smoothed(self) -> Array:
        """The positions as a moving average, which takes out the tracker's jitter."""
        rate = (len(self.t) - 1) / max(self.t[-1] - self.t[0], _SMOOTHING)
        return np.asarray(uniform_filter1d(self.xy, max(round(rate * _SMOOTHING), 1), axis=0, mode="nearest"))


def read_floor_tracks(path: Path, reading: Reading) -> list[FloorTrack]:
    """The tracks of a file, which must all be on one floor."""
    tracks, floors = [], set()

    def read(row: Cells) -> tuple[str, str, tuple[float, float, float]]:
        floors.add(row.floor)
        return row.trip, sys.intern(row.goal), (row.t, number(row.first, "x"), number(row.second, "y"))

    for own in read_positions(path, ("x", "y"), UTC, read, reading).values():
        # A reused id may have two goals, but a named trip has one.
        for (trip, _), rows in map_reduce(own, lambda row: (row[0], "" if row[0] else row[1])).items():
            fixes, goal = np.array([fix for *_, fix in rows]), max(goal for _, goal, _ in rows)
            fixes = fixes[fixes[:, 0].argsort(kind="stable")]
            spans = [(0, len(fixes))] if trip else unbroken_spans(fixes[:, 0])
            tracks += [FloorTrack(fixes[a:b, 0], fixes[a:b, 1:], goal) for a, b in spans]
    if len(floors - {""}) > 1:
        raise TomdError(f"{path} has tracks on several floors; make such a site from a floor plan's nodes and edges")
    return tracks


def extent(tracks: list[FloorTrack]) -> Array:
    """[(low, high), (x, y)]: the box that the tracks cover, less any stray fixes far outside it."""
    xy = np.vstack([track.xy for track in tracks])
    low, high = np.quantile(xy, [0.005, 0.995], axis=0, method="nearest")
    usual = xy[(np.abs(xy - (low + high) / 2) <= (high - low).max()).all(1)]
    return np.array([usual.min(0), usual.max(0)])
