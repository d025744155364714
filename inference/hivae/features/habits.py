"""Habit features: what an agent's past goals say about a trip that is just beginning.

Each habit is a weighted count of past goals, shrunk toward a broader habit by k pseudo-counts:

    P(goal) = (Σ w[trip] · [trip led to goal] + k · broader(goal)) / (Σ w[trip] + k)

The broadest is the population prior. A trip's weight w is a product of some of these, depending on the habit:

    current   the probability that the agent's routine has not changed since that trip
    origin    exp(-½ (metres between the two starts / SAME_ORIGIN)²)
    hour      exp(-½ (hours between the two starts on the local clock / 1.25)²)
    day       1 if both are on weekdays or both at weekends, and otherwise ¼

The result is a table [feature, goal]. It has the logs of these probabilities, then log(1 + count) of the raw counts,
whether the last trip started from the goal, and the log of the time since the goal was last visited.
"""

from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.hivae.features.clock import DAY as DAY
from tomd.inference.hivae.features.clock import HOUR as HOUR
from tomd.inference.hivae.features.clock import hours_apart, is_weekend, to_local
from tomd.inference.hivae.features.population_prior import PopulationPrior, period
from tomd.inference.site.matching import MapMatcher
from tomd.inference.tracking.history import MICRO, TripHistory

WALKING_PACE, FASTEST_PACE = 1.3, 40.0  # metres a second
SAME_ORIGIN = 60.0  # metres
CHANGE_RATE = 1 / 200  # of a change of routine, for each trip

POPULATION_FEATURES = ("crowd", "crowd_from_here", "crowd_at_this_hour")
HABIT_FEATURES = (
    *("current", "lifelong", "recent", "from_here", "at_this_hour", "from_here_at_this_hour", "on_this_kind_of_day"),
    *("varied", "varied_like_this"),
    *(
        "visits",
        "visits_from_here",
        "visits_like_this",
        "came_from_there",
        "situations",
        "just_left",
        "time_since_visit",
    ),
)
HABIT_CONTEXT = (
    *("current_trips", "trips_from_here", "trips_at_this_hour", "trips_like_this", "rested"),
    *("origin_tells", "hour_tells", "both_tell", "returns"),
)
POPULATION_CONTEXT = ("crowd_trips", "origin_off_place")

# How much a past trip bears on this one, out of 255. Each pair is for the trip as it was walked, and as if reversed.
TRIP_WEIGHTS = np.dtype([("goal", "u2", 2), ("weight", "u1"), ("from_here", "u1", 2)])


class Habits(NamedTuple):
    """The habit features of one trip, and what the route kernels need from the same counts."""

    habits: Array  # [POPULATION_FEATURES + HABIT_FEATURES, goal]
    context: Array  # [POPULATION_CONTEXT + HABIT_CONTEXT]
    base_rates: Array  # [4, goal]: the rows that routes.py names HABIT, POPULATION_HABIT, FORTH and BACKWARD
    trip_weights: bytes  # a row of TRIP_WEIGHTS for each past trip


def shrink(counts: Array, broader: Array, k: float = 2.0) -> Array:
    """The posterior mean of a Dirichlet whose prior is `k` pseudo-counts, spread as `broader`."""
    return np.asarray((counts + k * broader) / (counts.sum(-1, keepdims=True) + k))


def compute_habits(history: TripHistory, prior: PopulationPrior, matcher: MapMatcher, t: float, xy: Array) -> Habits:
    """Computes the habits that bear on a trip that starts from `xy` at time `t`."""
    site, trips, width = matcher.site, history.trips, matcher.unlisted + 1
    goals = history.columns(matcher, prior.reach)
    starts = site.projection.to_metres(trips["start"] / MICRO)
    # A trip is taken to come from the place where the one before it ended.
    sources = np.concatenate([[matcher.unlisted], goals])[:-1]
    off_place, origin = matcher.nearest_places(xy)

    def count(weights: Array | None = None, of: Array = goals) -> Array:
        return np.bincount(of, weights, width)

    population = shrink(prior.by_period.sum(0), flat_prior(width), 20)
    population_from_here = shrink(prior.by_origin[origin], population, 10)
    population_at_this_hour = shrink(prior.by_period[period(t, site.zone)], population, 10)

    current = since_last_change(goals, population)
    here = current * np.exp(-0.5 * np.square(starts - xy).sum(1) / SAME_ORIGIN**2)
    to_here = current * (goals == origin)
    hour, day = time_similarity(trips["began"], t, site.zone)
    like_this = here * hour
    lifelong = shrink(count(), population, 5)
    habit = shrink(count(current), population, 5)
    from_here = shrink(count(here), habit)
    at_this_hour = shrink(count(current * hour), habit)
    hours = trips["began"] // (3 * HOUR) % 8
    repeats = [same_key_weight(key, current) for key in (sources, hours, sources * 8 + hours)]
    agreeing = [same_key_weight(key * width + goals, current) for key in (sources, hours, sources * 8 + hours)]
    # A goal that turns up in many situations is likelier in a new one than a goal that only ever follows one other.
    novel = current / (agreeing[2] + 1)
    varied = shrink(count(novel), population, 4)
    both = from_here * at_this_hour / habit
    both = shrink(count(like_this), (habit + both / both.sum()) / 2)
    shares = [
        *(population, population_from_here, population_at_this_hour, habit, lifelong),
        shrink(count(0.9 ** np.arange(len(goals))[::-1]), habit),
        *(from_here, at_this_hour, both),
        shrink(count((current + here) * hour * day), both),
        *(varied, shrink(count(like_this), varied)),
    ]
    last_visit = np.zeros(width)
    last_visit[goals] = trips["ended"]
    features = [
        *np.log(shares),
        *np.log1p([count(current), count(here), count(like_this), count(to_here, sources), count(novel)]),
        count(None, sources[-1:]),
        np.log1p(np.clip(t - last_visit, 0, 60 * DAY) / HOUR),
    ]
    rested = np.clip(t - trips["ended"][-1], 0, DAY) if len(trips) else DAY
    totals = [current.sum(), here.sum(), current @ hour, like_this.sum(), rested / 600]
    # What kind of person this is: how much each trip's situation said of its goal, judged by the other trips.
    usual = habit[goals]
    predictiveness = np.log((np.array(agreeing) + 2 * usual) / (np.array(repeats) + 2) / usual) @ current
    returns = ((goals[1:] == sources[:-1]) - habit[sources[:-1]]) @ current[1:]
    traits = np.arcsinh(4 * np.append(predictiveness, returns) / (current.sum() + 10))
    routed = trips["strides"] > 0
    trip_weights = np.empty(len(trips), TRIP_WEIGHTS)
    trip_weights["goal"].T[:] = goals, sources
    trip_weights["weight"] = 255 * current
    trip_weights["from_here"].T[:] = 255 * here, 255 * to_here
    return Habits(
        np.array(features),
        np.append(np.log1p(np.array([prior.by_period.sum(), off_place / 20, *totals])), traits),
        np.array([habit, population, count(here * routed), count(to_here * routed, sources)]),
        trip_weights.tobytes(),
    )


def usual_pace(paces: Array) -> float:
    """The median of the latest believable paces of past trips, in real metres a second."""
    paces = paces[(paces > 0) & (paces < FASTEST_PACE)][-20:]
    return float(np.sort(paces)[len(paces) // 2]) if len(paces) else WALKING_PACE


def same_key_weight(keys: Array, weights: Array) -> Array:
    """For each trip, the weight of the other trips with its key."""
    group = np.sort(keys).searchsorted(keys)
    return np.asarray(np.maximum(np.bincount(group, weights)[group] - weights, 0))


def flat_prior(width: int) -> Array:
    """The prior before any trip is known: one trip in ten leads somewhere unlisted, and the places share the rest."""
    return np.append(np.full(width - 1, 0.9 / (width - 1)), 0.1)


def time_similarity(times: Array, t: float, zone: ZoneInfo) -> tuple[Array, Array]:
    """How near each time is to `t` on the local clock, and whether it fell on the same kind of day."""
    local = to_local(np.append(times, t), zone)
    hours, weekend = hours_apart(local[:-1], local[-1]), is_weekend(local)
    return np.exp(-0.5 * np.square(hours / 1.25)), np.where(weekend[:-1] == weekend[-1], 1, 0.25)


def since_last_change(goals: Array, broader: Array) -> Array:
    """For each past trip, the probability that the agent's routine has not changed since.

    A change splits the trips into two runs, each with its own Dirichlet-multinomial likelihood. Once a split is
    certain, the search goes on in the later run.
    """
    weights, first = np.zeros(len(goals)), 0
    prior = 8 * (broader + 1 / len(broader)) / 2
    while first < len(goals):
        run = goals[first:]
        order = np.argsort(run.astype(np.uint16), kind="stable")
        counts = np.bincount(run)
        earlier = np.empty(len(run))
        earlier[order] = np.arange(len(run)) - (counts.cumsum() - counts)[run[order]]
        seen = np.log(np.arange(len(run)) + prior.sum())
        before = np.log(earlier + prior[run]) - seen
        after = np.log(counts[run] - 1 - earlier + prior[run]) - seen[::-1]
        splits = before.cumsum() - before + after[::-1].cumsum()[::-1]
        splits[1:] += np.log(CHANGE_RATE)
        chances = np.exp(splits - splits.max())
        weights[first:] = chances.cumsum() / chances.sum()
        certain = int(np.searchsorted(weights[first:], 0.01))
        if certain < 10:
            break
        weights[first : first + certain] = 0
        first += certain
    return np.maximum(weights, 1 / max(len(goals), 100))  # an old routine counts for one trip in all
