"""What the reader of each app's format yields: rows of a trips file, and reasons for leaving something out."""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC
from itertools import pairwise
from typing import Any

import numpy as np

from tomd.inference.files.cells import coordinates
from tomd.inference.files.times import parse_time

Item = dict[str, Any] | str  # a row, or a phrase in the plural that says what was left out

NO_POSITION, NO_TIME = "rows with no position", "rows with no time"
LONGEST_STEP = 280.0  # seconds between the rows of a line; a longer silence could end the trip
MAX_PARTS = 20  # into which a straight stretch is cut; a journey of hours is not on one site


def point(time: object, lat: object, lon: object, accuracy: object = None, inferred: bool = False) -> dict[str, Any]:
    """A row. It is `inferred` if the app worked out where someone was at that time, and did not measure it."""
    return {"time": time, "lat": lat, "lon": lon, "accuracy": accuracy, "inferred": inferred or None}


def spread(line: Sequence[tuple[Any, Any]], start: object, end: object) -> Iterator[Item]:
    """The rows of a line that was walked at an even pace between two times, or of a stay at one point."""
    points = [coordinates(str(lat), str(lon)) for lat, lon in line if lat is not None]
    if not (points and start and end):
        yield NO_TIME if points else NO_POSITION
        return
    began, ended = (parse_time(str(time), UTC)[0] for time in (start, end))
    lats, lons = np.transpose(points)
    along = np.cumsum([0, *np.hypot(np.diff(lats), np.diff(lons) * math.cos(math.radians(lats[0])))])
    if not along[-1]:
        yield from (point(t, *points[0], inferred=True) for t in (began, ended))
        return
    corners = began + along / along[-1] * max(ended - began, 0)
    cuts = [np.linspace(a, b, min(math.ceil((b - a) / LONGEST_STEP), MAX_PARTS) + 1) for a, b in pairwise(corners)]
    times = np.unique(np.concatenate(cuts))
    rows = np.column_stack([times, np.interp(times, corners, lats), np.interp(times, corners, lons)]).tolist()
    yield from (point(t, lat, lon, inferred=True) for t, lat, lon in rows)
