"""The stored state of one agent. It depends only on the agent's own events, the site and the LLM's answers."""

import hashlib
from collections.abc import Iterable
from itertools import accumulate, islice
from typing import Any

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from tomd.clients.messages import MAX_BATCH, Event, LocalTimeEvent, Refusal
from tomd.inference.tracking.backlog import Backlog, Gap
from tomd.inference.tracking.clock import SenderClock
from tomd.inference.tracking.episode_state import Episode, PastEpisode
from tomd.inference.tracking.history import TripHistory
from tomd.inference.tracking.trips import TripState

MAX_EPISODES, MAX_EPISODE_TEXT = 500, 64_000  # past ones; and their characters in all
REMEMBERED = 1_024  # ids, at the least
UNCONFIRMED = 60.0  # seconds for which an acknowledgement may have been lost, so that its event may come again


class StoredEvent(LocalTimeEvent):
    """An event as the daemon logs it, with what admission decided, so that a replay need not decide it again."""

    sealed_name: bytes | None = None  # under a pseudonym: the agent's real name, sealed with the key
    dropped: Refusal | None = None  # why a part of the event was left out
    is_backlog: bool = False
    is_held: bool = False  # whether it is the first fix of a backlog, which counts only once a second follows
    clock: SenderClock | None = None  # the agent's, after this event

    @property
    def is_empty(self) -> bool:
        """Whether no part of it counts. It is then logged only for what its time says of the sender's clock."""
        return not (self.has_position or self.has_text or self.end)

    @property
    def keeps_seq(self) -> bool:
        """Whether it is logged although it was refused. Applying such an event twice does no harm."""
        return self.is_held or self.is_empty


def amended(event: Event, **fields: Any) -> StoredEvent:
    """A copy of the event with other values in some fields."""
    return StoredEvent(**asdict(event) | fields)


class Erasure(Struct):
    """The record that an agent was forgotten. It holds just enough to refuse its old events if they come again."""

    t: float
    digests: set[bytes]  # of their ids
    queued: bool = True  # whether the broker may still hold some that have neither a time nor an id

    @staticmethod
    def digest(agent: str, identity: str) -> bytes:
        return hashlib.blake2b(f"{agent}\n{identity}".encode(), digest_size=8).digest()


class Agent(Struct, gc=False):
    """All that tomd knows about one person or device.

    `journey` is its open trip, `memory` the history of its finished trips, and `episode` what it has said and done. The
    other fields order its events, limit their rate, detect duplicates and apply the privacy settings.
    """

    name: str
    seq: int = 0
    t: float = -1.0  # of the newest accepted event
    interval: float = 0.0  # between the two newest
    heard: float = 0.0  # when the newest arrived
    moved: float = -1.0  # the time of the newest position
    paid_until: float = 0.0  # when its events so far would end, had they come at the highest rate allowed
    seen: dict[str, float] = field(default_factory=dict)  # the ids of the latest events, and when they arrived
    journey: TripState = field(default_factory=TripState)
    memory: TripHistory = field(default_factory=TripHistory)
    episode: Episode | None = None
    past_episodes: tuple[PastEpisode, ...] = ()
    last_goal: str | None = None  # of its latest finished episode, if that is known or likely
    erased: Erasure | None = None
    sealed_name: bytes | None = None
    heard_before_exclusion: float | None = None  # set while the privacy settings leave the agent out
    gaps: tuple[Gap, ...] = ()
    backlog: Backlog | None = None
    clock: SenderClock | None = None

    @property
    def offset(self) -> float:
        """The seconds to add to the agent's times, which are on its sender's clock. None then lies in the future."""
        return min(self.clock.offset, self.heard - self.t) if self.clock and self.clock.offset else 0.0

    @property
    def has_open_trip(self) -> bool:
        return bool(self.journey.steps or self.backlog)

    def count(self, t: float, now: float, max_rate: float) -> None:
        """Counts an accepted event that has time `t` and arrived at `now`."""
        t = t if t > self.t else self.t
        self.interval = t - self.t if self.seq else 0.0
        self.paid_until = (t if t > self.paid_until else self.paid_until) + 1 / max_rate
        self.seq, self.t, self.heard = self.seq + 1, t, now

    def remember(self, identity: str, now: float) -> None:
        """Records an event's id so that a duplicate can be refused, and now and then drops the oldest ids."""
        self.seen[identity] = now
        if len(self.seen) % REMEMBERED == 0:
            recent = sum(abs(now - arrived) < UNCONFIRMED for arrived in self.seen.values())
            kept = max(REMEMBERED, min(recent, 2 * MAX_BATCH))
            self.seen = dict(islice(self.seen.items(), len(self.seen) - kept, None))

    def drop_episode(self) -> None:
        """Lets go of the episode's text, and keeps only its goal."""
        if self.episode and not self.episode.is_fused:
            self.last_goal = self.episode.outcome or self.episode.likeliest
        self.episode = None

    def remember_episodes(self, episodes: Iterable[PastEpisode]) -> None:
        """Adds finished episodes, and drops the oldest that no longer fit."""
        newest = [*self.past_episodes, *episodes][::-1][:MAX_EPISODES]
        sizes = accumulate(len(episode.goal) + sum(map(len, episode.actions)) for episode in newest)
        self.past_episodes = tuple(episode for episode, size in zip(newest, sizes) if size <= MAX_EPISODE_TEXT)[::-1]

    def erasure(self, later: list[Event], now: float) -> Erasure:
        """The record to keep when the agent is forgotten. `later` are its events that have yet to be applied."""
        before = self.erased or Erasure(0, set())
        ids = [*self.seen, *(str(event.id) for event in later if event.id is not None)]
        t = max(before.t, self.t, now, *(float(event.t or 0) for event in later))
        return Erasure(t, before.digests | {Erasure.digest(self.name, identity) for identity in ids})

    def merged(self, other: "Agent | None") -> "Agent":
        """This agent, with the habits of the same person as they were stored under another name.

        The open trip is that of whichever was seen last.
        """
        if other is None:
            return self
        newer = other if other.t > self.t and self.heard_before_exclusion is None else self
        memory, seq = self.memory.merged(other.memory), max(self.seq, other.seq)
        erased = other.erased or self.erased
        merged = replace(newer, name=self.name, sealed_name=self.sealed_name, memory=memory, seq=seq, erased=erased)
        merged.past_episodes = self.past_episodes
        merged.remember_episodes(each for each in other.past_episodes if each not in self.past_episodes)
        return merged

    def rewind(self) -> None:
        """Drops the open trip and episode, which lie in the future after a clock has been put back. Habits stay."""
        self.t, self.moved, self.paid_until, self.journey, self.episode = -1.0, -1.0, 0.0, TripState(), None
        self.gaps, self.backlog = (), None
