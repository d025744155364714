"""Text that a server refuses for good is set aside, and a server that refuses everything loses nothing."""

import json
import random

import pytest

from tests.scripted import Scripted, error, refusal, said
from tests.support import shares
from tomd.clients.errors import TomdError
from tomd.inference import AsyncTextTracker
from tomd.inference.autotom.questions.live_agent import story
from tomd.inference.tracking.episode_state import SET_ASIDE

GOALS = ["brew tea", "walk the dog", "read a book"]


@pytest.fixture
async def server(request):
    async with Scripted(getattr(request, "param", "openai")).serving() as server:
        yield server


@pytest.fixture
async def tracker(server):
    async with AsyncTextTracker(server.url) as tracker:
        yield tracker


def acts(*actions, goals=GOALS, **fields):
    return [{"agent": "ada", "action": action, "goals": goals, **fields} for action in actions]


def filtering(response=lambda: error(400, code="content_filter")):
    return lambda body: response() if "taboo" in json.dumps(body) else None


@pytest.mark.parametrize("goals", [GOALS, None])
@pytest.mark.parametrize(
    ("server", "response"),
    [
        ("openai", lambda: error(400, code="content_filter")),
        ("openrouter", lambda: error(403, code=403)),
        ("anthropic", lambda: said("I cannot help with that.")),
        ("echo", lambda: refusal(400)),
    ],
    indirect=["server"],
)
async def test_a_refused_action_is_set_aside_and_leaves_later_prompts(server, tracker, response, goals, caplog):
    server.fault = filtering(response)
    (posterior,) = await tracker.update(acts("smells tea", "says a taboo", "lets it brew", goals=goals))
    assert (posterior.seq, posterior.pending, posterior.goals[0].id[-3:]) == (3, 0, "tea")
    assert tracker.tracker.agents["ada"].episode.observations == ["smells tea", SET_ASIDE, "lets it brew"]
    assert (tracker.set_aside, "set aside" in caplog.text, "taboo" in caplog.text) == ({"action": 1}, True, False)
    server.requests.clear()
    await tracker.update(acts("says a taboo", "pours tea", goals=goals))
    assert not any(word in json.dumps(server.requests) for word in ("taboo", SET_ASIDE))
    assert tracker.set_aside == {"action": 2}


async def test_a_refused_context_and_goal_cost_no_action(server, tracker):
    server.fault, fields = filtering(), {"goals": [*GOALS, "break a taboo"], "context": "It is taboo."}
    await tracker.update(acts("smells tea", **fields))
    server.requests.clear()
    (posterior,) = await tracker.update(acts("lets it brew", **fields))
    assert (tracker.set_aside, len(server.requests)) == ({"context": 1, "goal": 1}, 1)
    assert shares(posterior)["brew tea"] > 0.8 > shares(posterior)["break a taboo"] > shares(posterior)["read a book"]
    assert (await tracker.ask("Where does she think it is?", agent="ada", choices=["box", "bag"])).p
    with pytest.raises(TomdError, match="refuses this text"):
        await tracker.ask("Where does Bo think it is?", story="Bo breaks a taboo.", choices=["box", "bag"])


async def test_discovery_is_not_blocked_by_a_refusal(server):
    server.fault = filtering()
    async with AsyncTextTracker(server.url, discovery=True) as tracker:
        (posterior,) = await tracker.update(acts("says a taboo", "waits", "smells tea", goals=["brew tea", "be taboo"]))
    assert (posterior.pending, tracker.set_aside["action"], tracker.set_aside["goal"]) == (0, 1, 1)
    assert tracker.set_aside["request for beliefs"] > 0


@pytest.mark.parametrize("goals", [GOALS, None, [*GOALS, *(f"run errand number {n}" for n in range(40))]])
async def test_a_prompt_that_is_too_long_is_shortened_and_loses_no_action(server, tracker, goals):
    server.fault = lambda body: refusal(400) if len(body["messages"][1]["content"]) > 500 else None
    (posterior,) = await tracker.update(acts(*(f"smells tea {n} " + "slowly " * 30 for n in range(4)), goals=goals))
    assert (posterior.pending, posterior.goals[0].id, tracker.set_aside) == (0, "brew tea", {})
    assert posterior.goals[0].p > 0.6


@pytest.mark.parametrize("calls", [1, 2, 3, 5, 8, 13, 21, 1_000])
async def test_a_spell_of_refusing_everything_loses_no_action(server, tracker, calls):
    events = acts("smells tea", "calls the dog", "lets it brew")
    server.requests.clear()
    server.fault = lambda body: refusal(400, "model") if len(server.requests) <= calls else None
    try:
        await tracker.update(events)
    except TomdError as failure:
        assert "llm.model right" in str(failure)
    server.fault = lambda body: None
    (untroubled,) = await tracker.update([event | {"agent": "bo"} for event in events])
    assert shares(await tracker.posterior("ada")) == pytest.approx(shares(untroubled))
    assert tracker.set_aside == {}


@pytest.mark.parametrize("server", ["echo"], indirect=True)
async def test_a_method_that_stops_working_gives_way_to_the_next(server, tracker):
    server.vendor = "anthropic"
    (posterior,) = await tracker.update(acts("smells tea"))
    assert (posterior.goals[0].id, tracker.set_aside) == ("brew tea", {})


def test_brackets_in_a_state_or_an_action_stay_where_they_are():
    pieces, draw = ["oven", "(hot) pan", "door (left (top) one) open", "lamp (on)"], random.Random(0).choices
    cases = [(" ".join(draw(pieces, k=2)), " ".join(["sees", *draw(pieces, k=2)])) for _ in range(100)]
    for state, action in [*cases, ("1) oven 2) pan", "sits (down) again"), ("oven (hot", "sits")]:
        assert story("", [f"({state}) {action}"]) == [state, f"The person {action}"]
