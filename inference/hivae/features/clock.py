"""The site's local clock, by which habits are counted. A local time is Unix seconds plus the zone's offset."""

from datetime import datetime, timedelta
from functools import lru_cache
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
    return np.asarray(np.abs((a - b + DAY / 2) % DAY - DAY / 2) / HOUR)


def is_weekend(local: Array) -> Array:
    return np.asarray((local // DAY + 3) % 7 >= 5)  # 1970 began on a Thursday


def _offsets(times: Array, zone: ZoneInfo) -> Array:
    return np.array([_utc_offset(day, zone) for day in (times // DAY).tolist()])


@lru_cache(maxsize=4096)
def _utc_offset(day: int, zone: ZoneInfo) -> float:
    return (datetime.fromtimestamp((day + 0.5) * DAY, zone).utcoffset() or timedelta()).total_seconds()
