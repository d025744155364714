"""Work on all the stored agents of a partition, whether or not they are in memory."""

import asyncio
import time
from collections import Counter

import msgspec
from anyio.lowlevel import checkpoint
from more_itertools import chunked
from msgspec import Struct
from msgspec.structs import replace

from tomd.daemon.cluster.event_log import Entry, EventLog, Move
from tomd.daemon.cluster.jetstream import MAX_BYTES, STATE, JetStream
from tomd.daemon.cluster.recorded_trips import RecordedTrips
from tomd.daemon.cluster.store import ClusterStore, Partition
from tomd.daemon.pipeline import Pipeline
from tomd.daemon.privacy.policy import PrivacyPolicy
from tomd.daemon.privacy.reconcile import Change, reconcile, report
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.recording import RecordedTrip, kept_since
from tomd.daemon.storage.repository import AgentRepository
from tomd.daemon.storage.store import digest
from tomd.inference.hivae.features.habits import DAY
from tomd.inference.tracking.trips import TripState

AT_ONCE = 100  # agents


class Progress(Struct):
    """A partition's record of the maintenance that has been done, so that its next owner need not read every agent."""

    privacy: str = ""  # the fingerprint of the settings that its agents are stored under
    trips_expired: float = 0.0  # no agent that was last heard before then has an open trip


class PartitionMaintenance:
    """Applies the privacy settings to a partition's stored agents, and expires their open and recorded trips."""

    def __init__(
        self,
        jetstream: JetStream,
        event_log: EventLog,
        store: ClusterStore,
        repository: AgentRepository,
        pipeline: Pipeline,
        settings: Settings,
    ) -> None:
        self._jetstream, self._event_log, self._store = jetstream, event_log, store
        self._repository, self._pipeline, self._settings = repository, pipeline, settings
        self._policy, self._trips = PrivacyPolicy(settings.privacy), RecordedTrips(jetstream)

    async def is_reconciled(self, partition: Partition) -> bool:
        return (await self._progress(partition)).privacy == self._policy.fingerprint

    async def reconcile(self, partition: Partition) -> None:
        """Applies the privacy settings to a partition that is saved and not yet served.

        An agent with a new name belongs to another partition, and goes there through the log.
        """
        await self._store.scan(partition)
        counts = Counter[str]()
        recorded = await self._trips.by_agent(partition.number) if partition.heard else {}
        for keys in chunked(list(partition.heard), AT_ONCE):
            async with self._store.busy:
                changes = self._changes(await self._load(keys))
            await asyncio.gather(*(self._move_recorded(*each, recorded) for each in changes.items()))
            await self._event_log.append(self._moves(changes))
            async with self._store.busy:
                await self._store.fetch(changes)
                self._apply(changes)
            await self._store.flush()
            counts.update(change.kind for change in changes.values())
        await self._note(partition, privacy=self._policy.fingerprint)
        report(counts)

    async def keep_expiring_trips(self, partition: Partition) -> None:
        """Ends the silent trips of a partition that has been scanned, until cancelled."""
        limit, done = self._settings.trips.expire_after, (await self._progress(partition)).trips_expired
        while True:
            await asyncio.sleep(min(limit / 3, 60))
            since = time.time() - limit
            due = [key for key, heard in partition.heard.items() if done <= heard < since]
            if due and not partition.behind_since:
                for keys in chunked(due, AT_ONCE):
                    async with self._store.busy:
                        self._repository.expire_trips(await self._load(keys), since)
                    await self._store.flush()
                await self._note(partition, trips_expired=(done := since))

    async def keep_expiring_recorded(self, partition: Partition) -> None:
        """Deletes the recorded trips that are past `state.record_days`, until cancelled.

        Each look lists all of the partition's trips, so there are only a hundred in a trip's lifetime.
        """
        days = self._settings.state.record_days
        await self._trips.expire(partition.number, kept_since(days))
        while days:
            await asyncio.sleep(max(days * DAY / 100, 1))
            await self._trips.expire(partition.number, kept_since(days))

    async def _move_recorded(self, name: str, change: Change, recorded: dict[bytes, list[RecordedTrip]]) -> None:
        """Copies a renamed agent's trips to its new key, and deletes those of one that is left out.

        The originals are deleted with the old snapshot.
        """
        key, new_key = (digest(self._event_log.salt, each) for each in (name, change.agent.name))
        if change.kind == "excluded" and key in recorded:
            await self._trips.delete(key, checkpoint)
        elif new_key != key:
            await self._trips.write(new_key, recorded.get(key, ()), checkpoint)

    async def _load(self, keys: list[bytes]) -> list[str]:
        """Makes the agents loadable, and returns their names. The caller holds the store's `busy`."""
        names, shown = await self._store.fetch_keys(keys)
        self._repository.show(shown)
        self._pipeline.scheduler.enqueue_last(shown)
        return names

    def _changes(self, names: list[str]) -> dict[str, Change]:
        """What is to change, by name. Those agents are withheld, since they must not be published as they are."""
        keep, now, salt = self._settings.state.keep_days * DAY, time.time(), self._event_log.salt
        agents = filter(None, map(self._store.load, names))
        changes = {each.name: change for each in agents if (change := reconcile(each, self._policy, salt, keep, now))}
        self._pipeline.publisher.withhold(filter(self._repository.is_shown, changes))
        return changes

    def _moves(self, changes: dict[str, Change]) -> list[tuple[int, Entry]]:
        moves: list[tuple[int, Entry]] = []
        for name, (kind, agent) in changes.items():
            if len(msgspec.msgpack.encode(agent)) > MAX_BYTES - 1_000:  # habits alone always fit
                agent = replace(agent, episode=None, seen={}, journey=TripState())
            if agent.name != name:
                is_shown = kind == "renamed" and self._repository.is_shown(name)
                moves.append(
                    (self._event_log.partition(agent.name), Move(time.time(), "", agent.name, agent, is_shown))
                )
        return moves

    def _apply(self, changes: dict[str, Change]) -> None:
        shown = list(filter(self._repository.is_shown, changes))
        self._repository.drop(list(changes))
        self._pipeline.hand_over(changes)
        self._pipeline.clear(shown)
        self._store.save((agent, False) for name, (_, agent) in changes.items() if agent.name == name)
        self._store.remove([name for name, (_, agent) in changes.items() if agent.name != name])

    async def _progress(self, partition: Partition) -> Progress:
        record = await self._jetstream.get(_subject(partition))
        return msgspec.json.decode(record.data, type=Progress) if record else Progress()

    async def _note(self, partition: Partition, **done: object) -> None:
        progress = replace(await self._progress(partition), **done)
        await self._jetstream.append(_subject(partition), msgspec.json.encode(progress))


def _subject(partition: Partition) -> str:
    return f"{STATE}.maintenance.{partition.number}"
