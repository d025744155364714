"""HTTP for whoever runs the daemon: health, readiness and metrics."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from tomd.daemon.metrics import Metrics
from tomd.inference.errors import TomdError


@asynccontextmanager
async def http_server(host: str, port: int, metrics: Metrics, is_ready: Callable[[], bool]) -> AsyncIterator[None]:
    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readiness(_: web.Request) -> web.Response:
        return web.Response(text="ready\n") if is_ready() else web.Response(status=503, text="no broker\n")

    async def report(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes([web.get("/healthz", health), web.get("/readyz", readiness), web.get("/metrics", report)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            cause = os.strerror(error.errno or 0).lower()
            raise TomdError(f"HTTP cannot listen on {host}:{port}: {cause}; change [http] listen") from error
        yield
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()
