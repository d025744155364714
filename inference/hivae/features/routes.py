"""Route features: which past trips came this way, and where they led.

An agent's own routes are compared by position and heading, so a shortcut that the map lacks counts too. Each stride of
a past route that is near the agent adds to the passes of that trip's goal:

    passes[goal] += weight · max(0, 1 - |along| / spacing) · exp(-½ (beside / SAME_PATH)²) · |cos angle|

`along` and `beside` are the agent's offsets from the middle of the stride, and `angle` is between the stride and the
agent's heading. One whole pass adds about its trip's weight. The population's passes are counts for the nearest node.
Passes become a probability by shrinking toward the habit:

    P(goal | this way) = (passes[goal] + habit[goal]) / (Σ passes + 1)

The tables, with the names of their rows below, are

    passes       [5, goal]                      at one position
    base_rates   [slot, 4, goal]                fixed when the trip begins
    averages     [slot, scale, signal × goal]   int16 moving averages of the ROUTE_SIGNALS

Each step does  average += (1 - keep) · (signal - average),  with `keep` from kinematics.py.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32 as f4

from tomd.inference.arrays import Array
from tomd.inference.kernels import kernel

SAME_PATH = 11.0  # metres to one side
NEAR = 40.0  # metres past which a stride counts for nothing
AVERAGE_UNIT = 3_072.0  # the moving averages are kept in 16 bits, as multiples of one over this

# Whether any own trip to or from the goal passed here; the share of those between here and the goal that did, and its
# log; and how much this spot raises the goal's log-probability, by the agent's own routes and by the population's.
ROUTE_SIGNALS = ("known", "usual", "strayed", "own_way", "crowd_way")
ROUTE_FEATURES = (
    *("own_way", "own_way_from_here", "crowd_way", "own_passes", "passes_from_here", "passes_back"),
    "passes_back_to_here",
    *(f"{name}_{scale}" for scale in ("short", "middle", "long") for name in ROUTE_SIGNALS),
)
ROUTE_LOGS = (slice(0, 7),)  # the features that `advance` leaves to be logged
ROUTE_CONTEXT = ("own_passes", "own_passes_from_here", "crowd_passes")

# The rows of `passes`. A trip the other way counts for the goal that it came from.
OWN, FROM_HERE, BACK, BACK_TO_HERE, POPULATION = range(5)
# The rows of `base_rates`: the agent's and the population's habit, and the stored routes from here to a goal and back.
HABIT, POPULATION_HABIT, FORTH, BACKWARD = range(4)


class PackedHistories(NamedTuple):
    """Several agents' past trips, concatenated so that a kernel can read them."""

    trips: Array  # [trip] of PAST_TRIP
    trip_weights: Array  # [trip] of TRIP_WEIGHTS
    strides: Array  # [stride, 2]
    trip_ends: Array  # [agent]
    stride_ends: Array
    corner: Array  # millionths of a degree at which metres start
    metres: Array  # in a millionth of a degree, north and east
    spacing: float


@kernel
def advance(
    averages: Array,
    base_rates: Array,
    motions: Array,
    slots: Array,
    ends: Array,
    moves: Array,
    xy: Array,
    nodes: Array,
    histories: PackedHistories,
    by_node: Array,
    features: Array,
    first: int,
) -> Array:
    """Updates each trip with its new steps, then writes ROUTE_FEATURES into `features` from row `first` on.

    Returns ROUTE_CONTEXT, before its logarithm is taken.
    """
    width = base_rates.shape[2]
    passes, signals = np.empty((5, width), f4), np.empty((len(ROUTE_SIGNALS), width), f4)
    totals = np.empty((len(slots), 3), f4)
    for trip, slot in enumerate(slots):
        steps, rates, own = range(ends[trip - 1] if trip else 0, ends[trip]), base_rates[slot], motions[slot]
        for step in steps:
            count_passing(histories, trip, xy[step, 0], xy[step, 1], moves[step].heading, by_node[nodes[step]], passes)
            _step_signals(passes, rates, signals)
            _update_averages(averages[slot], signals, moves[step].keep)
        if not len(steps):
            count_passing(histories, trip, own.xy[0] * 1.0, own.xy[1] * 1.0, own.heading, by_node[own.node], passes)
        _describe(passes, rates, averages[slot], features[trip, first:], totals[trip])
    return totals


@kernel
def count_passing(
    histories: PackedHistories, agent: int, y: float, x: float, heading: Array, population: Array, passes: Array
) -> None:
    """Fills in `passes` for one agent, `y` metres north and `x` east."""
    for goal in range(len(population)):
        passes[OWN, goal] = passes[FROM_HERE, goal] = passes[BACK, goal] = passes[BACK_TO_HERE, goal] = 0
        passes[POPULATION, goal] = population[goal]
    strides, end = histories.strides, histories.stride_ends[agent - 1] if agent else 0
    for n in range(histories.trip_ends[agent - 1] if agent else 0, histories.trip_ends[agent]):
        trip, weights = histories.trips[n], histories.trip_weights[n]
        end += trip.strides
        # The agent is placed in the trip's own units, in which the route is whole numbers.
        tall, wide = trip.unit * histories.metres[0], trip.unit * histories.metres[1]
        north = (y - (trip.start[0] - histories.corner[0]) * histories.metres[0]) / tall
        east = (x - (trip.start[1] - histories.corner[1]) * histories.metres[1]) / wide
        south, top, west, side = (
            int(north - NEAR / tall),
            int(north + NEAR / tall),
            int(east - NEAR / wide),
            int(east + NEAR / wide),
        )
        if top < trip.low[0] or south > trip.high[0] or side < trip.low[1] or west > trip.high[1]:
            continue
        at_north = at_east = 0
        for stride in range(np.uint64(end - trip.strides), np.uint64(end)):
            at_north, at_east = at_north + strides[stride, 0], at_east + strides[stride, 1]
            if (np.uint64(at_north - south) <= np.uint64(top - south)) & (
                np.uint64(at_east - west) <= np.uint64(side - west)
            ):
                up, right = strides[stride, 0] * tall, strides[stride, 1] * wide
                dy, dx = (at_north - north) * tall - up / 2, (at_east - east) * wide - right / 2
                length = math.sqrt(up * up + right * right) + 1e-3
                # The triangle along a route sums to one over its evenly spaced strides.
                along = 1 - abs(dy * up + dx * right) / length / histories.spacing
                if along > 0:
                    agreement = (heading[0] * up + heading[1] * right) / length
                    beside = math.exp(-0.5 * ((dy * right - dx * up) / length / SAME_PATH) ** 2)
                    back, passing = int(agreement < 0), along * beside * abs(agreement) / 255
                    passes[OWN + 2 * back, weights.goal[back]] += passing * weights.weight
                    passes[FROM_HERE + 2 * back, weights.goal[back]] += passing * weights.from_here[back]


@kernel
def _step_signals(passes: Array, rates: Array, signals: Array) -> None:
    """Fills in `signals`, [ROUTE_SIGNALS, goal], from the passes at one step."""
    for goal in range(passes.shape[1]):
        # Trips the other way vouch for a route too, until there are enough this way to go by.
        credit = f4(2) / (f4(2) + rates[FORTH, goal])
        came = passes[FROM_HERE, goal] + credit * passes[BACK_TO_HERE, goal]
        went = rates[FORTH, goal] + credit * rates[BACKWARD, goal]
        signals[0, goal] = min(passes[OWN, goal] + passes[BACK, goal], f4(1))
        signals[1, goal], signals[2, goal] = came / (went + f4(0.5)), (came + f4(0.1)) / (went + f4(0.1))
    for goal in range(passes.shape[1]):
        signals[2, goal] = f4(0) if signals[2, goal] == 1 else math.log(signals[2, goal])
    # log(P(goal | this way) / P(goal)), with the counts shrunk toward P(goal) by one trip.
    for row, counts, habit in ((3, OWN, HABIT), (4, POPULATION, POPULATION_HABIT)):
        unseen = -math.log1p(_total(passes, counts))
        for goal in range(passes.shape[1]):
            count = passes[counts, goal]
            signals[row, goal] = unseen + math.log(f4(1) + count / rates[habit, goal]) if count else unseen


@kernel
def _update_averages(averages: Array, signals: Array, keep: Array) -> None:
    """Moves one trip's `averages`, [scale, signal × goal], toward the signals of its latest step."""
    flat = signals.ravel()
    for scale in range(len(keep)):
        share = f4(1) - keep[scale]
        for n in range(len(flat)):
            target = min(max(flat[n] * f4(AVERAGE_UNIT), f4(-32_000)), f4(32_000))
            averages[scale, n] = np.int32(np.rint(averages[scale, n] + share * (target - f4(averages[scale, n]))))


@kernel
def _describe(passes: Array, rates: Array, averages: Array, out: Array, totals: Array) -> None:
    totals[0], totals[1], totals[2] = _total(passes, OWN), _total(passes, FROM_HERE), _total(passes, POPULATION)
    own, from_here, population = totals[0] + f4(1), totals[1] + f4(1), totals[2] + f4(1)
    for goal in range(passes.shape[1]):
        out[0, goal] = share = (passes[OWN, goal] + rates[HABIT, goal]) / own
        out[1, goal] = (passes[FROM_HERE, goal] + share) / from_here
        out[2, goal] = (passes[POPULATION, goal] + rates[POPULATION_HABIT, goal]) / population
    counts, sums, rest = passes.ravel(), averages.ravel(), out[3:].ravel()
    first = POPULATION * passes.shape[1]
    for n in range(first):
        rest[n] = counts[n] + f4(0.2)
    rest = rest[first:]
    for n in range(len(sums)):
        rest[n] = f4(sums[n]) / f4(AVERAGE_UNIT)


@kernel
def _total(passes: Array, row: int) -> float:
    total = f4(0)
    for goal in range(passes.shape[1]):
        total += passes[row, goal]
    return float(total)
