"""Everyone's latest posterior, for those who ask over HTTP."""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import NamedTuple

from tomd.clients.messages import ENCODERS, Format, decode_posterior


class Watcher:
    """One reader of the changes. It notes who has changed and not how, so a slow reader costs a name for each agent."""

    def __init__(self, agents: list[str]) -> None:
        self._changed, self._has_news = dict.fromkeys(agents), asyncio.Event()
        self._has_news.set()

    def note(self, agent: str) -> None:
        self._changed[agent] = None
        self._has_news.set()

    async def changes(self) -> list[str]:
        """Waits for news, and returns the agents that have changed since the last call."""
        await self._has_news.wait()
        changed, self._changed = list(self._changed), {}
        self._has_news.clear()
        return changed


class Changes(NamedTuple):
    """What has changed in a cache since a cursor."""

    cursor: str  # to ask with next time
    changed: list[str]
    remaining: list[str] | None  # every agent, if any may have been cleared


class PosteriorCache:
    """The posteriors as they were last published, by agent.

    A reader either waits on a `Watcher`, or asks for the changes `since` its cursor, which is a count of changes.
    """

    def __init__(self, format: Format) -> None:
        self._payloads, self._watchers, self._format = dict[str, bytes](), set[Watcher](), format
        self._changed_at = dict[str, int]()  # by that count, in ascending order
        self._id, self._count, self._cleared_at = secrets.token_hex(8), 0, 0

    def __contains__(self, agent: str) -> bool:
        return agent in self._payloads

    @property
    def watcher_count(self) -> int:
        return len(self._watchers)

    def agents(self) -> list[str]:
        return list(self._payloads)

    def put(self, agent: str, payload: bytes) -> None:
        """Replaces the agent's posterior. An empty payload clears it, as on the broker."""
        if not (self._changed_at.pop(agent, 0) or payload):
            return
        self._count += 1
        if payload:
            self._payloads[agent], self._changed_at[agent] = payload, self._count
        else:
            del self._payloads[agent]
            self._cleared_at = self._count
        for watcher in self._watchers:
            watcher.note(agent)

    def json(self, agent: str) -> bytes | None:
        payload = self._payloads.get(agent)
        return ENCODERS["json"](decode_posterior(payload)) if payload and self._format != "json" else payload

    def since(self, cursor: str) -> Changes:
        """A cursor that is not this cache's gets everyone. No name is kept of an agent that was cleared."""
        cache, _, count = cursor.partition("-")
        seen = int(count) if cache == self._id and count.isdecimal() and len(count) < 20 else -1
        changed = takewhile(lambda agent: self._changed_at[agent] > seen, reversed(self._changed_at))
        return Changes(f"{self._id}-{self._count}", list(changed), self.agents() if self._cleared_at > seen else None)

    @contextmanager
    def watch(self) -> Iterator[Watcher]:
        """A watcher whose first changes are all the current agents."""
        self._watchers.add(watcher := Watcher(self.agents()))
        try:
            yield watcher
        finally:
            self._watchers.remove(watcher)
