"""The interface between the daemon and those who post to it or ask about agents."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Literal, Protocol

from tomd.clients.errors import Unavailable
from tomd.clients.messages import ENCODERS
from tomd.daemon.inbox import Inbox, Message
from tomd.daemon.monitoring.grader import Grader, accuracy
from tomd.daemon.monitoring.metrics import Metrics
from tomd.daemon.settings.sections import Settings
from tomd.daemon.sources.items import Item
from tomd.daemon.storage.repository import AgentRepository
from tomd.daemon.web import views
from tomd.daemon.web.cache import PosteriorCache
from tomd.daemon.web.forecaster import PathForecaster
from tomd.inference.autotom.questions.live_agent import LiveStory

Subject = Literal["posterior", "detail", "past", "paths", "story"]


class QueryService(Protocol):
    """What HTTP and questions need of the daemon, whether it runs alone or in a cluster."""

    async def post(self, topic: str, payload: bytes) -> tuple[Sequence[Item], bool]:
        """Stores a message's events. Returns what became of each, and whether all have been judged."""

    def everyone(self) -> AbstractAsyncContextManager[PosteriorCache]: ...

    async def look_up(self, about: Subject, name: str) -> bytes | None:
        """One aspect of an agent as JSON, or None if the agent is not being followed."""

    async def status(self) -> dict[str, Any]: ...


class LocalQueryService:
    """Answers from what this daemon holds itself."""

    def __init__(
        self,
        settings: Settings,
        inbox: Inbox,
        cache: PosteriorCache,
        repository: AgentRepository,
        metrics: Metrics,
        grader: Grader,
    ) -> None:
        self._grader, self._forecaster = grader, PathForecaster(settings)
        self._inbox, self._cache, self._repository, self._metrics = inbox, cache, repository, metrics

    async def post(self, topic: str, payload: bytes) -> tuple[Sequence[Item], bool]:
        if not self._inbox.has_room.is_set() or self._repository.is_stalled:
            raise Unavailable("no events can be taken just now")
        reply: asyncio.Future[list[Item]] = asyncio.get_running_loop().create_future()
        self._inbox.put(Message(topic, payload, reply=reply))
        return await reply, True

    @asynccontextmanager
    async def everyone(self) -> AsyncIterator[PosteriorCache]:
        yield self._cache

    async def look_up(self, about: Subject, name: str) -> bytes | None:
        if about == "posterior":
            return self._cache.json(name)
        if not self._repository.is_shown(name):
            return None
        agent = self._repository.agent(name)
        if about == "story":
            return ENCODERS["json"](LiveStory.of(agent.episode)) if agent.episode else None
        model = self._repository.tracker.model
        if about == "paths":
            body = await self._forecaster.paths(agent, model)
        else:
            past = await views.past(agent, model) if about == "past" else None
            body = views.detail(agent, model) | {"past": past}
        return ENCODERS["json"](body) if self._repository.is_shown(name) else None  # it may have been forgotten

    async def status(self) -> dict[str, Any]:
        return {"sources": self._metrics.tallies(), "accuracy": accuracy(self._grader.grades)}
