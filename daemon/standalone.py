"""A daemon that runs alone, with its agents in a state folder."""

import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path

import structlog
from anyio.lowlevel import checkpoint

from tomd.clients.errors import TomdError
from tomd.clients.messages import GOALS, Event
from tomd.daemon import system
from tomd.daemon.monitoring.lag import LagMonitor
from tomd.daemon.mqtt.broker import MqttSession
from tomd.daemon.mqtt.embedded.server import EmbeddedBroker
from tomd.daemon.mqtt.external import ExternalBroker
from tomd.daemon.privacy.policy import Identity, owners
from tomd.daemon.service import Service, metrics_for
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.database import has_agents
from tomd.daemon.storage.recovery import recover
from tomd.daemon.storage.repository import AgentRepository
from tomd.daemon.storage.sqlite_store import MOVED, SqliteStore
from tomd.daemon.storage.store import Unwritable, digest
from tomd.daemon.storage.track_repository import TrackRepository
from tomd.daemon.text.questions import QuestionService
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.tracking.trips import Arrival

Teacher = Callable[[Identity, Arrival], Awaitable[None]]
Demo = Callable[[Teacher], Awaitable[None]]  # begun once events are being taken

log = structlog.get_logger()


def serve_alone(settings: Settings, model: SiteModel | None, config: Path | None, demo: Demo | None = None) -> None:
    if (marker := Path(settings.state.dir, MOVED)).exists():
        raise TomdError(f"{marker.parent} was moved into a cluster; to go back to it as it was then, delete {marker}")
    with SqliteStore.open(marker.parent) as store:
        if not store.claim():
            raise TomdError(f"another tomd is using {settings.state.dir}")
        repository = recover(store, model, settings)
        if settings.trips.anonymous:
            repository = TrackRepository(repository, settings)
        store.database.wait_at_most(0.25)  # any longer is a stall, during which the event loop goes on
        system.run(lambda: StandaloneService(settings, config, repository, store, demo).run())
        with suppress(Unwritable):  # the log has whatever was acknowledged
            list(repository.checkpoint())
            store.save([])  # with the last tracks that were recorded
    log.info("stopped")


class StandaloneService(Service):
    """Feeds the pipeline from one broker. `tomd forget`, `history` and `train` reach it through the state folder."""

    def __init__(
        self,
        settings: Settings,
        config: Path | None,
        repository: AgentRepository,
        store: SqliteStore,
        demo: Demo | None,
    ) -> None:
        metrics = metrics_for(settings)
        mqtt = settings.mqtt
        broker = ExternalBroker(settings.broker(), metrics=metrics) if mqtt.url else EmbeddedBroker(mqtt, metrics)
        super().__init__(settings, config, repository, broker, metrics)
        self._store, self._demo, self._lag_monitor = store, demo, LagMonitor(broker)
        self._reloads = store.note("reloads")
        self._queued = {key: erasure.t for key, erasure in store.erasures().items() if erasure.queued}
        self._pipeline.decoder.is_forgotten = self._is_forgotten if self._queued else None

    async def run(self) -> None:
        async with self._broker.listening() if isinstance(self._broker, EmbeddedBroker) else nullcontext():
            await super().run()

    def _announce(self) -> None:
        log.info("state", folder=self._settings.state.dir, new=not has_agents(self._store.database.path))
        super()._announce()

    def _is_forgotten(self, real_name: str, event: Event) -> bool:
        """Whether the broker queued the event for a person who was forgotten while the daemon was down."""
        times = (self._queued.get(digest(self._store.salt, owner), -1) for owner in owners(real_name))
        return float(event.t or 0) <= max(times)

    def _lag(self) -> float:
        return self._lag_monitor.seconds

    def _trouble(self) -> str | None:
        if self._repository.is_stalled:
            return "the disk cannot be written"
        return None if self._broker.is_ready else "no broker"

    @asynccontextmanager
    async def _taking_events(self, questions: QuestionService) -> AsyncIterator[None]:
        self._broker.on_question = questions.receive
        async with system.background() as tasks:
            tasks.start_soon(self._broker.run, self._session(), self._on_connect)
            tasks.start_soon(self._pipeline.run, self._broker.inbox)
            tasks.start_soon(self._lag_monitor.run)
            for chore in (self._take_requests, self._confirm_erasures, self._follow_reloads):
                tasks.start_soon(self._housekeeper.repeat, chore)
            if self._demo:
                tasks.start_soon(self._begin, self._demo)
            yield
            await self._broker.finish()
            self._pipeline.end_tracks()

    async def _begin(self, demo: Demo) -> None:
        await self._broker.until_ready()
        await demo(self._teach)

    async def _teach(self, identity: Identity, arrival: Arrival) -> None:
        """Adds a trip to an agent's habits, and grades it as if it had been seen."""
        async with self._pipeline.lock:
            self._repository.teach(identity, [arrival], time.time())
        await checkpoint()

    def _session(self) -> MqttSession:
        topics, former = self._settings.topics(), json.loads(self._store.note("topics"))
        with suppress(Unwritable):
            self._store.set_note("topics", json.dumps(sorted({*former, *topics})))
        return MqttSession(self._store.note("client_id"), topics, former, takes_events=True, is_durable=not self._demo)

    async def _on_connect(self) -> None:
        with suppress(Unwritable):
            await self._confirm_erasures()
        if self._settings.trips.anonymous:
            # Nothing is stored about tracks, so only the broker knows which ones a crash has left there.
            names = [each.topic.removeprefix(f"{GOALS}/") for each in await self._broker.retained(f"{GOALS}/+/#")]
            self._pipeline.clear(name for name in names if not self._repository.is_shown(name))
        await super()._on_connect()

    async def _take_requests(self) -> None:
        if names := set(self._store.forgetting(erased=False)):
            self._repository.erase(names, time.time())
            self._pipeline.clear(names)
            self._pipeline.empty_caches()
            log.info("agent forgotten")
        for identity, arrivals in self._store.take_history():
            with self._pipeline.importing():
                self._repository.teach(identity, arrivals, time.time())
            await checkpoint()

    async def _follow_reloads(self) -> None:
        if (asked := self._store.note("reloads")) != self._reloads:
            self._reloads = asked
            await self._reload()

    async def _confirm_erasures(self) -> None:
        """Finishes forgetting. Once a marker has been to the broker and back, no older event is still on its way."""
        erasures, names = self._store.queued(), self._store.forgetting(erased=True)
        if (erasures or names) and self._broker.online:
            self._pipeline.clear(name for name in names if not self._repository.is_shown(name))
            if await self._broker.sync():
                self._store.drained(erasures)
                self._pipeline.decoder.is_forgotten = None
                self._store.drop_forgetting(names)
                self._store.database.empty_journal()
