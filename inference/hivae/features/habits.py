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

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.hivae.features.clock import DAY as DAY
from tomd.inference.hivae.features.clock import HOUR as HOUR
from tomd.inference.hivae.features.clock import hours_apart, is_weekend, to_local
from tomd.inference.hivae.features.population_prior import PopulationPrior, period
from tomd.inference.kernels import kernel
from tomd.inference.site.matching import MapMatcher
from tomd.inference.tracking.history import MICRO, PAST_TRIP, TripHistory, goal_columns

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
    """The habit features of some trips, and what the route kernels need from the same counts."""

    habits: Array  # [trip, POPULATION_FEATURES + HABIT_FEATURES, goal]
    context: Array  # [trip, POPULATION_CONTEXT + HABIT_CONTEXT]
    base_rates: Array  # [trip, 4, goal]: the rows that routes.py names HABIT, POPULATION_HABIT, FORTH and BACKWARD
    trip_weights: list[bytes]  # for each, a row of TRIP_WEIGHTS for each of its agent's past trips
    usual_paces: list[float]


def shrink(counts: Array, broader: Array, k: float = 2.0) -> Array:
    """The posterior mean of a Dirichlet whose prior is `k` pseudo-counts, spread as `broader`."""
    return np.asarray((counts + k * broader) / (counts.sum(-1, keepdims=True) + k))


def compute_habits(
    histories: Sequence[TripHistory], prior: PopulationPrior, matcher: MapMatcher, t: Array, xy: Array
) -> Habits:
    """Computes the habits that bear on trips which start from `xy` at times `t`, each after its own history.

    The past trips of all the agents lie end to end, and `owner` says whose each is.
    """
    site, agents, width = matcher.site, len(histories), matcher.unlisted + 1
    trips = np.frombuffer(b"".join([each.packed_trips for each in histories]), PAST_TRIP)
    sizes = np.array([each.count for each in histories])
    owner, ends = np.arange(agents).repeat(sizes), sizes.cumsum()
    spans, age = list(map(slice, (ends - sizes).tolist(), ends.tolist())), ends[owner] - 1 - np.arange(len(trips))
    goals, is_first = goal_columns(histories, matcher, prior.reach), age == sizes[owner] - 1
    # A trip is taken to come from the place where the one before it ended.
    sources = np.where(is_first, matcher.unlisted, before(goals))
    off_place, origin = matcher.nearest_places(xy)

    def count(weights: Array | None = None, of: Array = goals) -> Array:
        return np.bincount(owner * width + of, weights, agents * width).reshape(agents, width)

    def total(weights: Array) -> Array:
        return np.bincount(owner, weights, agents)

    everyone = shrink(prior.by_period.sum(0), flat_prior(width), 20)
    population = everyone[None].repeat(agents, 0)
    population_from_here = shrink(prior.by_origin[origin], everyone, 10)
    population_at_this_hour = shrink(prior.by_period[[period(each, site.zone) for each in t.tolist()]], everyone, 10)

    current = np.concatenate([since_last_change(goals[span], everyone) for span in spans])
    offsets = site.projection.to_metres(trips["start"] / MICRO) - xy[owner]
    here = current * np.exp(-0.5 * np.square(offsets).sum(1) / SAME_ORIGIN**2)
    to_here = current * (goals == origin[owner])
    hour, day = time_similarity(to_local(trips["began"], site.zone), to_local(t, site.zone)[owner])
    like_this = here * hour
    lifelong = shrink(count(), population, 5)
    habit = shrink(count(current), population, 5)
    from_here = shrink(count(here), habit)
    at_this_hour = shrink(count(current * hour), habit)
    hours = (trips["began"] // (3 * HOUR)).astype(np.intp) % 8
    situations = np.array([sources, hours, sources * 8 + hours])
    repeats, agreeing = (same_key_weight(keys, current, ends) for keys in (situations, situations * width + goals))
    # A goal that turns up in many situations is likelier in a new one than a goal that only ever follows one other.
    novel = current / (agreeing[2] + 1)
    varied = shrink(count(novel), population, 4)
    both = from_here * at_this_hour / habit
    both = shrink(count(like_this), (habit + both / both.sum(1, keepdims=True)) / 2)
    shares = [
        *(population, population_from_here, population_at_this_hour, habit, lifelong),
        shrink(count(0.9**age), habit),
        *(from_here, at_this_hour, both),
        shrink(count((current + here) * hour * day), both),
        *(varied, shrink(count(like_this), varied)),
    ]
    last_visit = np.zeros((agents, width))
    last_visit[owner, goals] = trips["ended"]
    features = [
        *np.log(shares),
        *np.log1p([count(current), count(here), count(like_this), count(to_here, sources), count(novel)]),
        count(age == 0, sources),
        np.log1p((t[:, None] - last_visit).clip(0, 60 * DAY) / HOUR),
    ]
    rested = np.where(sizes, (t - total(trips["ended"] * (age == 0))).clip(0, DAY), DAY)
    totals = [total(current), total(here), total(current * hour), total(like_this), rested / 600]
    # What kind of person this is: how much each trip's situation said of its goal, judged by the other trips.
    usual, former = habit[owner, goals], before(sources)
    predictiveness = np.log((agreeing + 2 * usual) / (repeats + 2) / usual)
    returns = ((goals == former) - habit[owner, former]) * ~is_first
    traits = np.arcsinh(4 * np.array([total(each * current) for each in (*predictiveness, returns)]) / (totals[0] + 10))
    routed, paces = trips["strides"] > 0, trips["pace"] / site.frame.zoom
    trip_weights = np.empty(len(trips), TRIP_WEIGHTS)
    trip_weights["goal"].T[:] = goals, sources
    trip_weights["weight"] = 255 * current
    trip_weights["from_here"].T[:] = 255 * here, 255 * to_here
    return Habits(
        np.array(features).swapaxes(0, 1),
        np.array([*np.log1p([np.full(agents, prior.by_period.sum()), off_place / 20, *totals]), *traits]).T,
        np.array([habit, population, count(here * routed), count(to_here * routed, sources)]).swapaxes(0, 1),
        [trip_weights[span].tobytes() for span in spans],
        [usual_pace(paces[span]) for span in spans],
    )


def before(values: Array) -> Array:
    """For each trip, the value of the one before it."""
    return np.concatenate([values[-1:], values[:-1]])


def usual_pace(paces: Array) -> float:
    """The median of the latest believable paces of past trips, in real metres a second."""
    latest = sorted([pace for pace in paces.tolist() if 0 < pace < FASTEST_PACE][-20:])
    return float(latest[len(latest) // 2]) if latest else WALKING_PACE


@kernel
def same_key_weight(keys: Array, weights: Array, ends: Array) -> Array:
    """For each row of `keys` and each trip, the weight of its agent's other trips with its key.

    The agents' trips lie end to end. A history is short enough that comparing every pair beats sorting.
    """
    others = np.empty(keys.shape)
    for row in range(len(keys)):
        for agent, end in enumerate(ends):
            start = ends[agent - 1] if agent else 0
            own_keys, own_weights = keys[row, start:end], weights[start:end]
            for trip, key in enumerate(own_keys):
                total = 0.0
                for other in range(len(own_keys)):
                    total += own_weights[other] if own_keys[other] == key else 0.0
                others[row, start + trip] = max(total - own_weights[trip], 0.0)
    return others


def flat_prior(width: int) -> Array:
    """The prior before any trip is known: one trip in ten leads somewhere unlisted, and the places share the rest."""
    return np.append(np.full(width - 1, 0.9 / (width - 1)), 0.1)


def time_similarity(times: Array, t: Array) -> tuple[Array, Array]:
    """How near local times are to `t` on the clock, and whether they fell on the same kind of day."""
    return np.exp(-0.5 * np.square(hours_apart(times, t) / 1.25)), np.where(is_weekend(times) == is_weekend(t), 1, 0.25)


@kernel
def since_last_change(goals: Array, broader: Array) -> Array:
    """For each past trip, the probability that the agent's routine has not changed since.

    A change splits the trips into two runs, each with its own Dirichlet-multinomial likelihood. Once a split is
    certain, the search goes on in the later run.
    """
    size, first, strength = len(goals), 0, 8.0
    weights, splits = np.empty(size), np.empty(size)
    while first < size:
        earlier, later, so_far, after, best = np.zeros(len(broader)), np.zeros(len(broader)), 0.0, 0.0, -np.inf
        for n in range(size - 1, first - 1, -1):
            prior = strength * (broader[goals[n]] + 1 / len(broader)) / 2
            splits[n] = after = after + math.log((later[goals[n]] + prior) / (size - 1 - n + strength))
            later[goals[n]] += 1
        for n in range(first, size):
            splits[n] += so_far + (math.log(CHANGE_RATE) if n > first else 0.0)
            prior, best = strength * (broader[goals[n]] + 1 / len(broader)) / 2, max(best, splits[n])
            so_far += math.log((earlier[goals[n]] + prior) / (n - first + strength))
            earlier[goals[n]] += 1
        total, certain = 0.0, 0
        for n in range(first, size):
            splits[n] = total = total + math.exp(splits[n] - best)
        for n in range(first, size):
            certain += splits[n] < 0.01 * total
            weights[n] = max(splits[n] / total, 1 / max(size, 100))  # an old routine counts for one trip in all
        if certain < 10:
            break
        first += certain
    return weights
