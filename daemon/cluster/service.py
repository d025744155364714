"""A daemon in a cluster: it holds a lease, and does whatever the roster gives it."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import anyio
import anyio.to_thread
import structlog
from anyio.abc import TaskGroup
from msgspec.structs import replace

from tomd.daemon import system
from tomd.daemon.asker import Asker
from tomd.daemon.cluster import peers
from tomd.daemon.cluster.capacity import MEASURE_EVERY
from tomd.daemon.cluster.desk import ClusterDesk
from tomd.daemon.cluster.founding import amend_charter, found
from tomd.daemon.cluster.gateway import Gateway
from tomd.daemon.cluster.jetstream import LOG_IS_FULL, JetStream
from tomd.daemon.cluster.journal import Journal
from tomd.daemon.cluster.lease import Card, Lease, subject_of
from tomd.daemon.cluster.membership import Membership
from tomd.daemon.cluster.mirror import Mirror
from tomd.daemon.cluster.probe import Probe
from tomd.daemon.cluster.roster import Roster
from tomd.daemon.cluster.store import ClusterStore
from tomd.daemon.cluster.terms import terms_of
from tomd.daemon.cluster.upkeep import Upkeep
from tomd.daemon.cluster.worker import Worker
from tomd.daemon.ledger import Ledger
from tomd.daemon.mqtt.link import Link
from tomd.daemon.mqtt.transport import Session
from tomd.daemon.service import Service, metrics_for
from tomd.daemon.settings import Settings
from tomd.inference.errors import TomdError
from tomd.inference.messages import ENCODERS
from tomd.inference.model import Model

LEAVING = 25.0  # seconds for handing everything on; systemd and compose allow 30

log = structlog.get_logger()


def serve_in_cluster(settings: Settings, model: Model | None, config: Path | None) -> None:
    system.run(lambda: Member(settings, model, config).run())
    log.info("stopped")


class Member(Service):
    def __init__(self, settings: Settings, model: Model | None, config: Path | None) -> None:
        self._jetstream = jetstream = JetStream(settings.cluster, self._on_nats_error)
        self._lease, self._journal, broker = Lease(settings.cluster), Journal(jetstream), settings.broker()
        self._store = store = ClusterStore(jetstream, self._journal, self._lease)
        super().__init__(
            settings, config, Ledger(store, model, settings), Link(broker, self._lease), metrics_for(settings)
        )
        self._membership, self._mirror = Membership(jetstream, self._lease, broker, self._card), Mirror(broker)
        upkeep = Upkeep(jetstream, self._journal, store, self._ledger, self._publisher, settings)
        self._worker = Worker(jetstream, self._journal, store, self._ledger, self._pipeline, self._publisher, upkeep)
        self._capacity = self._journal.capacity
        self._desk = ClusterDesk(self._membership, self._journal, self._mirror, self._pipeline, self._metrics)
        self._probe = Probe(self._link, lambda: self._membership.others_reach_broker)
        self._gateway: Gateway | None = None
        self._terms, self._is_leaving = terms_of(settings), False
        self._metrics.gauges += [
            ("partitions", "Partitions that this daemon holds", lambda: len(store.partitions)),
            ("session", "1 while it holds the MQTT session", lambda: self._gateway is not None),
        ]

    def _trouble(self) -> str | None:
        if not self._lease.is_held():
            return "no NATS"
        if not self._membership.is_member:
            return "no broker" if self._probe.is_left_out else "not in the cluster"
        if self._capacity.is_full:
            return LOG_IS_FULL
        holder = self._membership.cards.get(self._membership.roster.session or "")
        return None if self._link.is_ready and holder and holder.takes_events else "no broker"

    def _lag(self) -> float:
        """The age of the oldest log entry that it has yet to apply, by NATS's clock; and the wait at the broker."""
        now, partitions = self._capacity.now(), self._store.partitions.values()
        in_the_log = max([0.0, *(now - each.behind_since for each in partitions if each.behind_since)])
        return in_the_log + (self._gateway.lag.seconds if self._gateway else 0)

    @asynccontextmanager
    async def _taking_events(self, asker: Asker) -> AsyncIterator[None]:
        async with system.background() as tasks:
            for task in (partial(self._take_part, asker), self._mirror.run, self._probe.run):
                tasks.start_soon(task)
            yield
            with anyio.move_on_after(LEAVING):
                if self._membership.is_member:
                    await self._leave()

    async def _take_part(self, asker: Asker) -> None:
        async with self._jetstream.connected(), system.background() as tasks:
            self._charter = await found(self._jetstream, self._settings, self._ledger.model)
            self._journal.salt = self._charter.salt
            await self._capacity.measure()
            tasks.start_soon(self._keep_room)
            tasks.start_soon(self._follow_reloads)
            while True:
                async with system.background() as term:
                    term.start_soon(self._serve, asker)
                    await self._lease.keep(self._card)
                log.warning("this daemon has lost its lease, and will join again")
                await self._worker.abandon()
                self._lease.start_anew()
                if (await found(self._jetstream, self._settings, self._ledger.model)).salt != self._charter.salt:
                    raise TomdError("the cluster's streams have been deleted; start this daemon again")

    async def _keep_room(self) -> None:
        """Brings the next checkpoint forward when the log is filling up, since only that lets entries be trimmed."""
        saved = 0
        while True:
            await anyio.sleep(MEASURE_EVERY)
            await self._capacity.measure()
            if self._capacity.needs_checkpoint(self._worker.applied - saved):
                saved = self._worker.applied
                self._keeper.save_soon()

    async def _serve(self, asker: Asker) -> None:
        """For as long as one lease lasts."""
        name, membership = self._lease.name, self._membership
        async with anyio.create_task_group() as tasks:
            for task in (membership.watch, self._worker.run, partial(peers.serve, self._jetstream, name, self._answer)):
                tasks.start_soon(task)
            tasks.start_soon(self._link.run, Session(name), self._on_connect)
            await membership.join(lambda: not self._probe.is_left_out)
            tasks.start_soon(self._resign_if_left_out)
            if not self._store.clock and (own := await self._jetstream.get(subject_of(name))):
                self._store.clock = own.written
            log.info("joined the cluster", daemon=name, daemons=len(membership.roster.members))
            try:
                while True:
                    await self._obey(membership.roster, asker, tasks)
            finally:
                self._gateway = None

    async def _resign_if_left_out(self) -> None:
        await self._probe.until_left_out()
        log.warning("other daemons reach the broker, and this one does not")
        self._lease.give_up()

    async def _obey(self, roster: Roster, asker: Asker, tasks: TaskGroup) -> None:
        name = self._lease.name
        if not (name in roster.members or self._is_leaving):
            self._lease.give_up()
        if roster.session == name and not (self._gateway or self._is_leaving):
            link = Link(self._settings.broker(), self._lease)
            link.on_question = asker.receive
            self._gateway = Gateway(link, self._journal, self._lease, self._pipeline, self._metrics)
            tasks.start_soon(self._hold_session, self._gateway, roster.tenure)
        surplus = roster.surplus(name)
        for number in {*roster.partitions(name)} - {*surplus, *self._store.partitions}:
            self._worker.take_over(number, tasks)
        if not surplus:
            await self._membership.changes(roster)
            return
        # One at a time, so that few agents wait at once.
        if surplus[-1] in self._store.partitions:
            await self._worker.hand_over(surplus[-1])
            await self._link.sync()  # or a last posterior could overtake the next owner's first
        await self._membership.change(lambda roster: roster.released(name, surplus[-1:]))

    async def _hold_session(self, gateway: Gateway, tenure: int) -> None:
        topics, former = self._settings.topics(), (await amend_charter(self._jetstream, self._charter)).topics
        await amend_charter(self._jetstream, self._charter, topics=sorted({*former, *topics}))
        await gateway.run(Session(self._charter.client_id, topics, former, takes_events=True, is_durable=True), tenure)

    async def _leave(self) -> None:
        name, membership, self._is_leaving = self._lease.name, self._membership, True
        if self._gateway:
            await self._gateway.stop()
        await membership.change(lambda roster: roster.leaving(name))
        while (roster := membership.roster).partitions(name):
            await membership.changes(roster)

    async def _on_hang_up(self) -> None:
        if not self._membership.is_member:
            await self._reload()
            return
        with anyio.move_on_after(LEAVING):
            reloads = self._membership.roster.reloads + 1
            await self._membership.change(lambda roster: replace(roster, reloads=max(roster.reloads, reloads)))

    async def _follow_reloads(self) -> None:
        membership = self._membership
        await membership.changes(Roster())
        seen = membership.roster.reloads
        while True:
            if (roster := membership.roster).reloads == seen:
                await membership.changes(roster)
            else:
                seen = roster.reloads
                await self._reload()

    async def _answer(self, verb: peers.Verb, agent: str) -> bytes | None:
        await self._lease.wait()
        if verb == "status":
            return ENCODERS["json"](self._metrics.tallies())
        if verb == "sync":
            return b"yes" if self._gateway and await self._gateway.link.sync() else None
        if verb == "empty caches":
            self._empty_caches()
            await self._worker.prune()
            return b"yes"
        return await self._own_desk.look_up(verb, agent)

    def _card(self) -> Card:
        gateway, model = self._gateway, self._ledger.model
        terms = self._terms | {"site.path": model.digest if model else ""}
        return Card(socket.gethostname(), terms, self._probe.reaches_broker, bool(gateway and gateway.link.is_ready))

    def _on_nats_error(self, cause: str) -> None:
        self._metrics.failed("nats_errors", "a request to NATS failed", cause)
