"""The stream of bytes to an external broker, over TCP or a WebSocket."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import NamedTuple

import aiohttp
import anyio

from tomd.clients.address import Address

CHUNK = 2**16  # bytes read at a time, and written in one WebSocket frame; AWS IoT refuses a frame of twice that


class Stream(NamedTuple):
    """The two directions of a connection. Both raise OSError if it fails."""

    read: Callable[[], Awaitable[bytes]]  # empty once the broker has hung up
    write: Callable[[bytes], Awaitable[None]]  # waits while the broker is not reading


def open_stream(address: Address, timeout: float) -> AbstractAsyncContextManager[Stream]:
    return (_websocket if address.websocket_path else _tcp)(address, timeout)


@asynccontextmanager
async def _tcp(address: Address, timeout: float) -> AsyncIterator[Stream]:
    with anyio.fail_after(timeout):
        reader, writer = await asyncio.open_connection(address.host, address.port, ssl=address.tls)

    async def write(data: bytes) -> None:
        if writer.is_closing():  # uvloop would raise RuntimeError
            raise ConnectionResetError("the broker hung up")
        writer.write(data)
        await writer.drain()

    try:
        yield Stream(lambda: reader.read(CHUNK), write)
    finally:
        writer.transport.abort()


@asynccontextmanager
async def _websocket(address: Address, timeout: float) -> AsyncIterator[Stream]:
    async def read() -> bytes:
        while (message := await socket.receive()).type is aiohttp.WSMsgType.BINARY:
            if message.data:
                return bytes(message.data)
        return b""

    async def write(data: bytes) -> None:
        for start in range(0, len(data), CHUNK):
            await socket.send_bytes(data[start : start + CHUNK])

    async def refuse_redirect(*_: object) -> None:
        raise ConnectionError("it redirects elsewhere, where tomd will not take its password")

    trace = aiohttp.TraceConfig()
    trace.on_request_redirect.append(refuse_redirect)
    session = aiohttp.ClientSession(trace_configs=[trace])
    try:
        url = f"{address}{address.websocket_path}"
        try:
            with anyio.fail_after(timeout):
                socket = await session.ws_connect(url, protocols=["mqtt"], ssl=address.tls or True, max_msg_size=0)
        except aiohttp.WSServerHandshakeError as error:  # its own text has the URL, which may hold a secret
            raise ConnectionError(f"it answers HTTP {error.status}; is the url's path right?") from None
        except aiohttp.ClientError as error:
            if isinstance(error, OSError):
                raise
            raise ConnectionError("it does not answer as a WebSocket; is the url right?") from None
        yield Stream(read, write)
    finally:
        with anyio.CancelScope(shield=True):
            await session.close()
