"""Decides which events count, and keeps each agent up to date with those that do."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, NamedTuple, cast

import numpy as np
from msgspec import Meta, Struct

from tomd.inference.agent import Agent
from tomd.inference.matching import USUAL_ACCURACY, Matcher, Step
from tomd.inference.messages import Event, Refusal
from tomd.inference.trips import Arrival, TripCutter

CLOCK_SKEW = 60.0  # seconds that a sender's clock may be ahead

Positive = Annotated[float, Meta(gt=0)]


class IngestRules(Struct, frozen=True, forbid_unknown_fields=True):
    max_age: Positive = 120.0
    max_accuracy: Positive = 200.0
    max_off_map: Positive = 500.0


class Admission(NamedTuple):
    accepted: list[tuple[int, Event]]  # each with the `seq` that it gave its agent
    refusals: list[Refusal]
    agents: dict[str, Agent]


class Tracker:
    def __init__(
        self,
        matcher: Matcher,
        cutter: TripCutter,
        rules: IngestRules,
        load: Callable[[str], Agent | None] = lambda name: None,
    ) -> None:
        """`load` finds an agent that is not in memory."""
        self.agents: dict[str, Agent] = {}
        self._matcher, self._cutter, self._rules, self._load = matcher, cutter, rules, load

    def admit(self, events: Sequence[Event], retained: Sequence[bool], now: float) -> Admission:
        """Applies the acceptable events, in order."""
        fixes = np.array([(event.lat, event.lon) for event in events if event.lat is not None]).reshape(-1, 2)
        off_map = iter(self._matcher.off_map(fixes, self._rules.max_off_map).tolist())
        admission = Admission([], [], {})
        for event, was_retained in zip(events, retained):
            refusal = self._check(event, was_retained, event.lat is not None and next(off_map), now)
            if refusal or (refusal := _check_order(agent := self.find(cast(str, event.agent)), event)):
                admission.refusals.append(refusal)
            else:
                admission.agents[agent.name] = self.apply(agent, event, now)
                admission.accepted.append((agent.seq, event))
        return admission

    def find(self, name: str) -> Agent:
        """A stranger gets a blank agent, which is kept only once something is applied to it."""
        return self.agents.get(name) or self._load(name) or Agent(name)

    def apply(self, agent: Agent, event: Event, now: float) -> Agent:
        """Takes an accepted event. Recovery calls this too, with the logged events and their arrival times."""
        self.agents[agent.name] = agent
        t = max(now, agent.t) if event.t is None else cast(float, event.t)
        agent.count(max(t, agent.t), cast(str | None, event.id), now)
        step = self._matcher.visit(t, cast(str, event.node)) if event.node is not None else None
        if step is None and event.lat is not None and event.lon is not None:
            step = Step(t, event.lat, event.lon, event.accuracy or USUAL_ACCURACY)
        if step is not None:
            label = cast(str | None, event.trip)
            if arrival := self._cutter.observe(agent.journey, step, label, timed=event.t is not None):
                self.teach(agent, [arrival])
        if event.end and (arrival := self._cutter.finish(agent.journey)):
            self.teach(agent, [arrival])
        return agent

    def teach(self, agent: Agent, arrivals: Iterable[Arrival]) -> None:
        for arrival in arrivals:
            agent.memory = agent.memory.learn(arrival, self._matcher.site.projection)

    def _check(self, event: Event, retained: bool, off_map: bool, now: float) -> Refusal | None:
        t, rules = cast(float | None, event.t), self._rules
        if t is not None and t > now + CLOCK_SKEW:
            hint = "is it in milliseconds?" if t > 100 * now else "is the sender's clock right?"
            return Refusal("future", f"`t` is ahead of this machine's clock; {hint}")
        if retained and (t is None or now - t > rules.max_age):
            return Refusal("retained", "a retained event needs a `t` within ingest.max_age")
        if event.node in self._matcher.points:
            return None
        if event.lat is None:
            if event.node is not None:
                return Refusal("off_map", "`node` is not on this site's map")
            return None if event.end else Refusal("unsupported", "this daemon follows positions, not text")
        if event.accuracy is not None and not (event.accuracy <= rules.max_accuracy and math.isfinite(event.accuracy)):
            return Refusal("coarse", "`accuracy` is past ingest.max_accuracy")
        if off_map:
            return Refusal("off_map", "the fix is past ingest.max_off_map from every path; are lat and lon swapped?")
        return None


def _check_order(agent: Agent, event: Event) -> Refusal | None:
    if event.id in agent.ids:
        return Refusal("duplicate", "this `id` has been seen")
    t = cast(float | None, event.t)
    # An `end` on its own may share the time of the position that it follows.
    closes = t == agent.t and event.lat is None and event.node is None and agent.journey.steps
    if t is not None and t <= agent.t and not closes:
        return Refusal("late", "`t` is no newer than the agent's last event")
    return None
