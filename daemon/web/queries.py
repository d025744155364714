"""What HTTP and questions need of the rest of the daemon, and how one daemon gives it from what it holds itself."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Literal, Protocol

from tomd.clients.errors import Unavailable
from tomd.clients.messages import ENCODERS
from tomd.daemon.inbox import Inbox, Message
from tomd.daemon.monitoring.metrics import Metrics
from tomd.daemon.storage.repository import AgentRepository
from tomd.daemon.web import views
from tomd.daemon.web.cache import PosteriorCache
from tomd.inference.autotom.online_discovery import story

Subject = Literal["posterior", "detail", "past", "story"]


class QueryService(Protocol):
    async def post(self, message: Message) -> bool:
        """Stores its events, and marks those that are refused. Returns whether all have been judged."""

    def everyone(self) -> AbstractAsyncContextManager[PosteriorCache]: ...

    async def look_up(self, about: Subject, name: str) -> bytes | None:
        """As JSON, if the agent is being followed."""

    async def status(self) -> dict[str, Any]: ...


class LocalQueryService:
    def __init__(self, inbox: Inbox, cache: PosteriorCache, repository: AgentRepository, metrics: Metrics) -> None:
        self._inbox, self._cache, self._repository, self._metrics = inbox, cache, repository, metrics

    async def post(self, message: Message) -> bool:
        if not self._inbox.has_room.is_set() or self._repository.is_stalled:
            raise Unavailable("no events can be taken just now")
        message.acknowledge = (committed := asyncio.Event()).set
        self._inbox.put(message)
        return await committed.wait()

    @asynccontextmanager
    async def everyone(self) -> AsyncIterator[PosteriorCache]:
        yield self._cache

    async def look_up(self, about: Subject, name: str) -> bytes | None:
        if about == "posterior":
            return self._cache.json(name)
        if name not in self._repository.shown:
            return None
        agent = self._repository.agent(name)
        if about == "story":
            episode = agent.episode
            return ENCODERS["json"]([*story(episode, episode.weighed + 50), episode.state]) if episode else None
        past = await views.past(agent, self._repository.model) if about == "past" else None
        # It may have been forgotten meanwhile.
        return ENCODERS["json"](views.detail(agent) | {"past": past}) if name in self._repository.shown else None

    async def status(self) -> dict[str, Any]:
        return {"sources": self._metrics.tallies()}
