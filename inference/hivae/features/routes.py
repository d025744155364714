"""The evidence of past routes: which of an agent's trips came this way, which of the crowd's, and where they led.

An agent's routes are compared by position and heading, not by graph node, so a shortcut that the map lacks counts too.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32 as f4

from tomd.inference.arrays import Array
from tomd.inference.hivae.features.kernels import kernel

SAME_PATH = 11.0  # metres to one side
NEAR = 40.0  # metres past which a stride counts for nothing
TRAIL_UNIT = 3_072.0  # trails are kept in 16 bits, as multiples of one over this

TRAILS = ("known", "usual", "strayed", "own_way", "crowd_way")
ROUTE_FEATURES = (
    *("own_way", "own_way_from_here", "crowd_way", "own_passes", "passes_from_here", "passes_back"),
    "passes_back_to_here",
    *(f"{name}_{scale}" for scale in ("short", "middle", "long") for name in TRAILS),
)
ROUTE_LOGS = (slice(0, 7),)  # the features that `follow` leaves to be logged
ROUTE_CONTEXT = ("own_passes", "own_passes_from_here", "crowd_passes")

# The rows of `passes`. A trip the other way counts for the goal that it came from.
OWN, FROM_HERE, BACK, BACK_TO_HERE, CROWD = range(5)
# The rows of `usual`: the agent's habit and the crowd's, and how many kept routes lead from here to a goal and back.
HABIT, CROWD_HABIT, FORTH, BACKWARD = range(4)


class Pasts(NamedTuple):
    """Several agents' past trips, end to end."""

    trips: Array  # memory's PAST_TRIP
    ways: Array  # habits' WAY, one for each
    strides: Array  # [stride, 2]
    trip_ends: Array  # [agent]
    stride_ends: Array
    corner: Array  # millionths of a degree at which metres start
    metres: Array  # in a millionth of a degree, north and east
    spacing: float


@kernel
def follow(
    trails: Array,
    usuals: Array,
    motions: Array,
    slots: Array,
    ends: Array,
    moves: Array,
    xy: Array,
    crowds: Array,
    pasts: Pasts,
    by_node: Array,
    features: Array,
    first: int,
) -> Array:
    """Takes the steps, then writes ROUTE_FEATURES from row `first` on. Returns ROUTE_CONTEXT, yet to be logged."""
    width = usuals.shape[2]
    passes, now = np.empty((5, width), f4), np.empty((len(TRAILS), width), f4)
    totals = np.empty((len(slots), 3), f4)
    for trip, slot in enumerate(slots):
        steps, usual, own = range(ends[trip - 1] if trip else 0, ends[trip]), usuals[slot], motions[slot]
        for step in steps:
            count_passing(pasts, trip, xy[step, 0], xy[step, 1], moves[step].heading, by_node[crowds[step]], passes)
            _look(passes, usual, now)
            _fade(trails[slot], now, moves[step].keep)
        if not len(steps):
            count_passing(pasts, trip, own.xy[0] * 1.0, own.xy[1] * 1.0, own.heading, by_node[own.node], passes)
        _describe(passes, usual, trails[slot], features[trip, first:], totals[trip])
    return totals


@kernel
def count_passing(pasts: Pasts, agent: int, y: float, x: float, heading: Array, crowd: Array, passes: Array) -> None:
    """Fills in `passes` for one agent, `y` metres north and `x` east."""
    for goal in range(len(crowd)):
        passes[OWN, goal] = passes[FROM_HERE, goal] = passes[BACK, goal] = passes[BACK_TO_HERE, goal] = 0
        passes[CROWD, goal] = crowd[goal]
    strides, end = pasts.strides, pasts.stride_ends[agent - 1] if agent else 0
    for n in range(pasts.trip_ends[agent - 1] if agent else 0, pasts.trip_ends[agent]):
        trip, way = pasts.trips[n], pasts.ways[n]
        end += trip.strides
        # The agent is placed in the trip's own units, in which the route is whole numbers.
        tall, wide = trip.unit * pasts.metres[0], trip.unit * pasts.metres[1]
        north = (y - (trip.start[0] - pasts.corner[0]) * pasts.metres[0]) / tall
        east = (x - (trip.start[1] - pasts.corner[1]) * pasts.metres[1]) / wide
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
                along = 1 - abs(dy * up + dx * right) / length / pasts.spacing
                if along > 0:
                    agreement = (heading[0] * up + heading[1] * right) / length
                    beside = math.exp(-0.5 * ((dy * right - dx * up) / length / SAME_PATH) ** 2)
                    back, passing = int(agreement < 0), along * beside * abs(agreement) / 255
                    passes[OWN + 2 * back, way.goal[back]] += passing * way.weight
                    passes[FROM_HERE + 2 * back, way.goal[back]] += passing * way.from_here[back]


@kernel
def _look(passes: Array, usual: Array, now: Array) -> None:
    """The TRAILS at one step."""
    for goal in range(passes.shape[1]):
        # Trips the other way vouch for a route too, until there are enough this way to go by.
        credit = f4(2) / (f4(2) + usual[FORTH, goal])
        came = passes[FROM_HERE, goal] + credit * passes[BACK_TO_HERE, goal]
        went = usual[FORTH, goal] + credit * usual[BACKWARD, goal]
        now[0, goal] = min(passes[OWN, goal] + passes[BACK, goal], f4(1))
        now[1, goal], now[2, goal] = came / (went + f4(0.5)), (came + f4(0.1)) / (went + f4(0.1))
    for goal in range(passes.shape[1]):
        now[2, goal] = f4(0) if now[2, goal] == 1 else math.log(now[2, goal])
    # log(P(goal | this way) / P(goal)), with the counts shrunk toward P(goal) by one trip.
    for row, counts, habit in ((3, OWN, HABIT), (4, CROWD, CROWD_HABIT)):
        unseen = -math.log1p(_total(passes, counts))
        for goal in range(passes.shape[1]):
            count = passes[counts, goal]
            now[row, goal] = unseen + math.log(f4(1) + count / usual[habit, goal]) if count else unseen


@kernel
def _fade(trails: Array, now: Array, keep: Array) -> None:
    """`trails` is [scale, trail × goal]."""
    flat = now.ravel()
    for scale in range(len(keep)):
        share = f4(1) - keep[scale]
        for n in range(len(flat)):
            target = min(max(flat[n] * f4(TRAIL_UNIT), f4(-32_000)), f4(32_000))
            trails[scale, n] = np.int32(np.rint(trails[scale, n] + share * (target - f4(trails[scale, n]))))


@kernel
def _describe(passes: Array, usual: Array, trails: Array, out: Array, totals: Array) -> None:
    totals[0], totals[1], totals[2] = _total(passes, OWN), _total(passes, FROM_HERE), _total(passes, CROWD)
    own, from_here, crowd = totals[0] + f4(1), totals[1] + f4(1), totals[2] + f4(1)
    for goal in range(passes.shape[1]):
        out[0, goal] = way = (passes[OWN, goal] + usual[HABIT, goal]) / own
        out[1, goal] = (passes[FROM_HERE, goal] + way) / from_here
        out[2, goal] = (passes[CROWD, goal] + usual[CROWD_HABIT, goal]) / crowd
    counts, sums, rest = passes.ravel(), trails.ravel(), out[3:].ravel()
    first = CROWD * passes.shape[1]
    for n in range(first):
        rest[n] = counts[n] + f4(0.2)
    rest = rest[first:]
    for n in range(len(sums)):
        rest[n] = f4(sums[n]) / f4(TRAIL_UNIT)


@kernel
def _total(passes: Array, row: int) -> float:
    total = f4(0)
    for goal in range(passes.shape[1]):
        total += passes[row, goal]
    return float(total)
