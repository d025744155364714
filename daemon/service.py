"""The parts that every daemon has, started together and stopped in the opposite order.

How events reach the pipeline is left to a subclass: `Solo` on one machine, `Member` in a cluster.
"""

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
from tomd.daemon import system
from tomd.daemon.housekeeper import Housekeeper
from tomd.daemon.monitoring.lag import BEHIND
from tomd.daemon.monitoring.metrics import Metrics
from tomd.daemon.mqtt.transport import Broker
from tomd.daemon.pipeline import Pipeline
from tomd.daemon.publisher import Publisher
from tomd.daemon.settings.sections import Settings
from tomd.daemon.sources.decoder import NATIVE, Decoder
from tomd.daemon.startup import load
from tomd.daemon.storage.repository import AgentRepository
from tomd.daemon.text.questions import QuestionService
from tomd.daemon.text.worker import TextWorker
from tomd.daemon.web.api import HTTP, Api
from tomd.daemon.web.queries import LocalQueryService, QueryService
from tomd.daemon.web.server import http_server

log = structlog.get_logger()


def metrics_for(settings: Settings) -> Metrics:
    return Metrics([NATIVE, HTTP, *(source.name for source in settings.source)])


class Service(ABC):
    def __init__(
        self, settings: Settings, config: Path | None, repository: AgentRepository, broker: Broker, metrics: Metrics
    ) -> None:
        """Posteriors go out through the `broker`."""
        self._settings, self._config, self._repository, self._broker, model = (
            settings,
            config,
            repository,
            broker,
            repository.model,
        )
        self._metrics = metrics
        self._publisher = publisher = Publisher(broker, repository, settings, metrics)
        decoder = Decoder(settings, model.site if model else None)
        self._pipeline = Pipeline(decoder, repository, publisher, metrics, settings.ingest.max_age)
        self._text_worker = TextWorker(settings.llm, repository, metrics)
        self._housekeeper = Housekeeper(broker, repository, publisher, settings, metrics)
        self._local_queries = LocalQueryService(broker.inbox, publisher.cache, repository, metrics)
        self._queries: QueryService = self._local_queries
        if settings.llm.model:
            publisher.on_publish = self._text_worker.notice
        metrics.gauges += [
            ("agents", "Agents in memory", lambda: len(repository.agents)),
            ("ready", "1 while events are being taken and answered in time", lambda: not self._unreadiness()),
            ("lag_seconds", "How long a new event would wait", self._lag),
        ]

    @abstractmethod
    def _taking_events(self, questions: QuestionService) -> AbstractAsyncContextManager[None]: ...

    @abstractmethod
    def _trouble(self) -> str | None:
        """Why events are not being taken."""

    @abstractmethod
    def _lag(self) -> float:
        """The seconds for which a new event would wait."""

    def _unreadiness(self) -> str | None:
        return self._trouble() or (f"{lag:.0f} s behind" if (lag := self._lag()) > BEHIND else None)

    async def run(self) -> None:
        """Until SIGTERM or SIGINT."""
        settings, queries = self._settings, self._queries
        questions = QuestionService(self._text_worker if settings.llm.model else None, queries, self._metrics)
        async with AsyncExitStack() as stack:
            signals = stack.enter_context(anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP))
            api = Api(queries, self._repository, self._metrics, questions, self._unreadiness)
            await stack.enter_async_context(http_server(settings.http, api.routes()))
            self._announce()
            # What exists now lives as long as the process, so the collector need not look at it again.
            gc.freeze()
            gc.set_threshold(20_000)

            tasks = await stack.enter_async_context(system.background())
            for task in (
                self._publisher.catch_up,
                self._publisher.keep_time,
                self._housekeeper.run,
                system.feed_watchdog,
            ):
                tasks.start_soon(task)
            tasks.start_soon(questions.run, self._broker.publish)
            if settings.llm.model:
                tasks.start_soon(self._text_worker.run, self._publisher.publish_soon)
            await stack.enter_async_context(self._taking_events(questions))
            while await anext(signals) == signal.SIGHUP:
                await self._on_hang_up()
            system.notify("STOPPING=1")

    async def _on_connect(self) -> None:
        self._publisher.make_good(self._repository.shown)  # the broker may have lost what it retained
        system.notify("READY=1")

    async def _on_hang_up(self) -> None:
        await self._reload()

    def _empty_caches(self) -> None:
        self._pipeline.decoder.forget()
        self._text_worker.start_afresh()
        self._broker.discard_unsent()

    def _announce(self) -> None:
        if model := self._repository.model:
            self._metrics.provider = model.network.provider
            log.info("serving", site=model.site.about.name, places=len(model.site.places), on=model.network.provider)

    async def _reload(self) -> None:
        """Events go on being served while the site loads, and the swap falls between two batches."""
        try:
            settings, model = await anyio.to_thread.run_sync(load, self._config)
            if model is None or self._repository.model is None:
                raise TomdError("only a [site] can be reloaded; turning one on or off takes a restart")
            decoder = Decoder(self._settings, model.site)
        except Exception as error:
            self._metrics.totals["reload_errors"] += 1
            detail = str(error) if isinstance(error, TomdError | OSError) else fault(error)
            log.error("reload refused; the old site serves on", detail=detail)
            return
        async with self._publisher.turn:
            decoder.is_forgotten, self._pipeline.decoder = self._pipeline.decoder.is_forgotten, decoder
            self._repository.use(model)
            self._publisher.use(model)
        self._publisher.publish_again(self._repository.shown)
        self._housekeeper.save_soon()  # so that the new site never has to replay what the old one judged
        self._metrics.totals["reloads"] += 1
        self._announce()
        if replace(settings, site=self._settings.site, state=self._settings.state) != self._settings:
            log.warning("settings other than [site] have changed, and take a restart")
