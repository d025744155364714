"""A daemon in a cluster."""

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

from tomd.clients.errors import TomdError
from tomd.clients.messages import ENCODERS
from tomd.daemon import system
from tomd.daemon.cluster import peers
from tomd.daemon.cluster.assignment import Assignment
from tomd.daemon.cluster.broker_probe import BrokerProbe
from tomd.daemon.cluster.capacity import MEASURE_EVERY
from tomd.daemon.cluster.event_log import EventLog
from tomd.daemon.cluster.gateway import Gateway
from tomd.daemon.cluster.jetstream import LOG_IS_FULL, JetStream
from tomd.daemon.cluster.lease import Heartbeat, Lease, subject_of
from tomd.daemon.cluster.maintenance import PartitionMaintenance
from tomd.daemon.cluster.membership import Membership
from tomd.daemon.cluster.metadata import open_cluster, update_metadata
from tomd.daemon.cluster.mirror import PosteriorMirror
from tomd.daemon.cluster.queries import ClusterQueryService
from tomd.daemon.cluster.settings_digest import digest_settings
from tomd.daemon.cluster.store import ClusterStore
from tomd.daemon.cluster.worker import PartitionWorker
from tomd.daemon.mqtt.broker import MqttSession
from tomd.daemon.mqtt.external import ExternalBroker
from tomd.daemon.service import Service, metrics_for
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.repository import AgentRepository
from tomd.daemon.text.questions import QuestionService
from tomd.inference.hivae.site_model import SiteModel

LEAVING = 25.0  # seconds for handing everything on; systemd and compose allow 30

log = structlog.get_logger()


def serve_in_cluster(settings: Settings, model: SiteModel | None, config: Path | None) -> None:
    system.run(lambda: ClusterService(settings, model, config).run())
    log.info("stopped")


class ClusterService(Service):
    """Holds a lease, and serves the partitions and the MQTT session that the assignment gives it."""

    def __init__(self, settings: Settings, model: SiteModel | None, config: Path | None) -> None:
        self._jetstream = jetstream = JetStream(settings.cluster, self._on_nats_error)
        self._lease, self._event_log, address = Lease(settings.cluster), EventLog(jetstream), settings.broker()
        self._store = store = ClusterStore(jetstream, self._event_log, self._lease)
        repository, event_log = AgentRepository(store, model, settings), self._event_log
        metrics = metrics_for(settings)
        super().__init__(settings, config, repository, ExternalBroker(address, self._lease, metrics), metrics)
        self._membership = Membership(jetstream, self._lease, address, self._heartbeat)
        self._mirror, self._capacity, pipeline = PosteriorMirror(address), event_log.capacity, self._pipeline
        maintenance = PartitionMaintenance(jetstream, event_log, store, repository, pipeline, settings)
        self._worker = PartitionWorker(jetstream, event_log, store, repository, pipeline, maintenance)
        self._queries = ClusterQueryService(self._membership, event_log, self._mirror, pipeline, self._metrics)
        self._probe = BrokerProbe(self._broker, lambda: self._membership.others_reach_broker)
        self._gateway: Gateway | None = None
        self._settings_digest, self._is_leaving = digest_settings(settings), False
        self._metrics.add_gauge("partitions", "Partitions that this daemon holds", lambda: len(store.partitions))
        self._metrics.add_gauge("session", "1 while it holds the MQTT session", lambda: self._gateway is not None)

    def _trouble(self) -> str | None:
        if not self._lease.is_held():
            return "no NATS"
        if not self._membership.is_member:
            return "no broker" if self._probe.is_left_out else "not in the cluster"
        if self._capacity.is_full:
            return LOG_IS_FULL
        holder = self._membership.heartbeats.get(self._membership.assignment.session or "")
        return None if self._broker.is_ready and holder and holder.takes_events else "no broker"

    def _lag(self) -> float:
        """The age of the oldest log entry that it has yet to apply, by NATS's clock; and the wait at the broker."""
        now, partitions = self._capacity.now(), self._store.partitions.values()
        in_the_log = max([0.0, *(now - each.behind_since for each in partitions if each.behind_since)])
        return in_the_log + (self._gateway.lag.seconds if self._gateway else 0)

    @asynccontextmanager
    async def _taking_events(self, questions: QuestionService) -> AsyncIterator[None]:
        async with system.background() as tasks:
            for task in (partial(self._participate, questions), self._mirror.run, self._probe.run):
                tasks.start_soon(task)
            yield
            with anyio.move_on_after(LEAVING):
                if self._membership.is_member:
                    await self._leave()

    async def _participate(self, questions: QuestionService) -> None:
        async with self._jetstream.connected(), system.background() as tasks:
            self._metadata = await open_cluster(self._jetstream, self._settings, self._repository.tracker.model)
            self._event_log.salt = self._metadata.salt
            await self._capacity.measure()
            tasks.start_soon(self._keep_room)
            tasks.start_soon(self._follow_reloads)
            while True:
                async with system.background() as term:
                    term.start_soon(self._serve, questions)
                    await self._lease.keep(self._heartbeat)
                log.warning("this daemon has lost its lease, and will join again")
                await self._worker.abandon()
                self._lease.start_anew()
                if (
                    await open_cluster(self._jetstream, self._settings, self._repository.tracker.model)
                ).salt != self._metadata.salt:
                    raise TomdError("the cluster's streams have been deleted; start this daemon again")

    async def _keep_room(self) -> None:
        """Brings the next checkpoint forward when the log is filling up, since only that lets entries be trimmed."""
        saved = 0
        while True:
            await anyio.sleep(MEASURE_EVERY)
            await self._capacity.measure()
            if self._capacity.needs_checkpoint(self._worker.applied - saved):
                saved = self._worker.applied
                self._housekeeper.checkpoint_soon()

    async def _serve(self, questions: QuestionService) -> None:
        """Joins the cluster and does its share, for as long as one lease lasts."""
        name, membership = self._lease.name, self._membership
        async with anyio.create_task_group() as tasks:
            for task in (membership.watch, self._worker.run, partial(peers.serve, self._jetstream, name, self._answer)):
                tasks.start_soon(task)
            tasks.start_soon(self._broker.run, MqttSession(name), self._on_connect)
            await membership.join(lambda: not self._probe.is_left_out)
            tasks.start_soon(self._resign_if_left_out)
            if not self._store.clock and (own := await self._jetstream.get(subject_of(name))):
                self._store.clock = own.written
            log.info("joined the cluster", daemon=name, daemons=len(membership.assignment.members))
            try:
                while True:
                    await self._follow_assignment(membership.assignment, questions, tasks)
            finally:
                self._gateway = None

    async def _resign_if_left_out(self) -> None:
        await self._probe.until_left_out()
        log.warning("other daemons reach the broker, and this one does not")
        self._lease.give_up()

    async def _follow_assignment(self, assignment: Assignment, questions: QuestionService, tasks: TaskGroup) -> None:
        name = self._lease.name
        if not (name in assignment.members or self._is_leaving):
            self._lease.give_up()
        if assignment.session == name and not (self._gateway or self._is_leaving):
            broker = ExternalBroker(self._settings.broker(), self._lease, self._metrics)
            broker.on_question = questions.receive
            self._gateway = Gateway(broker, self._event_log, self._lease, self._pipeline, self._metrics)
            tasks.start_soon(self._hold_session, self._gateway, assignment.epoch)
        surplus = assignment.surplus(name)
        for number in {*assignment.partitions(name)} - {*surplus, *self._store.partitions}:
            self._worker.take_over(number, tasks)
        if not surplus:
            await self._membership.changes(assignment)
            return
        # One at a time, so that few agents wait at once.
        if surplus[-1] in self._store.partitions:
            await self._worker.hand_over(surplus[-1])
            await self._broker.sync()  # or a last posterior could overtake the next owner's first
        await self._membership.change(lambda assignment: assignment.released(name, surplus[-1:]))

    async def _hold_session(self, gateway: Gateway, epoch: int) -> None:
        topics, former = self._settings.topics(), (await update_metadata(self._jetstream, self._metadata)).topics
        await update_metadata(self._jetstream, self._metadata, topics=sorted({*former, *topics}))
        await gateway.run(
            MqttSession(self._metadata.client_id, topics, former, takes_events=True, is_durable=True), epoch
        )

    async def _leave(self) -> None:
        name, membership, self._is_leaving = self._lease.name, self._membership, True
        if self._gateway:
            await self._gateway.stop()
        await membership.change(lambda assignment: assignment.leaving(name))
        while (assignment := membership.assignment).partitions(name):
            await membership.changes(assignment)

    async def _on_hang_up(self) -> None:
        if not self._membership.is_member:
            await self._reload()
            return
        with anyio.move_on_after(LEAVING):
            reloads = self._membership.assignment.reloads + 1
            await self._membership.change(
                lambda assignment: replace(assignment, reloads=max(assignment.reloads, reloads))
            )

    async def _follow_reloads(self) -> None:
        membership = self._membership
        await membership.changes(Assignment())
        seen = membership.assignment.reloads
        while True:
            if (assignment := membership.assignment).reloads == seen:
                await membership.changes(assignment)
            else:
                seen = assignment.reloads
                await self._reload()

    async def _answer(self, verb: peers.Verb, agent: str) -> bytes | None:
        await self._lease.wait()
        if verb == "status":
            return ENCODERS["json"](self._metrics.tallies())
        if verb == "grades":
            return self._pipeline.grader.grades.tobytes()
        if verb == "reload":
            await self._on_hang_up()
            return b"yes"
        if verb == "sync":
            return b"yes" if self._gateway and await self._gateway.broker.sync() else None
        if verb == "empty caches":
            self._pipeline.empty_caches()
            await self._worker.prune()
            return b"yes"
        return await self._local_queries.look_up(verb, agent)

    def _heartbeat(self) -> Heartbeat:
        gateway, model = self._gateway, self._repository.tracker.model
        settings_digest = self._settings_digest | {"site.path": model.digest if model else ""}
        return Heartbeat(
            socket.gethostname(), settings_digest, self._probe.reaches_broker, bool(gateway and gateway.broker.is_ready)
        )

    def _on_nats_error(self, cause: str) -> None:
        self._metrics.failed("nats_errors", "a request to NATS failed", cause)
