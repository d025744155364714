"""Puts the daemon's parts together, starts them, and stops them in the opposite order."""

import gc
import json
import signal
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import anyio
import anyio.to_thread
import structlog
from msgspec.structs import replace

from tomd.daemon import system
from tomd.daemon.asker import Asker
from tomd.daemon.database import Unwritable
from tomd.daemon.inbox import Inbox
from tomd.daemon.intake import NATIVE, Intake
from tomd.daemon.keeper import Keeper
from tomd.daemon.ledger import Ledger
from tomd.daemon.link import Link
from tomd.daemon.loading import load
from tomd.daemon.metrics import Metrics
from tomd.daemon.pipeline import Pipeline
from tomd.daemon.publisher import Publisher
from tomd.daemon.settings import Settings
from tomd.daemon.store import Store
from tomd.daemon.thinker import Thinker
from tomd.daemon.web.api import HTTP, Api
from tomd.daemon.web.server import http_server
from tomd.inference.errors import TomdError, fault
from tomd.inference.model import Model

log = structlog.get_logger()


def serve(settings: Settings, model: Model | None, config: Path | None, demo: bool = False) -> None:
    """Runs until SIGTERM or SIGINT."""
    system.configure_logging()
    with Store.open(Path(settings.state.dir)) as store:
        if not store.claim():
            raise TomdError(f"another tomd is using {settings.state.dir}")
        ledger = Ledger(store, model, settings)
        for name in store.forgetting(erased=False):
            ledger.erase(name)
        store.database.wait_at_most(0.25)  # any longer is a stall, during which the event loop goes on
        anyio.run(lambda: Service(settings, model, ledger, config, demo).run(), backend_options={"use_uvloop": True})
        with suppress(Unwritable):  # the log has whatever was acknowledged
            for _ in ledger.checkpoint():
                pass
    log.info("stopped")


class Service:
    def __init__(
        self, settings: Settings, model: Model | None, ledger: Ledger, config: Path | None, demo: bool
    ) -> None:
        self._settings, self._model, self._ledger, self._config, self._demo = settings, model, ledger, config, demo
        self._inbox, self._metrics = Inbox(), Metrics([NATIVE, HTTP, *(source.name for source in settings.source)])
        metrics, is_durable = self._metrics, bool(settings.mqtt.url) and not demo
        self._link = link = Link(settings.broker(), self._inbox, ledger.store.note("client_id"), is_durable)
        self._publisher = publisher = Publisher(link, ledger, model, settings, metrics)
        intake = Intake(settings, model.site if model else None)
        self._pipeline = Pipeline(intake, ledger, publisher, metrics, settings.ingest.max_age)
        self._thinker = Thinker(settings.llm, ledger, metrics)
        self._keeper = Keeper(link, ledger, publisher, settings, metrics, self._empty_caches)
        self._asker = Asker(self._thinker if settings.llm.model else None, ledger, metrics)
        self._api = Api(self._inbox, publisher.board, ledger, metrics, model, self._asker, self._trouble)
        link.on_question = self._asker.receive
        if settings.llm.model:
            publisher.on_publish = self._thinker.notice
        metrics.gauges = [
            ("agents", "Agents in memory", lambda: len(ledger.agents)),
            ("ready", "1 while events are being taken", lambda: not self._trouble()),
        ]

    async def run(self) -> None:
        settings, store = self._settings, self._ledger.store
        async with AsyncExitStack() as stack:
            signals = stack.enter_context(anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP))
            if not settings.mqtt.url:
                from tomd.daemon.broker import embedded_broker

                await stack.enter_async_context(embedded_broker(settings.mqtt))
            await stack.enter_async_context(http_server(settings.http, self._api.routes()))
            self._announce()
            # What exists now lives as long as the process, so the collector need not look at it again.
            gc.freeze()
            gc.set_threshold(20_000)

            tasks = await stack.enter_async_context(anyio.create_task_group())
            former = json.loads(store.note("topics"))
            with suppress(Unwritable):
                store.set_note("topics", json.dumps(sorted({*former, *settings.topics()})))
            tasks.start_soon(self._link.run, settings.topics(), former, self._on_connect, not settings.mqtt.url)
            tasks.start_soon(self._pipeline.run, self._inbox)
            tasks.start_soon(self._asker.run, self._link.publish)
            for task in (self._publisher.catch_up, self._publisher.keep_time, self._keeper.run, system.feed_watchdog):
                tasks.start_soon(task)
            if settings.llm.model:
                tasks.start_soon(self._thinker.run, self._publisher.publish_soon)
            if self._demo:
                from tomd.daemon.demo import run_demo

                tasks.start_soon(run_demo, settings, self._model, lambda: self._link.is_ready)
            while await anext(signals) == signal.SIGHUP:
                await self._reload()
            system.notify("STOPPING=1")
            tasks.cancel_scope.cancel()

    def _trouble(self) -> str | None:
        return "the disk cannot be written" if self._ledger.is_stalled else None if self._link.is_ready else "no broker"

    async def _on_connect(self) -> None:
        with suppress(Unwritable):
            await self._keeper.confirm_erasures()
        self._publisher.publish_again(self._ledger.shown)  # the broker may have lost what it retained
        system.notify("READY=1")

    def _empty_caches(self) -> None:
        self._pipeline.intake.forget()
        self._thinker.start_afresh()

    def _announce(self) -> None:
        if model := self._model:
            self._metrics.provider = model.runner.provider
            log.info("serving", site=model.site.about.name, places=len(model.site.places), on=model.runner.provider)

    async def _reload(self) -> None:
        """Events go on being served while the site loads, and the swap falls between two batches."""
        try:
            settings, model = await anyio.to_thread.run_sync(load, self._config)
            if model is None or self._model is None:
                raise TomdError("only a [site] can be reloaded; turning one on or off takes a restart")
            intake = Intake(self._settings, model.site)
        except Exception as error:
            self._metrics.totals["reload_errors"] += 1
            detail = str(error) if isinstance(error, TomdError | OSError) else fault(error)
            log.error("reload refused; the old site serves on", detail=detail)
            return
        async with self._publisher.turn:
            self._model, self._pipeline.intake = model, intake
            for part in (self._ledger, self._publisher, self._api):
                part.use(model)
        self._publisher.publish_again(self._ledger.shown)
        self._metrics.totals["reloads"] += 1
        self._announce()
        if not self._demo and replace(settings, site=self._settings.site) != self._settings:
            log.warning("settings other than [site] have changed, and take a restart")
