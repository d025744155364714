"""Finds where anonymous tracks end, which a people tracker never says."""

from typing import cast

from tomd.clients.messages import Event
from tomd.inference.site.steps import Step
from tomd.inference.tracking.admission import IngestRules
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.anonymous import TrackTable, timeout
from tomd.inference.tracking.association import LONGEST_GAP, OCCLUSION, TrackAssociator
from tomd.inference.tracking.trips import Arrival, TripSegmenter, TripState

SHORTEST_TRACK = 1.0  # seconds; anything briefer is a tracker's flicker
SWEEP_EVERY = 0.5  # seconds


class EndingTrackTable(TrackTable):
    """A `TrackTable` that calls `on_arrival` for each track that ends: by `end`, by a reuse of its id, or by silence.

    A track that another id has continued has not ended. One that was silent and goes on after all ends a second time,
    with the same first step.
    """

    def __init__(self, rules: IngestRules = IngestRules()) -> None:
        super().__init__(rules)
        self._ended = dict[str, Step]()  # the last position of each track that has ended there
        self._swept = 0.0

    def end_silent(self, now: float) -> None:
        """Ends the tracks that have been silent for so long, by the wall clock, that nothing should continue them."""
        if abs(now - self._swept) >= SWEEP_EVERY:
            self._swept = now
            for track in self.values():
                if abs(now - track.heard) > min(2 * timeout(track), LONGEST_GAP) + OCCLUSION:
                    self._end(track)

    def end_all(self, now: float) -> None:
        """Ends the tracks that are silent or at a place. Where the others were going will never be known."""
        for track in self.values():
            is_there = self.trips and track.journey.last and self.trips.place_at(track.journey.last)
            if is_there or abs(now - track.heard) > timeout(track):
                self._end(track)

    def discard(self, name: str) -> None:
        super().discard(name)
        self._ended.pop(name, None)

    def _finish(self, trips: TripSegmenter, journey: TripState, event: Event, t: float) -> Arrival | None:
        arrival, track = super()._finish(trips, journey, event, t), self[cast(str, event.agent)]
        if arrival and self.on_arrival and self._ended.get(track.name) is not journey.last:
            self.on_arrival(track, arrival, track.memory)
        return arrival

    def _begin(self, associator: TrackAssociator, track: Agent, step: Step, event: Event) -> float:
        before, was_continued = track.journey, track.name in self._handovers
        interval = super()._begin(associator, track, step, event)
        if before.steps and not was_continued and before.steps[0] != track.journey.steps[0]:
            self._report(track, before)
        return interval

    def _end(self, track: Agent) -> None:
        if track.name not in self._handovers:
            self._report(track, track.journey)

    def _report(self, track: Agent, journey: TripState) -> None:
        if not (self.on_arrival and self.trips and journey.steps and (last := journey.last)):
            return
        if self._ended.get(track.name) is not last and last.t - journey.steps[0].t >= SHORTEST_TRACK:
            self._ended[track.name] = last
            steps = [*(step for step in journey.steps if step.t < last.t), last]
            self.on_arrival(track, Arrival(steps, self.trips.place_at(last)), track.memory)
