"""Where a broker is, and a connection to it that mends itself."""

import asyncio
import socket
import ssl
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Self
from urllib.parse import unquote, urlsplit

import aiomqtt

from tomd.inference.errors import TomdError

LOCAL = "mqtt://127.0.0.1:1883"
_PORTS = {"mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    tls: ssl.SSLContext | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)

    @classmethod
    def parse(
        cls,
        url: str,
        username: str | None = None,
        password: str | None = None,
        ca_file: str | None = None,
        cert_file: str | None = None,
        key_file: str | None = None,
    ) -> "Address":
        parts = urlsplit(url)
        try:
            port = parts.port or _PORTS[parts.scheme]
        except (ValueError, KeyError):
            port = 0
        if parts.scheme not in _PORTS or not parts.hostname or not port:
            raise ValueError("a broker's url is mqtt://HOST[:PORT], or mqtts://HOST[:PORT] for TLS")
        if parts.scheme == "mqtt" and (ca_file or cert_file):
            raise ValueError("certificates are used only with an mqtts:// url")
        tls = tls_context(ssl.Purpose.SERVER_AUTH, ca_file, cert_file, key_file) if parts.scheme == "mqtts" else None
        username, password = username or unquote(parts.username or ""), password or unquote(parts.password or "")
        return cls(parts.hostname, port, tls, username or None, password or None)

    def __str__(self) -> str:
        return f"{'mqtts' if self.tls else 'mqtt'}://{self.host}:{self.port}"


def tls_context(
    purpose: ssl.Purpose, ca_file: str | None, cert_file: str | None, key_file: str | None
) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(purpose, cafile=ca_file)
        if cert_file:
            context.load_cert_chain(cert_file, key_file, password="")  # never a prompt
    except OSError as error:
        files = ", ".join(filter(None, (ca_file, cert_file, key_file)))
        raise ValueError(f"certificates and an unencrypted key, in PEM, cannot be read from {files}") from error
    return context


def retry_delays() -> Iterator[float]:
    return chain([0.1, 0.25, 0.5, 1.0], repeat(2.0))


class Connection:
    """Entering it fails at once if the broker cannot be reached. After that, a lost connection is made again."""

    def __init__(self, broker: str | Address = LOCAL) -> None:
        self._address = Address.parse(broker) if isinstance(broker, str) else broker
        self._stack, self._mending = AsyncExitStack(), asyncio.Lock()

    async def __aenter__(self) -> Self:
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
