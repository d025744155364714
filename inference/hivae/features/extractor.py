"""Computes the network's inputs for open trips. Training, evaluation and serving all use this code.

`FEATURES` have a value for each goal. They come from habits, which are fixed when the trip begins, from past routes,
and from inverse planning. `CONTEXT` is the same for every goal. It says how the agent is moving and how much is known
about it, which tells the network how far to trust each feature.

On a magnified site, the kernels' clock runs `zoom` times faster. Site metres over those seconds are real metres a
second, so every speed means what it does on a campus. Habits and the returned times go by the real clock.

Trained models depend on these names and their order. In them, "crowd" means the population prior.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.hivae.features import inverse_planning, kinematics, routes
from tomd.inference.hivae.features.habits import (
    HABIT_CONTEXT,
    HABIT_FEATURES,
    POPULATION_CONTEXT,
    POPULATION_FEATURES,
    TRIP_WEIGHTS,
    compute_habits,
)
from tomd.inference.hivae.features.population_prior import PopulationPrior
from tomd.inference.kernels import kernel
from tomd.inference.site.matching import MapMatcher
from tomd.inference.site.steps import Step, Track
from tomd.inference.tracking.history import MICRO, PAST_TRIP, ROUTE_SPACING, TripHistory

FEATURES = (
    "unlisted",
    *POPULATION_FEATURES,
    *HABIT_FEATURES,
    *routes.ROUTE_FEATURES,
    *inverse_planning.PLANNING_FEATURES,
)
CONTEXT = (*POPULATION_CONTEXT, *HABIT_CONTEXT, *routes.ROUTE_CONTEXT, *kinematics.MOTION_CONTEXT)
PERSONAL = frozenset(
    name
    for name in (*HABIT_FEATURES, *HABIT_CONTEXT, *routes.ROUTE_FEATURES, *routes.ROUTE_CONTEXT)
    if "crowd" not in name
)

_HABIT_UNIT = 1_024  # habits are kept in 16 bits, as multiples of one over this
_ROUTES, _PLANNING = FEATURES.index(routes.ROUTE_FEATURES[0]), FEATURES.index(inverse_planning.PLANNING_FEATURES[0])
_PASSES = CONTEXT.index(routes.ROUTE_CONTEXT[0])


class WeightedHistory(NamedTuple):
    """An agent's past trips, each with a weight that says how much it bears on the open trip."""

    history: TripHistory
    trip_weights: bytes


class FeatureBatch(NamedTuple):
    """The network's inputs for a batch of trips, with the time to each goal and the node of each new step."""

    features: Array  # [trip, FEATURES, goal]
    context: Array  # [trip, CONTEXT]
    eta: Array  # [trip, goal]: seconds
    nodes: Array  # [step]


class FeatureExtractor:
    """Keeps the features of many open trips up to date.

    A trip's state is one row, its slot, of each table. So a step costs the same however long the trip is.
    """

    def __init__(self, matcher: MapMatcher, prior: PopulationPrior) -> None:
        self.matcher, self.prior = matcher, prior
        self.width = width = matcher.unlisted + 1
        site, graph = matcher.site, matcher.site.graph
        self._zoom = site.frame.zoom
        self._centres = np.vstack([site.centres, [0, 0]]).T.astype(np.float32, order="C")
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
        self._base_rates = np.zeros((0, 4, width), np.float32)
        self._route_averages = np.zeros((0, len(kinematics.SCALES), len(routes.ROUTE_SIGNALS) * width), np.int16)
        self._plans = np.zeros((0, inverse_planning.PLAN_ROWS, width), np.float32)
        self._tables = (
            self._motions,
            self._habit_contexts,
            self._habits,
            self._base_rates,
            self._route_averages,
            self._plans,
        )

    def begin(self, slots: Array, histories: Sequence[TripHistory], firsts: Sequence[Step]) -> list[WeightedHistory]:
        """Starts a new trip in each slot, and computes its habits. `extract` must then be given its first step too."""
        make_room(self._tables, slots)
        at = self.matcher.match(Track.of(firsts))
        habits = compute_habits(histories, self.prior, self.matcher, at.t, at.xy)
        motions = np.zeros(len(slots), kinematics.MOTION)
        motions["t"], motions["node"] = at.t * self._zoom, at.node
        motions["usual_pace"] = habits.usual_paces
        motions["xy"] = motions["origin"] = at.xy
        self._motions[slots], self._plans[slots] = motions, inverse_planning.begin(at.left)
        self._route_averages[slots] = 0
        self._habits[slots, 0] = _HABIT_UNIT * (np.arange(self.width) == self.matcher.unlisted)
        self._habits[slots, 1:] = np.rint(habits.habits.clip(-31, 31) * _HABIT_UNIT)
        self._habit_contexts[slots], self._base_rates[slots] = habits.context, habits.base_rates
        return list(map(WeightedHistory, histories, habits.trip_weights))

    def extract(self, slots: Array, histories: Sequence[WeightedHistory], steps: Track, ends: Array) -> FeatureBatch:
        """Advances each trip by its `steps`, which lie end to end and may be none, and returns the features of all."""
        at, motions = self.matcher.match(steps), self._motions
        features = np.empty((len(slots), len(FEATURES), self.width), np.float32)
        context = np.empty((len(slots), len(CONTEXT)), np.float32)
        _copy_habits(self._habits, self._habit_contexts, slots, features, context)

        moves = kinematics.advance(motions, slots, ends, at.t * self._zoom, at.xy, at.accuracy, at.node, at.off_path)
        inverse_planning.advance(self._plans, slots, ends, moves, at.left, self._graph)
        passes = routes.advance(
            self._route_averages,
            self._base_rates,
            motions,
            slots,
            ends,
            moves,
            at.xy,
            at.node,
            self.pack(histories),
            self.prior.by_node,
            features,
            _ROUTES,
        )
        np.log1p(passes, out=context[:, _PASSES : _PASSES + passes.shape[1]])
        gained, nearest = inverse_planning.describe(self._plans, motions, slots, self._centres, features)
        paces = kinematics.describe(motions, slots, gained, nearest, context)

        # NumPy's logarithm is vectorised, and a kernel's is not.
        for first, logs in ((_ROUTES, routes.ROUTE_LOGS), (_PLANNING, inverse_planning.PLANNING_LOGS)):
            for rows in logs:
                np.log(part := features[:, first + rows.start : first + rows.stop], out=part)
        features[:, _PLANNING:, self.matcher.unlisted] = 0
        eta = self._plans[slots, inverse_planning.LEFT] / (paces[:, None] * self._zoom)
        return FeatureBatch(features, context, eta, at.node)

    def pack(self, histories: Sequence[WeightedHistory]) -> routes.PackedHistories:
        """Concatenates several agents' histories into the arrays that the route kernels read."""
        trip_weights = [each.trip_weights for each in histories]
        strides = [each.history.packed_strides for each in histories]
        return routes.PackedHistories(
            np.frombuffer(b"".join([each.history.packed_trips for each in histories]), PAST_TRIP),
            np.frombuffer(b"".join(trip_weights), TRIP_WEIGHTS),
            np.frombuffer(b"".join(strides), np.int8).reshape(-1, 2),
            _ends(trip_weights, TRIP_WEIGHTS.itemsize),
            _ends(strides, 2),
            *self._frame,
        )


def make_room(tables: Sequence[Array], slots: Array) -> None:
    """Grows tables until they have the slots. Growing in place needs no copy, so it adds only a little at a time."""
    wanted = int(slots.max()) + 1
    for table in tables:
        if wanted > len(table):
            table.resize((wanted + wanted // 64, *table.shape[1:]), refcheck=False)


@kernel
def _copy_habits(habits: Array, contexts: Array, slots: Array, features: Array, context: Array) -> None:
    """Fills in the first of the `features` and of the `context`, which were fixed when each trip began."""
    for trip, slot in enumerate(slots):
        own, out = habits[slot].ravel(), features[trip].ravel()
        for n in range(len(own)):
            out[n] = own[n] * np.float32(1 / _HABIT_UNIT)
        for n in range(contexts.shape[1]):
            context[trip, n] = contexts[slot, n]


def _ends(parts: list[bytes], size: int) -> Array:
    """Where each part ends once they are joined, in rows of `size` bytes."""
    return np.array(list(accumulate([len(part) // size for part in parts])), np.intp)
