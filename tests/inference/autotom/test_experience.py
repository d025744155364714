"""Evidence from embeddings and from past episodes, beside a language model that says nothing."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import DAY, HOUR, MONDAY
from tomd.clients.errors import TomdError
from tomd.inference import GoalTracker
from tomd.inference.autotom.goal_filter import GoalFilter
from tomd.inference.autotom.paraphrases import distinct_goals, without_echoes
from tomd.inference.files.examples import read_examples
from tomd.inference.llm.embeddings import SpellingEmbedder
from tomd.inference.llm.errors import LlmError
from tomd.inference.llm.settings import LlmSettings
from tomd.inference.tracking.agent import MAX_EPISODE_TEXT, MAX_EPISODES
from tomd.inference.tracking.episodes import EpisodeDefaults

JOBS = ["job A", "job B", "job C"]


class Silent:
    method = "silence"

    async def log_ratios(self, history, wanted):
        return {goal: [0.0] * (len(history.observations) - first) for goal, first in wanted.items()}

    async def propose(self, history, known):
        return []


class Watcher:
    def __init__(self, embedder, text=True, **options):
        self.tracker, self.filter = GoalTracker(None, top=30, text=text), GoalFilter(embedder, **options)
        self._t = MONDAY

    async def see(self, actions, goal=None, agent="ada", goals=JOBS, t=None):
        """The posterior after an episode's actions. Its `end` then names the goal, if one is given."""
        self._t = t or self._t + HOUR
        events = [{"t": self._t + n, "action": action, "goals": goals} for n, action in enumerate(actions)]
        (found,) = self.tracker.admit([event | {"agent": agent} for event in events])
        while found.episode.is_due:
            await self.filter.advance(found, Silent())
        (posterior,) = self.tracker.estimate([found])
        self.tracker.admit([{"agent": agent, "t": self._t + len(actions), "end": True, "goal": goal}])
        return {each.id: each.p for each in posterior.goals} | {None: posterior.other}


async def test_a_strangers_actions_count_by_their_meaning_and_other_wins_if_nothing_fits(embedder):
    goals, watcher = ["make tea", "walk the dog", "pay the bills"], Watcher(embedder)
    assert (await watcher.see(["boils water in the kettle", "takes a teabag"], goals=goals))["make tea"] > 0.8
    unrelated = await watcher.see(["opens the toolbox", "takes a screwdriver", "unscrews the hinge"], goals=goals)
    assert unrelated[None] == max(unrelated.values())


@pytest.mark.parametrize("by_spelling", [False, True])
async def test_an_agent_learns_from_its_own_episodes_and_nobody_else_does(embedder, by_spelling):
    watcher = Watcher(SpellingEmbedder() if by_spelling else embedder)
    for _ in range(5):
        await watcher.see(["pulls the red lever", "waits"], "Job a.")
        await watcher.see(["opens the cupboard", "waits"], "job B")
    assert (await watcher.see(["pulls the red lever"]))["job A"] > 0.85
    assert (await watcher.see(["pulls the red lever"], agent="bo"))["job A"] < 0.45
    watcher.tracker.restore(watcher.tracker.save())
    assert (await watcher.see(["opens the cupboard"]))["job B"] > 0.85
    watcher.tracker.forget("ada")
    assert (await watcher.see(["opens the cupboard"]))["job B"] < 0.45


async def test_the_order_of_the_same_actions_tells_two_goals_apart(embedder):
    watcher, actions = Watcher(embedder), ["opens the cupboard", "runs the tap", "wipes the counter"]
    for goal in np.random.default_rng(0).permutation(JOBS[:2] * 8).tolist():
        await watcher.see(actions if goal == "job A" else actions[::-1], goal, t=watcher._t + DAY)
    assert (await watcher.see(actions))["job A"] > 0.75 < (await watcher.see(actions[::-1]))["job B"]


async def test_the_hour_tells_two_goals_apart(embedder):
    watcher = Watcher(embedder)
    for n in range(24):
        await watcher.see(["opens the fridge"], JOBS[n % 2], t=MONDAY + n * DAY + (7, 19)[n % 2] * HOUR)
    await watcher.see(["opens the fridge"], "job C", t=MONDAY + 29 * DAY)
    assert (await watcher.see(["opens the fridge"], t=MONDAY + 30 * DAY + 19 * HOUR))["job B"] > 0.7


async def test_the_last_goal_tells_the_next(embedder):
    watcher = Watcher(embedder)
    for n in range(45):
        await watcher.see(["opens the fridge"], JOBS[n % 3], t=MONDAY + n * DAY)
    found = await watcher.see(["opens the fridge"], t=MONDAY + 45 * DAY)
    assert found["job A"] > 1.5 * max(found["job B"], found["job C"])


async def test_with_no_list_it_names_a_purpose_and_recalls_past_goals(embedder):
    watcher = Watcher(embedder)
    for _ in range(4):
        await watcher.see(["scans the badge", "pulls the red lever"], "start line four", goals=None)
    assert next(iter(await watcher.see(["scans the badge"], goals=None))) == "start line four"
    assert "make tea" in list(await watcher.see(["fills the kettle", "takes a teabag"], agent="bo", goals=None))[:1]


async def test_the_settings_give_goals_priors_and_context_until_an_event_does(embedder):
    watcher = Watcher(embedder, EpisodeDefaults(JOBS, "A factory."), priors={"job A": 8, "job B": 1, "job C": 1})
    found = await watcher.see(["waits"], goals=None)
    assert found["job A"] > 4 * found["job B"]
    assert watcher.tracker.agents["ada"].episode.context == "A factory."
    assert set(await watcher.see(["waits"], goals=["rest"])) == {"rest", None}


async def test_a_named_goal_is_certain_even_when_it_is_told_hours_later(embedder):
    tracker = GoalTracker(None, text=True)
    tracker.update([{"agent": "ada", "t": MONDAY, "action": "lies down", "goals": ["Sleep", "Read"]}])
    (posterior,) = tracker.update([{"agent": "ada", "t": MONDAY + 8 * HOUR, "end": True, "goal": "sleep"}])
    assert [(goal.id, goal.p) for goal in posterior.goals] == [("Sleep", 1)]
    assert [(each.goal, each.actions) for each in tracker.agents["ada"].past_episodes] == [("Sleep", ["lies down"])]


@pytest.mark.parametrize("length", [5, 1_000])
def test_past_episodes_are_bounded_and_keep_the_newest(length):
    tracker = GoalTracker(None, text=True)
    tracker.admit({"agent": "ada", "t": n, "action": "a" * length, "end": True, "goal": n} for n in range(700))
    kept = tracker.agents["ada"].past_episodes
    assert [each.goal for each in kept] == list(map(str, range(700)))[-len(kept) :]
    assert 400 < len(kept) <= MAX_EPISODES
    assert sum(len(each.actions[0]) for each in kept) <= MAX_EPISODE_TEXT


@settings(max_examples=15)
@given(
    st.lists(st.sampled_from(["sits", "stands", "runs the tap", "ü"]), min_size=1, max_size=12), st.permutations(JOBS)
)
async def test_neither_batching_nor_the_lists_order_changes_the_posterior(embedder, actions, goals):
    whole, stepwise = Watcher(embedder), Watcher(embedder)
    for watcher in (whole, stepwise):
        await watcher.see(["sits", "runs the tap"], "job B")
    for n, action in enumerate(actions):
        event = {"agent": "ada", "t": MONDAY + 2 * HOUR + n, "action": action, "goals": goals[n % 3 :] + goals[: n % 3]}
        (agent,) = stepwise.tracker.admit([event])
        await stepwise.filter.advance(agent, Silent())
    found = {each.id: each.p for each in stepwise.tracker.estimate([agent])[0].goals}
    assert found == pytest.approx({goal: p for goal, p in (await whole.see(actions)).items() if goal}, abs=1e-4)


async def test_examples_teach_everyone_and_their_own_agent_most(embedder, tmp_path):
    lines = [
        {"agent": agent, "actions": ["runs the tap"], "true_goal": goal}
        for agent, goal in zip("xy" * 10, JOBS[:2] * 10)
    ]
    (path := tmp_path / "examples.jsonl").write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, lines)))
    watcher = Watcher(embedder, examples=read_examples(path, None))
    own, stranger = [await watcher.see(["runs the tap"], agent=agent) for agent in "xz"]
    assert own["job A"] > 2 * own["job B"]
    assert min(stranger["job A"], stranger["job B"]) > 2.5 * stranger["job C"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n", "no episodes"),
        ('\n{"actions": ["a"]}', "line 2.*true_goal"),
        ('{"actions": [], "true_goal": "a"}', "no actions"),
    ],
)
def test_bad_examples_are_refused_with_their_line(tmp_path, text, cause):
    (path := tmp_path / "examples.jsonl").write_text(text)
    with pytest.raises(TomdError, match=cause):
        read_examples(path, None)


def test_only_the_default_embedding_model_may_be_missing(tmp_path, monkeypatch):
    with pytest.raises(LlmError, match=r"onnx/model\.onnx"):
        GoalFilter.load(LlmSettings(embeddings=str(tmp_path)), None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: (tmp_path / "none").read_text())
    assert GoalFilter.load(LlmSettings(), None, warn=(warnings := []).append).embedder.kind == "spelling"
    assert "by their spelling" in warnings[0]


def test_paraphrases_merge_and_opposites_do_not(embedder):
    lights = ["turn on the light", "turn the lights on", "turn off the light"]
    proposed = ["Making some tea", "prepare a cup of tea", "make coffee", *lights, "watch television", "unload the van"]
    distinct = distinct_goals(proposed, ["make tea", "Watch TV", "load the van"], embedder)
    assert distinct == ["make coffee", "turn on the light", "turn off the light", "unload the van"]


def test_a_proposal_that_repeats_an_action_is_dropped(embedder):
    proposed, seen = ["go through the oven", "have a mug", "bake a pie"], ["opens the oven", "takes a mug"]
    assert without_echoes(proposed, seen, ["bake a cake"], embedder) == ["bake a pie"]
