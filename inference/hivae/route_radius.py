"""The radius that holds an agent 90% of the time, around a waypoint on its routes.

    radius = Σ weight · cause

Each cause of a miss is a distance that is measured on the trip itself, so the radius follows the agent's speed and the
sender's noise. The weights come from a quantile regression of the log of the miss, on simulated people.
"""

from collections.abc import Iterator

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.hivae.route_following import LAG, OWN, SPREAD, WALKED

LEAST = 0.3  # site metres
RESTART = 20.0  # seconds by which the end of a short pause may be misjudged
CORNER = 20.0  # site metres
BLOCK = 100.0  # site metres: about how far apart two ways to one goal get
# A column for each of the `causes`. The first row is for the best guess, and the second for a goal's path.
WEIGHTS = np.array(
    [[1.21, 0.0, 0.0, 0.0, 0.29, 0.91, 1.95, 0.38, 3.54], [1.08, 0.19, 1.06, 0.18, 0.03, 0.82, 2.26, 0.0, 1.64]]
)


def radii(paths: Array, gaits: Array, elsewhere: Array, seconds: Array) -> Array:
    """[trip, path, horizon]. `paths` is from `follow`, and `elsewhere`, [trip], is the chance of any other goal."""
    weights = WEIGHTS[np.minimum(np.arange(paths.shape[1]), 1)].T[..., None]
    return np.asarray(LEAST + sum(map(np.multiply, weights, causes(paths, gaits, elsewhere, seconds))))


def causes(paths: Array, gaits: Array, elsewhere: Array, seconds: Array) -> Iterator[Array]:
    """Yields each cause of a miss in site metres, in a shape that broadcasts to [trip, path, horizon]."""
    pace, evidence, stalled, standing, jitter, interval = (
        gaits[name][:, None, None] for name in ("pace", "evidence", "stalled", "standing", "jitter", "interval")
    )
    walked, lag, unknown = paths[..., WALKED], paths[..., LAG], 1 - paths[..., OWN]
    yield paths[..., SPREAD]  # the routes disagree
    yield lag * np.sqrt(BLOCK / (BLOCK / 10 + evidence))  # the pace is off, the more so while little is known
    yield unknown * np.minimum(lag, BLOCK)  # the agent takes a way of its own
    yield np.minimum(walked, CORNER)  # it cuts a corner, or stops beside the door
    yield np.sqrt(elsewhere[:, None, None]) * walked  # the goal is none of these
    yield stalled * pace * np.minimum(seconds, np.maximum(standing, RESTART))  # the pause is shorter or longer
    yield jitter * seconds / (seconds + interval + 1)  # the next fix has another error
    yield walked  # the posterior is wrong
    moves = paths[..., :2] - gaits["xy"][:, None, None]
    metres, heading = np.hypot(moves[..., 0], moves[..., 1]), gaits["heading"][:, None, None]
    backward = np.maximum(-(moves[..., 0] * heading[..., 0] + moves[..., 1] * heading[..., 1]), 0)
    yield backward * CORNER / np.maximum(metres, CORNER)  # the route turns back, so the map may lack the agent's way
