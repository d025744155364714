"""Measures an agent's gait from its latest steps: its pace, its heading, whether it is pausing, and how noisy it is.

The steps are cut, newest first, into chords that are long beside a fix's error, so that noise adds little length. The
pace of past trips is one more chord. A chord that is much slower than the median held a pause, and one that is much
faster held a jump, such as to another floor. Both are limited:

    pace = Σ metres / Σ (metres / clip(speed, LOW · median speed, HIGH · median speed))

The result is [trip] of `GAIT`, in site metres and seconds.
"""

import math
from collections.abc import Sequence

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.hivae.predictor import OpenTrip
from tomd.inference.kernels import kernel
from tomd.inference.site.graph import Site
from tomd.inference.site.steps import PER_DEGREE, Track

RECENT_STEPS, RECENT_TRIPS = 48, 15
CHORD = 25.0  # site metres, at the least
LOW, HIGH = 0.77, 2.0
WALKING, FASTEST = 1.4, 40.0  # real metres a second; anything faster is a burst of untimed events
HABIT_METRES, STRANGER_METRES = 80.0, 3.0  # how long a chord the pace of past trips is worth, or WALKING without any

GAIT = np.dtype(
    [
        ("xy", "f8", 2),
        ("heading", "f8", 2),  # a unit vector, or zero
        ("pace", "f8"),
        ("evidence", "f8"),  # the metres over which the pace was measured
        ("stalled", "f8"),  # from 0, under way, to 1, standing
        ("standing", "f8"),  # the seconds spent within a fix's error of here
        ("jitter", "f8"),  # how far a fix usually lies from where its neighbours in time put it
        ("interval", "f8"),  # between steps
    ]
)


def measure_gaits(trips: Sequence[OpenTrip], past_trips: Array, past_ends: Array, site: Site) -> Array:
    """The gait on each trip. `past_trips` are the agents' histories end to end, and `past_ends` where each ends."""
    spans = [(trip.steps, max((count := len(trip.steps)) - RECENT_STEPS, 0), count) for trip in trips]
    rows, ends = Track.joined(spans).rows, np.cumsum([end - start for _, start, end in spans])
    steps = np.column_stack([site.projection.to_metres(rows["latlon"] / PER_DEGREE), rows["t"]])
    lasts = np.array([(last.lat, last.lon, last.t, last.accuracy) for *_, last in trips], float)
    lasts[:, :2] = site.projection.to_metres(lasts[:, :2])
    gaits = np.zeros(len(trips), GAIT)
    _measure(steps, ends, lasts, past_trips["pace"].astype(float), past_ends, float(site.frame.zoom), gaits)
    return gaits


@kernel
def _measure(
    steps: Array, ends: Array, lasts: Array, past_paces: Array, past_ends: Array, zoom: float, gaits: Array
) -> None:
    """`steps` is [step, (north, east, t)], with all trips end to end. `lasts` is the same, and then the accuracy."""
    scratch = np.empty((3, RECENT_STEPS + RECENT_TRIPS))
    for trip in range(len(ends)):
        gait, last, own = gaits[trip], lasts[trip], steps[ends[trip - 1] if trip else 0 : ends[trip]]
        count = 0
        for past in range(max(past_ends[trip - 1] if trip else 0, past_ends[trip] - RECENT_TRIPS), past_ends[trip]):
            if 0 < past_paces[past] < FASTEST * zoom:
                scratch[0, count], count = past_paces[past], count + 1
        usual = _median(scratch[0, :count]) if count else WALKING * zoom
        gait.pace, gait.evidence = _pace(own, last, usual, HABIT_METRES if count else STRANGER_METRES, zoom, scratch)
        gait.jitter = _jitter(own, last[3], scratch[0])
        gait.interval = (last[2] - own[0, 2]) / max(len(own) - 1, 1)

        # Only over a time in which the pace would outrun the noise can standing be told from walking.
        then, window = len(own) - 1, max(last[3], CHORD / 5) / gait.pace
        while then > 0 and last[2] - own[then, 2] < window:
            then -= 1
        north, east, seconds = last[0] - own[then, 0], last[1] - own[then, 1], last[2] - own[then, 2]
        metres = math.sqrt(north * north + east * east)
        if seconds >= window:
            gait.stalled = min(max(1.5 - 2.5 * metres / (gait.pace * seconds), 0.0), 1.0)
        gait.xy[0], gait.xy[1] = last[0], last[1]
        for n in range(len(own) - 1, -1, -1):
            if (last[0] - own[n, 0]) ** 2 + (last[1] - own[n, 1]) ** 2 > (last[3] + 1) ** 2:
                break
            gait.standing = last[2] - own[n, 2]
        if metres > last[3] / 2 + 0.1:
            gait.heading[0], gait.heading[1] = north / metres, east / metres


@kernel
def _pace(steps: Array, last: Array, usual: float, worth: float, zoom: float, scratch: Array) -> tuple[float, float]:
    """The pace, and the metres that it rests on. The `usual` pace counts as a chord of `worth` metres."""
    lengths, speeds, ordered = scratch[0], scratch[1], scratch[2]
    lengths[0], speeds[0], count = worth, usual, 1
    north, east, t, shortest = last[0], last[1], last[2], max(CHORD, 3 * last[3])
    for n in range(len(steps) - 1, -1, -1):
        metres = math.sqrt((north - steps[n, 0]) ** 2 + (east - steps[n, 1]) ** 2)
        if metres >= shortest or (n == 0 and metres > last[3]):
            if metres < FASTEST * zoom * (t - steps[n, 2]):
                lengths[count], speeds[count], count = metres, metres / (t - steps[n, 2]), count + 1
            north, east, t = steps[n, 0], steps[n, 1], steps[n, 2]
    for n in range(count):
        ordered[n] = speeds[n]
    median, metres, seconds = _median(ordered[:count]), 0.0, 0.0
    for n in range(count):
        metres, seconds = metres + lengths[n], seconds + lengths[n] / min(max(speeds[n], LOW * median), HIGH * median)
    return metres / seconds, metres


@kernel
def _jitter(steps: Array, accuracy: float, misses: Array) -> float:
    """The median miss of interpolating a step from its neighbours. The stated accuracy counts as one more miss."""
    misses[0], first = accuracy / 2, max(len(steps) - RECENT_TRIPS, 1)
    for n in range(first, len(steps) - 1):
        share = (steps[n, 2] - steps[n - 1, 2]) / max(steps[n + 1, 2] - steps[n - 1, 2], 1e-9)
        north = steps[n, 0] - (1 - share) * steps[n - 1, 0] - share * steps[n + 1, 0]
        east = steps[n, 1] - (1 - share) * steps[n - 1, 1] - share * steps[n + 1, 1]
        misses[n - first + 1] = math.sqrt(north * north + east * east)
    return _median(misses[: max(len(steps) - first, 1)])


@kernel
def _median(values: Array) -> float:
    """The upper median of a few values. It sorts them in place, since Numba's own median allocates."""
    for end in range(1, len(values)):
        value, at = values[end], end
        while at and values[at - 1] > value:
            values[at], at = values[at - 1], at - 1
        values[at] = value
    return float(values[len(values) // 2])
