"""One MQTT session feeds the pipeline, and commands reach it through the state folder."""

import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path

import anyio
import structlog
from anyio.lowlevel import checkpoint

from tomd.clients.errors import TomdError
from tomd.clients.messages import Event
from tomd.daemon import system
from tomd.daemon.monitoring.lag import LagMonitor
from tomd.daemon.mqtt.broker.server import EmbeddedBroker
from tomd.daemon.mqtt.link import ExternalBroker
from tomd.daemon.mqtt.transport import MqttSession
from tomd.daemon.privacy.policy import owners
from tomd.daemon.service import Service, metrics_for
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.database import has_agents
from tomd.daemon.storage.recovery import recover
from tomd.daemon.storage.repository import AgentRepository
from tomd.daemon.storage.sqlite_store import MOVED, SqliteStore
from tomd.daemon.storage.store import Unwritable, digest
from tomd.daemon.text.questions import QuestionService
from tomd.inference.hivae.site_model import SiteModel

Demo = Callable[[], Awaitable[None]]  # begun once events are being taken

log = structlog.get_logger()


def serve_alone(settings: Settings, model: SiteModel | None, config: Path | None, demo: Demo | None = None) -> None:
    if (marker := Path(settings.state.dir, MOVED)).exists():
        raise TomdError(f"{marker.parent} was moved into a cluster; to go back to it as it was then, delete {marker}")
    with SqliteStore.open(marker.parent) as folder:
        if not folder.claim():
            raise TomdError(f"another tomd is using {settings.state.dir}")
        repository = recover(folder, model, settings)
        folder.database.wait_at_most(0.25)  # any longer is a stall, during which the event loop goes on
        system.run(lambda: StandaloneService(settings, config, repository, folder, demo).run())
        with suppress(Unwritable):  # the log has whatever was acknowledged
            list(repository.checkpoint())
    log.info("stopped")


class StandaloneService(Service):
    def __init__(
        self,
        settings: Settings,
        config: Path | None,
        repository: AgentRepository,
        folder: SqliteStore,
        demo: Demo | None,
    ) -> None:
        metrics = metrics_for(settings)
        link = ExternalBroker(settings.broker()) if settings.mqtt.url else EmbeddedBroker(settings.mqtt, metrics)
        super().__init__(settings, config, repository, link, metrics)
        self._folder, self._demo, self._lag_monitor = folder, demo, LagMonitor(link)
        self._queued = {key: erasure.t for key, erasure in folder.erasures().items() if erasure.queued}
        self._pipeline.decoder.is_forgotten = self._is_forgotten if self._queued else None

    async def run(self) -> None:
        async with self._broker.listening() if isinstance(self._broker, EmbeddedBroker) else nullcontext():
            await super().run()

    def _announce(self) -> None:
        log.info("state", folder=self._settings.state.dir, new=not has_agents(self._folder.database.path))
        super()._announce()

    def _is_forgotten(self, real_name: str, event: Event) -> bool:
        """Whether the broker queued the event for a person who was forgotten while the daemon was down."""
        times = (self._queued.get(digest(self._folder.salt, owner), -1) for owner in owners(real_name))
        return float(event.t or 0) <= max(times)

    def _lag(self) -> float:
        return self._lag_monitor.seconds

    def _trouble(self) -> str | None:
        return (
            "the disk cannot be written"
            if self._repository.is_stalled
            else None
            if self._broker.is_ready
            else "no broker"
        )

    @asynccontextmanager
    async def _taking_events(self, questions: QuestionService) -> AsyncIterator[None]:
        self._broker.on_question = questions.receive
        async with system.background() as tasks:
            tasks.start_soon(self._broker.run, self._session(), self._on_connect)
            tasks.start_soon(self._pipeline.run, self._broker.inbox)
            tasks.start_soon(self._lag_monitor.run)
            for chore in (self._take_requests, self._confirm_erasures):
                tasks.start_soon(self._housekeeper.repeat, chore)
            if self._demo:
                tasks.start_soon(self._begin, self._demo)
            yield
            await self._broker.finish()

    async def _begin(self, demo: Demo) -> None:
        while not self._broker.is_ready:
            await anyio.sleep(0.05)
        await demo()

    def _session(self) -> MqttSession:
        topics, former = self._settings.topics(), json.loads(self._folder.note("topics"))
        with suppress(Unwritable):
            self._folder.set_note("topics", json.dumps(sorted({*former, *topics})))
        return MqttSession(self._folder.note("client_id"), topics, former, takes_events=True, is_durable=not self._demo)

    async def _on_connect(self) -> None:
        with suppress(Unwritable):
            await self._confirm_erasures()
        await super()._on_connect()

    async def _take_requests(self) -> None:
        if names := set(self._folder.forgetting(erased=False)):
            self._repository.erase(names, time.time())
            for name in names:
                self._publisher.clear(name)
            self._empty_caches()
            log.info("agent forgotten")
        for identity, arrivals in self._folder.take_history():
            self._repository.teach(identity, arrivals, time.time())
            await checkpoint()

    async def _confirm_erasures(self) -> None:
        """Once a message has been to the broker and back, nothing from before it is still on its way."""
        erasures, names = self._folder.queued(), self._folder.forgetting(erased=True)
        if (erasures or names) and self._broker.online:
            for name in set(names) - self._repository.shown:
                self._publisher.clear(name)
            if await self._broker.sync():
                self._folder.drained(erasures)
                self._pipeline.decoder.is_forgotten = None
                self._folder.drop_forgetting(names)
                self._folder.database.empty_journal()
