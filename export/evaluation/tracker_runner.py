"""Runs recorded trips through a `GoalTracker`, so that evaluation scores the code and the model that are served."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import cast

import numpy as np
from msgspec.structs import replace

from tomd.export.training.examples import Moments
from tomd.inference.arrays import Array
from tomd.inference.files.tracks import Trip
from tomd.inference.hivae.predictor import Prediction
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.tracker import GoalTracker
from tomd.inference.tracking.trips import TripSegmenter


class TrackerRunner:
    """Feeds trips to a tracker that knows the `history`, and collects its predictions at chosen moments.

    The trips were screened when they were read, so their events skip admission, which would refuse trips that overlap.
    """

    def __init__(self, model: SiteModel, history: Sequence[Trip]) -> None:
        self._tracker, self._matcher = GoalTracker(model), model.matcher
        self._segmenter = cast(TripSegmenter, self._tracker.agents.trips)
        self._tracker.load_history(history)

    def truth(self, trips: Sequence[Trip]) -> Array:
        """The column of each trip's true goal."""
        places = (trip.destination(self._segmenter) for trip in trips)
        return np.array([self._matcher.columns.get(place or "", self._matcher.unlisted) for place in places])

    def predict(self, trips: Sequence[Trip], moments: Moments) -> Iterator[tuple[list[int], Prediction]]:
        """Yields the indices of some trips and their predictions, as [trip, moment, ...], until all have been given.

        The goal that a trip names is never shown to the tracker. Agents' habits come from where they are seen to
        arrive.
        """
        by_agent = defaultdict(list)
        for index, trip in enumerate(trips):
            by_agent[trip.agent].append(index)
        for row in zip_longest(*by_agent.values()):
            indices = [index for index in row if index is not None]
            yield indices, self._round([trips[index] for index in indices], moments)

    def _round(self, trips: list[Trip], moments: Moments) -> Prediction:
        """Runs one trip of each agent, side by side, so that they share the network's calls."""
        agents = [self._tracker.agents.find(trip.agent) for trip in trips]
        for agent in agents:
            agent.journey.label = None  # history may have used this trip's name
        events = [list(trip.events(self._matcher.site.frame)) for trip in trips]
        seen, predictions = [0] * len(trips), []
        for rows in np.array([moments(len(own)) for own in events]).T.tolist():
            for n, (agent, row) in enumerate(zip(agents, rows)):
                for event in events[n][seen[n] : row + 1]:
                    self._tracker.agents.apply(agent, replace(event, end=None) if event.end else event, math.inf)
                seen[n] = row + 1
            predictions.append(self._tracker.estimator.predict(agents))
        for agent, own, first in zip(agents, events, seen):
            for event in own[min(first, len(own) - 1) :]:
                self._tracker.agents.apply(agent, event, math.inf)
        return Prediction(*(np.stack(parts, 1) for parts in zip(*predictions)))
