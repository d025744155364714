"""Serving the partitions that this daemon owns."""

import asyncio
from contextlib import aclosing, suppress
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import anyio
import structlog
from anyio.abc import TaskGroup
from more_itertools import chunked, split_into

from tomd.clients.messages import Refusal
from tomd.daemon.cluster.event_log import (
    Entry,
    EventLog,
    Events,
    Forget,
    Move,
    Teach,
    agents_in,
    decode_entry,
    subject_of,
)
from tomd.daemon.cluster.jetstream import JetStream
from tomd.daemon.cluster.maintenance import PartitionMaintenance
from tomd.daemon.cluster.reader import AT_ONCE, Delivery, read
from tomd.daemon.cluster.store import ClusterStore, Partition
from tomd.daemon.pipeline import Pipeline
from tomd.daemon.privacy.policy import Identity
from tomd.daemon.sources.items import Cleared, Decoded, Item
from tomd.daemon.storage.repository import AgentRepository

PRUNE_EVERY, TRIM_EVERY = 10.0, 0.5  # seconds

log = structlog.get_logger()


class _Logged(NamedTuple):
    partition: Partition
    position: int
    entry: Entry


class PartitionWorker:
    """Takes partitions over, feeds their logs to the pipeline, and hands them on."""

    def __init__(
        self,
        jetstream: JetStream,
        event_log: EventLog,
        store: ClusterStore,
        repository: AgentRepository,
        pipeline: Pipeline,
        maintenance: PartitionMaintenance,
    ) -> None:
        self._jetstream, self._event_log, self._store = jetstream, event_log, store
        self._repository, self._pipeline, self._maintenance = repository, pipeline, maintenance
        self._scopes: dict[Partition, anyio.CancelScope] = {}  # of those that are being followed
        self._replaying: dict[Partition, set[str]] = {}  # with the agents that are withheld meanwhile
        self._offer, self._offered = anyio.create_memory_object_stream[tuple[Partition, list[Delivery]]]()
        self.applied = 0  # bytes of log entries, since the start

    async def run(self) -> None:
        """Applies log entries until cancelled. Whatever has arrived in any partition is one batch."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._keep_pruning)
            tasks.start_soon(self._keep_trimming)
            while True:
                offers = [await self._offered.receive()]
                with suppress(anyio.WouldBlock):
                    while sum(len(each.message.data) for each in offers[-1][1]) < AT_ONCE // 4:
                        offers.append(self._offered.receive_nowait())
                await self._take(offers)

    def take_over(self, number: int, tasks: TaskGroup) -> None:
        self._store.partitions[number] = partition = Partition(number)
        self._scopes[partition] = anyio.CancelScope()
        tasks.start_soon(self._follow, partition, self._scopes[partition])

    async def hand_over(self, number: int) -> None:
        """Gives a partition up. Its agents are saved first, so that the next owner has nothing to replay."""
        self._scopes.pop(partition := self._store.partitions[number]).cancel()
        async with self._store.busy, self._pipeline.lock:
            self._save(partition)
            self._let_go(number)
        await self._store.flush()
        await self._store.trim(partition)
        async with self._store.busy:
            self._store.drop(number)

    async def abandon(self) -> None:
        """Gives every partition up without saving, since each has another owner by now."""
        self._scopes.clear()
        async with self._pipeline.lock:
            for number in list(self._store.partitions):
                self._let_go(number)
                self._store.drop(number)

    async def prune(self) -> None:
        """Lets go of the snapshots of agents that are not in memory."""
        async with self._store.busy:
            self._store.prune(self._repository.agents)

    async def _follow(self, partition: Partition, scope: anyio.CancelScope) -> None:
        with scope:
            async with (
                anyio.create_task_group() as tasks,
                aclosing(read(self._jetstream, subject_of(partition.number))) as entries,
            ):
                self._replaying[partition], end = set(), await self._event_log.end(partition.number)
                while partition.position < end:
                    if deliveries := (await anext(entries)).each:
                        await self._take([(partition, deliveries)])
                    else:  # its last owner may have trimmed the log since
                        end = min(end, await self._event_log.end(partition.number))
                if not await self._maintenance.is_reconciled(partition):
                    partition.behind_since = None
                    await self._checkpoint(partition)
                    await self._maintenance.reconcile(partition)
                self._pipeline.publisher.stop_withholding(replayed := self._replaying.pop(partition))
                self._pipeline.republish(replayed)
                tasks.start_soon(self._restore, partition)
                async for deliveries, is_last in entries:
                    if deliveries:
                        await self._offer.send((partition, deliveries))
                    elif is_last and not self._store.busy.locked():  # what was said to be waiting has been trimmed
                        partition.behind_since = None

    async def _restore(self, partition: Partition) -> None:
        """Loads the shown agents that have been silent, since they are still to be published as `lost` and cleared."""
        for keys in chunked(await self._store.scan(partition), 100):
            async with self._store.busy:
                self._show((await self._store.fetch_keys(keys))[1])
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._maintenance.keep_expiring_trips, partition)
            tasks.start_soon(self._maintenance.keep_expiring_recorded, partition)

    async def _checkpoint(self, partition: Partition) -> None:
        async with self._store.busy:
            self._save(partition)
        await self._store.flush()
        await self._store.trim(partition)

    async def _take(self, offers: list[tuple[Partition, list[Delivery]]]) -> None:
        for partition, deliveries in reversed(offers):
            partition.behind_since = deliveries[0].message.metadata.timestamp.timestamp()
        await self._apply(offers)
        for partition, deliveries in offers:
            last = deliveries[-1].message.metadata
            partition.behind_since = last.timestamp.timestamp() if last.num_pending else None
            self.applied += sum(len(message.data) for _, message in deliveries)

    async def _apply(self, offers: list[tuple[Partition, list[Delivery]]]) -> None:
        async with self._store.busy:
            entries = [
                _Logged(partition, position, decode_entry(message.data))
                for partition, deliveries in offers
                if partition in self._scopes
                for position, message in deliveries
            ]
            for each in entries if self._replaying else ():
                if each.partition in self._replaying:
                    self._replaying[each.partition].update(names := agents_in(each.entry))
                    self._pipeline.publisher.withhold(names)
            self._show(await self._store.fetch(name for each in entries for name in agents_in(each.entry)))
            for are_events, run in groupby(entries, lambda each: isinstance(each.entry, Events)):
                await (self._admit if are_events else self._carry_out)(list(run))

    async def _admit(self, entries: list[_Logged]) -> None:
        messages = [self._messages(each) for each in entries]
        batch = [message for own in messages for message in own]
        async with self._pipeline.lock:
            for each in entries:
                each.partition.position = each.position
            admitted = self._pipeline.admit(batch)
        await self._pipeline.commit()
        await self._pipeline.answer(admitted)
        for each, own in zip(entries, split_into(admitted.outcomes, map(len, messages))):
            if each.entry.reply:
                verdicts = [item if isinstance(item, Refusal) else None for message in own for item in message.items]
                await self._event_log.answer(each.entry, verdicts)

    def _messages(self, logged: _Logged) -> list[Decoded]:
        (partition, position, entry), snapshots = logged, self._store.snapshots
        assert isinstance(entry, Events)
        if not partition.takes(entry):
            return []
        new = (each for each in entry.items if snapshots[each.agent].position < position)
        messages = []
        for (source, retained), run in groupby(new, attrgetter("source", "retained")):
            items: list[Item] = [Cleared(each.event) if isinstance(each.event, str) else each.event for each in run]
            messages.append(Decoded(source, retained, entry.arrived, items))
        return messages

    async def _carry_out(self, commands: list[_Logged]) -> None:
        for partition, position, entry in commands:
            assert not isinstance(entry, Events)
            async with self._pipeline.lock:
                snapshot = self._store.snapshots[entry.agent]
                partition.position = position
                if isinstance(entry, Teach) and snapshot.position < position:
                    with self._pipeline.importing():
                        self._repository.teach(Identity(entry.agent, entry.sealed_name), entry.items, entry.arrived)
                elif isinstance(entry, Move) and snapshot.position < position:
                    self._repository.adopt(entry.state, entry.shown)
                    self._pipeline.scheduler.enqueue_last([entry.agent])
                elif isinstance(entry, Forget):
                    if snapshot.position < position:
                        self._repository.erase({entry.agent}, entry.arrived)
                        self._pipeline.clear([entry.agent])
                    self._save(partition)  # so that the log, and the agent's events in it, can go at once
                    log.info("agent forgotten")
            await asyncio.sleep(0)
        await self._store.flush()
        for each in commands:
            if isinstance(each.entry, Forget):
                await self._store.trim(each.partition)
            await self._event_log.answer(each.entry, True)

    def _show(self, names: list[str]) -> None:
        if names:
            self._repository.show(names)
            self._pipeline.scheduler.enqueue_last(names)

    def _save(self, partition: Partition) -> None:
        self._repository.save_changed(self._store.names_in(partition.number))
        partition.saved = partition.position

    def _let_go(self, number: int) -> None:
        withheld = self._replaying.pop(self._store.partitions[number], set())
        self._repository.drop(names := self._store.names_in(number))
        self._pipeline.hand_over([*names, *withheld])

    async def _keep_trimming(self) -> None:
        while True:
            await anyio.sleep(TRIM_EVERY)
            for partition in list(self._scopes):
                await self._store.trim(partition)

    async def _keep_pruning(self) -> None:
        while True:
            await anyio.sleep(PRUNE_EVERY)
            await self.prune()
