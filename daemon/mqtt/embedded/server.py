"""The embedded broker as the daemon sees it: a listener, with one account and one budget for memory."""

import asyncio
import hmac
import math
import os
import resource
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio
import structlog

from tomd.clients.address import joined
from tomd.clients.errors import TomdError
from tomd.clients.messages import STATUS
from tomd.clients.questions import ASK
from tomd.daemon.inbox import Message
from tomd.daemon.monitoring.metrics import Metrics
from tomd.daemon.mqtt.broker import SYNC, Broker, MqttSession
from tomd.daemon.mqtt.embedded.connection import Connection
from tomd.daemon.mqtt.embedded.outbox import ENTRY
from tomd.daemon.mqtt.embedded.router import Router
from tomd.daemon.mqtt.embedded.sessions import ClientSession, Sessions
from tomd.daemon.mqtt.packets import Connect, ProtocolError, Publish, Reason
from tomd.daemon.settings.sections import MqttSettings

MAX_CONNECTIONS = 20_000
SPARE_FILES = 512  # that the store and HTTP can always open
MAX_CLIENT_BYTES, MAX_BUFFERED_BYTES = 32 * 2**20, 512 * 2**20  # that one client may hold up, and all together
FINISHING, RESPITE = 5.0, 1.0  # seconds: for the last commit, and without holding anyone back

log = structlog.get_logger()


class EmbeddedBroker(Broker):
    """Every client's message passes through the daemon's inbox. It is routed and acknowledged after the commit."""

    def __init__(self, settings: MqttSettings, metrics: Metrics) -> None:
        super().__init__()
        self.router = Router()
        self.sessions = Sessions(self.router, self._publish_will)
        self._settings, self._metrics = settings, metrics
        self._account = (settings.username, (settings.password() or "").encode()) if settings.username else None
        self._sizes, self._size = dict[Connection, int](), 0  # the memory that each connection holds, and the sum
        self._held_back, self._has_held_back = OrderedDict[Connection, None](), asyncio.Event()
        self._first_held = self._last_held = -math.inf
        self._max_connections = _allow_open_files(MAX_CONNECTIONS + SPARE_FILES) - SPARE_FILES
        metrics.add_gauge("broker_connections", "Clients of the embedded broker", lambda: len(self._sizes))

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        host, port = self._settings.address()
        try:
            loop = asyncio.get_running_loop()
            self._listener = await loop.create_server(partial(Connection, self), host, port, backlog=4_096)
        except OSError as error:
            cause, address = os.strerror(error.errno or 0).lower(), joined(host, port)
            hint = f'to use a broker that is already there, set [mqtt] url = "mqtt://{address}"'
            raise TomdError(f"the embedded broker cannot listen on {address}: {cause}; {hint}") from error
        try:
            yield
        finally:
            self._listener.close()
            self.publish(STATUS, b"offline")
            for connection in list(self._sizes):
                connection.close(Reason.SERVER_SHUTTING_DOWN)
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.02)  # for those last words to be written

    # The daemon's side.

    @property
    def online(self) -> bool:
        return True

    @property
    def pushing_back(self) -> float:
        return self._last_held - self._first_held if time.monotonic() - self._last_held < RESPITE else 0.0

    async def run(self, session: MqttSession, on_connect: Callable[[], Awaitable[None]]) -> None:
        """Lets the senders that were held back go on, in turn, as the inbox empties."""
        await on_connect()
        self.is_ready = True
        self.publish(STATUS, b"online")
        log.info("online", broker=f"mqtt://{joined(*self._settings.address())}", embedded=True)
        while await self._has_held_back.wait():
            while await self.inbox.has_room.wait() and self._held_back and self.is_ready:
                self._held_back.popitem(last=False)[0].resume()
            self._has_held_back.clear()

    def publish(self, topic: str, payload: bytes, retain: bool = True) -> None:
        message = Publish(topic, payload, retain)
        if retain:
            self.router.retained.store(message, is_own=True)
        self.router.route(message)

    def echo(self) -> asyncio.Future[bool]:
        echo: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self.inbox.put(Message(SYNC, b"", acknowledge=lambda: None if echo.done() else echo.set_result(True)))
        return echo

    async def drain(self) -> None:
        """Publishing never waits, since each subscriber has a bounded queue of its own."""

    def discard_unsent(self) -> None:
        for connection in [each for each in self._sizes if each.outbox.has_unretained]:
            cause = "it was behind with its reading when someone was forgotten"
            connection.refuse(ProtocolError(cause, Reason.ADMINISTRATIVE_ACTION))

    async def finish(self) -> None:
        self.is_ready = False
        self._listener.close()
        for connection in list(self._sizes):
            connection.finish_reading()
        await self.sync(FINISHING)

    # The connections' side.

    def opened(self, connection: Connection) -> None:
        self._sizes[connection] = 0
        if len(self._sizes) > self._max_connections:
            connection.refuse(ProtocolError(f"{self._max_connections} clients are connected", Reason.SERVER_BUSY))

    def closed(self, connection: Connection, error: ProtocolError | None) -> None:
        self._size -= self._sizes.pop(connection)
        self._held_back.pop(connection, None)
        if error:
            self._metrics.failed("broker_errors", f"mqtt client dropped: {error.reason.name.lower()}", error)

    def authorize(self, request: Connect) -> None:
        given = (request.username, request.password)
        if self._account and not hmac.compare_digest(repr(given).encode(), repr(self._account).encode()):
            raise ProtocolError("its user name or password is wrong", Reason.BAD_USER_NAME_OR_PASSWORD)

    def submit(self, message: Publish | None, sender: ClientSession | None, then: Callable[[], None]) -> None:
        if message is None:
            self.inbox.put(Message(SYNC, b"", acknowledge=then))
            return
        message.received = time.monotonic()
        if message.topic.startswith(f"{ASK}/") or message.topic == ASK:
            self.on_question(Message(message.topic, message.payload))
        on_commit = partial(self._on_commit, message, sender, then)
        self.inbox.put(Message(message.topic, message.payload, False, on_commit, len(message.properties)))

    def note_size(self, connection: Connection, size: int) -> None:
        self._size, self._sizes[connection] = self._size + size - self._sizes[connection], size
        if size > MAX_CLIENT_BYTES + ENTRY * len(self.router.retained):
            connection.refuse(ProtocolError("it reads too slowly for what it subscribes to", Reason.QUOTA_EXCEEDED))
        elif self._size > MAX_BUFFERED_BYTES:
            largest = max(self._sizes, key=self._sizes.__getitem__)
            largest.refuse(ProtocolError("the broker's buffers are full, and it held the most", Reason.QUOTA_EXCEEDED))

    def hold_back(self, connection: Connection) -> None:
        now = time.monotonic()
        self._first_held, self._last_held = self._first_held if now - self._last_held < RESPITE else now, now
        self._held_back[connection] = None
        self._has_held_back.set()

    def _publish_will(self, will: Publish) -> None:
        """Nobody can be made to wait with a will, so it bypasses an inbox that is full."""
        if self.inbox.has_room.is_set():
            self.submit(will, None, lambda: None)
        else:
            will.received = time.monotonic()
            self._on_commit(will, None, lambda: None)
            self._metrics.failed("broker_errors", "will not read as an event", "tomd is too far behind")

    def _on_commit(self, message: Publish, sender: ClientSession | None, then: Callable[[], None]) -> None:
        if message.retain and not self.router.retained.store(message, is_own=False):
            message.retain = False
            self._metrics.failed("broker_errors", "message not retained", "the retained messages are at their limit")
        self.router.route(message, sender)
        then()


def _allow_open_files(wanted: int) -> int:
    """Raises this process's limit, which is often 1,024, as far as the system lets it. Returns how many it may open."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(wanted, hard)), hard))
    return max(min(wanted, resource.getrlimit(resource.RLIMIT_NOFILE)[0]), SPARE_FILES + 64)
