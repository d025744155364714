"""The cluster's event log: a subject for each partition, with all that is to happen to its agents, in order."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import cast

import msgspec
import structlog
from more_itertools import chunked
from msgspec import Struct
from msgspec.structs import replace
from nats.aio.msg import Msg

from tomd.clients.errors import TomdError, fault
from tomd.clients.messages import Event
from tomd.daemon.cluster.assignment import PARTITIONS
from tomd.daemon.cluster.capacity import LogCapacity
from tomd.daemon.cluster.jetstream import FAILURES, LOG, MAX_BYTES, Guard, JetStream
from tomd.daemon.privacy.policy import Identity
from tomd.daemon.sources.items import Cleared, Decoded
from tomd.daemon.storage.store import digest
from tomd.inference.tracking.agent import Agent, StoredEvent
from tomd.inference.tracking.trips import Arrival

EVENTS_AN_ENTRY = 1_000

_encode = msgspec.msgpack.Encoder().encode

log = structlog.get_logger()


class LogItem(Struct, array_like=True, gc=False):
    """One event or clearing in the log, with the source that it came from."""

    source: str
    retained: bool
    event: StoredEvent | str  # a name alone withdraws that agent's position

    @property
    def agent(self) -> str:
        return self.event if isinstance(self.event, str) else str(self.event.agent)


class _Entry(Struct, array_like=True, tag=True):
    arrived: float
    reply: str  # a subject for the outcome, if anyone is waiting


class Events(_Entry, tag="Sightings"):
    """A log entry with events that arrived together."""

    items: list[LogItem]
    epoch: int = 0  # of the MQTT session's holder, if they came that way


class Teach(_Entry):
    """A log entry with past trips of one agent, from `tomd history`."""

    agent: str
    items: list[Arrival]
    sealed_name: bytes | None = None


class Move(_Entry):
    """A log entry with an agent that comes from another partition, because the privacy settings have renamed it."""

    agent: str
    state: Agent
    shown: bool


class Forget(_Entry):
    """A log entry that erases one agent, from `tomd forget`."""

    agent: str


Entry = Events | Teach | Move | Forget
_decode = msgspec.msgpack.Decoder(Entry).decode


def decode_entry(data: bytes) -> Entry:
    """Reads a log entry. One that cannot be read counts as empty, or it would stop every daemon in turn."""
    try:
        entry: Entry = _decode(data)
        return entry
    except ValueError as error:
        log.error("log entry set aside", detail=fault(error))
        return Events(0, "", [])


def agents_in(entry: Entry) -> list[str]:
    return [each.agent for each in entry.items] if isinstance(entry, Events) else [entry.agent]


def identities_in(entry: Entry) -> list[Identity]:
    """The agents that the entry holds anything of."""
    if isinstance(entry, Events):
        return [Identity(each.agent, each.event.sealed_name) for each in entry.items if not isinstance(each.event, str)]
    if isinstance(entry, Forget):
        return []
    return [Identity(entry.agent, (entry.state if isinstance(entry, Move) else entry).sealed_name)]


def partition_of(key: bytes) -> int:
    return key[0] % PARTITIONS


def subject_of(partition: int) -> str:
    return f"{LOG}.{partition}"


class EventLog:
    """Appends entries to the partitions of `TOMD_LOG`, and carries the answers back to whoever is waiting."""

    def __init__(self, jetstream: JetStream) -> None:
        self._jetstream, self.salt = jetstream, b""  # the salt is known once the cluster has been found
        self.capacity = LogCapacity(jetstream)

    def partition(self, agent: str) -> int:
        return partition_of(digest(self.salt, agent))

    def entries(self, messages: list[Decoded], epoch: int = 0) -> list[tuple[int, Entry]]:
        """The log entries for messages that were decoded together, each with its partition."""
        shares = defaultdict[int, list[LogItem]](list)
        for message in messages:
            for item in message.items:
                if isinstance(item, Event | Cleared):
                    logged = LogItem(
                        message.source,
                        message.retained,
                        cast(StoredEvent, item) if isinstance(item, Event) else item.agent,
                    )
                    shares[self.partition(logged.agent)].append(logged)
        return [
            (partition, Events(messages[0].arrived, "", part, epoch))
            for partition, share in shares.items()
            for part in chunked(share, EVENTS_AN_ENTRY)
        ]

    async def append(self, entries: Iterable[tuple[int, Entry]], guard: Guard | None = None) -> None:
        """Stores the entries.

        Partitions go side by side. Within one, an entry waits for the last, since a retry could overtake it.
        """
        queues = defaultdict[int, list[tuple[Entry, bytes]]](list)
        for partition, entry in entries:
            queues[partition] += _pieces(entry)

        async def send(partition: int) -> None:
            for entry, data in queues[partition]:
                async with self.capacity.reserve(len(data), is_urgent=isinstance(entry, Forget)):
                    await self._jetstream.append(subject_of(partition), data, guard)

        await asyncio.gather(*map(send, queues))

    async def order(self, entries: Iterable[tuple[int, Entry]], patience: float) -> list[tuple[Entry, bytes | None]]:
        """Appends the entries, and gives each piece with its outcome. It gives up when none has come for a while."""
        inbox, replies, outcomes = self._jetstream.nats.new_inbox(), asyncio.Queue[Msg](), dict[str, bytes]()
        pieces = [(n, piece) for n, entry in entries for piece, _ in _pieces(entry)]
        for number, (_, piece) in enumerate(pieces):
            piece.reply = f"{inbox}.{number}"
        async with self._jetstream.listening(f"{inbox}.*", replies.put):
            await self.append(pieces)
            with suppress(TimeoutError):
                while len(outcomes) < len(pieces):
                    async with asyncio.timeout(patience):
                        reply = await replies.get()
                    outcomes.setdefault(reply.subject, reply.data)
        return [(piece, outcomes.get(piece.reply)) for _, piece in pieces]

    async def answer(self, entry: Entry, outcome: object) -> None:
        if entry.reply:
            with suppress(*FAILURES):
                await self._jetstream.nats.publish(entry.reply, _encode(outcome))

    async def end(self, partition: int) -> int:
        last = await self._jetstream.get(subject_of(partition))
        return last.revision if last else 0


def _pieces(entry: Entry) -> Iterator[tuple[Entry, bytes]]:
    """Halves it until each piece fits a message, with room for a reply subject."""
    if len(data := _encode(entry)) <= MAX_BYTES + len(entry.reply):
        yield entry, data
    elif isinstance(entry, Forget | Move) or len(entry.items) == 1:
        raise TomdError(f"one trip may take {MAX_BYTES} bytes in a cluster")
    else:
        half = len(entry.items) // 2
        for items in (entry.items[:half], entry.items[half:]):
            yield from _pieces(replace(entry, items=items))
