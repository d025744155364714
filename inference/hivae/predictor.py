"""Keeps the model's working state for each open trip, and brings many trips up to date at once.

That state is only a cache. It is rebuilt from a trip's steps whenever it is missing, which is all that a restart or a
new model needs. Steps are taken in when a posterior is asked for, so a backlog of old trips never reaches the model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.hivae.encoder_states import EncoderStates
from tomd.inference.hivae.features.extractor import FeatureExtractor, WeightedHistory
from tomd.inference.hivae.network import OnnxNetwork
from tomd.inference.site.steps import Step, Track
from tomd.inference.tracking.history import TripHistory
from tomd.inference.tracking.trips import MAX_STEPS


class OpenTrip(NamedTuple):
    """A trip that has yet to end, as a model needs it."""

    agent: str
    history: TripHistory
    steps: Track
    last: Step  # the newest position, which is not among the steps if the agent has hardly moved


class Prediction(NamedTuple):
    """What the model predicts for a batch of open trips."""

    best: Array  # [trip, rank]: the likeliest places
    best_p: Array
    eta: Array  # [trip, goal]: seconds
    # The rest is only for the trips that were asked for in whole.
    p: Array  # [trip, goal]
    ahead: Array  # [trip, horizon, 2]: metres north and east of the agent
    latents: Array  # [trip, level, size]


@dataclass(slots=True)
class _Progress:
    slot: int
    weighted: WeightedHistory
    steps: Track
    taken: int = 0


class TripPredictor:
    """Predicts the goals of open trips. Each trip gets a slot, which is its row in the feature and encoder tables."""

    def __init__(self, extractor: FeatureExtractor, network: OnnxNetwork) -> None:
        self._extractor, self._network, self._encoder_states = extractor, network, EncoderStates(network)
        self._progress: dict[str, _Progress] = {}
        self._free: list[int] = []

    def predict(
        self, trips: Sequence[OpenTrip], top: int = 1, whole: Sequence[bool] | None = None, most: int = MAX_STEPS
    ) -> Prediction:
        """Takes in each trip's new steps, and predicts its `top` likeliest places.

        `whole` says which trips also get the full posterior, waypoints and latents; by default all do. No trip takes in
        more than `most` steps, so that a long backlog can be spread over several calls.
        """
        size, whole = self._network.rows_at_once, whole or [True] * len(trips)
        parts = [
            self._predict(trips[first : first + size], top, whole[first : first + size], most)
            for first in range(0, len(trips), size)
        ]
        return parts[0] if len(parts) == 1 else Prediction(*map(np.concatenate, zip(*parts)))

    def behind(self, trip: OpenTrip) -> int:
        """How many of the trip's steps a prediction would have to take in."""
        known = self._current(trip)
        return len(trip.steps) - (known.taken if known else 0)

    def release(self, agent: str) -> None:
        """Frees the slot of the agent's trip, if it has one."""
        if progress := self._progress.pop(agent, None):
            self._free.append(progress.slot)

    def _predict(self, trips: Sequence[OpenTrip], top: int, whole: Sequence[bool], most: int) -> Prediction:
        known = list(map(self._current, trips))
        try:
            if not all(known):
                self._begin([trip for trip, progress in zip(trips, known) if not progress])
            batch = [progress or self._progress[trip.agent] for trip, progress in zip(trips, known)]
            spans = [(each.steps, each.taken, min(len(each.steps), each.taken + most)) for each in batch]
            slots = np.array([each.slot for each in batch])
            ends = np.array(list(accumulate([end - start for _, start, end in spans])))
            histories, asked = [each.weighted for each in batch], np.array(whole).nonzero()[0]
            features, context, eta, nodes = self._extractor.extract(slots, histories, Track.joined(spans), ends)
            output = self._encoder_states.step(slots, nodes, ends, features, context, top, asked)
        except Exception:  # their slots may be half changed
            for trip in trips:
                self.release(trip.agent)
            raise
        for progress, span in zip(batch, spans):
            progress.taken = span[2]
        return Prediction(output.best, output.best_p, eta, output.p, output.ahead, output.latents)

    def _current(self, trip: OpenTrip) -> _Progress | None:
        known = self._progress.get(trip.agent)
        return known if known and known.steps is trip.steps and known.weighted.history is trip.history else None

    def _begin(self, trips: list[OpenTrip]) -> None:
        for agent, history, steps, _ in trips:
            self.release(agent)
            self._progress[agent] = _Progress(
                self._free.pop() if self._free else len(self._progress), WeightedHistory(history, b""), steps
            )
        batch = [self._progress[trip.agent] for trip in trips]
        slots = np.array([progress.slot for progress in batch])
        histories = self._extractor.begin(slots, [trip.history for trip in trips], [trip.steps[0] for trip in trips])
        self._encoder_states.begin(slots)
        for progress, weighted in zip(batch, histories):
            progress.weighted = weighted
