"""The table of agents, and how an event changes its agent."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, cast

from tomd.clients.errors import fault
from tomd.clients.messages import Event, Refusal
from tomd.inference.site.steps import USUAL_ACCURACY, Step
from tomd.inference.tracking.admission import AdmissionPolicy, IngestRules, clock_was_put_back, duplicate_keys
from tomd.inference.tracking.agent import Agent, StoredEvent
from tomd.inference.tracking.episodes import EpisodeSegmenter
from tomd.inference.tracking.history import TripHistory
from tomd.inference.tracking.trips import Arrival, TripSegmenter

INSTANT = 1e-6  # seconds between untimed events that arrive together, which keeps their trips apart


class Admission(NamedTuple):
    """What became of a batch of events."""

    accepted: list[tuple[int, Event]]  # each with the `seq` that it gave its agent
    refusals: dict[int, Refusal]  # by the event's index
    agents: dict[str, Agent]  # those that changed


class AgentTable(dict[str, Agent]):
    """The agents in memory, by name, kept up to date with the events that count.

    It follows positions if it has a trip segmenter, and text if it has an episode segmenter. With a store behind it,
    `load` is set to find an agent that is not in memory, as it was after the last admission. If `on_arrival` is set,
    it is told of each trip that joins an agent's history, and is given the history from before it.
    """

    _policy_type = AdmissionPolicy

    def __init__(
        self,
        trips: TripSegmenter | None,
        rules: IngestRules = IngestRules(),
        episodes: EpisodeSegmenter | None = None,
    ) -> None:
        self._rules = rules
        self.load: Callable[[str], Agent | None] | None = None
        self.on_arrival: Callable[[Agent, Arrival, TripHistory], None] | None = None
        self.use(trips, episodes)

    def use(self, trips: TripSegmenter | None, episodes: EpisodeSegmenter | None) -> None:
        """Goes on with the same agents on another site."""
        self.trips, self._episodes = trips, episodes
        self.policy = self._policy_type(self._rules, trips.matcher if trips else None, episodes is not None)

    def find(self, name: str) -> Agent:
        """The agent of this name. A stranger gets a blank one, which is kept only once something is applied to it."""
        return self.get(name) or (self.load(name) if self.load else None) or Agent(name)

    def admit(self, events: Sequence[Event], retained: Sequence[bool], now: float) -> Admission:
        """Applies the acceptable events, in order. `now` is the time at which they arrived."""
        admission, check, most = Admission([], {}, {}), self.policy.check_agent, self._rules.max_agents
        for index, (event, refusal) in enumerate(zip(events, self.policy.screen(events, retained, now))):
            if not refusal:
                agent = self.find(cast(str, event.agent))
                refusal = check(agent, event, now, len(self) >= most and agent.name not in self)
            if refusal:
                admission.refusals[index] = refusal
                continue
            try:
                admission.agents[agent.name] = self.apply(agent, event, now)
            except Exception as error:
                admission.refusals[index] = Refusal("failed", fault(error))
                self._undo(agent.name, admission, now)
            else:
                admission.accepted.append((agent.seq, event))
        return admission

    def apply(self, agent: Agent, event: Event, now: float) -> Agent:
        """Takes an accepted event. Recovery calls this too, with the logged events and their arrival times."""
        t = self._time(agent, event, now)
        self._record(agent, event, t, now)
        if self.trips:
            self._move(self.trips, agent, event, t)
        self._observe_text(agent, event, t)
        return agent

    def discard(self, name: str) -> None:
        """Removes an agent from memory, if it is there."""
        self.pop(name, None)

    def teach(self, agent: Agent, arrivals: Iterable[Arrival]) -> None:
        """Adds finished trips to the agent's history."""
        if self.trips:
            for arrival in arrivals:
                before = agent.memory
                agent.memory = before.learn(arrival, self.trips.matcher.site.projection)
                if self.on_arrival and agent.memory is not before:
                    self.on_arrival(agent, arrival, before)

    def expire(self, agent: Agent, t: float = math.inf) -> None:
        """Ends the agent's trip if it has been silent for too long by time `t`.

        An event does this first. So doing it sooner, to be rid of the positions, leaves the same agent in the end.
        """
        if self.trips and (arrival := self.trips.expire(agent.journey, t)):
            self._arrive(agent, arrival)

    def _undo(self, name: str, admission: Admission, now: float) -> None:
        """Rebuilds an agent without the event that failed, which may have half changed it."""
        if not self.load:  # there is nothing to rebuild it from, so only its habits are kept
            self.find(name).rewind()
            return
        self.discard(name)
        if (agent := self.load(name)) and agent.seq:
            self[name] = agent
        for _, event in admission.accepted:
            if event.agent == name:
                admission.agents[name] = self.apply(self.find(name), event, now)

    def _time(self, agent: Agent, event: Event, now: float) -> float:
        """The event's time. If a clock has been put back, the agent is first rewound."""
        if clock_was_put_back(agent, event, now):
            agent.rewind()
        return max(now, agent.t + INSTANT) if event.t is None else cast(float, event.t)

    def _record(self, agent: Agent, event: Event, t: float, now: float) -> None:
        """Keeps the agent, and what admission needs to know of the event to judge the next."""
        self[agent.name] = agent
        agent.count(t, now, self._rules.max_rate)
        if event.id is not None or event.has_text:
            for key in duplicate_keys(event):
                agent.remember(key, now)
        if isinstance(event, StoredEvent) and event.sealed_name is not None:
            agent.sealed_name = event.sealed_name
        if event.has_position:
            agent.moved = t

    def _observe_text(self, agent: Agent, event: Event, t: float) -> None:
        if self._episodes:
            self._episodes.observe(agent, event, t)
        else:
            agent.episode = None  # from before text was turned off

    def _step(self, event: Event, t: float) -> Step | None:
        """The event's position on the site, if it has one."""
        if not self.trips:
            return None
        step = self.trips.matcher.visit(t, cast(str, event.node)) if event.node is not None else None
        if step is None and (fix := (frame := self.trips.matcher.site.frame).locate(event)):
            step = Step(t, *fix, event.accuracy * frame.zoom if event.accuracy else USUAL_ACCURACY)
        return step

    def _move(self, trips: TripSegmenter, agent: Agent, event: Event, t: float) -> None:
        self.expire(agent, t)
        step = self._step(event, t)
        label, is_timed = cast("str | None", event.trip), event.t is not None
        if step and (arrival := trips.observe(agent.journey, step, label, is_timed)):
            self._arrive(agent, arrival)
        if event.end and (arrival := trips.finish(agent.journey)):
            self._arrive(agent, arrival)

    def _arrive(self, agent: Agent, arrival: Arrival) -> None:
        self.teach(agent, [arrival])
        if agent.episode and agent.episode.is_fused and agent.episode.t <= arrival.steps[-1].t:
            agent.episode = None  # what was said was about this trip
