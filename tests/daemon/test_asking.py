"""Questions, through each door."""

import asyncio
import json

import aiohttp
import jsonschema
import pytest

from tests.scripted import Scripted, refusal
from tests.support import failure, tomd, until
from tomd.clients import Asker, Event, Question, Robot, Sensor, blocking
from tomd.clients.errors import TomdError
from tomd.clients.schemas import SCHEMAS
from tomd.inference.llm.settings import DEFAULT_MODEL, DEFAULT_QUESTION_MODEL, LlmSettings

STORY = "Ada puts the key in the basket. Ada leaves. Bo moves the key to the box. Ada returns."
QUESTION = {"id": 7, "story": STORY, "question": "Where does Ada think the key is?", "choices": ["box", "basket"]}


@pytest.fixture
async def server():
    async with Scripted("openai").serving() as server:
        yield server


async def started(daemon, server, broker=None, **llm):
    return await asyncio.to_thread(daemon(broker, site=None, llm={"url": server.url, **llm}).start)


async def post(service, body):
    async with aiohttp.request("POST", f"{service.http}/v1/ask", json=body) as response:
        return response.status, await response.json()


async def test_the_command_answers_a_file_or_its_options_with_few_and_short_calls(daemon, server, tmp_path):
    config, fact = daemon(site=None, llm={"url": server.url}).config, QUESTION | {"question": "Where is it really?"}
    (tmp_path / "q.jsonl").write_text(f"{json.dumps(QUESTION | {'answer': 0})}\n\n{json.dumps(fact)}")
    lines = (
        await asyncio.to_thread(tomd, "ask", tmp_path / "q.jsonl", "--json", "--config", config)
    ).stdout.splitlines()
    first, second = map(json.loads, lines)
    jsonschema.validate(first, SCHEMAS["answer"])
    assert [(each["id"], each["answer"], each["p"][each["answer"]] > 0.9) for each in (first, second)] == [
        (7, 1, True),
        (7, 0, True),
    ]
    assert (first["cost"]["calls"], first["cost"]["tokens"], first["cost"]["depth"]) == (6, 6 * 101, 5)
    assert all(body["response_format"]["json_schema"]["strict"] for body in server.requests[-3:])

    options = ["--story", STORY, "--question", QUESTION["question"], "--choices", "box", "basket", "--config", config]
    assert (await asyncio.to_thread(tomd, "ask", *options)).stdout.startswith("basket (100%)")
    assert (await asyncio.to_thread(tomd, "ask", *options, "--correct", "agents", "Bo")).stdout.startswith("box")
    (tmp_path / "q.jsonl").write_text(f"{json.dumps(QUESTION)}\n{json.dumps({'question': 'Why?'})}")
    assert "q.jsonl, line 2: a question needs a story" in failure("ask", tmp_path / "q.jsonl", "--config", config)


async def test_http_and_mqtt_give_the_same_answer_even_from_a_server_without_schemas(daemon, server, mosquitto):
    server.fault = lambda body: refusal(400, "response_format") if "response_format" in body else None
    service = await started(daemon, server, mosquitto)
    status, body = await post(service, QUESTION)
    async with Asker(service.url) as asker:
        answer = await asker.ask(Question(**QUESTION))
        with pytest.raises(TomdError, match="not being followed"):
            await asker.ask(Question("Why?", agent="nobody"))
    assert (status, body["answer"], body["p"]) == (200, answer.answer, answer.p)
    assert (answer.answer, answer.cost.calls) == (1, 0)
    for bad, cause in [({"story": STORY}, "question"), ([], "one map"), (QUESTION | {"story": " "}, "needs a story")]:
        status, body = await post(service, bad)
        assert (status, cause in body["error"]) == (400, True)
    assert "basket" not in service.log


async def test_a_live_agent_is_asked_about_and_never_named_to_the_llm(daemon, server):
    service = await started(daemon, server)
    async with Robot(service.url) as robot, Sensor(service.url) as sensor:
        await sensor.send([Event("lovelace", action="puts the key in the basket", goals=["tidy up"])])
        await until(robot, lambda posterior: not posterior.pending)

    def ask():
        with blocking.Asker(service.url) as asker:
            return asker.ask(Question("Where does she think the key is?", choices=["box", "basket"], agent="lovelace"))

    answer = await asyncio.to_thread(ask)
    assert (answer.answer, answer.timeline[0].deed) == (1, "The person puts the key in the basket")
    assert "lovelace" not in json.dumps(server.requests)


async def test_a_separate_model_for_questions_is_opened_at_the_first_question(daemon, server):
    service = await started(daemon, server, model="small", question_model="large")
    assert (service.json("/v1/status")["llm_status"]["questions"]["state"]) == "idle"
    assert "large" not in {body.get("model") for body in server.requests}
    status, body = await post(service, QUESTION)
    assert (status, body["answer"], body["llm"], server.requests[-1]["model"]) == (200, 1, "large", "large")
    assert (service.json("/v1/status")["llm_status"]["questions"]["state"]) == "ready"


@pytest.mark.parametrize(
    ("given", "expected"),
    [({}, DEFAULT_QUESTION_MODEL), ({"model": "mine"}, "mine"), ({"url": "http://127.0.0.1:1"}, DEFAULT_MODEL)],
)
def test_only_the_default_local_model_leaves_questions_to_a_larger_one(given, expected):
    assert LlmSettings(**given).with_models().with_models().question_model == expected


async def test_with_discovery_a_posterior_carries_the_beliefs_that_explain_an_action(daemon, server):
    service = await started(daemon, server, discovery=True)
    async with Robot(service.url) as robot, Sensor(service.url) as sensor:
        await sensor.act("ada", "boils water for tea", goals=["brew tea", "walk dog"])
        clear = await until(robot, lambda posterior: posterior.seq == 1)
        await sensor.act("ada", "sees the dog walk by the box")
        mistaken = await until(robot, lambda posterior: posterior.seq == 2)
    assert (clear.beliefs, clear.goals[0].id, mistaken.goals[0].id) == (None, "brew tea", "brew tea")
    assert "box" in mistaken.beliefs[0].text


async def test_without_an_llm_a_question_is_refused(daemon):
    assert await post(daemon().start(), QUESTION) == (
        400,
        {"id": 7, "error": "questions need an [llm] in the settings"},
    )
