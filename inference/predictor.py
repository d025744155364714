"""Keeps the model's working state for each open trip, and brings many trips up to date at once.

That state is only a cache. It is rebuilt from a trip's steps whenever it is missing, which is all that a restart or a
new model needs. Steps are taken in when a posterior is asked for, so a backlog of old trips never reaches the model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.evidence import CONTEXT, FEATURES, Evidence
from tomd.inference.matching import Step
from tomd.inference.memory import Memory
from tomd.inference.routes import Routes
from tomd.inference.runner import Runner
from tomd.inference.trips import MAX_STEPS

_CELLS_A_CALL = 16_384  # agents times goals; larger batches fall out of the processor's cache


class OpenTrip(NamedTuple):
    agent: str
    memory: Memory
    steps: list[Step]


class Prediction(NamedTuple):
    p: Array  # [trip, goal]
    eta: Array  # [trip, goal]: seconds
    ahead: Array  # [trip, horizon, 2]: metres north and east of the agent
    latents: Array  # [trip, level, size]


@dataclass(slots=True)
class _Progress:
    trip: OpenTrip
    routes: Routes
    evidence: bytes
    encoder: bytes
    taken: int = 0


class Predictor:
    def __init__(self, evidence: Evidence, runner: Runner) -> None:
        self._evidence, self._runner = evidence, runner
        self._progress: dict[str, _Progress] = {}
        self._nothing_asked = (
            np.zeros(0, np.int64),
            np.zeros((0, len(FEATURES), evidence.width), np.float32),
            np.zeros((0, len(CONTEXT)), np.float32),
        )

    def predict(self, trips: Sequence[OpenTrip]) -> Prediction:
        size = max(1, _CELLS_A_CALL // self._evidence.width)
        parts = [self._predict(trips[first : first + size]) for first in range(0, len(trips), size)]
        return parts[0] if len(parts) == 1 else Prediction(*map(np.concatenate, zip(*parts)))

    def behind(self, trip: OpenTrip) -> int:
        """How many of the trip's steps a prediction would have to take in."""
        return len(trip.steps) - (self._progress[trip.agent].taken if self._is_current(trip) else 0)

    def catch_up(self, trips: Sequence[OpenTrip], steps: int) -> None:
        """Takes in so many steps of each trip, at most, so that a long backlog need not be one long wait."""
        self._predict(trips, steps)

    def release(self, agent: str) -> None:
        self._progress.pop(agent, None)

    def _predict(self, trips: Sequence[OpenTrip], most: int = MAX_STEPS) -> Prediction:
        self._begin([trip for trip in trips if not self._is_current(trip)])
        batch = [self._progress[trip.agent] for trip in trips]
        state = _unpack([progress.evidence for progress in batch], self._evidence.record)
        encoder = _unpack([progress.encoder for progress in batch], self._runner.record)
        fresh = [progress.trip.steps[progress.taken : progress.taken + most] for progress in batch]
        behind = np.array([len(steps) for steps in fresh])

        # Waves are aligned at the newest step, so that the last one serves every agent in a single call.
        for wave in range(behind.max(), 0, -1):
            rows = np.flatnonzero(behind >= wave)
            movers = rows.tolist()
            part = _take(state, rows)
            self._evidence.advance(part, [batch[n].routes for n in movers], [fresh[n][-wave] for n in movers])
            _put(state, rows, part)
            if wave > 1:
                moving = _take(encoder, rows)
                self._runner.step(moving, part["node"], *self._nothing_asked)
                _put(encoder, rows, moving)
        inputs = np.arange(len(batch)), self._evidence.features(state), self._evidence.context(state)
        output = self._runner.step(encoder, state["node"], *inputs)

        for progress, steps, *packed in zip(batch, fresh, _raw(state).tolist(), _raw(encoder).tolist()):
            (progress.evidence, progress.encoder), progress.taken = packed, progress.taken + len(steps)
        return Prediction(output.p, state["left"] / self._evidence.pace(state)[:, None], output.ahead, output.latents)

    def _is_current(self, trip: OpenTrip) -> bool:
        known = self._progress.get(trip.agent)
        return known is not None and known.trip.steps is trip.steps and known.trip.memory is trip.memory

    def _begin(self, trips: list[OpenTrip]) -> None:
        if trips:
            state, routes = self._evidence.begin([trip.memory for trip in trips], [trip.steps[0] for trip in trips])
            blank = bytes(self._runner.record.itemsize)
            for trip, own, row in zip(trips, routes, _raw(state).tolist()):
                self._progress[trip.agent] = _Progress(trip, own, row, blank)


def _raw(records: Array) -> Array:
    """Records as opaque bytes, which NumPy copies whole rather than field by field."""
    return records.view(f"V{records.itemsize}")


def _unpack(rows: list[bytes], record: np.dtype[np.void]) -> Array:
    return np.frombuffer(bytearray().join(rows), record)


def _take(records: Array, rows: Array) -> Array:
    return records if len(rows) == len(records) else _raw(records)[rows].view(records.dtype)


def _put(records: Array, rows: Array, part: Array) -> None:
    if part is not records:
        _raw(records)[rows] = _raw(part)
