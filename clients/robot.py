"""The client that receives posteriors from tomd."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Self

import aiomqtt
import msgspec

from tomd.clients.address import LOCAL, Address
from tomd.clients.connection import Connection
from tomd.clients.messages import AGENT_RULE, GOALS, Posterior, decode_posterior, is_agent_id

BACKLOG = 10_000  # posteriors; a reader further behind than this skips to each agent's newest


class Robot(Connection):
    """A client that receives the posteriors of every agent, or of one.

    Iterating over it gives everyone's latest posterior, and then each new one. A control loop can call `current`.
    """

    def __init__(self, broker: str | Address = LOCAL, agent: str | None = None, *, expired: bool = False) -> None:
        """A posterior past its `expires` that does not say `lost` is dropped, unless `expired` asks for it."""
        super().__init__(broker)
        if agent is not None and not is_agent_id(agent):
            raise ValueError(AGENT_RULE)
        self._topic, self._expired = f"{GOALS}/{agent or '#'}", expired
        self._latest, self._unread, self._has_news = dict[str, Posterior](), deque[Posterior](), asyncio.Event()

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        self._listening = asyncio.create_task(self._listen())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._listening.cancel()
        await asyncio.wait([self._listening])
        await super().__aexit__()

    async def __aiter__(self) -> AsyncIterator[Posterior]:
        while await self._has_news.wait():
            while self._unread:
                posterior = self._unread.popleft()
                if self._expired or posterior.status == "lost" or posterior.expires > time.time():
                    yield posterior
            self._has_news.clear()

    def current(self) -> dict[str, Posterior]:
        """Each agent's newest posterior, unless it has expired or been cleared."""
        now = time.time()
        return {agent: each for agent, each in self._latest.items() if self._expired or each.expires > now}

    async def _connect(self) -> None:
        await super()._connect()
        await self.client.subscribe(self._topic)
        self._latest.clear()  # the broker now sends whatever still holds

    async def _listen(self) -> None:
        while True:
            client = self.client
            try:
                async for message in client.messages:
                    self._hear(message.topic.value.removeprefix(f"{GOALS}/"), message.payload)
            except aiomqtt.MqttError:
                await self._mend(client)

    def _hear(self, agent: str, payload: bytes) -> None:
        if not payload:
            self._latest.pop(agent, None)
        with suppress(msgspec.DecodeError):
            self._latest[agent] = decode_posterior(payload)
            self._unread.append(self._latest[agent])
            self._has_news.set()
        if len(self._unread) > BACKLOG + 2 * len(self._latest):
            self._unread = deque(each for each in self._unread if self._latest.get(each.agent) is each)
