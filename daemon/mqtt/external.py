"""The connection to an external broker. It uses gmqtt, which is fast and can hold an acknowledgement back."""

import asyncio
import secrets
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio
import gmqtt
import structlog
from anyio.lowlevel import checkpoint
from gmqtt.mqtt.constants import MQTTv50, MQTTv311
from gmqtt.mqtt.handler import MQTTConnectError

from tomd.clients.address import Address, retry_delays
from tomd.clients.errors import TomdError
from tomd.clients.messages import STATUS
from tomd.clients.questions import ASK
from tomd.daemon.inbox import Message
from tomd.daemon.mqtt.broker import MAX_PACKET_BYTES, SYNC, Broker, MqttSession
from tomd.daemon.mqtt.client import Client
from tomd.daemon.mqtt.topics import overlap

QUESTIONS = f"{ASK}/#"  # at QoS 0, since nobody is waiting for the answer to one that was queued
KEEPALIVE = 15
TIMEOUT = 5.0
SESSION_EXPIRY = 7 * 86_400  # for which the broker queues events while the daemon is down
UNACKNOWLEDGED = 10_000  # messages that an MQTT 5 broker may send ahead
MAX_UNSENT = 4 * 2**20  # bytes

_NOT_ALLOWED = {4, 5, 134, 135}  # CONNACK codes, in MQTT 3.1.1 and then 5

log = structlog.get_logger()


class WritePermit:
    """The right to write to the broker.

    A daemon on its own always has it, and one in a cluster while it holds its lease.
    """

    def is_held(self) -> bool:
        return True

    async def confirm(self) -> None:
        """Waits until the permit is known to have been held at some time after this call."""


class ExternalBroker(Broker):
    """A connection to an external broker, which is made again whenever it is lost."""

    def __init__(self, address: Address, permit: WritePermit | None = None) -> None:
        """Without its permit, it neither writes nor connects again."""
        super().__init__()
        self._address, self._permit = address, permit or WritePermit()
        self._client: Client | None = None
        self._echoes: dict[bytes, asyncio.Future[bool]] = {}
        self._survey: tuple[str, list[str]] | None = None  # the filter that `retained` is asking for, and its finds

    @property
    def online(self) -> bool:
        return self._client is not None

    def publish(self, topic: str, payload: bytes, retain: bool = True) -> None:
        if self._client:
            self._client.send(topic, payload, retain)

    async def drain(self) -> None:
        while self._client and (self._client.unsent > MAX_UNSENT or not self._permit.is_held()):
            await anyio.sleep(0.01)

    def echo(self) -> asyncio.Future[bool]:
        """The marker is a random token, which the broker sends back on `tomd/sync`."""
        token = secrets.token_hex(8).encode()
        self._echoes[token] = echo = asyncio.get_running_loop().create_future()
        echo.add_done_callback(lambda _: self._echoes.pop(token))
        if self._client:
            self._client.publish(SYNC, token, qos=1)
        else:
            echo.set_result(False)
        return echo

    async def retained(self, topics: str) -> list[str]:
        """The topics that match a filter and have a retained message. The filter must take in no source's topics."""
        if not (client := self._client):
            return []
        self._survey = topics, (found := list[str]())
        try:
            client.subscribe(topics)
            await self.sync()
            if client is self._client:
                client.unsubscribe(topics)
                await self.sync()
        finally:
            self._survey = None
        return found

    def discard_unsent(self) -> None:
        """Does nothing, since the subscribers' queues are the external broker's."""

    async def finish(self) -> None:
        """Does nothing, since the broker keeps whatever has not been acknowledged."""

    async def run(self, session: MqttSession, on_connect: Callable[[], Awaitable[None]] = checkpoint) -> None:
        delays, ever_online, version = retry_delays(), False, MQTTv50
        while True:
            await self.inbox.has_room.wait()
            try:
                async with self._connection(session, version) as closed:
                    await on_connect()
                    self.is_ready = True
                    if session.takes_events:
                        self.publish(STATUS, b"online")
                        log.info("online", broker=str(self._address))
                    delays, ever_online = retry_delays(), True
                    await closed.wait()
                log.warning("connection lost", broker=str(self._address))
            except _Dropped:
                # A broker that lacks MQTT 5 hangs up at the greeting.
                if not ever_online:
                    version = MQTTv311 if version == MQTTv50 else MQTTv50
                hint = "does it want a client certificate?" if self._address.tls else "does it want mqtts://?"
                log.warning("broker hung up", broker=str(self._address), hint=hint)
            except (MQTTConnectError, OSError) as error:
                hopeless = isinstance(error, ssl.SSLCertVerificationError) or getattr(error, "_code", 0) in _NOT_ALLOWED
                if hopeless and not ever_online:
                    raise TomdError(f"cannot connect to {self._address}: {error}") from error
                log.warning("cannot connect", broker=str(self._address), error=str(error) or "timed out")
            await anyio.sleep(next(delays))
            await self._permit.confirm()

    @asynccontextmanager
    async def _connection(self, session: MqttSession, version: int) -> AsyncIterator[anyio.Event]:
        client, closed, address = self._new_client(session), anyio.Event(), self._address
        try:
            with anyio.fail_after(TIMEOUT), anyio.CancelScope() as greeting:

                def on_disconnect(*_: object) -> None:
                    closed.set()
                    greeting.deadline = anyio.current_time() + 0.1  # long enough for a refusal to be raised

                client.on_disconnect = on_disconnect
                await client.connect(address.host, address.port, address.tls or False, KEEPALIVE, version)
            if closed.is_set():
                raise _Dropped
            client.take_over(self.inbox.has_room.wait, self._permit.is_held)
            await self._subscribe(client, session, closed)
            self._client = client
            yield closed
        finally:
            if session.takes_events:
                self.publish(STATUS, b"offline")
            self._client, self.is_ready = None, False
            for token in list(self._echoes):
                self._settle(token, False)
            with anyio.move_on_after(1, shield=True), suppress(OSError):
                await client.close()

    def _new_client(self, session: MqttSession) -> Client:
        client = Client(
            session.client_id,
            clean_session=not session.is_durable,
            will_message=gmqtt.Message(STATUS, b"offline", qos=1, retain=True) if session.takes_events else None,
            session_expiry_interval=SESSION_EXPIRY if session.is_durable else 0,
            receive_maximum=UNACKNOWLEDGED,
            maximum_packet_size=MAX_PACKET_BYTES,
        )
        client.deliver_to(self._receive)
        if self._address.username:
            client.set_auth_credentials(self._address.username, self._address.password)
        return client

    async def _subscribe(self, client: Client, session: MqttSession, closed: anyio.Event) -> None:
        """Subscribes to the session's topics.

        The answer comes after whatever the broker had queued, so it has no deadline but the keep-alive.
        """
        granted, answered = list[int](), anyio.Event()
        topics = [*session.topics, SYNC, *([QUESTIONS] if session.takes_events else [])]

        def on_subscribe(_client: Client, _mid: int, codes: tuple[int, ...], _properties: object) -> None:
            granted.extend(codes)
            answered.set()

        def on_disconnect(*_: object) -> None:
            closed.set()
            answered.set()

        client.on_subscribe, client.on_disconnect = on_subscribe, on_disconnect
        for topic in set(session.former) - set(topics):
            client.unsubscribe(topic)
        client.subscribe([gmqtt.Subscription(topic, qos=int(topic != QUESTIONS)) for topic in topics])
        await answered.wait()
        if closed.is_set():
            raise _Dropped
        if refused := [topic for topic, code in zip(topics, granted) if code > 2 and topic != QUESTIONS]:
            raise TomdError(f"{self._address} does not allow tomd to subscribe to {refused[0]}")

    def _receive(self, message: Message) -> None:
        if message.topic.startswith(ASK) and not message.acknowledge:
            self.on_question(message)
            return
        if self._survey and overlap(self._survey[0], message.topic):
            if message.retained:
                self._survey[1].append(message.topic)
            return
        self.inbox.put(message)
        if message.topic == SYNC:
            self.inbox.put(Message(SYNC, b"", acknowledge=partial(self._settle, message.payload, True)))

    def _settle(self, token: bytes, result: bool) -> None:
        if (echo := self._echoes.get(token)) and not echo.done():
            echo.set_result(result)


class _Dropped(Exception):
    """The broker closed the connection before it was set up."""
