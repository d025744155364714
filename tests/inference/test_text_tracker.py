"""The text library, against a scripted server."""

import asyncio
import re
import subprocess
import sys
import threading

import pytest

from tests.scripted import Scripted, refusal
from tests.support import ROOT, fixes, shares, until, walk
from tomd.clients import Event, Question, Robot, Sensor
from tomd.clients.errors import TomdError
from tomd.inference import AsyncTextTracker, TextTracker
from tomd.inference.llm.client import OpenAiClient

GOALS = ["brew tea", "walk the dog", "read a book"]
STORY = "Ada puts the key in the basket. Ada leaves. Bo moves the key to the box. Ada returns."
WHERE, PLACES = "Where does Ada think the key is?", ["box", "basket"]


@pytest.fixture
async def server():
    async with Scripted("openai").serving() as server:
        yield server


@pytest.fixture
async def tracker(server):
    async with AsyncTextTracker(server.url) as tracker:
        yield tracker


def acts(*actions, agent="ada", goals=GOALS):
    return [{"agent": agent, "action": action, "goals": goals} for action in actions]


@pytest.mark.parametrize("goals", [GOALS, None])
async def test_many_actions_in_one_update_give_the_daemons_posterior(daemon, server, tracker, goals):
    events = acts(*(f"{action} {n}" for n in range(20) for action in ("calls the dog", "smells tea")), goals=goals)
    (ours,) = await tracker.update(events)
    service = await asyncio.to_thread(daemon(None, site=None, llm={"url": server.url}).start)
    async with Robot(service.url) as robot, Sensor(service.url) as sensor:
        await sensor.send([Event(**event) for event in events])
        theirs = await until(robot, lambda posterior: posterior.seq == 40)
    assert (ours.seq, ours.pending, ours.engine) == (40, 0, "autotom")
    assert shares(ours) == pytest.approx(shares(theirs), abs=1e-3)
    assert ours.goals[0].id == "brew tea"


async def test_concurrent_updates_count_each_action_once(tracker):
    actions = ["smells tea", "calls the dog", "opens a book", "pours tea"]

    async def late(n):
        await asyncio.sleep(0.001 * n)
        await tracker.update(acts(actions[n]))

    await asyncio.gather(*map(late, range(4)))
    (whole,) = await tracker.update(acts(*actions, agent="bo"))
    assert (await tracker.posterior("ada")).goals == whole.goals


async def test_a_failure_is_a_plain_error_and_loses_no_action(server, tracker):
    server.fault = lambda body: refusal(401)
    with pytest.raises(TomdError, match="is the key right"):
        await tracker.update(acts("smells tea"))
    server.fault = lambda body: None
    assert (await tracker.posterior("ada")).goals[0].id == "brew tea"


async def test_errors_on_opening_and_in_the_block_are_not_wrapped(server):
    with pytest.raises(KeyError):
        async with AsyncTextTracker(server.url, model="big", key="sesame\n"):
            raise KeyError
    assert (server.keys, server.requests[-1]["model"]) == ({"Bearer sesame"}, "big")
    server.fault, threads = lambda body: refusal(401), {each.name for each in threading.enumerate()}
    with pytest.raises(TomdError, match="is the key right"):
        await asyncio.to_thread(TextTracker, server.url)
    assert not [each for each in threading.enumerate() if "portal" in each.name and each.name not in threads]


async def test_a_crash_of_the_model_is_raised_and_not_waited_on(server, monkeypatch):
    async def crash(*_):
        raise ZeroDivisionError

    async with AsyncTextTracker(server.url) as tracker:
        monkeypatch.setattr(OpenAiClient, "_fetch", crash)
        with pytest.raises(ZeroDivisionError):
            await tracker.update(acts("smells tea"))


@pytest.mark.parametrize(
    ("llm", "options", "message"),
    [
        ("ftp://127.0.0.1/v1", {}, "llm.url is like"),
        ("http://127.0.0.1/v1", {"key": "one\ntwo"}, "one line"),
        ("some/model", {"key": "sesame"}, "go with a server's URL"),
    ],
)
def test_bad_arguments_are_explained(llm, options, message):
    with pytest.raises(TomdError, match=message):
        TextTracker(llm, **options)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "needs a story"),
        ({"agent": "nobody"}, "not being tracked"),
        ({"story": STORY, "choices": "box"}, "malformed"),
        ({"story": STORY, "options": PLACES}, "no field 'options'"),
    ],
)
async def test_a_bad_question_is_explained(tracker, fields, message):
    with pytest.raises(TomdError, match=message):
        await tracker.ask(WHERE, **fields)


async def test_a_question_is_about_a_story_or_a_tracked_agent(tracker):
    assert (await tracker.ask(WHERE, story=STORY, choices=PLACES)).answer == 1
    assert (await tracker.ask(Question(WHERE, STORY, PLACES), corrections={"agents": "Bo"})).answer == 0
    await tracker.update(acts("opens a book"))
    answered = await tracker.ask("What does she want?", agent="ada", story="It rains.", choices=GOALS)
    assert (answered.answer, answered.agents) == (2, ["the person"])
    assert (answered.timeline[0].state, answered.timeline[0].deed) == (["It rains."], "The person opens a book")


async def test_restoring_costs_no_calls_and_forgetting_empties_the_cache(server, tracker):
    (before,) = await tracker.update(acts("smells tea"))
    other, calls = AsyncTextTracker(server.url), len(server.requests)
    await other.restore(await tracker.save())
    assert (await other.posterior("ada"), len(server.requests)) == (before, calls)
    await tracker.forget("ada")
    with pytest.raises(TomdError, match="not being tracked"):
        await tracker.posterior("ada")
    await tracker.update(acts("smells tea"))
    assert len(server.requests) == 2 * calls


async def test_text_is_fused_with_movement_on_a_site(server, trained):
    steps = walk("0-0 0-2")
    async with AsyncTextTracker(server.url, site=trained, top=50) as tracker:
        (before,) = await tracker.update(fixes(steps, agent="ada"))
        (after,) = await tracker.update([{"agent": "ada", "t": steps[-1].t, "utterance": "off to the library"}])
    assert (before.engine, after.engine) == ("hivae", "fused")
    assert shares(after)["library"] > shares(before)["library"]


async def test_the_blocking_form_works_inside_a_running_event_loop(server):
    async def cell():
        with TextTracker(server.url) as tracker:
            assert tracker.update(acts("smells tea"))[0].goals[0].id == "brew tea"
            assert tracker.ask(WHERE, story=STORY, choices=PLACES).answer == 1
        with pytest.raises(TomdError, match="is closed"):
            tracker.save()

    await asyncio.to_thread(asyncio.run, cell())


async def test_a_program_that_never_closes_its_tracker_exits_cleanly(server):
    program = f"from tomd.inference import TextTracker; tracker = TextTracker({server.url!r})"
    done = await asyncio.to_thread(subprocess.run, [sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(("page", "expected"), [("text.md", "make tea"), ("questions.md", "basket")])
async def test_the_manuals_examples_run(page, expected, daemon, server, capsys, monkeypatch, tmp_path):
    """The default model runs for real. The scripted server stands in for a remote or a larger one."""
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL))
    code = re.sub(r"http://127.0.0.1:8000/v1", server.url, code)
    if page == "questions.md":
        code = code.replace("TextTracker()", f"TextTracker({server.url!r})")
    if "mqtt://" in code:
        service = await asyncio.to_thread(daemon(None, site=None, llm={"url": server.url}).start)
        code = code.replace("mqtt://127.0.0.1:1883", service.url)
    monkeypatch.chdir(tmp_path)
    await asyncio.to_thread(exec, code, {})
    assert capsys.readouterr().out.startswith(expected)
