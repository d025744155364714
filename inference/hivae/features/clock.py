"""The site's local clock, by which habits are counted. A local time is Unix seconds plus the zone's offset."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache, lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from tomd.inference.arrays import Array

HOUR, DAY = 3_600, 86_400


def to_local(times: Array, zone: ZoneInfo) -> Array:
    return np.asarray(times + _offsets(times, zone))


def from_local(local: Array, zone: ZoneInfo) -> Array:
    return np.asarray(local - _offsets(local - _offsets(local, zone), zone))


def hours_apart(a: Array, b: Array | float) -> Array:
    """The hours between local times on the face of the clock, from 0 to 12."""
    days = (a - b) / DAY
    return np.asarray(np.abs(days - np.rint(days)) * (DAY / HOUR))  # a remainder takes several times as long


def is_weekend(local: Array) -> Array:
    return np.asarray((local // DAY + 3) % 7 >= 5)  # 1970 began on a Thursday


def _offsets(times: Array, zone: ZoneInfo) -> Array:
    return np.fromiter(map(_offset_by_day(zone), np.floor(times / DAY).tolist()), float, len(times))


@cache
def _offset_by_day(zone: ZoneInfo) -> Callable[[float], float]:
    @lru_cache(maxsize=4096)
    def at_noon(day: float) -> float:
        return (datetime.fromtimestamp((day + 0.5) * DAY, zone).utcoffset() or timedelta()).total_seconds()

    return at_noon
