"""The rules that decide whether an event counts. Nothing here changes an agent.

Some rules need only the event and the map (`screen`). The rest need the agent's state (`check_agent`). A cluster
applies the first kind before it logs an event, and the second in the daemon that holds the agent.
"""

import hashlib
import math
from collections.abc import Sequence
from typing import Annotated, cast

import numpy as np
from msgspec import Meta, Struct

from tomd.clients.messages import ENCODERS, Event, Refusal
from tomd.inference.site.frame import Frame
from tomd.inference.site.matching import MapMatcher
from tomd.inference.tracking.agent import Agent, Erasure
from tomd.inference.tracking.episodes import MAX_PENDING

CLOCK_SKEW = 60.0  # seconds that a sender's clock may be ahead
BURST = 20_000  # events that one agent may be ahead of its rate

Positive = Annotated[float, Meta(gt=0)]


class IngestRules(Struct, frozen=True, forbid_unknown_fields=True):
    """The limits on events: the `[ingest]` section of the settings."""

    max_age: Positive = 120.0
    max_accuracy: Positive = 200.0
    max_off_map: Positive = 500.0
    max_rate: Positive = 100.0
    max_agents: Positive = 250_000


class AdmissionPolicy:
    """Gives the reason to refuse an event, or None. Positions need a `matcher`, and text needs `takes_text`."""

    def __init__(self, rules: IngestRules, matcher: MapMatcher | None, takes_text: bool) -> None:
        self.rules, self._matcher, self._takes_text = rules, matcher, takes_text

    def screen(self, events: Sequence[Event], retained: Sequence[bool], now: float) -> list[Refusal | None]:
        """Checks each event by itself. `retained` says which ones a broker had kept from earlier."""
        off_map, check = self._off_map(events), self._check
        return [check(each, kept, is_off, now) for each, kept, is_off in zip(events, retained, off_map)]

    def check_agent(self, agent: Agent, event: Event, now: float, is_crowded: bool) -> Refusal | None:
        """Checks an event against its agent. `is_crowded` means that the agent would be one too many in memory."""
        t = now if event.t is None else cast(float, event.t)
        if agent.erased and _was_erased(agent, agent.erased, event):
            return Refusal("forgotten", "the event is from before `tomd forget`")
        if is_crowded and not agent.memory.packed_trips:
            return Refusal("limit", "as many agents as ingest.max_agents are live, and this one has no habits")
        if clock_was_put_back(agent, event, now):
            return _check_order(agent, event, None)
        if (agent.paid_until - max(t, agent.t)) * self.rules.max_rate >= BURST:
            return Refusal("limit", "the agent sends more events a second than ingest.max_rate")
        return _check_order(agent, event, cast("float | None", event.t))

    def _off_map(self, events: Sequence[Event]) -> list[bool | None]:
        """Whether each event's fix is too far from every path. None if it has no fix in the site's frame."""
        if not self._matcher:
            return [None] * len(events)
        frame = self._matcher.site.frame
        fixes = list(map(frame.locate, events))
        points = np.array([fix for fix in fixes if fix]).reshape(-1, 2)
        is_off = iter(self._matcher.off_map(points, self.rules.max_off_map).tolist())
        return [next(is_off) if fix else None for fix in fixes]

    def _check(self, event: Event, retained: bool, off_map: bool | None, now: float) -> Refusal | None:
        t, rules = cast("float | None", event.t), self.rules
        if t is not None and t > now + CLOCK_SKEW:
            return Refusal("future", f"`t` is ahead of this machine's clock; {_why_ahead(t / now)}")
        if retained and (t is None or now - t > rules.max_age):
            return Refusal("retained", "a retained event needs a `t` within ingest.max_age")
        if not (self._matcher and event.has_position):
            if event.end or (self._takes_text and event.has_text):
                return None
            return Refusal("unsupported", "positions need a [site] in the settings, and text an [llm]")
        if event.node in self._matcher.points:
            return None
        frame = self._matcher.site.frame
        if off_map is None:
            return _why_unplaced(event, frame)
        if event.accuracy is not None and not (
            event.accuracy * frame.zoom <= rules.max_accuracy and math.isfinite(event.accuracy)
        ):
            return Refusal("coarse", "`accuracy` is past ingest.max_accuracy")
        if off_map:
            hint = "are x and y in the map's frame?" if frame.metric else "are lat and lon swapped?"
            return Refusal("off_map", f"the fix is past ingest.max_off_map from every path; {hint}")
        return None


def clock_was_put_back(agent: Agent, event: Event, now: float) -> bool:
    """Whether the agent's last event lies in the future, while this one is of the present."""
    return agent.t > now + 2 * CLOCK_SKEW and (event.t is None or abs(cast(float, event.t) - now) <= CLOCK_SKEW)


def _why_unplaced(event: Event, frame: Frame) -> Refusal:
    if frame.metric and event.x is not None:
        return Refusal("off_map", f"the fix needs a `floor`, which on this site is one of {', '.join(frame.floors)}")
    if event.node is not None:
        return Refusal("off_map", "`node` is not on this site's map")
    return Refusal("unsupported", "a fix on this site needs `{}` and `{}`".format(*frame.axes))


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
        if any(key in agent.seen for key in duplicate_keys(event)):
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


def duplicate_keys(event: Event) -> list[str]:
    """The keys by which a second delivery of the event would be recognised."""
    keys = [] if event.id is None else [cast(str, event.id)]
    if event.t is not None and event.has_text:
        text = ENCODERS["json"]([event.t, event.action, event.utterance, event.state, event.context, event.goals])
        keys.append(hashlib.blake2b(text, digest_size=12).hexdigest())
    return keys
