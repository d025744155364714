"""When an agent that is at rest will leave.

Each of its past stays suggests two times: the same time on the clock, and the end of a stay of the same length. The
stays fall into three groups: at this spot from this hour, elsewhere from this hour, and at this spot from any hour. A
group's suggestions of one kind get more weight the better they agree with each other. So a night at home ends by the
clock, and a visit to the gym by its length. Two weaker sources cover a stay that is unlike any before: the times of day
at which the agent sets out from anywhere, and a stranger's log-normal stay, which hardly ages at night.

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

SAME_HOUR = 0.6  # hours between two arrivals
OTHER_KIND_OF_DAY = 0.5
# Beside a stay at this spot that began at this hour, these sources count for so many stays in all:
ELSEWHERE, ANY_HOUR, TIMETABLE, STRANGER = 4.0, 1.0, 0.1, 0.1
SHARPNESS, UNKNOWN_SPREAD = 2.5, HOUR  # the power of a group's spread in its weight, and the spread of an empty one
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
    groups = np.array([at_this_hour * past.here, at_this_hour * (1 - past.here), past.weight * past.here])
    by_clock, lengths = past.ended + DAY * np.rint((began - past.began) / DAY), np.maximum(past.ended - past.began, 1)
    same_day = np.where(is_weekend(by_clock) == is_weekend(past.ended), 1, OTHER_KIND_OF_DAY)
    capped = np.array([groups[0], _scaled(groups[1], ELSEWHERE), _scaled(groups[2], ANY_HOUR)])
    trust = np.array([_spreads(by_clock, groups * same_day), _spreads(lengths, groups)]) ** -SHARPNESS
    trust[1, 1] = 0  # how long a stay lasts elsewhere says nothing of this spot
    weights = trust @ capped
    clock_weights, length_weights = weights * capped.sum() / (weights.sum() + 1e-300)
    timetable = began + (past.ended - began) % DAY
    sources = [
        (by_clock[:, None] + CLOCK_ERROR * _DEVIATIONS, np.outer(clock_weights * same_day, _DEVIATION_WEIGHTS)),
        (began + np.outer(lengths, 1 + LENGTH_ERROR * _DEVIATIONS), np.outer(length_weights, _DEVIATION_WEIGHTS)),
        (
            timetable[:, None] + DAY * _LATER_DAYS,
            np.outer(_scaled(past.weight * (past.here + 0.1), TIMETABLE), 0.2**_LATER_DAYS),
        ),
        (_after_waking(began, TYPICAL_STAY * np.exp(STAY_SPREAD * _STRANGER_SCORES)), STRANGER * _STRANGER_WEIGHTS),
    ]
    times, weights = (np.concatenate(parts, axis=None) for parts in zip(*sources))
    order = times.argsort()[np.count_nonzero(times <= began) :]
    totals = weights[order].cumsum()
    return np.asarray(times[order[totals.searchsorted((1 - SURVIVAL) * totals[-1])]])


def _scaled(weights: Array, most: float) -> Array:
    """The weights, scaled down so that together they approach `most`."""
    return np.asarray(weights * (most / (weights.sum() + most)))


def _spreads(times: Array, weights: Array) -> Array:
    """How far the times lie from their median, in seconds, by each row of weights. Few times count as far apart.

    It is a geometric mean, so that one time which is a day off does not hide the agreement of the rest.
    """
    order, totals = times.argsort(), weights.sum(1)
    medians = times[order[(weights[:, order].cumsum(1) >= totals[:, None] / 2).argmax(1)]] if len(times) else totals
    logs = (np.log(np.abs(times - medians[:, None]) + CLOCK_ERROR) * weights).sum(1)
    return np.asarray(np.exp((logs + np.log(UNKNOWN_SPREAD)) / (totals + 1)))


def _after_waking(began: float, seconds: Array) -> Array:
    """The local times at which so many waking seconds have passed since `began`."""
    days, waking = np.divmod(np.interp(began % DAY, _CLOCK, _WAKING) + seconds, _WAKING[-1])
    return np.asarray((began // DAY + days) * DAY + np.interp(waking, _WAKING, _CLOCK))
