"""Anonymous tracks: agents whose ids are a people tracker's, and say nothing about who they are.

A track is one trip, from its first report to its last. No dwell ends it, no position is dropped as an outlier, and it
teaches no habit. `TrackAssociator` decides where one person ends and the next begins.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, cast

from tomd.clients.messages import Event
from tomd.inference.site.steps import Step, Track
from tomd.inference.tracking.admission import AdmissionPolicy, IngestRules, Verdict
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.agents import Admission, AgentTable
from tomd.inference.tracking.association import LONGEST_GAP, OCCLUSION, SHORTEST_GAP, TOP_SPEED, TrackAssociator
from tomd.inference.tracking.clock import SenderClock
from tomd.inference.tracking.episodes import EpisodeSegmenter
from tomd.inference.tracking.trips import MAX_STEPS, TripSegmenter, TripState

STEP_INTERVAL = 0.19  # seconds between steps, at the least; just under a fifth, so that jitter at 5 Hz drops none
LEAD_IN = 0.4  # seconds before a track's first report at which its velocity places a step
SMOOTHING = 0.25  # the weight of the newest gap in a track's frame interval
SILENT_FRAMES, SHORTEST_TIMEOUT = 3, 0.5
LINGER = 2 * LONGEST_GAP  # seconds for which a silent track stays in memory


def timeout(track: Agent) -> float:
    """The seconds without a report after which a track is taken to have ended."""
    return min(max(SILENT_FRAMES * track.interval, SHORTEST_TIMEOUT), LONGEST_GAP)


def add_step(steps: Track, step: Step) -> Track:
    """The steps with one more, unless it is too soon for one. A full track keeps its first step and its latest."""
    if step.t - steps[-1].t >= STEP_INTERVAL:
        if len(steps) >= MAX_STEPS:
            steps = Track.joined([(steps, 0, 1), (steps, len(steps) - MAX_STEPS // 10, len(steps))])
        steps.append(step)
    return steps


class _Handover(NamedTuple):
    """The copying of a vanished track's steps to a new track."""

    journey: TripState  # of the track that got them
    opening: list[Step]  # the steps that it would have begun with

    def undo(self) -> None:
        if steps := self.journey.steps:
            self.journey.steps = reduce(add_step, steps, Track.of(self.opening))


class _TrackPolicy(AdmissionPolicy):
    def check_agent(self, agent: Agent, event: Event, now: float, clock: SenderClock | None) -> Verdict:
        """A report from well before a track began is not late. It is of someone else who had the id."""
        steps = agent.journey.steps
        is_other = event.has_position and event.t is not None and steps and float(event.t) < steps[0].t - OCCLUSION
        return super().check_agent(Agent(agent.name) if is_other else agent, event, now, clock)


class TrackTable(AgentTable):
    """The `AgentTable` for anonymous tracks. An agent's `interval` is here its tracker's frame interval."""

    _policy_type = _TrackPolicy

    def __init__(self, rules: IngestRules = IngestRules()) -> None:
        super().__init__(None, rules)
        self._handovers = dict[str, _Handover]()  # by the name of the track that vanished
        self._frames = dict[object, set[str]]()  # the ids that the batch reports at each time
        self._interval = SHORTEST_GAP  # of the track that was last continued

    def use(self, trips: TripSegmenter | None, episodes: EpisodeSegmenter | None) -> None:
        super().use(trips, episodes)
        self._associator = TrackAssociator(trips) if trips else None

    def admit(self, events: Sequence[Event], retained: Sequence[bool], now: float) -> Admission:
        for event in events:
            self._frames.setdefault(event.t, set()).add(cast(str, event.agent))
        try:
            return super().admit(events, retained, now)
        finally:
            self._frames.clear()

    def apply(self, agent: Agent, event: Event, now: float) -> Agent:
        t = self._time(agent, event, now)
        step, interval = self._step(event, t), agent.interval or SHORTEST_GAP
        if step and self._associator:
            if self._associator.continues(agent, step):
                interval = self._extend(agent, step)
            else:
                interval = self._begin(self._associator, agent, step, event)
            self._associator.file(agent, step)
        self[agent.name] = agent
        self._record(agent, event, t, now)
        agent.interval = interval
        if event.end and self.trips:
            self._finish(self.trips, agent.journey, event, t)
        self._observe_text(agent, event, t)
        return agent

    def discard(self, name: str) -> None:
        super().discard(name)
        self._handovers.pop(name, None)
        if self._associator:
            self._associator.remove(name)

    def unheard(self, now: float) -> list[Agent]:
        """The tracks that have been silent for so long, by the wall clock, that they need no longer be kept."""
        return [track for track in self.values() if abs(now - track.heard) > LINGER]

    def _extend(self, track: Agent, step: Step) -> float:
        """Continues a track, and returns its frame interval."""
        if handover := self._handovers.pop(track.name, None):  # it had not vanished after all
            handover.undo()
        journey, gap = track.journey, step.t - track.moved
        journey.steps, journey.last = add_step(journey.steps, step), step
        self._interval = gap if track.seq == 1 else track.interval + SMOOTHING * (gap - track.interval)
        return self._interval

    def _begin(self, associator: TrackAssociator, track: Agent, step: Step, event: Event) -> float:
        """Starts a new person under the track's id, and returns a guess at the frame interval."""
        opening, velocity = [step], complex(event.vy or 0, event.vx or 0)
        if 0 < abs(velocity) <= TOP_SPEED:
            opening.insert(0, associator.moved(step, velocity, -LEAD_IN))
        journey, interval = TripState(Track.of(opening), last=step), min(self._interval, SHORTEST_GAP)
        frame = self._frames.get(event.t, ())

        def is_free(name: str) -> bool:
            return name not in self._handovers and (name == track.name or name not in frame)

        if vanished := associator.predecessor(step, is_free):
            steps = vanished.journey.steps
            journey.steps, interval = add_step(Track.joined([(steps, 0, len(steps))]), step), vanished.interval
            self._handovers[vanished.name] = _Handover(journey, opening)
        elif track.seq == 1 and SHORTEST_GAP < step.t - track.moved <= LONGEST_GAP:
            interval = step.t - track.moved  # or a slow tracker would never get a second report in
        self._handovers.pop(track.name, None)
        if track.journey.last:
            track.rewind()
            track.seq = 0
        track.journey = journey
        return interval
