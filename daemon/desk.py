"""What HTTP and questions need of the rest of the daemon, and how one daemon gives it from what it holds itself."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Literal, Protocol

from tomd.daemon.board import Board
from tomd.daemon.inbox import Inbox, Message
from tomd.daemon.ledger import Ledger
from tomd.daemon.metrics import Metrics
from tomd.daemon.web import views
from tomd.inference.errors import Unavailable
from tomd.inference.messages import ENCODERS
from tomd.inference.minds.mistakes import story

About = Literal["posterior", "detail", "past", "story"]


class Desk(Protocol):
    async def post(self, message: Message) -> bool:
        """Stores its events, and marks those that are refused. Returns whether all have been judged."""

    def everyone(self) -> AbstractAsyncContextManager[Board]: ...

    async def look_up(self, about: About, name: str) -> bytes | None:
        """As JSON, if the agent is being followed."""

    async def status(self) -> dict[str, Any]: ...


class OwnDesk:
    def __init__(self, inbox: Inbox, board: Board, ledger: Ledger, metrics: Metrics) -> None:
        self._inbox, self._board, self._ledger, self._metrics = inbox, board, ledger, metrics

    async def post(self, message: Message) -> bool:
        if not self._inbox.has_room.is_set() or self._ledger.is_stalled:
            raise Unavailable("no events can be taken just now")
        message.acknowledge = (committed := asyncio.Event()).set
        self._inbox.put(message)
        return await committed.wait()

    @asynccontextmanager
    async def everyone(self) -> AsyncIterator[Board]:
        yield self._board

    async def look_up(self, about: About, name: str) -> bytes | None:
        if about == "posterior":
            return self._board.json(name)
        if name not in self._ledger.shown:
            return None
        agent = self._ledger.agent(name)
        if about == "story":
            episode = agent.episode
            return ENCODERS["json"]([*story(episode, episode.weighed + 50), episode.state]) if episode else None
        past = await views.past(agent, self._ledger.model) if about == "past" else None
        # It may have been forgotten meanwhile.
        return ENCODERS["json"](views.detail(agent) | {"past": past}) if name in self._ledger.shown else None

    async def status(self) -> dict[str, Any]:
        return {"sources": self._metrics.tallies()}
