"""The queue in which messages wait for the pipeline, whether they came by MQTT or by HTTP."""

import asyncio
from bisect import bisect_left
from collections.abc import Callable
from itertools import accumulate

from msgspec import Struct

from tomd.daemon.sources.items import Item

MAX_WAITING = 32 * 2**20  # bytes; past it, MQTT is no longer read and HTTP answers 503
BATCH = 2**20  # bytes taken at a time, unless one message is larger
OVERHEAD = 400  # bytes that even an empty message takes up


class Message(Struct, frozen=True):
    """A message as it arrived, with the way to answer its sender."""

    topic: str
    payload: bytes
    retained: bool = False
    acknowledge: Callable[[], object] | None = None  # called once its events are committed
    attached: int = 0  # bytes that are kept beside it until then
    reply: asyncio.Future[list[Item]] | None = None  # for an HTTP post, which is told what became of each event
    queued: bool = False  # whether it waited at the broker while the daemon was away

    @property
    def size(self) -> int:
        return len(self.payload) + len(self.topic) + self.attached + OVERHEAD


def acknowledge(messages: list[Message]) -> None:
    for message in messages:
        if message.acknowledge:
            message.acknowledge()


class Inbox:
    """A queue of messages that is bounded in bytes. Whoever puts messages in must stop while `has_room` is clear."""

    def __init__(self) -> None:
        self.has_room = asyncio.Event()
        self.has_room.set()
        self._waiting, self._bytes, self._arrived = list[Message](), 0, asyncio.Event()

    def put(self, message: Message) -> None:
        self._waiting.append(message)
        self._bytes += message.size
        self._arrived.set()
        if self._bytes > MAX_WAITING:
            self.has_room.clear()

    async def take(self) -> list[Message]:
        """Whatever has arrived, up to a batch. It waits only for the first message."""
        if self._waiting:
            await asyncio.sleep(0)  # or a backlog would leave no time for anything else
        await self._arrived.wait()
        if self._bytes <= BATCH:
            messages, self._waiting, self._bytes = self._waiting, [], 0
        else:
            sizes = list(accumulate(message.size for message in self._waiting[: BATCH // OVERHEAD + 1]))
            last = bisect_left(sizes, BATCH)
            messages, self._waiting = self._waiting[: last + 1], self._waiting[last + 1 :]
            self._bytes -= sizes[last]
        if not self._waiting:
            self._arrived.clear()
        if self._bytes <= MAX_WAITING:
            self.has_room.set()
        return messages
