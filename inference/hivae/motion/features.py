"""The motion model's inputs. Training and serving both use this code.

Lengths are shares of the site's size, and speeds are multiples of its mean speed, so the same network suits a hall and
a mall. A trained model lists the names that it takes, and a name never changes its meaning.
"""

from typing import NamedTuple

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.hivae.motion.neighbours import PastTracks
from tomd.inference.hivae.motion.state import HORIZONS, LAGS, SECOND, Motion, lengths
from tomd.inference.site.matching import MapMatcher

LOOK_AHEAD = 4  # edges along the shortest way to a goal, at whose end a walker is taken to aim

_AXES, _LAGS = ("north", "east"), [f"{lag:g}s" for lag in LAGS]
MOTION_CONTEXT = (
    *(f"{what}_{lag}_{axis}" for what in ("velocity", "heading") for lag in _LAGS for axis in _AXES),
    *(f"speed_{lag}" for lag in _LAGS),
    *("turn", "age", "north", "east", "start_north", "start_east"),
)
VOTE_CONTEXT = ("voters_near", "voters_far", "voted_north", "voted_east", "tracks_from_here")
CONTEXT = (*MOTION_CONTEXT, *VOTE_CONTEXT)

PLACE_FEATURES = ("unlisted", "place_north", "place_east", *(f"place_wave_{n}" for n in range(8)))
PLANNING_FEATURES = (
    *("beeline", "beeline_at_start", "approach", "inside", "left", "progress", "aim", "turning_to", "miss"),
    *(f"bearing_{lag}" for lag in _LAGS),
    *("off_course_0.4s", "off_course_1s", "side_0.4s", "side_1s"),
)
VOTE_FEATURES = ("votes_near", "votes_far", "log_votes_near", "log_votes_far", "from_here")
FEATURES = (*PLACE_FEATURES, *PLANNING_FEATURES, *VOTE_FEATURES)


class MotionInputs(NamedTuple):
    """The network's inputs for some moments. The last three are what its paths are mixed from."""

    context: Array  # [moment, CONTEXT]
    evidence: Array  # [moment, goal, FEATURES]
    velocities: Array  # [moment, 4, 2]: over 0.4, 1 and 2 s, and the second of these turned left
    voted: Array  # [moment, horizon, 2]: the neighbours' mean velocity up to each horizon
    toward: Array  # [moment, goal, 3]: the way to the goal at the present speed, and the seconds that it would take


class MotionFeatures:
    """Describes moments on one site, given the tracks that it was trained on."""

    def __init__(self, matcher: MapMatcher, past: PastTracks) -> None:
        self._matcher, self._site, self.past, self._width = matcher, matcher.site, past, matcher.unlisted + 1
        self._aims = _aims(matcher)
        self._radii = np.where(self._site.radii, self._site.radii, matcher.usual_reach)
        # A track whose place is no longer listed, or never was, counts for the disc that it ended in.
        inside = lengths(past.ends[:, 1, None] - self._site.centres) <= self._site.radii
        ended_in = np.where(inside.any(1), inside.argmax(1), matcher.unlisted)
        is_new = ~np.isin([place.id for place in self._site.places], past.goals)
        ended_in = np.where(np.append(is_new, False)[ended_in], ended_in, matcher.unlisted)
        self._goals = np.array([matcher.columns.get(goal, n) for goal, n in zip(past.goals.tolist(), ended_in)], int)
        self._by_origin = np.zeros((self._width, self._width))
        np.add.at(self._by_origin, (self._origins(past.ends[:, 0]), self._goals), 1)

        centres = self._site.centres / past.size
        waves = np.concatenate([centres * 2 * np.pi, centres * 5 * np.pi], 1)
        self._places = np.zeros((self._width, len(PLACE_FEATURES)))
        self._places[:-1, 1:], self._places[-1, 0] = np.hstack([4 * centres, np.sin(waves), np.cos(waves)]), 1

    def extract(
        self, motion: Motion, apart: tuple[Array, Array] | None = None, own: Array | None = None
    ) -> MotionInputs:
        """In training, `apart` is as for `PastTracks.vote`, and `own` is the past track of each moment, or -1."""
        size, usual, count = self.past.size, self.past.speed, len(motion.xy)
        speed, votes = motion.speed, self.past.vote(motion, self._goals, self._width, apart)
        heading = motion.velocity / (speed[..., None] + 0.2 * usual)
        turn, voted = _cross(heading[:, 2], heading[:, 0]), votes.moves / (HORIZONS[:, None] * usual)
        from_here = self._by_origin[self._origins(motion.start)]
        if own is not None:
            from_here[own >= 0, self._goals[own[own >= 0]]] -= 1
        from_here = from_here.clip(0)
        total = from_here.sum(1, keepdims=True)
        context = [
            *((motion.velocity / usual).reshape(count, -1), heading.reshape(count, -1), np.log(speed / usual + 0.1)),
            *(3 * turn, np.log1p(motion.age), 4 * motion.xy / size, 4 * motion.start / size),
            *(np.log(votes.distance + 0.01), voted[:, 4], np.log1p(total)),
        ]
        evidence = np.zeros((count, self._width, len(FEATURES)), np.float32)
        first, last = len(PLACE_FEATURES), -len(VOTE_FEATURES)
        toward = np.zeros((count, self._width, 3), np.float32)
        evidence[..., :first] = self._places
        evidence[:, :-1, first:last], toward[:, :-1] = self._plan(motion, heading, turn)
        shares = votes.shares.swapaxes(1, 2)
        origin = np.log((from_here + 0.3) / (total + 0.3 * self._width))[..., None]
        evidence[..., last:] = np.concatenate([3 * shares, np.log(shares + 0.02), origin], 2)
        recent = motion.velocity[:, :3] / usual
        velocities = np.concatenate([recent, recent[:, SECOND, None, ::-1] * (1, -1)], 1)
        return MotionInputs(
            np.column_stack(context).astype(np.float32),
            evidence,
            velocities.astype(np.float32),
            voted.astype(np.float32),
            toward,
        )

    def _plan(self, motion: Motion, heading: Array, turn: Array) -> tuple[Array, Array]:
        """PLANNING_FEATURES and `toward`, for each place: in a straight line, and along the graph."""
        size, usual, count = self.past.size, self.past.speed, len(motion.xy)
        nodes = self._matcher.nodes(np.vstack([motion.xy, motion.start]))
        left, left_at_start = np.split(self._matcher.distances[nodes, :-1], [count])
        offset = self._site.centres - motion.xy[:, None]
        beeline, at_start = lengths(offset), lengths(self._site.centres - motion.start[:, None])
        straight = offset / (beeline[..., None] + 0.03 * size)
        aim = self._aims[nodes[:count]] - motion.xy[:, None]
        is_clear = left < 1.1 * beeline
        aim = np.where(is_clear[..., None], straight, aim / (lengths(aim)[..., None] + 0.005 * size))
        bearing, side = straight @ heading.swapaxes(1, 2), _cross(straight[:, :, None], heading[:, None, :2])
        walked = lengths(motion.xy - motion.start)[:, None] + 0.05 * size
        scalars = [
            *(np.log(beeline / size + 0.03), np.log(at_start / size + 0.03), (at_start - beeline) / walked),
            *(np.log(beeline / self._radii + 0.3), np.log(left / size + 0.03), (left_at_start - left) / walked),
            (aim * heading[:, None, SECOND]).sum(2),
            *(4 * side[..., 0] * turn[:, None], np.abs(side[..., 1]) * beeline / size),
        ]
        features = np.concatenate([np.stack(scalars, 2), bearing, np.log(1.05 - bearing[..., :2]), side], 2)
        speed = motion.speed[:, SECOND, None]
        seconds = np.maximum(left, beeline) / np.maximum(speed, 0.3 * usual)
        return features, np.concatenate([aim * (speed / usual)[..., None], seconds[..., None]], 2)

    def _origins(self, starts: Array) -> Array:
        """The place that each track began in or beside, or `unlisted`."""
        nearness = lengths(starts[:, None] - self._site.centres) / self._radii
        return np.where(nearness.min(1) < 1.5, nearness.argmin(1), self._matcher.unlisted)


def _cross(a: Array, b: Array) -> Array:
    return np.asarray(a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0])


def _aims(matcher: MapMatcher) -> Array:
    """[node, place, 2]: the point that is `LOOK_AHEAD` edges along the shortest way from the node to the place."""
    site, edges = matcher.site, matcher.site.graph.tocoo()
    aims = np.empty((site.node_count, matcher.unlisted, 2), np.float32)
    for place, left in enumerate(matcher.distances.T[:-1]):
        worst_first = np.argsort(-(edges.data + left[edges.col]))
        following = np.arange(site.node_count)
        following[edges.row[worst_first]] = edges.col[worst_first]
        following[left == 0] = np.flatnonzero(left == 0)
        ahead = following
        for _ in range(LOOK_AHEAD - 1):
            ahead = following[ahead]
        aims[:, place] = site.xy[ahead]
    return aims
