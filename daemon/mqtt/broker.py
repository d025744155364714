"""What the daemon needs of MQTT, whichever broker it uses."""

import asyncio
import secrets
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from tomd.clients.messages import MAX_MESSAGE_BYTES
from tomd.daemon.inbox import Inbox, Message

SYNC = "tomd/sync"
SYNC_TIMEOUT = 120.0  # seconds
MAX_PACKET_BYTES = 2 * MAX_MESSAGE_BYTES  # a message between the two is taken, to be counted as refused


def new_client_id() -> str:
    return f"tomd{secrets.token_hex(8)}"


class MqttSession(NamedTuple):
    """The MQTT session that the daemon asks of an external broker."""

    client_id: str
    topics: Sequence[str] = ()
    former: Sequence[str] = ()  # subscriptions that the broker may still hold
    takes_events: bool = False  # if so, it also takes questions and sets the status
    is_durable: bool = False  # it outlives the connection


class Broker(ABC):
    """A way in for messages and a way out for posteriors.

    Messages wait in `inbox`, and their senders hear nothing until the pipeline acknowledges them.
    """

    def __init__(self) -> None:
        self.inbox = Inbox()
        self.is_ready = False  # whether messages are being taken
        self.on_question: Callable[[Message], None] = lambda message: None

    @property
    @abstractmethod
    def online(self) -> bool:
        """Whether what is published reaches the broker."""

    @property
    def pushing_back(self) -> float:
        """The seconds for which senders have been made to wait, if they still are. Their backlog is out of sight."""
        return 0.0

    @abstractmethod
    async def run(self, session: MqttSession, on_connect: Callable[[], Awaitable[None]]) -> None:
        """Serves until cancelled. `on_connect` is awaited whenever the broker may have lost what it retained."""

    async def until_ready(self) -> None:
        while not self.is_ready:
            await asyncio.sleep(0.05)

    def fits(self, topic: str, payload: bytes) -> bool:
        """Whether the message is within the broker's limit on packets. `publish` drops and counts one that is not."""
        return True

    @abstractmethod
    def publish(self, topic: str, payload: bytes, retain: bool = True) -> None:
        """Sends at QoS 0. While offline the message is dropped, since everything is sent again afterwards."""

    @abstractmethod
    def echo(self) -> asyncio.Future[bool]:
        """Puts a marker behind all that has been published and all that the broker has queued.

        The result is True once the pipeline has reached the marker, and False if the connection is lost first.
        """

    async def sync(self, timeout: float = SYNC_TIMEOUT) -> bool:
        """Waits until the broker has all that was published, and all that it had queued is committed.

        Returns whether that is known to have happened.
        """
        echo = self.echo()
        try:
            await asyncio.wait([echo], timeout=timeout)
            return echo.done() and echo.result()
        finally:
            echo.cancel()

    async def retained(self, topics: str) -> list[Message]:
        """What the broker has retained on these topics, if it outlives the daemon. They must not be a source's."""
        return []

    @abstractmethod
    async def drain(self) -> None:
        """Waits until the broker has taken most of what was published."""

    @abstractmethod
    def discard_unsent(self) -> None:
        """Drops what is still waiting here for subscribers, since it may be about someone who has been forgotten."""

    @abstractmethod
    async def finish(self) -> None:
        """Before a stop, lets the pipeline commit the messages that nobody would send again."""
