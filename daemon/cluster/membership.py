"""Who is in the cluster."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

import anyio
import msgspec
import structlog

from tomd.clients.address import Address
from tomd.clients.errors import TomdError
from tomd.daemon.cluster.assignment import Assignment
from tomd.daemon.cluster.jetstream import SHARED, JetStream
from tomd.daemon.cluster.lease import TERM, Heartbeat, Lease, subject_of
from tomd.daemon.cluster.settings_digest import MUST_AGREE, unlike
from tomd.daemon.mqtt.broker import MqttSession
from tomd.daemon.mqtt.external import ExternalBroker

ASSIGNMENT = f"{SHARED}.roster"
TICK = 0.25  # seconds

log = structlog.get_logger()


class _Observation(NamedTuple):
    revision: int
    since: float
    has_renewed: bool


async def read_assignment(jetstream: JetStream) -> tuple[Assignment, int]:
    record = await jetstream.get(ASSIGNMENT)
    return (msgspec.msgpack.decode(record.data, type=Assignment), record.revision) if record else (Assignment(), 0)


class Membership:
    """Follows the assignment and the daemons' heartbeats, and evicts the daemons whose leases have run out."""

    def __init__(
        self, jetstream: JetStream, lease: Lease, address: Address, heartbeat: Callable[[], Heartbeat]
    ) -> None:
        self.jetstream, self._lease, self._address, self.heartbeat = jetstream, lease, address, heartbeat
        self.assignment, self.heartbeats = Assignment(), dict[str, Heartbeat]()
        self._revision, self._confirmed = 0, 0.0
        self._observations, self._news = dict[str, _Observation](), asyncio.Event()

    @property
    def name(self) -> str:
        return self._lease.name

    @property
    def is_member(self) -> bool:
        return self._lease.is_held() and self.name in self.assignment.members

    @property
    def others_reach_broker(self) -> bool:
        """Whether another daemon says that it reaches the broker. A heartbeat is believed while it is being renewed."""
        since = time.monotonic() - TERM
        others = (name for name, sighting in self._observations.items() if name != self.name and sighting.since > since)
        return self._lease.is_held() and any(
            name in self.heartbeats and self.heartbeats[name].reaches_broker for name in others
        )

    async def watch(self) -> None:
        while True:
            await self._look()
            await anyio.sleep(TICK)

    async def changes(self, known: Assignment) -> None:
        """Waits until the assignment differs from the known one."""
        while self.assignment == known:
            await self._news.wait()

    async def change(self, amend: Callable[[Assignment], Assignment]) -> None:
        """Updates the assignment. `amend` must leave alone an assignment that it has already amended."""
        while (wanted := amend(await self._read())) != self.assignment:
            await self.jetstream.swap(ASSIGNMENT, msgspec.msgpack.encode(wanted), self._revision)

    async def join(self, is_fit: Callable[[], bool]) -> None:
        """Adds this daemon to the assignment.

        If another has settings that conflict, it first waits to see whether that one is dead.
        """
        own = self.heartbeat().settings_digest
        await self._lease.wait()
        await self._look()
        while not is_fit():
            await anyio.sleep(0.02)
        while rivals := [
            name for name, heartbeat in self.heartbeats.items() if MUST_AGREE & unlike(own, heartbeat.settings_digest)
        ]:
            if any(self._observations[name].has_renewed for name in rivals):
                setting = min(MUST_AGREE & unlike(own, self.heartbeats[rivals[0]].settings_digest))
                raise TomdError(f"{setting} is unlike that of the cluster's daemons; to change it, stop them all")
            await anyio.sleep(TICK)
        if differences := sorted(
            {name for heartbeat in self.heartbeats.values() for name in unlike(own, heartbeat.settings_digest)}
        ):
            log.warning("this daemon is unlike others in the cluster", settings=differences)
        await self.change(lambda assignment: assignment.joined(self.name))

    async def _read(self) -> Assignment:
        """Fetches the assignment.

        An answer may be overtaken by a newer one, so an older revision is believed only if no other has come lately.
        """
        assignment, revision = await read_assignment(self.jetstream)
        if revision >= self._revision or time.monotonic() - self._confirmed > 5 * TERM:
            self.assignment, self._revision, self._confirmed = assignment, revision, time.monotonic()
            self._news.set()
            self._news.clear()
        return self.assignment

    async def _look(self) -> None:
        daemons, began = (await self._read()).daemons, time.monotonic()
        records = await asyncio.gather(*(self.jetstream.get(subject_of(name)) for name in daemons))
        heartbeats, sightings, lapsed = {}, {}, []
        for name, record in zip(daemons, records):
            revision, before = record.revision if record else 0, self._observations.get(name)
            is_same = before and before.revision == revision
            sightings[name] = before if before and is_same else _Observation(revision, time.monotonic(), bool(before))
            # While this daemon could not renew its own lease, the others may not have been able to either.
            waited = began - max(sightings[name].since, self._lease.unbroken_since)
            if record and record.data:
                heartbeats[name] = msgspec.msgpack.decode(record.data, type=Heartbeat)
            if name != self.name and self._lease.is_held() and waited > TERM:
                lapsed.append((name, revision))
        self.heartbeats, self._observations = heartbeats, sightings
        await asyncio.gather(*(self._evict(*each) for each in lapsed))

    async def _evict(self, name: str, revision: int) -> None:
        if await self.jetstream.swap(subject_of(name), b"", revision):
            await self._silence(name)
            await self.change(lambda assignment: assignment.without(name))
            log.warning("a daemon's lease ran out", daemon=name)

    async def _silence(self, name: str) -> None:
        """Connects under an evicted daemon's client id.

        The broker then drops that daemon, so what it was about to write goes nowhere.
        """

        async def hang_up() -> None:
            connecting.cancel()

        with anyio.move_on_after(1) as connecting:
            await ExternalBroker(self._address).run(MqttSession(name), hang_up)
