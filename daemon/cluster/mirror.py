"""The whole cluster's posteriors, as a robot would see them."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio

from tomd.clients.address import Address
from tomd.clients.errors import Unavailable
from tomd.clients.messages import ENCODERS, GOALS, decode_posterior
from tomd.daemon.inbox import acknowledge
from tomd.daemon.mqtt.broker import MqttSession, new_client_id
from tomd.daemon.mqtt.external import ExternalBroker
from tomd.daemon.system import background
from tomd.daemon.web.cache import PosteriorCache

LINGER, PATIENCE = 30.0, 10.0  # seconds


class PosteriorMirror:
    """A subscriber to every posterior, which listens only while someone is looking."""

    def __init__(self, address: Address) -> None:
        self._address, self._broker, self._cache = address, ExternalBroker(address), PosteriorCache("json")
        self._readers, self._last_read, self._is_wanted = 0, 0.0, asyncio.Event()
        self._retained = set[str]()

    @asynccontextmanager
    async def cache(self) -> AsyncIterator[PosteriorCache]:
        self._readers += 1
        self._is_wanted.set()
        try:
            with anyio.move_on_after(PATIENCE):
                while not self._broker.is_ready:
                    await anyio.sleep(0.01)
            if not self._broker.is_ready:
                raise Unavailable("no broker")
            yield self._cache
        finally:
            self._readers, self._last_read = self._readers - 1, time.monotonic()

    async def run(self) -> None:
        while await self._is_wanted.wait():
            async with background() as tasks:
                session = MqttSession(new_client_id(), [f"{GOALS}/#"])
                tasks.start_soon(self._broker.run, session, self._on_connect)
                tasks.start_soon(self._listen)
                while self._readers or time.monotonic() - self._last_read < LINGER:
                    await anyio.sleep(1)
                self._is_wanted.clear()
                self._broker, self._cache = ExternalBroker(self._address), PosteriorCache("json")

    async def _on_connect(self) -> None:
        """Drops the posteriors that were cleared while the connection was down.

        The echo comes after all that is still retained.
        """
        if await self._broker.sync():
            for name in set(self._cache.agents()) - self._retained:
                self._cache.put(name, b"")
        self._retained = set()

    async def _listen(self) -> None:
        broker, cache = self._broker, self._cache
        while True:
            for message in (messages := await broker.inbox.take()):
                if (name := message.topic.removeprefix(f"{GOALS}/")) != message.topic:
                    if not broker.is_ready:
                        self._retained.add(name)
                    with suppress(ValueError):
                        cache.put(name, message.payload and ENCODERS["json"](decode_posterior(message.payload)))
            acknowledge(messages)
