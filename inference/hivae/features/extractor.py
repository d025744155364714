"""The evidence for each goal, kept up to date as trips go on. Training, evaluation and serving all use this.

There are three kinds: habits, fixed when the trip begins; past routes; and the planner's. The context says how the
agent is moving, and tells the model how far to trust each kind.

A trip's state is one row, its slot, of each table, so a step costs the same however long the trip.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.hivae.features import inverse_planning, kinematics, routes
from tomd.inference.hivae.features.habits import (
    CROWD_CONTEXT,
    CROWD_FEATURES,
    HABIT_CONTEXT,
    HABIT_FEATURES,
    WAY,
    recall,
)
from tomd.inference.hivae.features.population_prior import PopulationPrior
from tomd.inference.site.matching import MapMatcher
from tomd.inference.site.steps import Step, Track
from tomd.inference.tracking.history import MICRO, PAST_TRIP, ROUTE_SPACING, TripHistory

FEATURES = ("unlisted", *CROWD_FEATURES, *HABIT_FEATURES, *routes.ROUTE_FEATURES, *inverse_planning.PLANNER_FEATURES)
CONTEXT = (*CROWD_CONTEXT, *HABIT_CONTEXT, *routes.ROUTE_CONTEXT, *kinematics.MOTION_CONTEXT)
PERSONAL = frozenset(
    name
    for name in (*HABIT_FEATURES, *HABIT_CONTEXT, *routes.ROUTE_FEATURES, *routes.ROUTE_CONTEXT)
    if "crowd" not in name
)

_HABIT_UNIT = 1_024  # habits are kept in 16 bits, as multiples of one over this
_ROUTES, _PLANNER = FEATURES.index(routes.ROUTE_FEATURES[0]), FEATURES.index(inverse_planning.PLANNER_FEATURES[0])
_PASSES = CONTEXT.index(routes.ROUTE_CONTEXT[0])


class Past(NamedTuple):
    """What an open trip needs of its agent's earlier ones, beside its slot."""

    memory: TripHistory
    ways: bytes


class Reading(NamedTuple):
    features: Array  # [trip, FEATURES, goal]
    context: Array  # [trip, CONTEXT]
    eta: Array  # [trip, goal]: seconds
    nodes: Array  # [step]


class FeatureExtractor:
    def __init__(self, matcher: MapMatcher, prior: PopulationPrior) -> None:
        self.matcher, self.prior = matcher, prior
        self.width = width = matcher.unlisted + 1
        site, graph = matcher.site, matcher.site.graph
        centres = site.projection.to_metres(np.array([(place.lat, place.lon) for place in site.places]))
        self._centres = np.vstack([centres, [0, 0]]).T.astype(np.float32, order="C")
        self._graph = (
            graph.indptr.astype(np.intp),
            graph.indices.astype(np.intp),
            graph.data.astype(float),
            matcher.distances,
        )
        self._frame = site.projection.centre * MICRO, site.projection.scale / MICRO, ROUTE_SPACING

        self._motions = np.zeros(0, kinematics.MOTION)
        self._habit_contexts = np.zeros((0, _PASSES), np.float32)
        self._habits = np.zeros((0, _ROUTES, width), np.int16)
        self._usuals = np.zeros((0, 4, width), np.float32)
        self._trails = np.zeros((0, len(kinematics.SCALES), len(routes.TRAILS) * width), np.int16)
        self._plans = np.zeros((0, inverse_planning.PLAN_ROWS, width), np.float32)

    def begin(self, slots: Array, memories: Sequence[TripHistory], firsts: Sequence[Step]) -> list[Past]:
        """Makes the slots those of new trips. Each must then take its first step."""
        for table in (self._motions, self._habit_contexts, self._habits, self._usuals, self._trails, self._plans):
            make_room(table, slots)
        at = self.matcher.match(Track.of(firsts))
        habits = [recall(m, self.prior, self.matcher, t, xy) for m, t, xy in zip(memories, at.t.tolist(), at.xy)]
        motions = np.zeros(len(slots), kinematics.MOTION)
        motions["t"], motions["node"], motions["usual_pace"] = at.t, at.node, [each.usual_pace for each in habits]
        motions["xy"] = motions["origin"] = at.xy
        self._motions[slots], self._plans[slots], self._trails[slots] = motions, inverse_planning.begin(at.left), 0
        self._habits[slots, 0] = _HABIT_UNIT * (np.arange(self.width) == self.matcher.unlisted)
        self._habits[slots, 1:] = np.rint(np.clip([each.habits for each in habits], -31, 31) * _HABIT_UNIT)
        self._habit_contexts[slots], self._usuals[slots] = zip(*((each.context, each.usual) for each in habits))
        return [Past(memory, each.ways) for memory, each in zip(memories, habits)]

    def read(self, slots: Array, pasts: Sequence[Past], steps: Track, counts: Array) -> Reading:
        """Each trip takes its count of the steps, which may be none, and is then described."""
        at, ends, motions = self.matcher.match(steps), counts.cumsum(), self._motions
        features = np.empty((len(slots), len(FEATURES), self.width), np.float32)
        context = np.empty((len(slots), len(CONTEXT)), np.float32)
        np.multiply(self._habits[slots], np.float32(1 / _HABIT_UNIT), out=features[:, :_ROUTES])
        context[:, :_PASSES] = self._habit_contexts[slots]

        moves = kinematics.advance(motions, slots, ends, at.t, at.xy, at.accuracy, at.node, at.off_path)
        inverse_planning.advance(self._plans, slots, ends, moves, at.left, self._graph)
        passes = routes.follow(
            self._trails,
            self._usuals,
            motions,
            slots,
            ends,
            moves,
            at.xy,
            at.node,
            self.lay_out(pasts),
            self.prior.by_node,
            features,
            _ROUTES,
        )
        np.log1p(passes, out=context[:, _PASSES : _PASSES + passes.shape[1]])
        gained, nearest = inverse_planning.describe(self._plans, motions, slots, self._centres, features)
        paces = kinematics.describe(motions, slots, gained, nearest, context)

        # NumPy's logarithm is vectorised, and a kernel's is not.
        for first, logs in ((_ROUTES, routes.ROUTE_LOGS), (_PLANNER, inverse_planning.PLANNER_LOGS)):
            for rows in logs:
                np.log(part := features[:, first + rows.start : first + rows.stop], out=part)
        features[:, _PLANNER:, self.matcher.unlisted] = 0
        return Reading(features, context, self._plans[slots, inverse_planning.LEFT] / paces[:, None], at.node)

    def lay_out(self, pasts: Sequence[Past]) -> routes.Pasts:
        ways, strides = [past.ways for past in pasts], [past.memory.packed_strides for past in pasts]
        return routes.Pasts(
            np.frombuffer(b"".join([past.memory.packed_trips for past in pasts]), PAST_TRIP),
            np.frombuffer(b"".join(ways), WAY),
            np.frombuffer(b"".join(strides), np.int8).reshape(-1, 2),
            np.fromiter(map(len, ways), np.intp).cumsum() // WAY.itemsize,
            np.fromiter(map(len, strides), np.intp).cumsum() // 2,
            *self._frame,
        )


def make_room(table: Array, slots: Array) -> None:
    """Grows it in place, which the allocator does without a copy, and so by little at a time."""
    if (wanted := int(slots.max()) + 1) > len(table):
        table.resize((wanted + wanted // 64, *table.shape[1:]), refcheck=False)
