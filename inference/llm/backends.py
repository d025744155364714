"""Opens a language model, either in this process or on an OpenAI-compatible server."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from functools import partial
from importlib import import_module
from threading import Thread
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import anyio
import anyio.to_thread

from tomd.inference.llm.client import OpenAiClient
from tomd.inference.llm.completer import Completer
from tomd.inference.llm.progress import Progress
from tomd.inference.llm.settings import LlmSettings


@asynccontextmanager
async def open_local_model(settings: LlmSettings, progress: Progress | None = None) -> AsyncIterator[Completer]:
    """Loads the model into this process, and runs it until the block ends."""
    # Importing torch takes seconds, and a first download may take minutes.
    local = await anyio.to_thread.run_sync(import_module, "tomd.inference.llm.local")
    model = await _in_new_thread(partial(local.LocalModel, settings.model, settings.cache_mb * 2**20, progress))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(model.run)
        yield model
        tasks.cancel_scope.cancel()


@asynccontextmanager
async def open_client(settings: LlmSettings, key: str | None = None) -> AsyncIterator[OpenAiClient]:
    """Runs a client of the server until the block ends. `key` takes the place of the one that the settings give."""
    key, timeout = settings.key() if key is None else key, aiohttp.ClientTimeout(settings.timeout)
    # Only Azure's deployments have a query, and they take a bearer token for one of Entra ID's.
    credential = {"api-key": key} if urlsplit(settings.url or "").query else {"Authorization": f"Bearer {key}"}
    headers = {"Content-Type": "application/json"} | (credential if key else {})
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers, timeout=timeout)
    async with session, anyio.create_task_group() as tasks:
        client = OpenAiClient(session, settings)
        for _ in range(settings.concurrency):
            tasks.start_soon(client.work)
        yield client
        tasks.cancel_scope.cancel()


async def _in_new_thread(work: Callable[[], Any]) -> Any:
    """Runs the work in a thread that ends with it, as do torch's workers for that thread. An exit does not wait."""

    def run() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)

    result = Future[Any]()
    Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)
