"""The planner's evidence: how well the path so far serves each goal.

A step's gain toward a goal is the fall in the distance left to walk. The belief is inverse planning with a logit choice
of turnings, P(step | goal) ∝ exp(gain / SLACK), and a small chance of a new goal at each step.
"""

import math

import numpy as np
from numpy import float32 as f4

from tomd.inference.arrays import Array
from tomd.inference.hivae.features.kernels import kernel

SLACK = 25.0  # metres of detour that make a turning e times rarer
SECOND_THOUGHTS = 20_000.0  # metres between changes of mind
WRONG_WAY = 6.0  # log-odds against a turning that leads away from the goal

PLANNER_FEATURES = (
    *("left", "left_at_start", "beeline", "bearing", "passed_by", "retreat", "choice"),
    *("progress", "progress_short", "progress_middle", "progress_long"),
    *("regret", "regret_short", "regret_middle", "regret_long", "regret_metres"),
)
PLANNER_LOGS = (slice(0, 3), slice(4, 7), slice(11, 15))  # the features that `describe` leaves to be logged

# A plan is [row, goal]. Its gains are over the whole trip, and then fading over each of the three scales.
START, LEFT, CLOSEST, RETREAT, BELIEF, GAINS, PLAN_ROWS = 0, 1, 2, 3, 4, 5, 8

Graph = tuple[Array, Array, Array, Array]  # the rows, columns and metres of a sparse matrix; then [node, goal] metres


def begin(left: Array) -> Array:
    plans = np.zeros((len(left), PLAN_ROWS, left.shape[1]), f4)
    plans[:, START] = plans[:, LEFT] = plans[:, CLOSEST] = left
    plans[:, BELIEF] = 1
    return plans


@kernel
def advance(plans: Array, slots: Array, ends: Array, moves: Array, left: Array, graph: Graph) -> None:
    """`left` is [step, goal]."""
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
                likelihood[goal] = gain / f4(SLACK)
                if move.turning >= 0:
                    likelihood[goal] -= _choices(graph, move.turning, goal) + WRONG_WAY * (gain < 0)
                best = max(best, likelihood[goal])
            most = f4(0)
            for goal in goals:
                plan[BELIEF, goal] *= math.exp(max(likelihood[goal] - best, f4(-30)))
                most = max(most, plan[BELIEF, goal])
            afresh = f4((move.stride + 1) / (10 * SECOND_THOUGHTS))
            for goal in goals:
                plan[BELIEF, goal] = plan[BELIEF, goal] / most + afresh


@kernel
def _choices(graph: Graph, node: int, goal: int) -> float:
    """log Σ exp(-detour / SLACK) over the turnings that lead closer. A turning says more when it was the only way."""
    rows, columns, metres, left = graph
    total = 0.0
    for edge in range(rows[node], rows[node + 1]):
        gain = left[node, goal] - left[columns[edge], goal]
        if gain > 0:
            total += math.exp((gain - metres[edge]) / SLACK)
    return math.log(max(total, 1.0))


@kernel
def describe(plans: Array, motions: Array, slots: Array, centres: Array, features: Array) -> tuple[Array, Array]:
    """Writes PLANNER_FEATURES as the end of each trip's `features`. Returns, in metres, the most that each trip has
    lately gained toward any goal, and how far its nearest place is."""
    width, gained, nearest = plans.shape[2], np.empty(len(slots), f4), np.full(len(slots), np.inf, f4)
    for trip, slot in enumerate(slots):
        plan, own, out = plans[slot], motions[slot], features[trip, -len(PLANNER_FEATURES) :]
        ahead, aside = own.drift[0, 0] + own.drift[1, 0] / 4, own.drift[0, 1] + own.drift[1, 1] / 4
        length, y, x = math.hypot(ahead, aside) + 1e-3, own.xy[0], own.xy[1]
        ahead, aside = f4(ahead / length), f4(aside / length)
        for goal in range(width):
            north, east = centres[0, goal] - y, centres[1, goal] - x
            beeline = math.sqrt(north * north + east * east)
            out[2, goal], out[3, goal] = beeline + f4(20), (north * f4(ahead) + east * f4(aside)) / (beeline + f4(10))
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
