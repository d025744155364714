"""A cluster's recorded trips. Each is a message of the state stream, under its agent's key and its own id.

The stream keeps one message on a subject, so a trip that is written again after a failover is still there once.
"""

from collections import defaultdict
from collections.abc import Iterable

import msgspec
from more_itertools import chunked

from tomd.daemon.cluster.event_log import partition_of
from tomd.daemon.cluster.jetstream import STATE, Guard, JetStream
from tomd.daemon.cluster.reader import listing
from tomd.daemon.storage.recording import RecordedTrip

TRIPS = f"{STATE}.trip"
RECORDED = "Tomd-Recorded"  # when the trip was; expiry reads headers alone
AT_ONCE = 100  # requests


class RecordedTrips:
    """Writes, reads and deletes recorded trips. `key` is always an agent's."""

    __slots__ = ("_jetstream",)  # every snapshot has one

    def __init__(self, jetstream: JetStream) -> None:
        self._jetstream = jetstream

    async def write(self, key: bytes, trips: Iterable[RecordedTrip], guard: Guard) -> None:
        for trip in trips:
            data, headers = msgspec.msgpack.encode(trip), {RECORDED: str(trip.recorded)}
            await self._jetstream.append(_subject(key, trip.id), data, guard, headers)

    async def by_agent(self, partition: int) -> dict[bytes, list[RecordedTrip]]:
        """The trips of a partition, by key."""
        trips = defaultdict[bytes, list[RecordedTrip]](list)
        async for _, message in listing(self._jetstream, f"{TRIPS}.{partition}.>", headers_only=False):
            key = bytes.fromhex(message.subject.split(".")[-2])
            trips[key].append(msgspec.msgpack.decode(message.data, type=RecordedTrip))
        return trips

    async def delete(self, key: bytes, guard: Guard) -> None:
        """Deletes an agent's trips, up to the last that there was before `guard` was passed."""
        if last := await self._jetstream.get(subject := _subject(key, "*")):
            await guard()
            await self._jetstream.purge(subject, last.revision)

    async def expire(self, partition: int, since: float) -> None:
        """Deletes the partition's trips that were recorded before then."""
        if await self._jetstream.get(subject := f"{TRIPS}.{partition}.>"):
            due = [
                position
                async for position, message in listing(self._jetstream, subject)
                if float((message.headers or {})[RECORDED]) < since
            ]
            for positions in chunked(due, AT_ONCE):
                await self._jetstream.delete(subject, positions)


def _subject(key: bytes, trip: str) -> str:
    return f"{TRIPS}.{partition_of(key)}.{key.hex()}.{trip}"
