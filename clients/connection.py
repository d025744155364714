"""The connection to an MQTT broker that every client is built on."""

import asyncio
import socket
from asyncio.proactor_events import BaseProactorEventLoop
from contextlib import AsyncExitStack, suppress
from typing import Self

import aiomqtt

from tomd.clients.address import LOCAL, Address, retry_delays
from tomd.clients.errors import TomdError


class Connection:
    """A connection to a broker, used as an async context manager.

    Entering it fails at once if the broker cannot be reached. After that, it reconnects by itself.
    """

    def __init__(self, broker: str | Address = LOCAL) -> None:
        self._address = Address.parse(broker) if isinstance(broker, str) else broker
        self._stack, self._mending = AsyncExitStack(), asyncio.Lock()

    async def __aenter__(self) -> Self:
        if isinstance(asyncio.get_running_loop(), BaseProactorEventLoop):  # aiomqtt would only time out on it
            raise TomdError(
                "MQTT cannot use Windows' default event loop; use tomd.clients.blocking, "
                "or run your program with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop)"
            )
        try:
            await self._connect()
        except aiomqtt.MqttError as error:
            await self._close()
            raise TomdError(f"cannot connect to {self._address}: {error}; is tomd or its broker running?") from error
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._close()

    async def _connect(self) -> None:
        address = self._address
        client = aiomqtt.Client(
            address.host,
            address.port,
            username=address.username,
            password=address.password,
            tls_context=address.tls,
            transport="websockets" if address.websocket_path else "tcp",
            websocket_path=address.websocket_path,
            keepalive=15,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )
        client.pending_calls_threshold = 2**16
        self.client = await self._stack.enter_async_context(client)

    async def _mend(self, broken: aiomqtt.Client) -> None:
        async with self._mending:
            delays = retry_delays()
            while self.client is broken:
                await self._close()
                await asyncio.sleep(next(delays))
                try:
                    await self._connect()
                except aiomqtt.MqttError:
                    self.client = broken

    async def _close(self) -> None:
        with suppress(aiomqtt.MqttError):
            await self._stack.aclose()
