"""The whole cluster's posteriors, as a robot would see them. It listens only while someone is looking."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio

from tomd.daemon.board import Board
from tomd.daemon.inbox import acknowledge
from tomd.daemon.mqtt.link import Link
from tomd.daemon.mqtt.transport import Session, new_client_id
from tomd.daemon.system import background
from tomd.inference.address import Address
from tomd.inference.errors import Unavailable
from tomd.inference.messages import ENCODERS, GOALS, decode_posterior

LINGER, PATIENCE = 30.0, 10.0  # seconds


class Mirror:
    def __init__(self, broker: Address) -> None:
        self._broker, self._link, self._board = broker, Link(broker), Board("json")
        self._readers, self._last_read, self._is_wanted = 0, 0.0, asyncio.Event()
        self._retained = set[str]()

    @asynccontextmanager
    async def board(self) -> AsyncIterator[Board]:
        self._readers += 1
        self._is_wanted.set()
        try:
            with anyio.move_on_after(PATIENCE):
                while not self._link.is_ready:
                    await anyio.sleep(0.01)
            if not self._link.is_ready:
                raise Unavailable("no broker")
            yield self._board
        finally:
            self._readers, self._last_read = self._readers - 1, time.monotonic()

    async def run(self) -> None:
        while await self._is_wanted.wait():
            async with background() as tasks:
                session = Session(new_client_id(), [f"{GOALS}/#"])
                tasks.start_soon(self._link.run, session, self._on_connect)
                tasks.start_soon(self._listen)
                while self._readers or time.monotonic() - self._last_read < LINGER:
                    await anyio.sleep(1)
                self._is_wanted.clear()
                self._link, self._board = Link(self._broker), Board("json")

    async def _on_connect(self) -> None:
        """The echo comes after all that is retained. Whoever is not among that was cleared while the link was down."""
        if await self._link.sync():
            for name in self._board.posteriors.keys() - self._retained:
                self._board.post(name, b"")
        self._retained = set()

    async def _listen(self) -> None:
        link, board = self._link, self._board
        while True:
            for message in (messages := await link.inbox.take()):
                if (name := message.topic.removeprefix(f"{GOALS}/")) != message.topic:
                    if not link.is_ready:
                        self._retained.add(name)
                    with suppress(ValueError):
                        board.post(name, message.payload and ENCODERS["json"](decode_posterior(message.payload)))
            acknowledge(messages)
