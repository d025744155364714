"""What is on its way to one client."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Callable

from tomd.daemon.mqtt import packets
from tomd.daemon.mqtt.embedded import encoding
from tomd.daemon.mqtt.packets import Publish

WRITE_AT = 2**16  # bytes gathered, after which they are written without waiting for more
SOCKET_BUFFER = 2**17  # bytes that the socket has not taken, after which messages are queued instead
ENTRY = 200  # bytes that a place in the queue takes up


class Outbox:
    """Gathers packets into few writes, and queues messages while the client is not reading.

    In the queue, a retained message replaces the one before it on its topic. So a slow robot costs one entry for each
    agent, and gets each agent's newest posterior when it reads again.
    """

    def __init__(self, socket: asyncio.Transport, on_backlog: Callable[[], None]) -> None:
        """`on_backlog` is called when `size` may have changed."""
        self.version, self.max_packet_size = packets.V311, math.inf
        self._socket, self._on_backlog, self._is_paused = socket, on_backlog, False
        self._gathered, self._gathered_size = list[bytes](), 0
        self._queue, self._queued_size = OrderedDict[object, tuple[Publish, bool]](), 0
        socket.set_write_buffer_limits(SOCKET_BUFFER)

    @property
    def size(self) -> int:
        """The bytes of memory that are held up because the client is not reading."""
        return self._queued_size + (self._socket.get_write_buffer_size() if self._is_paused else 0)

    @property
    def has_unretained(self) -> bool:
        """Whether the queue has a message that no later one would replace."""
        return any(not message.retain for message, _ in self._queue.values())

    def send(self, packet: bytes) -> None:
        if not self._gathered:
            asyncio.get_running_loop().call_soon(self.flush)
        self._gathered.append(packet)
        self._gathered_size += len(packet)
        if self._gathered_size >= WRITE_AT:
            self.flush()

    def deliver(self, message: Publish, retain_flag: bool) -> None:
        if self._is_paused:
            key = message.topic if message.retain else object()
            self._queued_size += _size(message) - (_size(self._queue[key][0]) if key in self._queue else 0)
            self._queue[key] = message, retain_flag
            self._on_backlog()
        elif len(packet := encoding.publish(self.version, message, retain_flag)) <= self.max_packet_size:
            self.send(packet)

    def flush(self) -> None:
        data, self._gathered, self._gathered_size = b"".join(self._gathered), [], 0
        if data and not self._socket.is_closing():
            self._socket.write(data)
            if self._is_paused:
                self._on_backlog()

    def pause(self) -> None:
        self._is_paused = True

    def resume(self) -> None:
        self._is_paused = False
        while self._queue and not self._is_paused:
            message, retain_flag = self._queue.popitem(last=False)[1]
            self._queued_size -= _size(message)
            self.deliver(message, retain_flag)
        self._on_backlog()

    def clear(self) -> None:
        self._queue.clear()
        self._queued_size = 0


def _size(message: Publish) -> int:
    """A retained message's bytes are shared with the broker's own copy."""
    return ENTRY + (0 if message.retain and message.payload else message.size)
