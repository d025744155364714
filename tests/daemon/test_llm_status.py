"""The language model's state, as the text worker reports it."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace
from unittest.mock import AsyncMock

import anyio
import pytest

from tests.scripted import Scripted, error, refusal
from tomd.clients.errors import TomdError
from tomd.daemon.monitoring.metrics import Metrics
from tomd.daemon.text import worker as module
from tomd.daemon.text.worker import LlmStatus, TextWorker
from tomd.inference import GoalTracker
from tomd.inference.llm.client import OpenAiClient
from tomd.inference.llm.settings import LlmSettings
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.episode_state import Episode

METHOD = "answer-token probabilities"


@pytest.fixture
async def server(monkeypatch):
    monkeypatch.setattr(module, "_delays", lambda: iter(lambda: 0.02, None))
    async with Scripted("openai").serving() as server:
        yield server


@asynccontextmanager
async def running(server, *actions):
    agents = {"ada": Agent("ada", episode=Episode(0, goals=["brew tea"], observations=list(actions)))}
    repository = SimpleNamespace(agents=agents, agent=agents.get, is_shown=bool, save=list, store=AsyncMock())
    repository.tracker = GoalTracker(None)
    worker = TextWorker(LlmSettings("m", url=server.url, embeddings=""), repository, metrics := Metrics([]))
    with anyio.fail_after(20):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(worker.run, lambda name: None)
            yield worker, metrics.registry.get_sample_value
            tasks.cancel_scope.cancel()


async def reached(worker, **fields):
    while any(getattr(worker.status(), name) != value for name, value in fields.items()):
        await asyncio.sleep(0.005)
    return worker.status()


async def ask(scorer):
    return await scorer._chat_model.chat("", "", {}, lambda choice: "answered")


async def test_a_question_waits_briefly_for_a_model_that_is_loading(server, monkeypatch):
    release = asyncio.Event()
    server.gate = lambda body: release.wait()
    async with running(server, "smells tea") as (worker, _):
        assert (await reached(worker, pending=1)).state == "loading"
        waiting = asyncio.create_task(worker.consult(ask))
        await asyncio.sleep(0)
        monkeypatch.setattr(module, "LOADING_PATIENCE", 0.05)
        with pytest.raises(TomdError, match="not ready: the server is being tried"):
            await worker.consult(ask)
        release.set()
        assert await waiting == "answered"


async def test_a_wrong_model_loses_no_action_and_a_refused_one_is_counted(server):
    server.fault = lambda body: refusal(400, "model")
    async with running(server, "smells tea", "says a taboo", "pours tea") as (worker, gauge):
        status = await reached(worker, state="down", pending=3)
        assert ("llm.model right" in status.cause, gauge("tomd_llm_ready"), gauge("tomd_llm_pending")) == (True, 0, 3)
        server.fault = lambda body: refusal(400) if "taboo" in str(body) else None
        assert await reached(worker, pending=0) == LlmStatus("ready", "", "m", METHOD, 0, 1)
        assert gauge("tomd_llm_ready") == 1


@pytest.mark.parametrize(("status", "state"), [(401, "unauthorised"), (402, "out_of_budget"), (404, "down")])
async def test_questions_fail_at_once_until_an_idle_model_is_found_to_be_back(server, status, state):
    async with running(server) as (worker, _):
        await reached(worker, state="ready")
        server.fault = lambda body: error(status)
        with pytest.raises(TomdError, match=str(status)):
            await worker.consult(ask)
        with pytest.raises(TomdError, match=f"not ready: the server answered {status}"):
            await worker.consult(pytest.fail)
        assert worker.status().state == state
        server.fault = lambda body: None
        await reached(worker, state="ready")
        assert await worker.consult(ask) == "answered"


async def test_a_crash_of_the_back_end_does_not_stop_the_worker(server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(OpenAiClient, "_fetch", lambda *_: 1 / 0)
        async with running(server, "smells tea") as (worker, _):
            assert "ZeroDivisionError" in (await reached(worker, state="down")).cause
            patch.undo()
            await reached(worker, state="ready", pending=0)
