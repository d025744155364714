"""The rules that decide whether an event counts. Nothing here changes an agent.

Some rules need only the event and the map (`screen`). The rest need the agent's state (`check_agent`). A cluster
applies the first kind before it logs an event, and the second in the daemon that holds the agent.

An event has up to three parts: a fix, some text, and an `end`. A part that cannot be used is dropped, and the rest
counts.
"""

import hashlib
import math
from collections.abc import Sequence
from typing import Annotated, cast

from msgspec import Meta, Struct
from msgspec.structs import replace

from tomd.clients.messages import ENCODERS, Event, Refusal
from tomd.inference.site.frame import Frame
from tomd.inference.site.graph import Site
from tomd.inference.site.matching import MapMatcher
from tomd.inference.site.vicinity import Vicinity
from tomd.inference.tracking.agent import UNCONFIRMED, Agent, Erasure, StoredEvent, amended
from tomd.inference.tracking.backlog import SHORTEST_GAP, gap_at
from tomd.inference.tracking.clock import CLOCK_SKEW as CLOCK_SKEW
from tomd.inference.tracking.clock import MAX_OFFSET, SenderClock
from tomd.inference.tracking.episodes import MAX_PENDING

BURST = 20_000  # events that one agent may be ahead of its rate

Positive = Annotated[float, Meta(gt=0)]
Verdict = Refusal | StoredEvent | None  # an event is refused, or counts in an amended form, or counts as it is

_FIX = ("lat", "lon", "x", "y", "node", "accuracy", "floor", "vx", "vy")
_TEXT = ("action", "utterance", "state", "context", "goals")
_LATE = Refusal("late", "`t` is no newer than the agent's last position")
HELD = Refusal("late", f"{_LATE.detail}; it will count if more of a backlog follows")


class IngestRules(Struct, frozen=True, forbid_unknown_fields=True):
    """The limits on events: the `[ingest]` section of the settings."""

    max_age: Positive = 120.0
    max_accuracy: Positive = 200.0
    max_off_map: Positive = 500.0
    max_rate: Positive = 100.0
    max_agents: Positive = 250_000


class AdmissionPolicy:
    """Gives a `Verdict` on each event. Positions need a `matcher`, and text needs `takes_text`."""

    def __init__(self, rules: IngestRules, matcher: MapMatcher | None, takes_text: bool) -> None:
        self.rules, self._matcher, self._takes_text = rules, matcher, takes_text
        self.place_ids = PlaceIds(matcher.site) if matcher else None
        self._vicinity = Vicinity(matcher, rules.max_off_map) if matcher else None

    def screen(self, events: Sequence[Event], retained: Sequence[bool], now: float) -> list[Verdict]:
        """Checks each event by itself. `retained` says which ones a broker had kept from earlier."""
        off_map, check = self._off_map(events), self._check
        return [check(each, kept, is_off, now) for each, kept, is_off in zip(events, retained, off_map)]

    def check_storable(self, agent: Agent, event: Event, is_crowded: bool) -> Refusal | None:
        """Checks that anything may be kept of the event. `is_crowded` means that its agent would be one too many."""
        if agent.erased and _was_erased(agent, agent.erased, event):
            return Refusal("forgotten", "the event is from before `tomd forget`")
        if is_crowded and not agent.memory.packed_trips:
            return Refusal("limit", "as many agents as ingest.max_agents are live, and this one has no habits")
        return None

    def check_agent(self, agent: Agent, event: Event, now: float, clock: SenderClock | None) -> Verdict:
        """Checks an event against its agent, whose sender's clock is as `clock` says."""
        t = now if event.t is None else cast(float, event.t)
        if t > now + CLOCK_SKEW - (min(clock.offset, 0) if clock else 0):
            return _why_ahead(t / now)
        if clock_was_put_back(agent, event, now, clock):
            return _check_order(agent, event, None, now)
        if (agent.paid_until - max(t, agent.t)) * self.rules.max_rate >= BURST:
            return Refusal("limit", "the agent sends more events a second than ingest.max_rate")
        verdict = _check_order(agent, event, cast("float | None", event.t), now)
        if event.goal and event.end and not isinstance(verdict, Refusal):
            return self._check_goal(agent, verdict or event) or verdict
        return verdict

    def _off_map(self, events: Sequence[Event]) -> list[bool | None]:
        """Whether each event's fix is too far from every path. None if it has no fix in the site's frame."""
        if not (self._matcher and self._vicinity):
            return [None] * len(events)
        return self._vicinity.excludes(list(map(self._matcher.site.frame.locate, events)))

    def _check(self, event: Event, retained: bool, off_map: bool | None, now: float) -> Verdict:
        t = cast("float | None", event.t)
        if t is not None and t > now + CLOCK_SKEW + MAX_OFFSET:
            return _why_ahead(t / now)
        if retained and (t is None or now - t - getattr(event, "fold", 0) > self.rules.max_age):
            return Refusal("retained", "a retained event needs a `t` within ingest.max_age")
        verdict: Verdict = None
        if event.has_position and (refusal := self._check_fix(event, off_map)):
            verdict = _without(event, _FIX, refusal)
        if not self._takes_text and event.has_text:
            refusal = Refusal("unsupported", "text needs an [llm] in the settings")
            return _without(cast(Event, verdict or event), _TEXT, refusal)
        return verdict

    def _check_goal(self, agent: Agent, event: Event) -> Verdict:
        """Notes a `goal` that will teach nothing. In an episode of text, a goal need not be a place."""
        backlog = isinstance(event, StoredEvent) and event.is_backlog and agent.backlog
        if not self.place_ids or event.has_text or (agent.episode and not backlog):
            return None
        journey = backlog.journey if backlog else agent.journey
        if (place := self.place_ids.find(str(event.goal))) is None:
            why = Refusal("unsupported", "`goal` is not a place of this site, so the trip's last position decides")
        elif not (journey.steps or journey.place == place or (event.has_position and not journey.last)):
            why = Refusal("late", "no trip is open, so its `goal` teaches nothing")
        else:
            return None
        return _without(event, (), why)

    def _check_fix(self, event: Event, off_map: bool | None) -> Refusal | None:
        if not self._matcher:
            return Refusal("unsupported", "positions need a [site] in the settings")
        if event.node in self._matcher.points:
            return None
        frame = self._matcher.site.frame
        if off_map is None:
            return _why_unplaced(event, frame)
        if event.accuracy is not None and not (
            event.accuracy * frame.zoom <= self.rules.max_accuracy and math.isfinite(event.accuracy)
        ):
            return Refusal("coarse", "`accuracy` is past ingest.max_accuracy")
        if off_map:
            hint = "are x and y in the map's frame?" if frame.metric else "are lat and lon swapped?"
            return Refusal("off_map", f"the fix is past ingest.max_off_map from every path; {hint}")
        return None


class PlaceIds:
    """Finds a site's places by their ids or names, in any case."""

    def __init__(self, site: Site) -> None:
        self._ids = {place.name.casefold(): place.id for place in site.places}
        self._ids |= {place.id.casefold(): place.id for place in site.places}
        self._ids |= {place.id: place.id for place in site.places}

    def find(self, written: str) -> str | None:
        return self._ids.get(written) or self._ids.get(written.casefold())


def is_ordinary(agent: Agent, event: Event, now: float) -> bool:
    """Whether a screened event is only the next fix of an agent in memory, on time. It then passes every check."""
    return (
        type(t := event.t) is float
        and abs(now - t) <= CLOCK_SKEW
        and t > agent.t
        and t > agent.paid_until
        and event.id is None
        and not (agent.clock or agent.erased or event.end or event.has_text)
        and not (type(event) is StoredEvent and event.dropped)
    )


def clock_was_put_back(agent: Agent, event: Event, now: float, clock: SenderClock | None) -> bool:
    """Whether the agent's last event lies in the future, while this one is of the present."""
    if clock:
        now -= min(clock.offset, 0)
    return agent.t > now + 2 * CLOCK_SKEW and (event.t is None or abs(cast(float, event.t) - now) <= CLOCK_SKEW)


def clock_after(agent: Agent, event: Event, now: float) -> SenderClock | None:
    """What is known of the clock of the agent's sender once the event has arrived, whether or not it counts."""
    t, clock = cast("float | None", event.t), agent.clock
    if t is None or abs(now - t) > MAX_OFFSET or (not clock and abs(now - t) <= CLOCK_SKEW):
        return clock
    last = agent.moved if event.has_position else agent.t
    if t <= last and not (clock and clock.offset < 0):  # only a clock that was ahead goes back, when it is set right
        return clock
    clock = clock or SenderClock(is_confirmed=agent.heard - last <= CLOCK_SKEW)
    return (replace(clock, is_confirmed=False) if t - last > SHORTEST_GAP else clock).observe(t, now)


def _without(event: Event, part: Sequence[str], why: Refusal) -> Refusal | StoredEvent:
    """The event less the fields of one part, or the refusal if nothing is left of it."""
    if isinstance(event, StoredEvent) and event.dropped:
        why = Refusal(event.dropped.reason, f"{event.dropped.detail}; {why.detail}")
    rest = amended(event, **dict.fromkeys(part), dropped=why)
    return why if rest.is_empty else rest


def _why_unplaced(event: Event, frame: Frame) -> Refusal:
    if frame.metric and event.x is not None:
        return Refusal("off_map", f"the fix needs a `floor`, which on this site is one of {', '.join(frame.floors)}")
    if event.node is not None:
        return Refusal("off_map", "`node` is not on this site's map")
    return Refusal("unsupported", "a fix on this site needs `{}` and `{}`".format(*frame.axes))


def _why_ahead(ratio: float) -> Refusal:
    hint = "is the sender's clock right, and its time zone?"
    for least, unit, short in [(1e2, "milli", "ms"), (1e5, "micro", "us"), (1e8, "nano", "ns")]:
        if ratio > least:
            hint = f'is it in {unit}seconds? Send seconds, or give the source time_unit = "{short}"'
    return Refusal("future", f"`t` is ahead of this machine's clock; {hint}")


def _was_erased(agent: Agent, erasure: Erasure, event: Event) -> bool:
    if event.t is not None:
        return cast(float, event.t) <= erasure.t
    is_known = event.id is not None and Erasure.digest(agent.name, cast(str, event.id)) in erasure.digests
    return is_known or (erasure.queued and not agent.seq)


def _check_order(agent: Agent, event: Event, t: float | None, now: float) -> Verdict:
    """Drops the parts that have been seen, come too late, or cannot be queued. With no `t`, none is late."""
    verdict: Verdict = None
    if event.id is not None or event.has_text:
        if any(key in agent.seen for key in duplicate_keys(event)):
            return Refusal("duplicate", "this `id` or this text has been seen, with the same `t`")
        if event.has_text and agent.episode and agent.episode.pending >= MAX_PENDING:
            why = Refusal("limit", f"{MAX_PENDING} of the agent's actions are already waiting for the LLM")
            if isinstance(verdict := _without(event, _TEXT, why), Refusal):
                return verdict
            event = verdict
    if t is None or (t > agent.moved and event.has_position):
        return verdict
    if t < agent.moved and _is_backlog(agent, event, t, now):
        if event.has_text:
            event = cast(Event, _without(event, _TEXT, Refusal("late", "the text is of a trip that is over")))
        if event.has_position and agent.backlog and t == agent.backlog.t:
            event = cast(Event, _without(event, _FIX, _LATE))
        return amended(event, is_backlog=True, is_held=not (agent.backlog and agent.backlog.covers(t)))
    if event.has_position or (isinstance(event, StoredEvent) and event.dropped):
        if t < agent.moved - UNCONFIRMED:  # its text may have counted, and no longer be remembered
            return _LATE
        if event.has_position and isinstance(verdict := _without(event, _FIX, _LATE), Refusal):
            return verdict
        event = cast(Event, verdict or event)
    if event.has_text:
        return verdict
    # An `end` may share the time of the event that it follows, but only once.
    is_open = bool(agent.journey.steps or (agent.episode and not agent.episode.ended))
    return _LATE if t < agent.t or (t == agent.t and not is_open) else verdict


def _is_backlog(agent: Agent, event: Event, t: float, now: float) -> bool:
    """Whether a late event has a fix that falls in a gap, or ends the open trip of a backlog."""
    if (backlog := agent.backlog) and backlog.covers(t):
        return (event.has_position and t > backlog.t) or bool(event.end and backlog.journey.steps)
    steps = agent.journey.steps
    if (steps and steps[0].t < t) or agent.t > now + 2 * CLOCK_SKEW + MAX_OFFSET:
        return False  # the live trip spans that time, or this machine's clock has been put back
    return event.has_position and gap_at(agent.gaps, t) is not None


def duplicate_keys(event: Event) -> list[str]:
    """The keys by which a second delivery of the event would be recognised.

    An `id` is a repeat only together with its `t`, since a sender's counter may start again.
    """
    keys = [] if event.id is None else [cast(str, event.id) if event.t is None else f"{event.id}@{float(event.t)}"]
    if event.t is not None and event.has_text:
        text = ENCODERS["json"]([event.t, event.action, event.utterance, event.state, event.context, event.goals])
        keys.append(hashlib.blake2b(text, digest_size=12).hexdigest())
    return keys
