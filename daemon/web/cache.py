"""Everyone's latest posterior, for those who ask over HTTP."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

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


class PosteriorCache:
    """The posteriors as they were last published, by agent."""

    def __init__(self, format: Format) -> None:
        self._payloads, self._watchers, self._format = dict[str, bytes](), set[Watcher](), format

    def __contains__(self, agent: str) -> bool:
        return agent in self._payloads

    @property
    def watcher_count(self) -> int:
        return len(self._watchers)

    def agents(self) -> list[str]:
        return list(self._payloads)

    def put(self, agent: str, payload: bytes) -> None:
        """Replaces the agent's posterior. An empty payload clears it, as on the broker."""
        if payload:
            self._payloads[agent] = payload
        elif not self._payloads.pop(agent, None):
            return
        for watcher in self._watchers:
            watcher.note(agent)

    def json(self, agent: str) -> bytes | None:
        payload = self._payloads.get(agent)
        return ENCODERS["json"](decode_posterior(payload)) if payload and self._format != "json" else payload

    @contextmanager
    def watch(self) -> Iterator[Watcher]:
        """A watcher whose first changes are all the current agents."""
        self._watchers.add(watcher := Watcher(self.agents()))
        try:
            yield watcher
        finally:
            self._watchers.remove(watcher)
