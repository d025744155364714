"""The interface of the place where agents are kept: a state folder, or a cluster's JetStream."""

import hmac
from collections.abc import Iterable, Iterator
from typing import Protocol

from tomd.clients.errors import TomdError
from tomd.clients.messages import Event
from tomd.daemon.storage.recording import RecordedTrip
from tomd.inference.tracking.agent import Agent, StoredEvent

Logged = list[tuple[int, Event]]  # each with the `seq` that it gave its agent
StoredLog = list[tuple[int, StoredEvent]]  # the same, as it is read back


class Unwritable(TomdError):
    """A write failed, changed nothing, and may work later."""


class Store(Protocol):
    """Durable storage for agents. An agent is its last saved state, plus its logged events with a higher `seq`."""

    @property
    def clock(self) -> float | None:
        """The latest time that is known to be right."""

    def append(self, arrived: float, events: Logged) -> None: ...

    def logged(self) -> Iterator[tuple[float, Logged]]: ...

    def plan_trim(self) -> Iterator[None]:
        """The steps that delete the log as it stands now, to be taken once its agents are saved."""

    def load(self, name: str) -> Agent | None:
        """The agent as it was last saved. Someone who was forgotten comes back blank, but for their erasure."""

    def shown(self) -> list[str]:
        """Agents whose posterior the broker may be retaining."""

    def save(self, agents: Iterable[tuple[Agent, bool]]) -> None:
        """Saves the agents, each with whether it is shown."""

    def erase(self, names: set[str], now: float) -> None: ...

    def unheard(self, since: float, most: int) -> list[str]: ...

    def silent(self, since: float) -> list[str]:
        """The stored agents that were last heard before then, and may still have an open trip."""

    def note_trips_expired(self, since: float) -> None:
        """Notes that no agent last heard before then has an open trip any more."""

    def expire(self, names: list[str], since: float, now: float) -> None:
        """Deletes the agents, and whatever else is from before `since`. The clock is then `now`."""

    def record(self, name: str, trip: RecordedTrip) -> None:
        """Keeps a finished trip. It is written no later than its agent is next saved, and is deleted with the agent."""

    def unrecorded(self) -> list[str]:
        """The agents with a trip that has yet to be written."""

    def expire_recorded(self, since: float) -> Iterator[None]:
        """The steps that delete the trips which were recorded before then."""

    async def flush(self) -> None:
        """Waits until every change so far would outlive this machine's crash."""


def digest(salt: bytes, name: str) -> bytes:
    """Stands for an agent where the name must not."""
    return hmac.digest(salt, name.encode(), "sha256")[:16]
