"""The MQTT protocol with an external broker, for the length of one connection.

It acknowledges a message only when told to, stops reading while the inbox is full, and gathers its writes. paho-mqtt,
which tomd's clients use, costs several times as much CPU for each message.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import cycle
from typing import Any

import anyio

from tomd.clients.errors import fault
from tomd.daemon.mqtt import client_packets, packets
from tomd.daemon.mqtt.client_packets import reason_name
from tomd.daemon.mqtt.framing import acknowledgement, frame, packet
from tomd.daemon.mqtt.packets import Connack, Connect, ProtocolError, Reason
from tomd.daemon.mqtt.stream import Stream

TIMEOUT, CLOSE_TIMEOUT = 5.0, 1.0  # seconds
SILENT_AFTER = 2  # keep-alive periods with nothing to read, after which the broker is taken for dead
_ANY_SIZE = 2**29  # bytes; more than a packet can have


class Refused(ConnectionError):
    """The broker's CONNACK refused the connection."""

    def __init__(self, connack: Connack) -> None:
        advice = connack.other_server and f"it names the server {connack.other_server}"
        super().__init__("; ".join(filter(None, (reason_name(connack.reason), connack.explanation, advice))))
        self.reason = connack.reason


class Dropped(ConnectionError):
    """The connection has ended."""


class Client:
    """One connection, which keeps to what the broker's CONNACK offers.

    It is never made again, so an acknowledgement cannot go out on the wrong one.
    """

    def __init__(
        self,
        stream: Stream,
        version: int,
        receive: Callable[[str, bytes, bool, Callable[[], None] | None], None],
        may_read: Callable[[], Awaitable[object]],
        may_write: Callable[[], bool],
    ) -> None:
        """`receive` takes a topic, a payload, whether it was retained, and the way to acknowledge it."""
        self.connack, self.unsent = Connack(), 0  # bytes
        self._stream, self._version, self._receive = stream, version, receive
        self._may_read, self._may_write = may_read, may_write
        self._unread, self._waiting_since = bytearray(), math.inf
        self._gathered, self._has_gathered, self._is_closing = list[bytes](), asyncio.Event(), False
        self._packet_ids, self._answers = cycle(range(1, 2**16)), dict[int, asyncio.Future[int]]()
        self._in_flight, self._held_back = 0, deque[bytes]()  # messages at QoS 1
        self._end = asyncio.Future[str]()  # why the connection was lost

    @asynccontextmanager
    async def connected(self, request: Connect) -> AsyncIterator[None]:
        """Raises Refused or Dropped if the broker does not accept the request."""
        with anyio.fail_after(TIMEOUT):
            await self._greet(request)
        keep_alive = min(request.keep_alive, self.connack.keep_alive or math.inf)
        writer, *others = tasks = [
            asyncio.create_task(job) for job in (self._write(), self._read(), self._ping(keep_alive))
        ]
        for task in tasks:
            task.add_done_callback(self._on_done)
        try:
            yield
        finally:
            for task in others:
                task.cancel()
            with anyio.move_on_after(CLOSE_TIMEOUT, shield=True), suppress(OSError):
                await self._disconnect(writer, others)
            writer.cancel()

    async def until_dropped(self) -> str:
        """Waits until the connection is lost, and returns the cause."""
        return await asyncio.shield(self._end)

    def publish(self, topic: str, payload: bytes, retain: bool) -> None:
        """Sends at QoS 0."""
        self._send(client_packets.publish(self._version, topic, payload, retain and self.connack.has_retain))

    def publish_in_order(self, topic: str, payload: bytes) -> None:
        """Sends at QoS 1 if the broker has it, so that a subscriber gets it after the messages queued for it."""
        packet_id = next(self._packet_ids) if self.connack.max_qos else 0
        message = client_packets.publish(self._version, topic, payload, False, packet_id)
        if self._in_flight < self.connack.receive_maximum:
            self._in_flight += bool(packet_id)
            self._send(message)
        else:
            self._held_back.append(message)

    async def subscribe(self, topic_filter: str, qos: int) -> int:
        """Returns the QoS that is granted, or a reason code. Brokers limit the filters in a request, so it has one.

        The answer may come after all that the broker had queued, so it has no deadline but the keep-alive.
        """
        if not self.connack.has_wildcards and {"+", "#"} & set(topic_filter):
            return Reason.WILDCARD_SUBSCRIPTIONS_NOT_SUPPORTED
        packet_id = next(self._packet_ids)
        return await self._ask(packet_id, client_packets.subscribe(self._version, packet_id, topic_filter, qos))

    async def unsubscribe(self, topic_filter: str) -> None:
        packet_id = next(self._packet_ids)
        await self._ask(packet_id, client_packets.unsubscribe(self._version, packet_id, topic_filter))

    async def _ask(self, packet_id: int, request: bytes) -> int:
        if len(request) > self.connack.max_packet_size:
            return Reason.PACKET_TOO_LARGE
        answer = self._answers[packet_id] = asyncio.Future[int]()
        self._send(request)
        either: list[asyncio.Future[Any]] = [answer, self._end]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise Dropped(self._end.result())
        return answer.result()

    async def _greet(self, request: Connect) -> None:
        try:
            await self._stream.write(client_packets.connect(self._version, request))
            while not (span := frame(self._unread, 0, _ANY_SIZE)):
                await self._read_more()
                if self._unread[0] != packets.CONNACK:
                    raise ProtocolError("it does not answer in MQTT")
            self.connack = client_packets.read_connack(bytes(self._unread[span[0] : span[1]]))
        except (OSError, ProtocolError) as error:
            raise Dropped(str(error)) from error
        del self._unread[: span[1]]
        if self.connack.reason:
            raise Refused(self.connack)

    async def _read(self) -> None:
        unread = self._unread
        while True:
            at = 0
            while span := frame(unread, at, _ANY_SIZE):
                header, (start, at) = unread[at], span
                self._handle(header, bytes(unread[start:at]))
            del unread[:at]
            await self._may_read()  # meanwhile the socket fills up, and the broker keeps what it has
            await self._read_more()

    async def _read_more(self) -> None:
        self._waiting_since = time.monotonic()
        if not (data := await self._stream.read()):
            raise Dropped("the broker hung up")
        self._unread += data
        self._waiting_since = math.inf

    def _handle(self, header: int, body: bytes) -> None:
        if header & 0xF0 == packets.PUBLISH:
            topic, packet_id, payload = client_packets.read_publish(self._version, header, body)
            acknowledge = partial(self._send, acknowledgement(packets.PUBACK, packet_id)) if packet_id else None
            self._receive(topic, payload, bool(header & 1), acknowledge)
        elif header == packets.PUBACK:
            if self._held_back:
                self._send(self._held_back.popleft())
            else:
                self._in_flight -= 1
        elif header in (packets.SUBACK, packets.UNSUBACK):
            if answer := self._answers.pop(int.from_bytes(body[:2]), None):
                answer.set_result(body[-1])
        elif header == packets.DISCONNECT:
            raise Dropped(f"the broker hung up: {reason_name(body[0] if body else Reason.SUCCESS)}")

    async def _ping(self, keep_alive: float) -> None:
        while time.monotonic() - self._waiting_since < SILENT_AFTER * keep_alive:
            await asyncio.sleep(keep_alive / 2)
            self._send(packet(packets.PINGREQ, b""))
        raise Dropped("the broker has stopped answering")

    def _send(self, data: bytes) -> None:
        self._gathered.append(data)
        self.unsent += len(data)
        self._has_gathered.set()

    async def _write(self) -> None:
        """Writes all that has been gathered at once. When closing, it drops what it may not write."""
        while self._gathered or not self._is_closing:
            await self._has_gathered.wait()
            if self._may_write():
                data, self._gathered = b"".join(self._gathered), []
                self._has_gathered.clear()
                await self._stream.write(data)
                self.unsent -= len(data)
            elif self._is_closing:
                return
            else:
                await asyncio.sleep(0.05)

    async def _disconnect(self, writer: asyncio.Task[None], others: list[asyncio.Task[None]]) -> None:
        """Waits for the broker to hang up, since closing a socket that has unread bytes can lose the last writes."""
        if not self._end.done():
            self._is_closing = True
            self._has_gathered.set()
            await asyncio.wait([writer, *others])
            await self._stream.write(packet(packets.DISCONNECT, b""))
            while await self._stream.read():
                pass

    def _on_done(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if error and not self._end.done():
            self._end.set_result(str(error) if isinstance(error, OSError | ProtocolError) else fault(error))
