"""The repository's store in a cluster.

The repository never waits, so agents are fetched before it is given their events, and what it saves is written by the
next `flush`. Events are in the log before it sees them, so a save that never gets there costs only a longer replay.
"""

import asyncio
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import cast

from more_itertools import chunked
from msgspec.structs import replace

from tomd.daemon.cluster.event_log import EventLog, Events, subject_of
from tomd.daemon.cluster.jetstream import JetStream
from tomd.daemon.cluster.lease import Lease
from tomd.daemon.cluster.reader import listing
from tomd.daemon.cluster.snapshot import INDEX, Snapshot, agents_of
from tomd.daemon.storage.recording import RecordedTrip
from tomd.daemon.storage.store import Logged, digest
from tomd.inference.tracking.agent import Agent

AT_ONCE = 250  # requests


@dataclass(eq=False)
class Partition:
    """A share of the agents, and how far its log has been applied, saved and trimmed."""

    number: int
    position: int = 0  # of the last log entry that has been applied
    saved: int = 0  # the log up to here may go, once all that is unwritten has been written
    written: int = 0  # and up to here it may go now
    trimmed: int = 0  # and up to here it has gone
    behind_since: float | None = None  # when NATS stored the entry that is being applied; None if none is waiting
    latest: Events | None = None  # of those from the MQTT session
    heard: dict[bytes, float] = field(default_factory=dict)  # every stored agent, by key
    expired: set[bytes] = field(default_factory=set)  # still to be deleted

    def takes(self, entry: Events) -> bool:
        """Whether the entry counts.

        Each carries the epoch of the daemon that wrote it, and a late entry from an older epoch is skipped. It was
        never acknowledged, so the broker sent its events again.
        """
        if entry.epoch:
            if self.latest and entry.epoch < self.latest.epoch and entry.arrived < self.latest.arrived:
                return False
            self.latest = replace(entry, items=[])
        return True


class _Lost(Exception):
    """The partition is no longer this daemon's."""


class ClusterStore:
    """The snapshots of the partitions that this daemon owns."""

    def __init__(self, jetstream: JetStream, event_log: EventLog, lease: Lease) -> None:
        self._jetstream, self._event_log, self._lease = jetstream, event_log, lease
        self.clock: float | None = None
        self.partitions: dict[int, Partition] = {}
        self.snapshots: dict[str, Snapshot] = {}
        self._unwritten: dict[Snapshot, object] = {}  # each with a token of its latest change
        self._unrecorded = set[str]()
        self._writing = asyncio.Lock()
        self.busy = asyncio.Lock()  # held from the fetching of agents to the last use of them

    # What the worker calls. It fetches, prunes and drops only while it holds `busy`.

    async def fetch(self, names: Iterable[str]) -> list[str]:
        """Makes the agents loadable. Returns those that were not yet, and are shown."""
        salt, shown = self._event_log.salt, list[str]()
        for part in chunked({name for name in names if name not in self.snapshots}, AT_ONCE):
            snapshots = await asyncio.gather(*(self._read(digest(salt, name)) for name in part))
            self.snapshots.update(zip(part, snapshots))
            shown += [snapshot.name for snapshot in snapshots if snapshot.shown]
        return shown

    async def fetch_keys(self, keys: Iterable[bytes]) -> tuple[list[str], list[str]]:
        """Makes the agents loadable. Returns their names, and the names of those that were not yet, and are shown."""
        stored = {each.name: each for each in await asyncio.gather(*map(self._read, keys)) if each.name}
        new = {name: each for name, each in stored.items() if name not in self.snapshots}
        self.snapshots |= new
        return list(stored), [name for name, each in new.items() if each.shown]

    def names_in(self, partition: int) -> list[str]:
        return [name for name, snapshot in self.snapshots.items() if snapshot.partition == partition]

    def prune(self, live: Container[str]) -> None:
        for name in [name for name, each in self.snapshots.items() if name not in live and each not in self._unwritten]:
            del self.snapshots[name]

    def drop(self, partition: int) -> None:
        """Lets go of a partition, and of whatever is unwritten."""
        del self.partitions[partition]
        for name in self.names_in(partition):
            self._unwritten.pop(self.snapshots.pop(name), None)

    def remove(self, names: list[str]) -> None:
        """Has the next flush delete the agents' snapshots."""
        for name in names:
            snapshot = self.snapshots[name]
            self.snapshots[name] = Snapshot(self._jetstream, snapshot.key)  # a batch may be counting on it
            self._unwritten.pop(snapshot, None)
            self._condemn(self.partitions[snapshot.partition], {snapshot.key})

    async def trim(self, partition: Partition) -> None:
        """Deletes the entries that every snapshot holds. Two may do so at once."""
        with suppress(_Lost):
            if (written := partition.written) > partition.trimmed:
                await self._guard(partition)
                await self._jetstream.purge(subject_of(partition.number), written)
                partition.trimmed = max(partition.trimmed, written)

    async def scan(self, partition: Partition) -> list[bytes]:
        """Learns who is stored there. Returns the keys of those that are shown and not yet fetched."""
        shown = set[bytes]()
        async for _, message in listing(self._jetstream, f"{agents_of(partition.number)}.*"):
            key = bytes.fromhex(message.subject.rpartition(".")[2])
            heard, is_shown = (message.headers or {})[INDEX].split()
            partition.heard[key] = max(float(heard), partition.heard.get(key, 0))
            (shown.add if is_shown == "1" else shown.discard)(key)
        return list(shown - {snapshot.key for snapshot in self.snapshots.values()})

    # The repository's `Store`.

    def append(self, arrived: float, events: Logged) -> None:
        """Notes events that the log already has, so that an agent can be rebuilt without reading it."""
        for logged in events:
            self.snapshots[cast(str, logged[1].agent)].later.append((arrived, [logged]))

    def logged(self) -> Iterator[tuple[float, Logged]]:
        return (batch for snapshot in self.snapshots.values() for batch in snapshot.later)

    def plan_trim(self) -> Iterator[None]:
        def trim(ends: dict[Partition, int]) -> Iterator[None]:
            for partition, end in ends.items():
                partition.saved = max(partition.saved, end)
            yield

        return trim({partition: partition.position for partition in self.partitions.values()})

    def load(self, name: str) -> Agent | None:
        return self.snapshots[name].agent(name)

    def shown(self) -> list[str]:
        return [name for name, snapshot in self.snapshots.items() if snapshot.shown]

    def save(self, agents: Iterable[tuple[Agent, bool]]) -> None:
        for agent, shown in agents:
            snapshot = self.snapshots[agent.name]
            snapshot.set(agent, shown, self.partitions[snapshot.partition].position)
            self._changed(snapshot)

    def erase(self, names: set[str], now: float) -> None:
        for name in names:
            snapshot, agent = self.snapshots[name], self.load(name) or Agent(name)
            later = [event for _, events in snapshot.later for _, event in events]
            snapshot.erase(agent.erasure(later, now), self.partitions[snapshot.partition].position)
            self._changed(snapshot)

    def silent(self, since: float) -> list[str]:
        """Names none, since they could not be loaded without waiting. `PartitionMaintenance` expires their trips."""
        return []

    def note_trips_expired(self, since: float) -> None:
        """`PartitionMaintenance` keeps that note for each partition."""

    def unheard(self, since: float, most: int) -> list[str]:
        """Some of the fetched agents that were last heard before then.

        The rest expire without their names being known.
        """
        return list(islice((name for name, each in self.snapshots.items() if each.name and each.heard < since), most))

    def expire(self, names: list[str], since: float, now: float) -> None:
        self.clock = now
        self.remove(names)
        if not names:
            for partition in self.partitions.values():
                if keys := {key for key, heard in partition.heard.items() if heard < since}:
                    self._condemn(partition, keys - {snapshot.key for snapshot in self.snapshots.values()})

    def record(self, name: str, trip: RecordedTrip) -> None:
        self.snapshots[name].unrecorded.append(trip)
        self._unrecorded.add(name)

    def unrecorded(self) -> list[str]:
        self._unrecorded = {name for name in self._unrecorded if (own := self.snapshots.get(name)) and own.unrecorded}
        return list(self._unrecorded)

    def expire_recorded(self, since: float) -> Iterator[None]:
        """Has no steps. `PartitionMaintenance` expires each partition's trips."""
        return iter(())

    async def flush(self) -> None:
        async with self._writing:
            ends = {each: each.saved for each in self.partitions.values()}
            expired = [(each, key) for each in self.partitions.values() for key in each.expired]
            unwritten = list(self._unwritten)
            for keys in chunked(expired, AT_ONCE):
                await asyncio.gather(*(self._delete(*each) for each in keys))
            for snapshots in chunked(unwritten, AT_ONCE):
                await asyncio.gather(*map(self._write, snapshots))
            for partition, end in ends.items():
                partition.written = end

    async def _read(self, key: bytes) -> Snapshot:
        snapshot = Snapshot(self._jetstream, key)
        if key not in self.partitions[snapshot.partition].expired:
            await snapshot.read()
        return snapshot

    def _changed(self, snapshot: Snapshot) -> None:
        self._unwritten[snapshot] = object()
        self.partitions[snapshot.partition].heard[snapshot.key] = snapshot.heard

    def _condemn(self, partition: Partition, keys: set[bytes]) -> None:
        partition.expired |= keys
        for key in keys:
            partition.heard.pop(key, None)

    async def _write(self, snapshot: Snapshot) -> None:
        with suppress(_Lost):
            if change := self._unwritten.get(snapshot):
                await snapshot.write(partial(self._guard, self.partitions[snapshot.partition]))
                if self._unwritten.get(snapshot) is change:
                    del self._unwritten[snapshot]

    async def _delete(self, partition: Partition, key: bytes) -> None:
        with suppress(_Lost):
            await Snapshot(self._jetstream, key).delete(partial(self._guard, partition))
            partition.expired.discard(key)

    async def _guard(self, partition: Partition) -> None:
        await self._lease.wait()
        if self.partitions.get(partition.number) is not partition:
            raise _Lost
