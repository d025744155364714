"""Where agents will be: the arrays that a model predicts, and the waypoints that are published."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tomd.clients.errors import TomdError
from tomd.clients.messages import Waypoint
from tomd.inference.arrays import Array
from tomd.inference.site.graph import Site

USUAL_HORIZONS = (10.0, 20.0, 30.0)  # seconds
MAX_HORIZONS, MAX_HORIZON = 64, 3_600.0


class Paths(NamedTuple):
    """Predicted positions at some horizons, in site metres north and east of the site's centre.

    Path 0 of each trip is the best single guess. Path n is the guess given the nth of the trip's listed goals.
    """

    xy: Array  # [trip, path, horizon, 2]
    radius: Array  # [trip, path, horizon]: holds the agent 90% of the time


def horizons_of(waypoints: bool | Sequence[float]) -> tuple[float, ...]:
    """The seconds ahead that the `waypoints` setting asks for, in order."""
    if isinstance(waypoints, bool):
        return USUAL_HORIZONS if waypoints else ()
    if len(waypoints) > MAX_HORIZONS or not all(0 < seconds <= MAX_HORIZON for seconds in waypoints):
        raise TomdError(f"waypoints takes up to {MAX_HORIZONS} times, each above 0 and at most {MAX_HORIZON:.0f} s")
    return tuple(sorted(set(map(float, waypoints))))


def to_waypoints(paths: Paths, times: Array, horizons: Sequence[float], site: Site) -> list[list[list[Waypoint]]]:
    """The waypoints of each trip and path. `times`, [trip], are when the agents were last seen."""
    trips, count, length = paths.radius.shape
    frame, latlon = site.frame, site.projection.to_degrees(paths.xy.reshape(-1, 2).astype(float))
    t = np.broadcast_to((times[:, None] + horizons)[:, None], paths.radius.shape).ravel().tolist()
    radii = (paths.radius.ravel().astype(float) / frame.zoom).round(2).tolist()
    points = list(map(Waypoint, t, *frame.columns(latlon), radii))
    lists = [points[first : first + length] for first in range(0, len(points), length)]
    return [lists[trip * count : (trip + 1) * count] for trip in range(trips)]
