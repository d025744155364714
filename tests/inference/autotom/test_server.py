"""The remote back end, against a scripted server."""

import asyncio
import json
import random
import time
from contextlib import asynccontextmanager
from email.utils import formatdate

import pytest
from aiohttp import web

from tests.scripted import Scripted, error, refusal, reply, said
from tomd.clients.errors import first_error
from tomd.inference.autotom.backends import open_likelihood_model
from tomd.inference.autotom.likelihood import ActionHistory
from tomd.inference.autotom.particle_filter import advance, goal_probabilities
from tomd.inference.autotom.token_likelihood import ending, prompt
from tomd.inference.llm.client import ATTEMPTS
from tomd.inference.llm.errors import LlmError
from tomd.inference.llm.settings import LlmSettings
from tomd.inference.tracking.episode_state import Episode

METHODS = {
    "vllm": "prompt scoring by forced tokens",
    "echo": "prompt scoring",
    **dict.fromkeys(["openai", "azure", "openrouter", "ollama"], "answer-token probabilities"),
    "anthropic": "stated probabilities",  # it ignores `logprobs`
    **dict.fromkeys(["reasoning", "mistral", "gemini"], "stated probabilities"),  # they refuse them
}


@asynccontextmanager
async def backend(vendor="openai", **settings):
    async with (
        Scripted(vendor).serving() as server,
        open_likelihood_model(LlmSettings("m", url=server.url, **settings), "sk-secret") as likelihood,
    ):
        server.requests.clear()
        yield server, likelihood


def log_ratios(likelihood, action="boils tea", goals=("brew tea",), agent="ada"):
    return likelihood.log_ratios(ActionHistory(agent, "", [action]), dict.fromkeys(goals, 0))


@pytest.mark.parametrize("vendor", METHODS)
async def test_each_vendor_is_used_in_the_best_way_that_it_allows(vendor):
    async with backend(vendor) as (server, likelihood):
        episode = Episode(0, observations=["boils water for tea", "lets it brew"])
        await advance(episode, "secret-name", likelihood)
    assert likelihood.method == METHODS[vendor]
    assert goal_probabilities(episode).keys() >= {"brew tea", "walk the dog"}
    assert goal_probabilities(episode)["brew tea"] > 0.2 > 0.05 > goal_probabilities(episode)["walk the dog"]
    assert "secret-name" not in str(server.requests)


@pytest.mark.parametrize("vendor", ["echo", "openai"])
@pytest.mark.parametrize(("goals", "rounds"), [(["brew tea", "walk dog", "read book"], 1), ([], 2)])
async def test_a_step_is_one_round_of_calls_or_two_with_a_proposal(vendor, goals, rounds):
    async with backend(vendor, concurrency=100) as (server, likelihood):
        waiting, depth = [], 0
        server.gate = lambda body: waiting.append(asyncio.Event()) or waiting[-1].wait()
        step = asyncio.create_task(advance(Episode(0, goals=goals, observations=["tea", "brew"]), "ada", likelihood))
        while not (await asyncio.wait([step], timeout=0.4))[0]:
            depth += bool(waiting)
            while waiting:
                waiting.pop().set()
    assert depth == rounds


async def test_many_agents_fill_the_limit_and_a_greedy_one_waits_its_turn():
    async with backend(concurrency=8) as (server, likelihood):
        server.gate = lambda body: asyncio.sleep(0.02)
        greedy = asyncio.gather(*(log_ratios(likelihood, f"step {n}", agent="greedy") for n in range(250)))
        await asyncio.sleep(0.01)
        await asyncio.gather(*(log_ratios(likelihood, f"action {n}", agent=str(n)) for n in range(100)))
        assert not greedy.done()
        await greedy
    assert (server.most_running, len(server.requests)) == (8, 350)


async def test_an_answer_is_paid_for_once():
    async with backend() as (server, likelihood):
        assert await log_ratios(likelihood) == await log_ratios(likelihood, agent="bo")
    assert len(server.requests) == 1


@pytest.mark.parametrize("header", [lambda: "1", lambda: formatdate(time.time() + 2, usegmt=True)])
async def test_retry_after_is_honoured(header):
    async with backend() as (server, likelihood):
        server.fault = lambda body: refusal(429, **{"Retry-After": header()}) if len(server.requests) == 1 else None
        began = time.monotonic()
        assert (await log_ratios(likelihood))["brew tea"][0] > 0
    assert time.monotonic() - began >= 0.95
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("fault", "calls", "message"),
    [
        (lambda: refusal(503), ATTEMPTS, "503"),
        (lambda: refusal(401), 1, "is the key right"),
        (lambda: refusal(400), 1, "400"),
        (lambda: refusal(429, **{"Retry-After": "600"}), 1, "asks for a wait"),
        (lambda: refusal(307, Location="/v1/elsewhere"), 1, "307"),
        (lambda: web.Response(text="<html>"), 1, "malformed"),
        (lambda: web.json_response([]), 1, "malformed"),
        (lambda: reply({}), 1, "malformed"),
        (lambda: said(None), 1, "malformed"),
        (lambda: said("Quite likely"), 1, "malformed"),
        (lambda: said('{"1": 7}'), 1, "malformed"),
        (lambda: said('{"1": NaN}'), 1, "malformed"),
        (lambda: said('{"1": true}'), 1, "malformed"),
        (lambda: said('{"2": 0.5}'), 1, "malformed"),
    ],
)
async def test_a_fault_is_an_error_that_quotes_nothing_and_is_not_remembered(fault, calls, message):
    async with backend("anthropic") as (server, likelihood):
        server.fault = lambda body: fault()
        with pytest.raises(LlmError, match=message) as raised:
            await log_ratios(likelihood)
        assert (len(server.requests), "secret" in str(raised.value)) == (calls, False)
        server.fault = lambda body: None
        assert "wait" in message or (await log_ratios(likelihood))["brew tea"][0] > 0


@pytest.mark.parametrize(
    ("fault", "state", "cause"),
    [
        (lambda: refusal(401), "unauthorised", "is the key right"),
        (lambda: refusal(403), "unauthorised", "is the key right"),
        (lambda: web.json_response([{"error": {"message": "API key not valid."}}], status=400), "unauthorised", "key"),
        (lambda: error(402, code=402), "out_of_budget", "no credit"),
        (lambda: error(200, code=402), "out_of_budget", "no credit"),
        (lambda: error(429, code="insufficient_quota"), "out_of_budget", "no credit"),
        (lambda: error(400, "Your credit balance is too low to access the API."), "out_of_budget", "no credit"),
        (lambda: refusal(429, **{"Retry-After": "600"}), "rate_limited", "wait"),
        (lambda: error(503, "Loading model", 503), "loading", "loading its model"),
        (lambda: error(400, "Flagged: insufficient_quota, API key not valid"), "down", "llm.model right"),
    ],
)
async def test_each_vendors_failure_has_its_state_and_cause(fault, state, cause):
    async with Scripted("openai").serving() as server:
        server.fault = lambda body: fault()
        with pytest.RaisesGroup(LlmError, flatten_subgroups=True) as raised:
            async with open_likelihood_model(LlmSettings("m", url=server.url)):
                pass
    failure = first_error(raised.value)
    assert (failure.state, cause in str(failure), "secret" in str(failure)) == (state, True, False)


@pytest.mark.parametrize("vendor", ["openai", "openrouter"])
async def test_a_server_that_stops_giving_logprobs_is_asked_to_state_them(vendor):
    async with backend(vendor) as (server, likelihood):
        before, server.has_logprobs = await log_ratios(likelihood, "boils tea"), False
        assert (await log_ratios(likelihood, "pours tea"))["brew tea"] == pytest.approx(before["brew tea"])
    assert likelihood.method == "stated probabilities"
    assert ("provider" in server.requests[0]) == (vendor == "openrouter")


@pytest.mark.parametrize("vendor", ["openai", "anthropic"])
@pytest.mark.parametrize(("size", "calls"), [(1, 1), (64, 1), (256, 4)])
async def test_many_goals_share_a_call_and_their_order_has_no_effect(vendor, size, calls):
    goals = ["brew tea", *(f"errand {n}" for n in range(size - 1))]
    async with backend(vendor) as (server, likelihood):
        server.first_place = 0.05
        ratios = await log_ratios(likelihood, goals=goals)
        assert await log_ratios(likelihood, goals=random.Random(0).sample(goals, size)) == ratios
    assert len(server.requests) == calls
    assert [goal for goal in goals if ratios[goal][0] > 0] == ["brew tea"]


async def test_a_liking_for_the_first_goal_does_not_build_up():
    goals = [f"errand {n}" for n in range(4)]
    async with backend() as (server, likelihood):
        for n in range(80):
            await log_ratios(likelihood, f"waits {n}", goals)
    firsts = [json.loads(body["messages"][1]["content"])["goals"]["1"] for body in server.requests]
    assert all(10 <= firsts.count(goal) <= 30 for goal in goals)


async def test_vllm_reads_the_prompt_from_its_cache():
    """The figures in docs/llm.md. The server caches whole blocks of 16 tokens, and a word is a token."""
    goals, computed = dict.fromkeys((f"fetch item{n} for dinner" for n in range(40)), 0), {}
    for vendor in ("vllm", "echo"):
        async with backend(vendor) as (server, likelihood):
            await likelihood.completer.score("ada", prompt("", ["takes a pan"]), [" rest."])
            server.requests.clear()
            server.computed, text = 0, prompt("", ["takes a pan", "finds item7"])
            scores = await likelihood.completer.score("ada", text, list(map(ending, goals)))
        assert scores.index(max(scores)) == 7
        computed[vendor] = server.computed
        print(vendor, len(server.requests), "calls,", server.computed, "tokens")
    assert computed["vllm"] < computed["echo"] / 2


async def test_a_call_that_hangs_times_out():
    async with backend(timeout=0.3) as (server, likelihood):
        server.gate = lambda body: asyncio.Event().wait()
        with pytest.raises(LlmError, match="did not answer"):
            await log_ratios(likelihood)
    assert len(server.requests) == ATTEMPTS


async def test_a_spent_budget_stops_the_calls():
    async with backend(tokens_an_hour=1_000, concurrency=1) as (server, likelihood):
        with pytest.raises(LlmError, match="tokens_an_hour"):
            await asyncio.gather(*(log_ratios(likelihood, f"step {n}") for n in range(10)))
    assert len(server.requests) == 9  # at 101 tokens each, and one went on finding out the method


@pytest.mark.parametrize(
    ("url", "endpoint"),
    [
        ("http://127.0.0.1:8000", "http://127.0.0.1:8000/v1/completions"),
        ("http://127.0.0.1/v1beta/openai/", "http://127.0.0.1/v1beta/openai/completions"),
        ("http://127.0.0.1/d?api-version=2024-10-21", "http://127.0.0.1/d/completions?api-version=2024-10-21"),
        ("http://127.0.0.1/d/chat/completions?api-version=v1", "http://127.0.0.1/d/completions?api-version=v1"),
    ],
)
def test_a_url_is_taken_as_its_vendor_shows_it(url, endpoint):
    assert LlmSettings(url=url).endpoint("completions") == endpoint


@pytest.mark.parametrize("url", ["127.0.0.1/v1?key=secret", "127.0.0.1?api-version=1&secret", ":secret@127.0.0.1"])
def test_a_url_with_a_key_is_refused_and_not_quoted(url):
    with pytest.raises(ValueError, match="holds no key") as raised:
        LlmSettings(url=f"http://{url}")
    assert "secret" not in str(raised.value)
