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

from tomd.daemon import system
from tomd.daemon.asker import Asker
from tomd.daemon.desk import Desk, OwnDesk
from tomd.daemon.intake import NATIVE, Intake
from tomd.daemon.keeper import Keeper
from tomd.daemon.lag import BEHIND
from tomd.daemon.ledger import Ledger
from tomd.daemon.loading import load
from tomd.daemon.metrics import Metrics
from tomd.daemon.mqtt.transport import Transport
from tomd.daemon.pipeline import Pipeline
from tomd.daemon.publisher import Publisher
from tomd.daemon.settings import Settings
from tomd.daemon.thinker import Thinker
from tomd.daemon.web.api import HTTP, Api
from tomd.daemon.web.server import http_server
from tomd.inference.errors import TomdError, fault

log = structlog.get_logger()


def metrics_for(settings: Settings) -> Metrics:
    return Metrics([NATIVE, HTTP, *(source.name for source in settings.source)])


class Service(ABC):
    def __init__(
        self, settings: Settings, config: Path | None, ledger: Ledger, link: Transport, metrics: Metrics
    ) -> None:
        """Posteriors go out through the `link`."""
        self._settings, self._config, self._ledger, self._link, model = settings, config, ledger, link, ledger.model
        self._metrics = metrics
        self._publisher = publisher = Publisher(link, ledger, settings, metrics)
        intake = Intake(settings, model.site if model else None)
        self._pipeline = Pipeline(intake, ledger, publisher, metrics, settings.ingest.max_age)
        self._thinker = Thinker(settings.llm, ledger, metrics)
        self._keeper = Keeper(link, ledger, publisher, settings, metrics)
        self._own_desk = OwnDesk(link.inbox, publisher.board, ledger, metrics)
        self._desk: Desk = self._own_desk
        if settings.llm.model:
            publisher.on_publish = self._thinker.notice
        metrics.gauges += [
            ("agents", "Agents in memory", lambda: len(ledger.agents)),
            ("ready", "1 while events are being taken and answered in time", lambda: not self._unreadiness()),
            ("lag_seconds", "How long a new event would wait", self._lag),
        ]

    @abstractmethod
    def _taking_events(self, asker: Asker) -> AbstractAsyncContextManager[None]: ...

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
        settings, desk = self._settings, self._desk
        asker = Asker(self._thinker if settings.llm.model else None, desk, self._metrics)
        async with AsyncExitStack() as stack:
            signals = stack.enter_context(anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP))
            api = Api(desk, self._ledger, self._metrics, asker, self._unreadiness)
            await stack.enter_async_context(http_server(settings.http, api.routes()))
            self._announce()
            # What exists now lives as long as the process, so the collector need not look at it again.
            gc.freeze()
            gc.set_threshold(20_000)

            tasks = await stack.enter_async_context(system.background())
            for task in (self._publisher.catch_up, self._publisher.keep_time, self._keeper.run, system.feed_watchdog):
                tasks.start_soon(task)
            tasks.start_soon(asker.run, self._link.publish)
            if settings.llm.model:
                tasks.start_soon(self._thinker.run, self._publisher.publish_soon)
            await stack.enter_async_context(self._taking_events(asker))
            while await anext(signals) == signal.SIGHUP:
                await self._on_hang_up()
            system.notify("STOPPING=1")

    async def _on_connect(self) -> None:
        self._publisher.make_good(self._ledger.shown)  # the broker may have lost what it retained
        system.notify("READY=1")

    async def _on_hang_up(self) -> None:
        await self._reload()

    def _empty_caches(self) -> None:
        self._pipeline.intake.forget()
        self._thinker.start_afresh()
        self._link.discard_unsent()

    def _announce(self) -> None:
        if model := self._ledger.model:
            self._metrics.provider = model.runner.provider
            log.info("serving", site=model.site.about.name, places=len(model.site.places), on=model.runner.provider)

    async def _reload(self) -> None:
        """Events go on being served while the site loads, and the swap falls between two batches."""
        try:
            settings, model = await anyio.to_thread.run_sync(load, self._config)
            if model is None or self._ledger.model is None:
                raise TomdError("only a [site] can be reloaded; turning one on or off takes a restart")
            intake = Intake(self._settings, model.site)
        except Exception as error:
            self._metrics.totals["reload_errors"] += 1
            detail = str(error) if isinstance(error, TomdError | OSError) else fault(error)
            log.error("reload refused; the old site serves on", detail=detail)
            return
        async with self._publisher.turn:
            intake.is_forgotten, self._pipeline.intake = self._pipeline.intake.is_forgotten, intake
            self._ledger.use(model)
            self._publisher.use(model)
        self._publisher.publish_again(self._ledger.shown)
        self._keeper.save_soon()  # so that the new site never has to replay what the old one judged
        self._metrics.totals["reloads"] += 1
        self._announce()
        if replace(settings, site=self._settings.site, state=self._settings.state) != self._settings:
            log.warning("settings other than [site] have changed, and take a restart")
