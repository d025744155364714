"""Kinematic features: an agent's speed, heading and pace. They are the same for every goal.

Each is made from sums that fade with the distance walked. For a step of `stride` metres, and each of the `SCALES`,

    keep = exp(-stride / scale)
    sum  = keep · sum + this step's metres, seconds or displacement

Velocity is the summed displacement, `drift`, over the summed seconds. Fading lets old evidence go, which is how a
change of mind is followed.

`motions` is [slot] of `MOTION`, and holds each trip's last position and its sums. `moves` is [step] of `MOVE`, and
hands each step's `keep` to the inverse planning and route kernels, which fade their sums by the same factors.
"""

import math

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.kernels import kernel

SCALES = (15.0, 60.0, 300.0)  # metres over which the short, middle and long sums fade
PAUSE_SPEED = 0.4  # metres a second; anything slower is a pause, and does not lower the pace
MAX_SPEED = 40.0  # metres a second; a burst of untimed events, which says nothing of speed
PACE_PRIOR_SECONDS = 8.0  # seconds of this trip that count as much as the pace of past ones

MOTION_CONTEXT = (
    *("walked", "from_start", "stride", "interval", "accuracy", "off_path", "pace", "speed", "nearest_place"),
    *(f"velocity_{axis}_{scale}" for scale in ("short", "middle") for axis in ("north", "east")),
)
MOTION = np.dtype(
    [
        ("t", "f8"),
        *((name, "f4") for name in ("accuracy", "off_path", "walked", "stride", "interval", "usual_pace")),
        ("node", "i4"),
        *((name, "f4", 2) for name in ("xy", "origin", "heading")),
        *((name, "f4", len(SCALES)) for name in ("metres", "seconds", "moving_seconds")),
        ("drift", "f4", (len(SCALES), 2)),
    ],
    align=True,
)
# `turning` is the node that was left, if the step is a visit to another. Only visits show single turnings.
MOVE = np.dtype([("stride", "f4"), ("keep", "f4", len(SCALES)), ("heading", "f4", 2), ("turning", "i4")])


@kernel
def advance(
    motions: Array, slots: Array, ends: Array, t: Array, xy: Array, accuracy: Array, node: Array, off_path: Array
) -> Array:
    """Updates each trip's motion with its new steps, and returns their moves.

    The steps of all trips lie end to end. Trip n has those from `ends[n - 1]` up to `ends[n]`.
    """
    moves = np.empty(len(t), MOVE)
    for trip, slot in enumerate(slots):
        own = motions[slot]
        for step in range(ends[trip - 1] if trip else 0, ends[trip]):
            move = moves[step]
            north, east = np.float32(xy[step, 0]) - own.xy[0], np.float32(xy[step, 1]) - own.xy[1]
            stride, interval = math.hypot(north, east), t[step] - own.t
            if stride > MAX_SPEED * interval:
                interval = stride / own.usual_pace
            for n, scale in enumerate(SCALES):
                move.keep[n] = keep = math.exp(-stride / scale)
                own.metres[n] = keep * own.metres[n] + stride
                own.seconds[n] = keep * own.seconds[n] + interval
                own.moving_seconds[n] = keep * own.moving_seconds[n] + min(interval, stride / PAUSE_SPEED)
                own.drift[n, 0] = keep * own.drift[n, 0] + north
                own.drift[n, 1] = keep * own.drift[n, 1] + east
            length = math.hypot(own.drift[0, 0], own.drift[0, 1]) + 1e-3
            for axis in range(2):
                own.xy[axis] = xy[step, axis]
                own.heading[axis] = move.heading[axis] = own.drift[0, axis] / length
            move.stride, move.turning = stride, own.node if accuracy[step] == 0 and stride > 0 else -1
            own.walked, own.stride, own.interval = own.walked + stride, stride, interval
            own.t, own.accuracy, own.node, own.off_path = t[step], accuracy[step], node[step], off_path[step]
    return moves


@kernel
def describe(motions: Array, slots: Array, gained: Array, nearest: Array, context: Array) -> Array:
    """Writes MOTION_CONTEXT into the last columns of `context`, and returns each trip's pace.

    The pace is the metres a second toward the goal that has lately `gained` most. Early in a trip it leans on the pace
    of past trips.
    """
    paces, first = np.empty(len(slots), np.float32), context.shape[1] - len(MOTION_CONTEXT)
    for trip, slot in enumerate(slots):
        own = motions[slot]
        metres = max(gained[trip], math.hypot(own.drift[2, 0], own.drift[2, 1]))
        paces[trip] = min(
            max((metres + PACE_PRIOR_SECONDS * own.usual_pace) / (own.moving_seconds[2] + PACE_PRIOR_SECONDS), 0.3),
            30.0,
        )
        from_start = math.hypot(own.xy[0] - own.origin[0], own.xy[1] - own.origin[1])
        speed = math.hypot(own.drift[0, 0], own.drift[0, 1]) / (own.seconds[0] + 1.0)
        amounts = (
            own.walked / 20.0,
            from_start / 20.0,
            own.stride * 1.0,
            own.interval * 1.0,
            own.accuracy * 1.0,
            own.off_path * 1.0,
            paces[trip] * 1.0,
            speed,
            nearest[trip] / 20.0,
        )
        for n, amount in enumerate(amounts):
            context[trip, first + n] = math.log1p(amount)
        for n in range(4):
            velocity = own.drift[n // 2, n % 2] / (own.seconds[n // 2] + 1)
            context[trip, first + len(amounts) + n] = min(max(velocity, -10.0), 10.0)
    return paces
