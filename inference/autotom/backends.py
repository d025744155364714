"""Opens the back end that the settings name, and finds out how it is best used."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib import import_module

import aiohttp
import anyio
import anyio.to_thread

from tomd.inference.autotom.chat_likelihood import ChatLikelihood, ChatTokenLikelihood
from tomd.inference.autotom.likelihood import LikelihoodModel, Scene
from tomd.inference.autotom.token_likelihood import Completer, TokenLikelihood, ending, prompt
from tomd.inference.llm.client import OpenAiClient, Unsupported
from tomd.inference.llm.completions import Echo, Forced
from tomd.inference.llm.settings import LlmSettings

_TRIAL = Scene("", "A person is in a kitchen.", ["fills the kettle"])


@asynccontextmanager
async def open_likelihood_model(settings: LlmSettings) -> AsyncIterator[LikelihoodModel]:
    """Raises LlmError if a server cannot be used just now."""
    async with _remote(settings) if settings.url else _local(settings) as reasoner:
        yield reasoner


@asynccontextmanager
async def _local(settings: LlmSettings) -> AsyncIterator[LikelihoodModel]:
    # Importing torch takes seconds, and a first download may take minutes.
    local = await anyio.to_thread.run_sync(import_module, "tomd.inference.llm.local")
    load = partial(local.LocalModel, settings.model, settings.cache_mb * 2**20)
    model = await anyio.to_thread.run_sync(load, abandon_on_cancel=True)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(model.run)
        yield TokenLikelihood(model)
        tasks.cancel_scope.cancel()


@asynccontextmanager
async def _remote(settings: LlmSettings) -> AsyncIterator[LikelihoodModel]:
    key, timeout = settings.key(), aiohttp.ClientTimeout(settings.timeout)
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers, timeout=timeout)
    async with session, anyio.create_task_group() as tasks:
        server = OpenAiClient(session, settings)
        for _ in range(settings.concurrency):
            tasks.start_soon(server.work)
        yield await _best_use(server)
        tasks.cancel_scope.cancel()


async def _best_use(server: OpenAiClient) -> LikelihoodModel:
    """Servers ignore options that they lack without saying so, so each way is tried for real."""
    completers: list[Completer] = [Echo(server), Forced(server)]
    for completer in completers:
        with suppress(Unsupported):
            (score,) = await completer.score("", prompt(*_TRIAL[1:]), [ending("juggle nine purple anvils")])
            if score < -1:  # a server that reports probabilities after the grammar finds anything certain
                return TokenLikelihood(completer)
    with suppress(Unsupported):
        return await _tried(ChatTokenLikelihood(server))
    return await _tried(ChatLikelihood(server))


async def _tried(judge: ChatLikelihood) -> ChatLikelihood:
    await judge.weigh(_TRIAL, {"make tea": 0})
    return judge
