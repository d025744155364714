"""Reads a people tracker's tracks in real metres, for a site that does not exist yet."""

from array import array
from collections import defaultdict
from datetime import UTC
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from tomd.clients.errors import TomdError
from tomd.inference.arrays import Array
from tomd.inference.files.cells import number, unescape_formula
from tomd.inference.files.tables import open_table
from tomd.inference.files.tracks import COLUMNS, row_time, unbroken_spans

_COLUMNS = {name: COLUMNS[name] for name in ("agent", "trip", "time", "x", "y", "floor", "goal")} | {"date": ("day",)}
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


def read_floor_tracks(path: Path) -> list[FloorTrack]:
    """The tracks of a file, which must all be on one floor."""
    fixes, floors = defaultdict[tuple[str, str, str], "array[float]"](lambda: array("d")), set()
    with open_table(path, _COLUMNS, ["agent", "time, or date", "x and y"]) as table:
        for agent, trip, time, x, y, floor, goal, date in table:
            if x or y:  # or the tracker had no fix
                if not agent:
                    raise ValueError("a row needs an agent")
                floors.add(floor)
                fixes[agent, trip, goal].extend((row_time(date, time, UTC), number(x, "x"), number(y, "y")))
    if not fixes:
        raise TomdError(f"{path} has no tracks: no row has x and y")
    if len(floors - {""}) > 1:
        raise TomdError(f"{path} has tracks on several floors; make such a site from a floor plan's nodes and edges")
    tracks = []
    for (_, trip, goal), values in fixes.items():
        rows = np.frombuffer(values).reshape(-1, 3)
        rows[:] = rows[rows[:, 0].argsort(kind="stable")]
        spans = [(0, len(rows))] if trip else unbroken_spans(rows[:, 0])
        tracks += [FloorTrack(rows[a:b, 0], rows[a:b, 1:], unescape_formula(goal)) for a, b in spans]
    return tracks


def extent(tracks: list[FloorTrack]) -> Array:
    """[(low, high), (x, y)]: the box that the tracks cover, less any stray fixes far outside it."""
    xy = np.vstack([track.xy for track in tracks])
    low, high = np.quantile(xy, [0.005, 0.995], axis=0, method="nearest")
    usual = xy[(np.abs(xy - (low + high) / 2) <= (high - low).max()).all(1)]
    return np.array([usual.min(0), usual.max(0)])
