"""Runs trips through the code that the daemon runs: its tracker, its memory and the exported ONNX model."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import numpy as np
from msgspec.structs import replace

from tomd.export.training.examples import Moments
from tomd.inference.arrays import Array
from tomd.inference.files.tracks import Trip
from tomd.inference.hivae.predictor import Prediction
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.tracking.admission import IngestRules
from tomd.inference.tracking.agents import AgentTable
from tomd.inference.tracking.trips import TripRules


class Served:
    def __init__(self, model: SiteModel, history: Sequence[Trip]) -> None:
        """History is learned as `tomd history` learns it."""
        self._segmenter, self._predictor = model.segmenter(TripRules()), model.predictor()
        self._matcher = model.matcher
        self.tracker = AgentTable(self._segmenter, IngestRules(max_age=math.inf))
        for trip in history:
            agent = self.tracker[trip.agent] = self.tracker.find(trip.agent)
            if arrival := trip.follow(self._segmenter)[2]:
                self.tracker.teach(agent, [arrival])

    def truth(self, trips: Sequence[Trip]) -> Array:
        places = (trip.goal or self._segmenter.place_at(trip.steps[-1]) for trip in trips)
        return np.array([self._matcher.columns.get(place or "", self._matcher.unlisted) for place in places])

    def predict(self, trips: Sequence[Trip], moments: Moments) -> Iterator[tuple[list[int], Prediction]]:
        """Indices of some trips and their predictions, as [trip, moment, ...], until all have been given.

        The goal that a trip names is never shown to the tracker: agents learn from where they are seen to arrive.
        """
        by_agent = defaultdict(list)
        for index, trip in enumerate(trips):
            by_agent[trip.agent].append(index)
        for row in zip_longest(*by_agent.values()):
            indices = [index for index in row if index is not None]
            yield indices, self._round([trips[index] for index in indices], moments)

    def _round(self, trips: list[Trip], moments: Moments) -> Prediction:
        """One trip of each agent, side by side."""
        agents = [self.tracker.find(trip.agent) for trip in trips]
        for agent in agents:
            agent.journey.label = None  # history may have used this trip's name
        events = [list(trip.events()) for trip in trips]
        seen, predictions = [0] * len(trips), []
        for rows in np.array([moments(len(own)) for own in events]).T.tolist():
            for n, (agent, row) in enumerate(zip(agents, rows)):
                for event in events[n][seen[n] : row + 1]:
                    self.tracker.apply(agent, replace(event, end=None) if event.end else event, math.inf)
                seen[n] = row + 1
            predictions.append(self._predictor.predict([(a.name, a.memory, a.journey.steps) for a in agents]))
        for agent, own, first in zip(agents, events, seen):
            for event in own[min(first, len(own) - 1) :]:
                self.tracker.apply(agent, event, math.inf)
        return Prediction(*(np.stack(parts, 1) for parts in zip(*predictions)))
