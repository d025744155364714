"""When an agent that is at rest will leave.

Each of its past stays suggests two times: the same time on the clock, and the end of a stay of the same length. Stays
at this spot that began at this hour count most. Whichever of the two kinds agrees better with itself gets more of the
weight, so a night at home ends by the clock and a visit to the gym by its length. Two weaker sources cover a stay that
is unlike any before: the times of day at which the agent sets out from anywhere, and a stranger's log-normal stay,
which hardly ages at night.

The result is a list of quantiles. After the nth of them the agent is still there with probability

    SURVIVAL[n] = 2 ^ (-n / HALF_LIFE)

So for an agent that has stayed until quantile n, the median time of leaving is quantile n + HALF_LIFE.
"""

from typing import NamedTuple

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.hivae.features.clock import DAY, HOUR, hours_apart, is_weekend

HALF_LIFE = 6  # quantiles
SURVIVAL = 0.5 ** (np.arange(12 * HALF_LIFE) / HALF_LIFE)

SAME_HOUR = 1.0  # hours between two arrivals
OTHER_KIND_OF_DAY = 0.5
# Beside a stay at this spot that began at this hour, these sources count for so many stays in all:
ELSEWHERE, OTHER_HOURS, TIMETABLE, STRANGER = 2.0, 0.5, 0.1, 0.1
CLOCK_ERROR, LENGTH_ERROR = 600.0, 0.1  # how far a suggested time may be off: seconds, and a share of the length
TYPICAL_STAY, STAY_SPREAD = 1.5 * HOUR, 1.3  # a stranger's median in waking seconds, and the deviation of its log

_DEVIATIONS = np.array([-1.5, -0.5, 0.5, 1.5, 4.0])  # people are more often very late than very early
_DEVIATION_WEIGHTS = np.array([0.13, 0.35, 0.35, 0.13, 0.04])
_LATER_DAYS = np.arange(4)
_STRANGER_SCORES = np.linspace(-3, 4.5, 100)
_STRANGER_WEIGHTS = np.exp(-0.5 * _STRANGER_SCORES**2) / np.exp(-0.5 * _STRANGER_SCORES**2).sum()
# Hours of the clock, and the waking hours that have passed by each. From 23:00 to 7:00 they pass ten times slower.
_CLOCK, _WAKING = HOUR * np.array([0, 7, 23, 24]), HOUR * np.array([0, 0.7, 16.7, 16.8])


class PastStays(NamedTuple):
    """The stays between an agent's trips. Times are local."""

    began: Array
    ended: Array
    weight: Array  # how much each still bears on the agent's routine
    here: Array  # from 0 to 1: whether it was at the spot where the agent is now


def departure_quantiles(past: PastStays, began: float) -> Array:
    """The local times by which a stay that `began` has ended with probability 1 - `SURVIVAL`."""
    at_this_hour = past.weight * np.exp(-0.5 * np.square(hours_apart(past.began, began) / SAME_HOUR))
    alike = at_this_hour * past.here + _scaled(at_this_hour * (1 - past.here), ELSEWHERE)
    by_clock = past.ended + DAY * np.rint((began - past.began) / DAY)
    clock_weights = alike * np.where(is_weekend(by_clock) == is_weekend(past.ended), 1, OTHER_KIND_OF_DAY)
    other_hours = _scaled(past.weight * past.here, OTHER_HOURS)
    clock_weights, length_weights = clock_weights + other_hours, alike + other_hours
    lengths = np.maximum(past.ended - past.began, 1)
    clock_spread, length_spread = _spread(by_clock, clock_weights), _spread(lengths, length_weights)
    clock_share = length_spread**3 / (clock_spread**3 + length_spread**3)
    timetable = began + (past.ended - began) % DAY
    sources = [
        (by_clock[:, None] + CLOCK_ERROR * _DEVIATIONS, np.outer(clock_share * clock_weights, _DEVIATION_WEIGHTS)),
        (
            began + np.outer(lengths, 1 + LENGTH_ERROR * _DEVIATIONS),
            np.outer((1 - clock_share) * length_weights, _DEVIATION_WEIGHTS),
        ),
        (
            timetable[:, None] + DAY * _LATER_DAYS,
            np.outer(_scaled(past.weight * (past.here + 0.1), TIMETABLE), 0.2**_LATER_DAYS),
        ),
        (_after_waking(began, TYPICAL_STAY * np.exp(STAY_SPREAD * _STRANGER_SCORES)), STRANGER * _STRANGER_WEIGHTS),
    ]
    times, weights = (np.concatenate(parts, axis=None) for parts in zip(*sources))
    return _quantiles(times[times > began], weights[times > began], 1 - SURVIVAL)


def _scaled(weights: Array, most: float) -> Array:
    """The weights, scaled down so that together they approach `most`."""
    return np.asarray(weights * (most / (weights.sum() + most)))


def _spread(values: Array, weights: Array) -> float:
    """The median distance of some times from their median, in seconds, and never less than `CLOCK_ERROR`."""
    if not len(values):
        return CLOCK_ERROR
    return CLOCK_ERROR + float(_quantiles(np.abs(values - _quantiles(values, weights, 0.5)), weights, 0.5))


def _quantiles(values: Array, weights: Array, shares: Array | float) -> Array:
    order = values.argsort()
    totals = weights[order].cumsum()
    return np.asarray(values[order[totals.searchsorted(shares * totals[-1])]])


def _after_waking(began: float, seconds: Array) -> Array:
    """The local times at which so many waking seconds have passed since `began`."""
    days, waking = np.divmod(np.interp(began % DAY, _CLOCK, _WAKING) + seconds, _WAKING[-1])
    return np.asarray((began // DAY + days) * DAY + np.interp(waking, _WAKING, _CLOCK))
