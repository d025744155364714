"""The parts that every daemon has, started together and stopped in the opposite order."""

import gc
import signal
from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path

import anyio
import anyio.to_thread
import structlog
from msgspec.structs import replace

from tomd.clients.errors import TomdError, fault
from tomd.daemon import home_assistant, system
from tomd.daemon.housekeeper import Housekeeper
from tomd.daemon.monitoring.lag import BEHIND
from tomd.daemon.monitoring.metrics import Metrics
from tomd.daemon.mqtt.broker import Broker
from tomd.daemon.pipeline import Pipeline
from tomd.daemon.settings.sections import Settings
from tomd.daemon.sources.decoder import HTTP, NATIVE
from tomd.daemon.startup import load
from tomd.daemon.storage.repository import AgentRepository
from tomd.daemon.text.questions import QuestionService
from tomd.daemon.web.api import Api
from tomd.daemon.web.queries import LocalQueryService, QueryService
from tomd.daemon.web.server import http_server

log = structlog.get_logger()


def metrics_for(settings: Settings) -> Metrics:
    return Metrics([NATIVE, HTTP, *(source.name for source in settings.source)])


class Service(ABC):
    """A running daemon: the pipeline, housekeeping, HTTP and signals.

    How events reach the pipeline is left to a subclass: `StandaloneService` on one machine, or `ClusterService`.
    """

    def __init__(
        self, settings: Settings, config: Path | None, repository: AgentRepository, broker: Broker, metrics: Metrics
    ) -> None:
        """`config` is the settings file, which a reload reads again. Posteriors go out through `broker`."""
        self._settings, self._config, self._repository = settings, config, repository
        self._broker, self._metrics = broker, metrics
        self._pipeline = Pipeline(settings, repository, broker, metrics)
        self._housekeeper = Housekeeper(settings, repository, self._pipeline, broker, metrics)
        self._local_queries = LocalQueryService(
            settings, broker.inbox, self._pipeline.publisher.cache, repository, metrics, self._pipeline.grader
        )
        self._queries: QueryService = self._local_queries
        metrics.add_gauge("agents", "Agents in memory", lambda: len(repository.agents))
        metrics.add_gauge("ready", "1 while events are taken and answered in time", lambda: not self._unreadiness())
        metrics.add_gauge("lag_seconds", "How long a new event would wait", self._lag)

    @abstractmethod
    def _taking_events(self, questions: QuestionService) -> AbstractAsyncContextManager[None]:
        """Feeds the pipeline for as long as the block lasts."""

    @abstractmethod
    def _trouble(self) -> str | None:
        """Why events are not being taken."""

    @abstractmethod
    def _lag(self) -> float:
        """The seconds for which a new event would wait."""

    async def run(self) -> None:
        """Serves until SIGTERM or SIGINT."""
        questions = QuestionService(self._pipeline.text_worker, self._queries, self._metrics)
        async with AsyncExitStack() as stack:
            signals = stack.enter_context(anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP))
            api = Api(self._queries, self._repository.tracker, self._metrics, questions, self._unreadiness)
            await stack.enter_async_context(http_server(self._settings.http, api.routes()))
            self._announce()
            # What exists now lives as long as the process, so the collector need not look at it again.
            gc.freeze()
            gc.set_threshold(20_000)

            tasks = await stack.enter_async_context(system.background())
            for task in (self._pipeline.run_background, self._housekeeper.run, system.feed_watchdog):
                tasks.start_soon(task)
            tasks.start_soon(self._clear_former_announcements)
            tasks.start_soon(questions.run, self._broker.publish)
            await stack.enter_async_context(self._taking_events(questions))
            while await anext(signals) == signal.SIGHUP:
                await self._on_hang_up()
            system.notify("STOPPING=1")

    def _unreadiness(self) -> str | None:
        """Why `/readyz` should fail."""
        return self._trouble() or (f"{lag:.0f} s behind" if (lag := self._lag()) > BEHIND else None)

    async def _on_connect(self) -> None:
        # The broker may have lost what it retained.
        self._pipeline.publisher.announce_anew()
        self._pipeline.republish(self._repository.shown_names())
        system.notify("READY=1")

    async def _clear_former_announcements(self) -> None:
        await self._broker.until_ready()
        await home_assistant.clear_former(self._broker, self._settings.publish.discovery_prefix())

    async def _on_hang_up(self) -> None:
        await self._reload()

    def _announce(self) -> None:
        if model := self._repository.tracker.model:
            self._metrics.provider = model.network.provider
            log.info("serving", site=model.site.about.name, places=len(model.site.places), on=model.network.provider)

    async def _reload(self) -> None:
        """Loads the site again. Events go on being served meanwhile, and the swap falls between two batches."""
        try:
            settings, model = await anyio.to_thread.run_sync(load, self._config)
            if model is None or self._repository.tracker.model is None:
                raise TomdError("only a [site] can be reloaded; turning one on or off takes a restart")
            await self._pipeline.swap_site(model)
        except Exception as error:
            self._metrics.totals["reload_errors"] += 1
            detail = str(error) if isinstance(error, TomdError | OSError) else fault(error)
            log.error("reload refused; the old site serves on", detail=detail)
            self._metrics.reload_error = detail
            return
        self._housekeeper.checkpoint_soon()  # so that the new site never has to replay what the old one judged
        self._metrics.totals["reloads"] += 1
        self._metrics.reload_error = None
        self._announce()
        if replace(settings, site=self._settings.site, state=self._settings.state) != self._settings:
            log.warning("settings other than [site] have changed, and take a restart")
