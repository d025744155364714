"""Inverse planning features: how efficiently the path so far leads to each goal.

A step's gain toward a goal is the fall in the distance left to walk. With `keep` from kinematics.py, each step does

    gain      = left before - left after
    GAINS[s]  = keep[s] · GAINS[s] + gain                  for each of the three scales s
    BELIEF   ∝= exp(gain / DETOUR_SCALE)                   a Boltzmann-rational walker

A step from one node to another is a choice of turning, so its likelihood is also normalised over the turnings, and
lowered by `WRONG_WAY` if it leads away. A little probability is then added to every goal, since the agent may change
its mind. `progress` is a goal's gain for each metre walked, and `regret` is how far it is below the best goal's gain.

`plans` is float32 [slot, row, goal]. Its rows are in metres, except for BELIEF:

    START, LEFT, CLOSEST   the distance to the goal at the start, now, and at its least so far
    RETREAT                the fading sum of the steps that led away from the goal
    BELIEF                 the posterior from the path alone, scaled so that its largest is about 1
    GAINS to GAINS + 2     the fading sums of gains, over the short, middle and long scales
"""

import math

import numpy as np
from numpy import float32 as f4

from tomd.inference.arrays import Array
from tomd.inference.kernels import kernel

DETOUR_SCALE = 25.0  # metres of detour that make a turning e times rarer
GOAL_CHANGE_DISTANCE = 20_000.0  # metres between changes of mind
WRONG_WAY = 6.0  # log-odds against a turning that leads away from the goal

PLANNING_FEATURES = (
    *("left", "left_at_start", "beeline", "bearing", "passed_by", "retreat", "choice"),
    *("progress", "progress_short", "progress_middle", "progress_long"),
    *("regret", "regret_short", "regret_middle", "regret_long", "regret_metres"),
)
PLANNING_LOGS = (slice(0, 3), slice(4, 7), slice(11, 15))  # the features that `describe` leaves to be logged

START, LEFT, CLOSEST, RETREAT, BELIEF, GAINS, PLAN_ROWS = 0, 1, 2, 3, 4, 5, 8

Graph = tuple[Array, Array, Array, Array]  # the rows, columns and metres of a sparse matrix; then [node, goal] metres


def begin(left: Array) -> Array:
    """The plans of new trips, from their distances to each goal, [trip, goal]."""
    plans = np.zeros((len(left), PLAN_ROWS, left.shape[1]), f4)
    plans[:, START] = plans[:, LEFT] = plans[:, CLOSEST] = left
    plans[:, BELIEF] = 1
    return plans


@kernel
def advance(plans: Array, slots: Array, ends: Array, moves: Array, left: Array, graph: Graph) -> None:
    """Updates each trip's plan with its new steps. `left` is [step, goal], and `ends` is as in kinematics.py."""
    goals = range(left.shape[1])
    likelihood = np.empty(left.shape[1], f4)
    for trip, slot in enumerate(slots):
        for step in range(ends[trip - 1] if trip else 0, ends[trip]):
            move, plan = moves[step], plans[slot]
            short, middle, long = move.keep[0], move.keep[1], move.keep[2]
            best = f4(-np.inf)
            for goal in goals:
                gain = plan[LEFT, goal] - left[step, goal]
                plan[GAINS, goal] = short * plan[GAINS, goal] + gain
                plan[GAINS + 1, goal] = middle * plan[GAINS + 1, goal] + gain
                plan[GAINS + 2, goal] = long * plan[GAINS + 2, goal] + gain
                plan[RETREAT, goal] = long * plan[RETREAT, goal] - min(gain, f4(0))
                plan[LEFT, goal], plan[CLOSEST, goal] = left[step, goal], min(plan[CLOSEST, goal], left[step, goal])
                likelihood[goal] = gain / f4(DETOUR_SCALE)
                if move.turning >= 0:
                    likelihood[goal] -= _log_normaliser(graph, move.turning, goal) + WRONG_WAY * (gain < 0)
                best = max(best, likelihood[goal])
            most = f4(0)
            for goal in goals:
                plan[BELIEF, goal] *= math.exp(max(likelihood[goal] - best, f4(-30)))
                most = max(most, plan[BELIEF, goal])
            switch_chance = f4((move.stride + 1) / (10 * GOAL_CHANGE_DISTANCE))
            for goal in goals:
                plan[BELIEF, goal] = plan[BELIEF, goal] / most + switch_chance


@kernel
def _log_normaliser(graph: Graph, node: int, goal: int) -> float:
    """log Σ exp(-detour / DETOUR_SCALE) over the turnings that lead closer to the goal.

    A turning says more about a goal when it was the only good way there.
    """
    rows, columns, metres, left = graph
    total = 0.0
    for edge in range(rows[node], rows[node + 1]):
        gain = left[node, goal] - left[columns[edge], goal]
        if gain > 0:
            total += math.exp((gain - metres[edge]) / DETOUR_SCALE)
    return math.log(max(total, 1.0))


@kernel
def describe(plans: Array, motions: Array, slots: Array, centres: Array, features: Array) -> tuple[Array, Array]:
    """Writes PLANNING_FEATURES into the last rows of `features`, which is [trip, feature, goal].

    Returns, in metres, the most that each trip has lately gained toward any goal, and how far its nearest place is.
    """
    width, gained, nearest = plans.shape[2], np.empty(len(slots), f4), np.full(len(slots), np.inf, f4)
    for trip, slot in enumerate(slots):
        plan, own, out = plans[slot], motions[slot], features[trip, -len(PLANNING_FEATURES) :]
        ahead, aside = own.drift[0, 0] + own.drift[1, 0] / 4, own.drift[0, 1] + own.drift[1, 1] / 4
        length, y, x = math.hypot(ahead, aside) + 1e-3, own.xy[0], own.xy[1]
        ahead, aside = f4(ahead / length), f4(aside / length)
        for goal in range(width):
            north, east = centres[0, goal] - y, centres[1, goal] - x
            direct = math.sqrt(north * north + east * east)
            out[2, goal], out[3, goal] = (direct + f4(20), (north * f4(ahead) + east * f4(aside)) / (direct + f4(10)))
        for goal in range(width):
            out[0, goal], out[1, goal] = plan[LEFT, goal] + f4(20), plan[START, goal] + f4(20)
            out[4, goal] = plan[LEFT, goal] - plan[CLOSEST, goal] + f4(2)
            out[5, goal], out[6, goal] = plan[RETREAT, goal] + f4(0.5), plan[BELIEF, goal]
        for scale in range(4):
            metres, best = f4((own.metres[scale - 1] if scale else own.walked) + 5), f4(-np.inf)
            for goal in range(width):
                gain = plan[GAINS + scale - 1, goal] if scale else plan[START, goal] - plan[LEFT, goal]
                out[11 + scale, goal], best = gain, max(best, gain)
            for goal in range(width):
                gain = out[11 + scale, goal]
                out[7 + scale, goal], out[11 + scale, goal] = (
                    min(max(gain / metres, f4(-2)), f4(2)),
                    best - gain + f4(1),
                )
            gained[trip] = best
        for goal in range(width):
            out[15, goal] = min(out[11, goal] - f4(1), f4(300))
        for goal in range(width - 1):
            nearest[trip] = min(nearest[trip], plan[LEFT, goal])
    return gained, nearest
