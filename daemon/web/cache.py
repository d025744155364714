"""Everyone's latest posterior, for those who ask over HTTP."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from tomd.clients.messages import ENCODERS, Format, decode_posterior


class Watcher:
    """It notes who has changed and not how, so a slow reader costs no more than a name for each agent."""

    def __init__(self, agents: dict[str, None]) -> None:
        self.changed, self.has_news = agents, asyncio.Event()
        self.has_news.set()


class PosteriorCache:
    def __init__(self, format: Format) -> None:
        self.posteriors: dict[str, bytes] = {}  # as they were published
        self.watchers = set[Watcher]()
        self._format = format

    def post(self, agent: str, payload: bytes) -> None:
        """An empty payload clears, as on the broker."""
        if payload:
            self.posteriors[agent] = payload
        elif not self.posteriors.pop(agent, None):
            return
        for watcher in self.watchers:
            watcher.changed[agent] = None
            watcher.has_news.set()

    def json(self, agent: str) -> bytes | None:
        payload = self.posteriors.get(agent)
        return ENCODERS["json"](decode_posterior(payload)) if payload and self._format != "json" else payload

    @contextmanager
    def watch(self) -> Iterator[Watcher]:
        self.watchers.add(watcher := Watcher(dict.fromkeys(self.posteriors)))
        try:
            yield watcher
        finally:
            self.watchers.remove(watcher)
