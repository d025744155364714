"""One agent's saved state in JetStream, and this daemon's copy of it.

It is kept under a keyed digest of the name. Habits are large and change rarely, so they have a record of their own.
That is written first: if the agent's record never follows, the log teaches the same trips again, which changes nothing.
Its recorded trips are written before either, since a trip that the habits already have is not recorded again.
"""

from collections.abc import AsyncIterator

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tomd.daemon.cluster.chunked_record import PARTS, ChunkedRecord
from tomd.daemon.cluster.event_log import partition_of
from tomd.daemon.cluster.jetstream import STATE, Guard, JetStream
from tomd.daemon.cluster.reader import listing
from tomd.daemon.cluster.recorded_trips import RecordedTrips
from tomd.daemon.privacy.policy import Identity
from tomd.daemon.storage.recording import RecordedTrip
from tomd.daemon.storage.store import Logged
from tomd.inference.tracking.agent import Agent, Erasure
from tomd.inference.tracking.history import TripHistory

INDEX = "Tomd-Index"  # when the agent was heard, and whether it is shown; a scan reads headers alone

_NOTHING = TripHistory()
_encode = msgspec.msgpack.Encoder().encode


class _Saved(Struct, array_like=True):
    position: int
    shown: bool
    heard: float
    name: str
    state: msgspec.Raw


def agents_of(partition: int) -> str:
    return f"{STATE}.agent.{partition}"


class Snapshot:
    """This daemon's copy of one agent's saved state, and the events that have been accepted since."""

    def __init__(self, jetstream: JetStream, key: bytes) -> None:
        self.key, self.partition = key, partition_of(key)
        self.name = ""  # empty for a stranger, and for someone who was forgotten
        self.position, self.shown, self.heard = 0, False, 0.0  # the position is of the last log entry that it holds
        self.later: list[tuple[float, Logged]] = []  # the events accepted since
        self.unrecorded: list[RecordedTrip] = []  # the finished trips that the next write records
        self._trips = RecordedTrips(jetstream)
        self._agent_record = ChunkedRecord(jetstream, f"{agents_of(self.partition)}.{key.hex()}")
        self._memory_record = ChunkedRecord(jetstream, f"{STATE}.memory.{key.hex()}")
        self._state, self._memory, self._written_memory, self._is_erased = b"", _NOTHING, _NOTHING, False

    async def read(self) -> None:
        if data := await self._agent_record.read():
            saved = msgspec.msgpack.decode(data, type=_Saved)
            self.position, self.shown, self.heard, self.name = saved.position, saved.shown, saved.heard, saved.name
            self._state = bytes(saved.state)
            if memory := await self._memory_record.read():
                self._memory = self._written_memory = msgspec.msgpack.decode(memory, type=TripHistory)

    def agent(self, name: str) -> Agent | None:
        if not self._state:
            return None
        return replace(msgspec.msgpack.decode(self._state, type=Agent), name=name, memory=self._memory)

    def set(self, agent: Agent, shown: bool, position: int) -> None:
        self._state, self._memory, self.later = _encode(replace(agent, memory=_NOTHING)), agent.memory, []
        self.position, self.shown, self.heard, self.name = max(position, self.position), shown, agent.heard, agent.name

    def erase(self, erasure: Erasure, position: int) -> None:
        """Replaces the agent by its erasure.

        The log has that in order with the events, so none of those can still be queued.
        """
        self.set(Agent("", heard=erasure.t, erased=replace(erasure, queued=False)), False, position)
        self._is_erased, self.unrecorded = True, []

    async def write(self, guard: Guard) -> None:
        data = _encode(_Saved(self.position, self.shown, self.heard, self.name, msgspec.Raw(self._state)))
        headers, memory, is_erased = {INDEX: f"{self.heard} {self.shown:d}"}, self._memory, self._is_erased
        unrecorded, trips = self.unrecorded, self.unrecorded.copy()  # more may come, or an erasure, meanwhile
        if is_erased:
            await self._trips.delete(self.key, guard)
        await self._trips.write(self.key, trips, guard)
        del unrecorded[: len(trips)]
        if is_erased or memory != self._written_memory:
            await self._memory_record.write(_encode(memory), guard)
            self._written_memory = memory
        await self._agent_record.write(data, guard, headers, sweep=is_erased)
        self._is_erased &= not is_erased

    async def delete(self, guard: Guard) -> None:
        await self._trips.delete(self.key, guard)
        await self._memory_record.delete(guard)
        await self._agent_record.delete(guard)


async def stored_identities(jetstream: JetStream) -> AsyncIterator[Identity]:
    """Everyone who has a snapshot."""
    async for agent in stored_agents(jetstream):
        yield Identity(agent.name, agent.sealed_name)


async def stored_agents(jetstream: JetStream) -> AsyncIterator[Agent]:
    """Every saved agent, without its habits."""
    async for _, message in listing(jetstream, f"{STATE}.agent.>", headers_only=False):
        data = (
            await ChunkedRecord(jetstream, message.subject).read() if PARTS in (message.headers or {}) else message.data
        )
        if data and (saved := msgspec.msgpack.decode(data, type=_Saved)).name:
            yield replace(msgspec.msgpack.decode(saved.state, type=Agent), name=saved.name)
