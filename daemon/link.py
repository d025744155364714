"""The daemon's own MQTT connection, on gmqtt: it is fast, and it can hold an acknowledgement until after the commit."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, NamedTuple

import anyio
import gmqtt
import structlog
from gmqtt.mqtt.constants import MQTTv50, MQTTv311
from gmqtt.mqtt.handler import MQTTConnectError

from tomd.clients.broker import Address, retry_delays
from tomd.inference.errors import TomdError
from tomd.inference.messages import EVENTS, STATUS

KEEPALIVE = 15
TIMEOUT = 5.0
SESSION_EXPIRY = 7 * 86_400  # for which the broker queues events while the daemon is down
UNACKNOWLEDGED = 10_000  # messages that an MQTT 5 broker may send ahead

_NOT_ALLOWED = {4, 5, 134, 135}  # CONNACK codes, in MQTT 3.1.1 and then 5

log = structlog.get_logger()


class Message(NamedTuple):
    topic: str
    payload: bytes
    retained: bool


class _Client(gmqtt.Client):  # type: ignore[misc]
    async def reconnect(self, delay: bool = False) -> None:
        """Each connection gets a new client, so an acknowledgement can never go out on the wrong one."""


class Link:
    def __init__(self, address: Address, client_id: str, durable: bool) -> None:
        """A `durable` session outlives the connection."""
        self.online = False
        self._address, self._client_id, self._durable = address, client_id, durable
        self._client: _Client | None = None
        self._waiting: list[Message] = []
        self._arrived = asyncio.Event()
        self._committed: asyncio.Future[int] = asyncio.get_running_loop().create_future()

    async def wait(self) -> None:
        """Until there is a message to take."""
        await self._arrived.wait()

    @contextmanager
    def take(self) -> Iterator[list[Message]]:
        """Every waiting message. They are acknowledged if the block ends without an error."""
        messages, committed = self._waiting, self._committed
        self._waiting, self._committed = [], committed.get_loop().create_future()
        self._arrived.clear()
        yield messages
        committed.set_result(0)

    def publish(self, topic: str, payload: bytes) -> None:
        """Retained, at QoS 0. With no connection it is dropped, since everything is sent again on the next."""
        if self._client is not None and self.online:
            self._client.publish(gmqtt.Message(topic, payload, retain=True))

    async def run(self, on_connect: Callable[[], None], version: int = MQTTv50) -> None:
        """Stays connected until cancelled."""
        delays, ever_online = retry_delays(), False
        while True:
            try:
                async with self._connection(version) as closed:
                    on_connect()
                    self.publish(STATUS, b"online")
                    log.info("online", broker=str(self._address))
                    delays, ever_online = retry_delays(), True
                    await closed.wait()
                log.warning("connection lost", broker=str(self._address))
            except _Dropped:
                # A broker that lacks MQTT 5 hangs up at the greeting.
                if not ever_online:
                    version = MQTTv311 if version == MQTTv50 else MQTTv50
                log.warning("broker hung up", broker=str(self._address))
            except (MQTTConnectError, OSError) as error:
                hopeless = isinstance(error, ssl.SSLCertVerificationError) or getattr(error, "_code", 0) in _NOT_ALLOWED
                if hopeless and not ever_online:
                    raise TomdError(f"cannot connect to {self._address}: {error}") from error
                log.warning("cannot connect", broker=str(self._address), error=str(error) or "timed out")
            await anyio.sleep(next(delays))

    @asynccontextmanager
    async def _connection(self, version: int) -> AsyncIterator[anyio.Event]:
        client, closed = self._new_client(), anyio.Event()
        try:
            with anyio.fail_after(TIMEOUT), anyio.CancelScope() as greeting:

                def on_disconnect(*_: object) -> None:
                    self.online = self.online and self._client is not client
                    closed.set()
                    greeting.deadline = anyio.current_time() + 0.1  # long enough for a refusal to be raised

                client.on_disconnect = on_disconnect
                address = self._address
                await client.connect(address.host, address.port, address.tls or False, KEEPALIVE, version)
                await self._subscribe(client)
            if closed.is_set():
                raise _Dropped
            self._client, self.online = client, True
            yield closed
        finally:
            with anyio.move_on_after(1, shield=True), suppress(OSError):
                self.publish(STATUS, b"offline")
                self.online = False
                await anyio.sleep(0.05 if self._client is client else 0)  # the last acknowledgements are on their way
                await client.disconnect()

    def _new_client(self) -> _Client:
        client = _Client(
            self._client_id,
            clean_session=not self._durable,
            optimistic_acknowledgement=False,
            will_message=gmqtt.Message(STATUS, b"offline", qos=1, retain=True),
            session_expiry_interval=SESSION_EXPIRY if self._durable else 0,
            receive_maximum=UNACKNOWLEDGED,
        )
        client.on_message = self._receive
        if self._address.username:
            client.set_auth_credentials(self._address.username, self._address.password)
        return client

    async def _subscribe(self, client: _Client) -> None:
        granted: asyncio.Queue[tuple[int, ...]] = asyncio.Queue()
        client.on_subscribe = lambda _client, _mid, codes, _properties: granted.put_nowait(codes)
        client.subscribe(f"{EVENTS}/#", qos=1)
        if max(await granted.get()) > 2:
            raise TomdError(f"{self._address} does not allow tomd to subscribe to {EVENTS}/#")

    async def _receive(self, _: _Client, topic: str, payload: bytes, qos: int, properties: dict[str, Any]) -> int:
        """gmqtt acknowledges the message when this returns."""
        self._waiting.append(Message(topic, payload, properties["retain"]))
        self._arrived.set()
        return await self._committed if qos else 0


class _Dropped(Exception):
    """The broker closed the connection before it was set up."""
