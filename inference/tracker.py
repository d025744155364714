"""Decides which events count, and keeps each agent up to date with those that do."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Annotated, NamedTuple, cast

import numpy as np
from msgspec import Meta, Struct

from tomd.inference.agent import Agent, Erasure, StoredEvent
from tomd.inference.autotom.listener import MAX_PENDING, Listener
from tomd.inference.errors import fault
from tomd.inference.messages import ENCODERS, Event, Refusal
from tomd.inference.steps import USUAL_ACCURACY, Step
from tomd.inference.trips import Arrival, TripCutter

CLOCK_SKEW = 60.0  # seconds that a sender's clock may be ahead
BURST = 20_000  # events that one agent may be ahead of its rate
INSTANT = 1e-6  # seconds between untimed events that arrive together, which keeps their trips apart

Positive = Annotated[float, Meta(gt=0)]


class IngestRules(Struct, frozen=True, forbid_unknown_fields=True):
    max_age: Positive = 120.0
    max_accuracy: Positive = 200.0
    max_off_map: Positive = 500.0
    max_rate: Positive = 100.0
    max_agents: Positive = 250_000


class Admission(NamedTuple):
    accepted: list[tuple[int, Event]]  # each with the `seq` that it gave its agent
    refusals: dict[int, Refusal]  # by the event's index
    agents: dict[str, Agent]


class Tracker:
    def __init__(
        self,
        cutter: TripCutter | None,
        rules: IngestRules,
        listener: Listener | None = None,
        load: Callable[[str], Agent | None] = lambda name: None,
    ) -> None:
        """It follows positions if it has a `cutter`, and text if it has a `listener`. `load` finds an agent as it was
        after the last admission, without looking in memory."""
        self.agents: dict[str, Agent] = {}
        self.cutter, self.listener, self._rules, self._load = cutter, listener, rules, load

    def admit(self, events: Sequence[Event], retained: Sequence[bool], now: float) -> Admission:
        """Applies the acceptable events, in order."""
        admission = Admission([], {}, {})
        for index, (event, refusal) in enumerate(zip(events, self.screen(events, retained, now))):
            if refusal or (refusal := self._check_agent(agent := self.find(cast(str, event.agent)), event, now)):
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

    def screen(self, events: Sequence[Event], retained: Sequence[bool], now: float) -> list[Refusal | None]:
        """The refusals that take no knowledge of the agent."""
        off_map, check = self._off_map(events), self._check
        return [check(each, kept, each.lat is not None and next(off_map), now) for each, kept in zip(events, retained)]

    def find(self, name: str) -> Agent:
        """A stranger gets a blank agent, which is kept only once something is applied to it."""
        return self.agents.get(name) or self._load(name) or Agent(name)

    def apply(self, agent: Agent, event: Event, now: float) -> Agent:
        """Takes an accepted event. Recovery calls this too, with the logged events and their arrival times."""
        self.agents[agent.name] = agent
        if agent.t > now + 2 * CLOCK_SKEW and _is_current(event, now):
            agent.rewind()
        t = max(now, agent.t + INSTANT) if event.t is None else cast(float, event.t)
        agent.count(t, now, self._rules.max_rate)
        if event.id is not None or event.has_text:
            for identity in _identities(event):
                agent.remember(identity, now)
        if isinstance(event, StoredEvent) and event.sealed_name is not None:
            agent.sealed_name = event.sealed_name
        if event.has_position:
            agent.moved = t
        if self.cutter:
            self._move(self.cutter, agent, event, t)
        if self.listener:
            self.listener.hear(agent, event, t)
        else:
            agent.episode = None  # from before text was turned off
        return agent

    def teach(self, agent: Agent, arrivals: Iterable[Arrival]) -> None:
        if self.cutter:
            for arrival in arrivals:
                agent.memory = agent.memory.learn(arrival, self.cutter.matcher.site.projection)

    def expire(self, agent: Agent, t: float = math.inf) -> None:
        """Ends the agent's trip if it has been silent for too long by time `t`.

        An event does this first. So doing it sooner, to be rid of the positions, leaves the same agent in the end.
        """
        if self.cutter and (arrival := self.cutter.expire(agent.journey, t)):
            self._arrive(agent, arrival)

    def _undo(self, name: str, admission: Admission, now: float) -> None:
        """An event that failed may have half changed its agent, which is made again without it."""
        del self.agents[name]
        if (agent := self._load(name)) and agent.seq:
            self.agents[name] = agent
        for _, event in admission.accepted:
            if event.agent == name:
                admission.agents[name] = self.apply(self.find(name), event, now)

    def _move(self, cutter: TripCutter, agent: Agent, event: Event, t: float) -> None:
        self.expire(agent, t)
        step = cutter.matcher.visit(t, cast(str, event.node)) if event.node is not None else None
        if step is None and event.lat is not None and event.lon is not None:
            step = Step(t, event.lat, event.lon, event.accuracy or USUAL_ACCURACY)
        if step and (
            arrival := cutter.observe(agent.journey, step, cast("str | None", event.trip), event.t is not None)
        ):
            self._arrive(agent, arrival)
        if event.end and (arrival := cutter.finish(agent.journey)):
            self._arrive(agent, arrival)

    def _arrive(self, agent: Agent, arrival: Arrival) -> None:
        self.teach(agent, [arrival])
        if agent.episode and agent.episode.is_fused and agent.episode.t <= arrival.steps[-1].t:
            agent.episode = None  # what was said was about this trip

    def _off_map(self, events: Sequence[Event]) -> Iterator[bool]:
        """For each event that has a fix."""
        if not self.cutter:
            return repeat(False)
        fixes = np.array([(event.lat, event.lon) for event in events if event.lat is not None]).reshape(-1, 2)
        return map(bool, self.cutter.matcher.off_map(fixes, self._rules.max_off_map).tolist())

    def _check(self, event: Event, retained: bool, off_map: bool, now: float) -> Refusal | None:
        t, rules = cast("float | None", event.t), self._rules
        if t is not None and t > now + CLOCK_SKEW:
            return Refusal("future", f"`t` is ahead of this machine's clock; {_why_ahead(t / now)}")
        if retained and (t is None or now - t > rules.max_age):
            return Refusal("retained", "a retained event needs a `t` within ingest.max_age")
        if not (self.cutter and event.has_position):
            if event.end or (self.listener and event.has_text):
                return None
            return Refusal("unsupported", "positions need a [site] in the settings, and text an [llm]")
        if event.node in self.cutter.matcher.points:
            return None
        if event.lat is None:
            return Refusal("off_map", "`node` is not on this site's map")
        if event.accuracy is not None and not (event.accuracy <= rules.max_accuracy and math.isfinite(event.accuracy)):
            return Refusal("coarse", "`accuracy` is past ingest.max_accuracy")
        if off_map:
            return Refusal("off_map", "the fix is past ingest.max_off_map from every path; are lat and lon swapped?")
        return None

    def _check_agent(self, agent: Agent, event: Event, now: float) -> Refusal | None:
        t, rules = now if event.t is None else cast(float, event.t), self._rules
        if agent.erased and _was_erased(agent, agent.erased, event):
            return Refusal("forgotten", "the event is from before `tomd forget`")
        if len(self.agents) >= rules.max_agents and agent.name not in self.agents and not agent.memory.packed_trips:
            return Refusal("limit", "as many agents as ingest.max_agents are live, and this one has no habits")
        if agent.t > now + 2 * CLOCK_SKEW and _is_current(event, now):
            return _check_order(agent, event, None)
        if (agent.paid_until - max(t, agent.t)) * rules.max_rate >= BURST:
            return Refusal("limit", "the agent sends more events a second than ingest.max_rate")
        return _check_order(agent, event, cast("float | None", event.t))


def _is_current(event: Event, now: float) -> bool:
    return event.t is None or abs(cast(float, event.t) - now) <= CLOCK_SKEW


def _why_ahead(ratio: float) -> str:
    for least, unit, short in [(1e8, "nano", "ns"), (1e5, "micro", "us"), (1e2, "milli", "ms")]:
        if ratio > least:
            return f'is it in {unit}seconds? Send seconds, or give the source time_unit = "{short}"'
    return "is the sender's clock right, and its time zone?"


def _was_erased(agent: Agent, erasure: Erasure, event: Event) -> bool:
    if event.id is not None and Erasure.digest(agent.name, cast(str, event.id)) in erasure.digests:
        return True
    return (erasure.queued and not agent.seq) if event.t is None else cast(float, event.t) <= erasure.t


def _check_order(agent: Agent, event: Event, t: float | None) -> Refusal | None:
    episode = agent.episode
    if event.id is not None or event.has_text:
        if any(identity in agent.seen for identity in _identities(event)):
            return Refusal("duplicate", "this `id`, or this text at this `t`, has been seen")
        if event.has_text and episode and episode.pending >= MAX_PENDING:
            return Refusal("limit", f"{MAX_PENDING} of the agent's actions are already waiting for the LLM")
    if t is None:
        return None
    if event.has_position:
        late = t <= agent.moved
    else:
        # An `end` on its own may share the time of the event that it follows, but only once.
        is_open = bool(agent.journey.steps or (episode and not episode.ended))
        late = not event.has_text and (t < agent.t or (t == agent.t and not is_open))
    return Refusal("late", "`t` is no newer than the agent's last position") if late else None


def _identities(event: Event) -> list[str]:
    """What a second delivery of the event would be known by."""
    identities = [] if event.id is None else [cast(str, event.id)]
    if event.t is not None and event.has_text:
        text = ENCODERS["json"]([event.t, event.action, event.utterance, event.state, event.context, event.goals])
        identities.append(hashlib.blake2b(text, digest_size=12).hexdigest())
    return identities
