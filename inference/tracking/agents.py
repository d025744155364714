"""The table of agents, and how an event changes its agent."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, cast

from msgspec.structs import replace

from tomd.clients.errors import fault
from tomd.clients.messages import Event, LocalTimeEvent, Refusal
from tomd.inference.site.steps import USUAL_ACCURACY, Step
from tomd.inference.tracking.admission import (
    HELD,
    AdmissionPolicy,
    IngestRules,
    clock_after,
    clock_was_put_back,
    duplicate_keys,
    is_ordinary,
)
from tomd.inference.tracking.agent import Agent, StoredEvent, amended
from tomd.inference.tracking.backlog import SHORTEST_GAP, Backlog, gap_at, with_gap
from tomd.inference.tracking.clock import CLOCK_SKEW
from tomd.inference.tracking.episodes import EpisodeSegmenter
from tomd.inference.tracking.history import TripHistory
from tomd.inference.tracking.local_time import DISORDER, unfold
from tomd.inference.tracking.trips import Arrival, TripSegmenter, TripState

INSTANT = 1e-6  # seconds between untimed events that arrive together, which keeps their trips apart
RECENT_FIX = 60.0  # seconds for which a position may stand in for the unusable fix of an `end`


class Admission(NamedTuple):
    """What became of a batch of events."""

    accepted: list[tuple[int, Event]]  # as they are to be logged, each with the `seq` that it gave its agent
    refusals: dict[int, Refusal]  # by the event's index; the event of a partial or held one is also among the accepted
    agents: dict[str, Agent]  # those that changed


class AgentTable(dict[str, Agent]):
    """The agents in memory, by name, kept up to date with the events that count.

    It follows positions if it has a trip segmenter, and text if it has an episode segmenter. With a store behind it,
    `load` is set to find an agent that is not in memory, as it was after the last admission. If `on_arrival` is set,
    it is told of each trip that joins an agent's history, and is given the history from before it.
    `corrects_clocks` is set where events are admitted as they arrive, so that a sender's clock can be judged by that.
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
        self.corrects_clocks = False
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
        admission, events = Admission([], {}, {}), self.unfold(events, now)
        held = dict[object, tuple[int, StoredEvent]]()
        for index, (event, verdict) in enumerate(zip(events, self.policy.screen(events, retained, now))):
            if isinstance(verdict, Refusal):
                admission.refusals[index] = verdict
                continue
            agent, usable = self.get(cast(str, event.agent)), verdict or event
            if not (agent and is_ordinary(agent, usable, now)):
                agent = agent or self.find(cast(str, event.agent))
                judged, refusal = self._judge(agent, usable, now)
                if refusal:
                    admission.refusals[index] = refusal
                if not judged:
                    continue
                usable = judged
            try:
                admission.agents[agent.name] = self.apply(agent, usable, now)
            except Exception as error:
                admission.refusals[index] = Refusal("failed", fault(error))
                self._undo(agent.name, admission, now)
            else:
                admission.accepted.append((agent.seq, usable))
                if type(usable) is StoredEvent and usable.is_backlog:
                    _note_backlog(admission, held, index, usable)
        return admission

    def unfold(self, events: Sequence[Event], now: float) -> Sequence[Event]:
        """The events, with each local time that occurs twice resolved by the order of its agent's events."""
        if not [event for event in events if type(event) is not Event and getattr(event, "fold", None)]:
            return events
        unfolded, latest = list(events), dict[str, float]()
        for index, event in enumerate(events):
            if event.t is None:
                continue
            name, t = cast(str, event.agent), cast(float, event.t)
            if isinstance(event, LocalTimeEvent) and event.fold:
                t = unfold(t, event.fold, latest.get(name) or _time_before(self.find(name), t, event.fold, now), now)
                unfolded[index] = amended(event, t=t, fold=0.0)
            latest[name] = t
        return unfolded

    def apply(self, agent: Agent, event: Event, now: float) -> Agent:
        """Takes an accepted event. Recovery calls this too, with the logged events and their arrival times."""
        self[agent.name], agent.clock = agent, None
        if type(event) is StoredEvent:
            agent.clock = event.clock
            if event.sealed_name is not None:
                agent.sealed_name = event.sealed_name
            if event.is_backlog or event.is_empty:
                agent.heard = now
                if event.is_backlog:
                    self._fill_gap(agent, event)
                return agent
        t = self._time(agent, event, now)
        if t - agent.moved > SHORTEST_GAP and event.has_position:
            agent.gaps = with_gap(agent.gaps, agent.moved, t)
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
        """Ends the agent's trip, and its backlog's, if it has been silent for too long by time `t`.

        An event does this first. So doing it sooner, to be rid of the positions, leaves the same agent in the end.
        """
        if self.trips and (arrival := self.trips.expire(agent.journey, t)):
            self._arrive(agent, arrival)
        if agent.backlog and t - agent.backlog.live > SHORTEST_GAP:
            self._close_backlog(agent, agent.backlog)

    def _judge(self, agent: Agent, event: Event, now: float) -> tuple[Event | None, Refusal | None]:
        """What is to be applied of a screened event, and the reason for what is not."""
        is_crowded = len(self) >= self._rules.max_agents and agent.name not in self
        if refusal := self.policy.check_storable(agent, event, is_crowded):
            return None, refusal
        clock = clock_after(agent, event, now) if self.corrects_clocks else None
        if isinstance(verdict := self.policy.check_agent(agent, event, now, clock), Refusal):
            if clock == agent.clock or not self.corrects_clocks:
                return None, verdict
            return StoredEvent(agent.name, sealed_name=getattr(event, "sealed_name", None), clock=clock), verdict
        event = amended(verdict or event, clock=clock) if clock else verdict or event
        return event, (HELD if event.is_held else _partly(event)) if isinstance(event, StoredEvent) else None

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
        if agent.t > now and clock_was_put_back(agent, event, now, agent.clock):
            agent.rewind()
            agent.moved = now - 2 * CLOCK_SKEW  # the time before then is no gap, since its fixes may have counted
        if event.t is not None:
            return cast(float, event.t)
        return max(now - agent.clock.offset if agent.clock else now, agent.t + INSTANT)

    def _record(self, agent: Agent, event: Event, t: float, now: float) -> None:
        """Keeps what admission needs to know of the event to judge the next."""
        agent.count(t, now, self._rules.max_rate)
        if event.id is not None or event.has_text:
            for key in duplicate_keys(event):
                agent.remember(key, now)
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
        if event.end and t >= agent.moved and (arrival := self._finish(trips, agent.journey, event, t)):
            self._arrive(agent, arrival)

    def _finish(self, trips: TripSegmenter, journey: TripState, event: Event, t: float) -> Arrival | None:
        """Ends a trip at an event's `end`: at the goal that the event names, or else at the last position."""
        if event.goal and self.policy.place_ids and (goal := self.policy.place_ids.find(str(event.goal))):
            return trips.finish(journey, goal=goal)
        dropped = event.dropped if isinstance(event, StoredEvent) and not event.has_position else None
        if dropped and journey.steps and journey.last and t - journey.last.t > RECENT_FIX:
            if dropped.reason == "coarse":  # as indoors, so the last position holds only if it is at a place
                return trips.fall_silent(journey)
            if dropped.reason == "off_map":  # the agent has left the site, so it holds in no case
                trips.finish(journey)
                journey.last = journey.stay = None
                return None
        return trips.finish(journey)

    def _fill_gap(self, agent: Agent, event: StoredEvent) -> None:
        """Takes an event of a backlog."""
        t, backlog = cast(float, event.t), agent.backlog
        if backlog and not event.is_held:
            agent.seq, backlog.is_held = agent.seq + 1 + backlog.is_held, False
        elif gap := gap_at(agent.gaps, t):
            agent.gaps = tuple(other for other in agent.gaps if other != gap)
            if backlog:
                self._close_backlog(agent, backlog)
            backlog = agent.backlog = Backlog(*gap)
        else:  # it is being replayed, and the agent was saved with it
            return
        if t - backlog.t < 1 / self._rules.max_rate:
            agent.paid_until = max(agent.paid_until, agent.t) + 1 / self._rules.max_rate
        agent.gaps = with_gap(agent.gaps, backlog.t, t)
        backlog.t, backlog.live = t, agent.t
        if trips := self.trips:
            arrivals = [trips.expire(backlog.journey, t)]
            if step := self._step(event, t):
                arrivals.append(trips.observe(backlog.journey, step, cast("str | None", event.trip)))
            if event.end:
                arrivals.append(self._finish(trips, backlog.journey, event, t))
            self.teach(agent, filter(None, arrivals))

    def _close_backlog(self, agent: Agent, backlog: Backlog) -> None:
        """Drops a backlog's positions. Its last trip ends as after a silence, unless the agent was seen to go on."""
        agent.backlog, agent.gaps = None, with_gap(agent.gaps, backlog.t, backlog.until)
        if not (self.trips and (arrival := self.trips.fall_silent(backlog.journey))):
            return
        live, went_on = agent.journey, backlog.until in agent.memory.trips["began"]
        if live.steps and live.last and live.steps[0].t == backlog.until:
            went_on = live.label == backlog.journey.label and self.trips.place_at(live.last) != arrival.place
        if not (went_on and backlog.until - backlog.t <= SHORTEST_GAP):
            self.teach(agent, [arrival])

    def _arrive(self, agent: Agent, arrival: Arrival) -> None:
        self.teach(agent, [arrival])
        if agent.episode and agent.episode.is_fused and agent.episode.t <= arrival.steps[-1].t:
            agent.episode = None  # what was said was about this trip


def _partly(event: StoredEvent) -> Refusal | None:
    return event.dropped and replace(event.dropped, partial=True)


def _note_backlog(
    admission: Admission, held: dict[object, tuple[int, StoredEvent]], index: int, event: StoredEvent
) -> None:
    """Takes back the refusal of a held fix if a second follows in the same batch. `held` has those, by agent."""
    if event.is_held:
        held[event.agent] = index, event
    elif event.agent in held:
        index, first = held.pop(event.agent)
        del admission.refusals[index]
        if refusal := _partly(first):
            admission.refusals[index] = refusal


def _time_before(agent: Agent, first: float, fold: float, now: float) -> float:
    """The agent's time that an event follows, if the event's own is either `first` or `fold` later."""
    if agent.backlog and agent.t > first + 2 * fold:
        return agent.backlog.t
    # After a silence, a time that fits the present is of the present, even if it also fits what came before.
    return -math.inf if now - agent.heard > DISORDER >= abs(now - first - fold) else agent.t
