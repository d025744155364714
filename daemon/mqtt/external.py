"""The daemon's session on an external broker, and the connection that is made again whenever it is lost."""

import asyncio
import os
import re
import secrets
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio
import structlog
from anyio.lowlevel import checkpoint

from tomd.clients.address import Address, retry_delays
from tomd.clients.errors import TomdError
from tomd.clients.messages import STATUS
from tomd.clients.questions import ASK
from tomd.daemon.inbox import Message
from tomd.daemon.monitoring.metrics import Metrics
from tomd.daemon.mqtt.broker import MAX_PACKET_BYTES, SYNC, Broker, MqttSession
from tomd.daemon.mqtt.client import TIMEOUT, Client, Dropped, Refused
from tomd.daemon.mqtt.client_packets import reason_name
from tomd.daemon.mqtt.packets import V5, V311, Connack, Connect, Publish, Reason
from tomd.daemon.mqtt.stream import open_stream
from tomd.daemon.mqtt.topics import is_filter, overlap
from tomd.daemon.system import background

QUESTIONS = f"{ASK}/#"  # at QoS 0, since nobody is waiting for the answer to one that was queued
KEEPALIVE = 15
SESSION_EXPIRY = 7 * 86_400  # for which the broker queues events while the daemon is down
MAX_UNSENT = 4 * 2**20  # bytes

_AROUND_PAYLOAD = 8  # the most bytes that a PUBLISH at QoS 0 has besides its topic and payload
_AWS_IOT = re.compile(r"\.iot\.[\w-]+\.amazonaws\.com(\.cn)?$")
_HOPELESS = {
    Reason.CLIENT_IDENTIFIER_NOT_VALID,
    Reason.BAD_USER_NAME_OR_PASSWORD,
    Reason.NOT_AUTHORIZED,
    Reason.BANNED,
    Reason.BAD_AUTHENTICATION_METHOD,
    Reason.PACKET_TOO_LARGE,
    Reason.USE_ANOTHER_SERVER,
    Reason.SERVER_MOVED,
}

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

    def __init__(self, address: Address, permit: WritePermit | None = None, metrics: Metrics | None = None) -> None:
        """Without its permit, it neither writes nor connects again."""
        super().__init__()
        self._address, self._permit, self._metrics = address, permit or WritePermit(), metrics or Metrics([])
        self._client: Client | None = None
        self._version, self._retains_will, self._was_online = V5, True, False
        self._echoes: dict[bytes, asyncio.Future[bool]] = {}
        self._surveys: dict[str, list[Message]] = {}  # the filters that `retained` is asking for, and their finds
        self._backlog_end: bytes | None = None  # the marker behind what the broker queued while the daemon was away
        self._unsubscribed = set[str]()

    @property
    def online(self) -> bool:
        return self._client is not None

    def fits(self, topic: str, payload: bytes) -> bool:
        size = len(topic.encode()) + len(payload) + _AROUND_PAYLOAD
        return not self._client or size <= self._client.connack.max_packet_size

    def publish(self, topic: str, payload: bytes, retain: bool = True) -> None:
        if not self.fits(topic, payload):  # the broker would hang up
            self._metrics.failed("broker_errors", "message not sent", "it is past the broker's limit on packets")
        elif self._client:
            self._client.publish(topic, payload, retain)

    async def drain(self) -> None:
        while self._client and (self._client.unsent > MAX_UNSENT or not self._permit.is_held()):
            await anyio.sleep(0.01)

    def echo(self) -> asyncio.Future[bool]:
        """The marker is a random token, which the broker sends back on `tomd/sync`."""
        token = _new_token()
        self._echoes[token] = echo = asyncio.get_running_loop().create_future()
        echo.add_done_callback(lambda _: self._echoes.pop(token))
        if self._client:
            self._client.publish_in_order(SYNC, token)
        else:
            echo.set_result(False)
        return echo

    async def retained(self, topics: str) -> list[Message]:
        if not (client := self._client):
            return []
        found = self._surveys[topics] = []
        try:
            with suppress(Dropped):
                await client.subscribe(topics, qos=0)
                await self.sync()
                await client.unsubscribe(topics)
        finally:
            del self._surveys[topics]
        return found

    def discard_unsent(self) -> None:
        """Does nothing, since the subscribers' queues are the external broker's."""

    async def finish(self) -> None:
        """Does nothing, since the broker keeps whatever has not been acknowledged."""

    async def run(self, session: MqttSession, on_connect: Callable[[], Awaitable[None]] = checkpoint) -> None:
        delays = retry_delays()
        while True:
            await self.inbox.has_room.wait()
            try:
                async with self._connection(session) as client, background() as tasks:
                    delays, self._was_online = retry_delays(), True
                    tasks.start_soon(self._become_ready, session, on_connect)
                    log.warning("connection lost", broker=str(self._address), error=await client.until_dropped())
            except OSError as error:
                self._on_failure(error)
            await anyio.sleep(next(delays))
            await self._permit.confirm()

    async def _become_ready(self, session: MqttSession, on_connect: Callable[[], Awaitable[None]]) -> None:
        await on_connect()
        self.is_ready = True
        if session.takes_events:
            self.publish(STATUS, b"online")
            log.info("online", broker=str(self._address))

    def _on_failure(self, error: OSError) -> None:
        """Fits the next attempt to the broker, or raises TomdError if no attempt can ever have worked."""
        reason, broker = error.reason if isinstance(error, Refused) else None, str(self._address)
        if reason == Reason.UNSUPPORTED_PROTOCOL_VERSION and self._version == V5:
            self._version = V311
        elif reason == Reason.RETAIN_NOT_SUPPORTED and self._retains_will:
            self._retains_will = False
        elif (reason in _HOPELESS or isinstance(error, ssl.SSLCertVerificationError)) and not self._was_online:
            raise TomdError(f"cannot connect to {broker}: {error}") from error
        elif isinstance(error, Dropped):
            if not self._was_online:  # some brokers that lack MQTT 5 just hang up
                self._version = V311 if self._version == V5 else V5
            hint = "does it want a client certificate?" if self._address.tls else "does it want mqtts:// or ws://?"
            log.warning("broker hung up", broker=broker, error=str(error), hint=hint)
        else:
            log.warning("cannot connect", broker=broker, error=str(error) or "timed out")

    @asynccontextmanager
    async def _connection(self, session: MqttSession) -> AsyncIterator[Client]:
        async with open_stream(self._address, TIMEOUT) as stream:
            client = Client(stream, self._version, self._receive, self.inbox.has_room.wait, self._permit.is_held)
            async with client.connected(self._request(session)):
                try:
                    if session.takes_events:
                        self._report(client.connack, session)
                    self._backlog_end = backlog_end = _new_token() if client.connack.has_session else None
                    await self._subscribe(client, session)
                    if backlog_end:
                        client.publish_in_order(SYNC, backlog_end)
                    await self._unsubscribe(client, session)
                    self._client = client
                    yield client
                finally:
                    if session.takes_events:
                        self.publish(STATUS, b"offline")
                    self._client, self.is_ready = None, False
                    for token in list(self._echoes):
                        self._settle(token, False)

    def _request(self, session: MqttSession) -> Connect:
        username, password = self._address.username, self._address.password
        return Connect(
            session.client_id,
            clean_start=not session.is_durable,
            keep_alive=KEEPALIVE,
            session_expiry=SESSION_EXPIRY if session.is_durable else 0,
            max_packet_size=MAX_PACKET_BYTES,
            will=Publish(STATUS, b"offline", self._retains_will) if session.takes_events else None,
            will_delay=0,
            username=username,
            password=os.fsencode(password) if username and password else None,
        )

    def _report(self, connack: Connack, session: MqttSession) -> None:
        """Says what this broker has lost, and what it will not do."""
        if session.is_durable and not connack.has_session and (session.former or self._was_online):
            cause = "the broker has no session for tomd, so the events that were sent while tomd was away are lost"
            self._metrics.failed("sessions_lost", "session lost", cause)
        if session.is_durable and connack.session_expiry is not None and connack.session_expiry < SESSION_EXPIRY:
            hint = "if tomd is down for longer, the broker drops the session and its events"
            log.warning("the broker has shortened the session's expiry", seconds=connack.session_expiry, hint=hint)
        if not connack.has_retain:
            log.warning("the broker retains no messages", hint="a new subscriber waits for each agent's next posterior")

    async def _subscribe(self, client: Client, session: MqttSession) -> None:
        for topic in [*filters_for(self._address, session.topics), SYNC]:
            granted = await self._request_subscription(client, topic, min(client.connack.max_qos, 1))
            if granted >= Reason.UNSPECIFIED_ERROR:
                raise TomdError(f"{self._address} does not allow tomd to subscribe to {topic}: {reason_name(granted)}")
            if not granted and session.is_durable and topic != SYNC:
                hint = "its events are lost while tomd is down, and in a crash"
                log.warning("the broker grants only QoS 0", topic=topic, hint=hint)
        if session.takes_events and await self._request_subscription(client, QUESTIONS, 0):
            log.warning("the broker does not let tomd take questions", topic=QUESTIONS)

    async def _request_subscription(self, client: Client, topic: str, qos: int) -> int:
        try:
            return await client.subscribe(topic, qos)
        except Dropped as error:  # some brokers refuse a filter that way
            raise ConnectionError(f"while subscribing to {topic}, {error}") from error

    async def _unsubscribe(self, client: Client, session: MqttSession) -> None:
        """Ends the subscriptions of earlier settings.

        Each is tried once, since a filter that makes the broker hang up would otherwise lock the daemon out.
        """
        former = set(filters_for(self._address, session.former)) - set(filters_for(self._address, session.topics))
        for topic in filter(is_filter, former - self._unsubscribed if client.connack.has_session else ()):
            self._unsubscribed.add(topic)
            try:
                await client.unsubscribe(topic)
            except Dropped as error:
                raise ConnectionError(f"while unsubscribing from {topic}, {error}") from error

    def _receive(self, topic: str, payload: bytes, retained: bool, acknowledge: Callable[[], None] | None) -> None:
        message = Message(topic, payload, retained, acknowledge, queued=self._backlog_end is not None)
        if not acknowledge:
            if topic.startswith(ASK):
                self.on_question(message)
                return
            for topics, found in self._surveys.items():
                if overlap(topics, topic):
                    found += [message] if retained else []
                    return
        self.inbox.put(message)
        if topic == SYNC:
            self.inbox.put(Message(SYNC, b"", acknowledge=partial(self._settle, payload, True)))
            if payload == self._backlog_end or payload in self._echoes:  # a full queue may have dropped the first
                self._backlog_end = None

    def _settle(self, token: bytes, result: bool) -> None:
        if (echo := self._echoes.get(token)) and not echo.done():
            echo.set_result(result)


def filters_for(address: Address, topics: Sequence[str]) -> list[str]:
    """The filters that take in these topics on this broker. On AWS IoT, against the standard, `a/#` omits `a`."""
    parents = [topic.removesuffix("/#") for topic in topics if _AWS_IOT.search(address.host)]
    return list(dict.fromkeys([*topics, *parents]))


def _new_token() -> bytes:
    return secrets.token_hex(8).encode()
