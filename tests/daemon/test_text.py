"""Actions and utterances, through the daemon."""

import asyncio
import json
import signal

import pytest

from tests.scripted import Scripted, refusal
from tests.support import ROOT, SMALL_MODEL, eventually, failure, get, tomd, until
from tomd.clients import Event, Robot, Sensor
from tomd.clients.helper import errands
from tomd.daemon.settings.file import load_settings
from tomd.inference.llm.settings import DEFAULT_MODEL

GOALS = ["brew tea", "walk dog"]


@pytest.fixture
async def server():
    async with Scripted("openai").serving() as server:
        yield server


async def started(daemon, server, broker=None, **options):
    return await asyncio.to_thread(daemon(broker, llm={"url": server.url}, **options).start)


def weighed(posterior):
    return not posterior.pending


async def test_a_slow_llm_stalls_neither_positions_nor_other_agents_and_loses_nothing(daemon, server):
    service, release = await started(daemon, server), asyncio.Event()
    server.gate = lambda body: release.wait() if "slowly" in str(body) else asyncio.sleep(0)
    async with Robot(service.url) as robot, Sensor(service.url) as sensor:
        posteriors = aiter(robot)
        await sensor.act("ada", "slowly makes tea", goals=GOALS)
        await sensor.say("ada", "Let it brew")
        await sensor.act("ada", "pours tea")
        behind = await until(posteriors, lambda posterior: posterior.pending == 3)
        assert (behind.seq, behind.goals, behind.other) == (0, [], 1)
        await sensor.visit("bo", "0-0")
        await sensor.act("cy", "calls the dog")
        assert (await until(posteriors, weighed)).agent == "bo"
        assert (await until(posteriors, weighed)).goals[0].id == "walk the dog"
        release.set()
        done = await until(posteriors, weighed)
    assert (done.agent, done.seq, done.engine, done.goals[0].name) == ("ada", 3, "autotom", "brew tea")
    assert done.goals[0].p > 0.95


async def test_a_dead_llm_is_waited_for_and_neither_key_nor_text_is_logged(daemon, server, monkeypatch):
    monkeypatch.setenv("TOMD_LLM_KEY", "sk-secret")
    server.fault = lambda body: refusal(503)
    service = await started(daemon, server, site=None)
    async with Robot(service.url) as robot, Sensor(service.url) as sensor:
        await sensor.act("ada", "secret tea", goals=GOALS)
        while "llm failed" not in service.log:
            await asyncio.sleep(0.05)
        server.fault = lambda body: None
        assert (await until(robot, weighed)).goals[0].id == "brew tea"
    assert server.keys == {"Bearer sk-secret"}
    assert "secret" not in service.log


async def test_a_restart_resumes_the_episode_and_pays_only_for_what_was_not_weighed(daemon, server, mosquitto):
    service = await started(daemon, server, mosquitto, site=None)
    async with Robot(service.url) as robot, Sensor(service.url) as sensor:
        posteriors = aiter(robot)
        await sensor.act("ada", "boils water for tea", goals=GOALS)
        first = await until(posteriors, weighed)
        server.gate = lambda body: asyncio.Event().wait()
        await sensor.act("ada", "lets it brew")
        await until(posteriors, lambda posterior: posterior.pending)
        service.stop(signal.SIGKILL)
        server.gate = lambda body: asyncio.sleep(0)
        await asyncio.to_thread(service.start)
        second = await until(posteriors, weighed)
    assert (second.seq, second.goals[0].id) == (2, "brew tea")
    assert second.goals[0].p > first.goals[0].p
    assert (
        sum('"latest": "boils' in body["messages"][1]["content"] for body in server.requests if "messages" in body) == 1
    )


async def test_an_utterance_on_the_map_is_fused(daemon, server):
    service = await started(daemon, server)
    async with Robot(service.url) as robot, Sensor(service.url) as sensor:
        await sensor.send([Event("ada", node="4-2"), Event("ada", utterance="This book is due at the library")])
        posterior = await until(robot, weighed)
    assert (posterior.engine, posterior.seq, posterior.goals[0].id) == ("fused", 2, "library")
    assert posterior.goals[0].eta > 0


async def test_the_household_demo_runs_on_a_local_model_and_the_helper_finds_an_errand(daemon):
    assert load_settings(ROOT / "deploy/household.toml").llm.model == DEFAULT_MODEL
    service = daemon(site=None, llm={"model": SMALL_MODEL}, publish={"top": 40}).start("--demo")
    async with Robot(service.url) as robot:
        posterior = await until(robot, lambda posterior: errands(posterior.goals), seconds=120)
    assert (posterior.agent, posterior.engine, len(posterior.goals)) == ("resident", "autotom", 32)
    assert service.stop() == 0


async def test_check_says_how_a_server_is_used_or_why_not(daemon, server, tmp_path):
    config = daemon(site=None, llm={"url": server.url}).config
    assert "by answer-token probabilities" in (await asyncio.to_thread(tomd, "check", "--config", config)).stdout
    server.fault = lambda body: refusal(401)
    assert "is the key right?" in await asyncio.to_thread(failure, "check", "--config", config)


def test_a_model_that_cannot_be_loaded_leaves_the_daemon_running_and_says_why(daemon, tmp_path):
    service = daemon(site=None, llm={"model": str(tmp_path)}).start()
    eventually(lambda: "cannot be loaded" in service.log, 60)
    status = json.loads(get(f"{service.http}/v1/status"))["llm_status"]
    assert (status["state"], status["method"], "cannot be loaded" in status["cause"]) == ("down", None, True)
    assert service.post([{"agent": "ada", "action": "waits"}])["accepted"] == 1
    assert service.stop() == 0
