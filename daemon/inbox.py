"""Where messages wait for the pipeline, whether they came by MQTT or HTTP, and what they turn out to hold."""

import asyncio
from bisect import bisect_left
from collections.abc import Callable
from itertools import accumulate

from msgspec import Struct, field

from tomd.clients.messages import Event, Refusal

MAX_WAITING = 32 * 2**20  # bytes; past it, the link stops reading and HTTP answers 503
BATCH = 2**20  # bytes taken at a time, unless one message is larger
OVERHEAD = 400  # bytes that even an empty message takes up


class Ignored(Struct, frozen=True):
    """Neither an event nor an error: a ping, a status message, a tracker with no fix."""

    why: str


class Cleared(Struct, frozen=True):
    """The sender has withdrawn the agent's position."""

    agent: str


Item = Event | Refusal | Ignored | Cleared


class Message(Struct):
    topic: str
    payload: bytes
    retained: bool = False
    acknowledge: Callable[[], object] | None = None  # called once its events are stored
    # The intake fills in the rest.
    source: str = ""
    items: list[Item] = field(default_factory=list)
    arrived: float = 0.0
    size: int = 0  # the bytes of memory that it takes up while it waits


def acknowledge(messages: list[Message]) -> None:
    for message in messages:
        if message.acknowledge:
            message.acknowledge()


def mark(messages: list[Message], refusals: dict[int, Refusal]) -> None:
    """Puts each refusal in the place of the event that has its key as `id()`."""
    for message in messages if refusals else ():
        message.items = [refusals.get(id(item), item) for item in message.items]


class Inbox:
    def __init__(self) -> None:
        self.has_room = asyncio.Event()
        self.has_room.set()
        self._waiting, self._bytes, self._arrived = list[Message](), 0, asyncio.Event()

    def put(self, message: Message, attached: int = 0) -> None:
        """`attached` is the bytes that its sender keeps beside it until it is acknowledged."""
        message.size = len(message.payload) + len(message.topic) + attached + OVERHEAD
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
