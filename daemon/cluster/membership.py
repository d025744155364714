"""Keeps up with the roster, and strikes from it the daemons whose leases have run out."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

import anyio
import msgspec
import structlog

from tomd.daemon.cluster.jetstream import SHARED, JetStream
from tomd.daemon.cluster.lease import TERM, Card, Lease, subject_of
from tomd.daemon.cluster.roster import Roster
from tomd.daemon.cluster.terms import MUST_AGREE, unlike
from tomd.daemon.mqtt.link import Link
from tomd.daemon.mqtt.transport import Session
from tomd.inference.address import Address
from tomd.inference.errors import TomdError

ROSTER = f"{SHARED}.roster"
TICK = 0.25  # seconds

log = structlog.get_logger()


class _Sighting(NamedTuple):
    revision: int
    since: float
    has_renewed: bool


async def read_roster(jetstream: JetStream) -> tuple[Roster, int]:
    record = await jetstream.get(ROSTER)
    return (msgspec.msgpack.decode(record.data, type=Roster), record.revision) if record else (Roster(), 0)


class Membership:
    def __init__(self, jetstream: JetStream, lease: Lease, broker: Address, card: Callable[[], Card]) -> None:
        self.jetstream, self._lease, self._broker, self.card = jetstream, lease, broker, card
        self.roster, self.cards = Roster(), dict[str, Card]()
        self._revision, self._confirmed = 0, 0.0
        self._sightings, self._news = dict[str, _Sighting](), asyncio.Event()

    @property
    def name(self) -> str:
        return self._lease.name

    @property
    def is_member(self) -> bool:
        return self._lease.is_held() and self.name in self.roster.members

    @property
    def others_reach_broker(self) -> bool:
        """A card is believed while its lease is being renewed."""
        since = time.monotonic() - TERM
        others = (name for name, sighting in self._sightings.items() if name != self.name and sighting.since > since)
        return self._lease.is_held() and any(name in self.cards and self.cards[name].reaches_broker for name in others)

    async def watch(self) -> None:
        while True:
            await self._look()
            await anyio.sleep(TICK)

    async def changes(self, known: Roster) -> None:
        """Until the roster is another."""
        while self.roster == known:
            await self._news.wait()

    async def change(self, amend: Callable[[Roster], Roster]) -> None:
        """`amend` must leave alone a roster that it has already amended."""
        while (wanted := amend(await self._read())) != self.roster:
            await self.jetstream.swap(ROSTER, msgspec.msgpack.encode(wanted), self._revision)

    async def join(self, is_fit: Callable[[], bool]) -> None:
        """A daemon that disagrees is waited out, in case it is dead."""
        own = self.card().terms
        await self._lease.wait()
        await self._look()
        while not is_fit():
            await anyio.sleep(0.02)
        while rivals := [name for name, card in self.cards.items() if MUST_AGREE & unlike(own, card.terms)]:
            if any(self._sightings[name].has_renewed for name in rivals):
                setting = min(MUST_AGREE & unlike(own, self.cards[rivals[0]].terms))
                raise TomdError(f"{setting} is unlike that of the cluster's daemons; to change it, stop them all")
            await anyio.sleep(TICK)
        if differences := sorted({name for card in self.cards.values() for name in unlike(own, card.terms)}):
            log.warning("this daemon is unlike others in the cluster", settings=differences)
        await self.change(lambda roster: roster.joined(self.name))

    async def _read(self) -> Roster:
        """An answer may be overtaken by a newer one. An older revision is believed only if no other has come lately."""
        roster, revision = await read_roster(self.jetstream)
        if revision >= self._revision or time.monotonic() - self._confirmed > 5 * TERM:
            self.roster, self._revision, self._confirmed = roster, revision, time.monotonic()
            self._news.set()
            self._news.clear()
        return self.roster

    async def _look(self) -> None:
        daemons, began = (await self._read()).daemons, time.monotonic()
        records = await asyncio.gather(*(self.jetstream.get(subject_of(name)) for name in daemons))
        cards, sightings, lapsed = {}, {}, []
        for name, record in zip(daemons, records):
            revision, before = record.revision if record else 0, self._sightings.get(name)
            is_same = before and before.revision == revision
            sightings[name] = before if before and is_same else _Sighting(revision, time.monotonic(), bool(before))
            # While this daemon could not renew its own lease, the others may not have been able to either.
            waited = began - max(sightings[name].since, self._lease.unbroken_since)
            if record and record.data:
                cards[name] = msgspec.msgpack.decode(record.data, type=Card)
            if name != self.name and self._lease.is_held() and waited > TERM:
                lapsed.append((name, revision))
        self.cards, self._sightings = cards, sightings
        await asyncio.gather(*(self._evict(*each) for each in lapsed))

    async def _evict(self, name: str, revision: int) -> None:
        if await self.jetstream.swap(subject_of(name), b"", revision):
            await self._silence(name)
            await self.change(lambda roster: roster.without(name))
            log.warning("a daemon's lease ran out", daemon=name)

    async def _silence(self, name: str) -> None:
        """The broker drops a client whose id is taken, so what a frozen daemon was about to write goes nowhere."""

        async def hang_up() -> None:
            connecting.cancel()

        with anyio.move_on_after(1) as connecting:
            await Link(self._broker).run(Session(name), hang_up)
