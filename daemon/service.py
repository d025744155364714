"""Starts the daemon's parts, and stops them in the opposite order."""

import gc
import logging
import signal
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import anyio
import structlog
from gmqtt.mqtt.constants import MQTTv50, MQTTv311

from tomd.daemon.ledger import Ledger
from tomd.daemon.link import Link
from tomd.daemon.metrics import Metrics
from tomd.daemon.pipeline import Pipeline
from tomd.daemon.settings import Settings, loopback
from tomd.daemon.store import Store
from tomd.daemon.web import http_server
from tomd.inference.errors import TomdError
from tomd.inference.model import Model

log = structlog.get_logger()


def serve(settings: Settings, model: Model | None, demo: bool = False) -> None:
    """Runs until SIGTERM or SIGINT."""
    _configure_logging()
    with Store.open(Path(settings.state.dir)) as store:
        if not store.claim():
            raise TomdError(f"another tomd is using {settings.state.dir}")
        ledger = Ledger(store, model, settings)
        anyio.run(_run, settings, model, ledger, store.client_id, demo, backend_options={"use_uvloop": True})
        for _ in ledger.checkpoint():
            pass
    log.info("stopped")


async def _run(settings: Settings, model: Model | None, ledger: Ledger, client_id: str, demo: bool) -> None:
    embedded, metrics = settings.mqtt.url is None, Metrics()
    link = Link(settings.broker(), client_id, durable=not (embedded or demo))
    pipeline = Pipeline(link, ledger, model, settings, metrics)
    async with AsyncExitStack() as stack:
        signals = stack.enter_context(anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT))
        if embedded:
            from tomd.daemon.broker import embedded_broker

            await stack.enter_async_context(embedded_broker(*loopback(settings.mqtt.listen, "mqtt.listen")))
        http = loopback(settings.http.listen, "http.listen")
        await stack.enter_async_context(http_server(*http, metrics, lambda: link.online))
        if model:
            log.info("serving", site=model.site.about.name, places=len(model.site.places), on=model.runner.provider)
        # What exists now lives as long as the process, so the collector need not look at it again.
        gc.freeze()
        gc.set_threshold(20_000)

        tasks = await stack.enter_async_context(anyio.create_task_group())
        tasks.start_soon(link.run, pipeline.publish_everything, MQTTv311 if embedded else MQTTv50)
        for task in (pipeline.run, pipeline.think, pipeline.keep_time, pipeline.keep_house):
            tasks.start_soon(task)
        if demo:
            from tomd.daemon.demo import run_demo

            tasks.start_soon(
                run_demo,
                settings.broker(),
                model.matcher if model else None,
                bool(settings.llm.model),
                lambda: link.online,
            )
        await anext(signals)
        tasks.cancel_scope.cancel()


def _configure_logging() -> None:
    renderer = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    structlog.configure(
        [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), renderer],
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    # These log topics and payloads, which are people's movements. The link reports what matters.
    for name in ("amqtt", "gmqtt", "mqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
