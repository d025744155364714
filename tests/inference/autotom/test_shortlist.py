"""The language model reads only the likeliest goals of a list in full."""

import zlib

import numpy as np
import pytest

from tomd.inference.autotom.goal_filter import GoalFilter
from tomd.inference.autotom.likelihood import ActionHistory
from tomd.inference.autotom.particle_filter import goal_probabilities
from tomd.inference.autotom.shortlist import abbreviations
from tomd.inference.autotom.token_likelihood import TokenLikelihood
from tomd.inference.llm.embeddings import SpellingEmbedder
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.episode_state import Episode

CHORES = ["walk the dog", "pay the bills", "mend the bike", "water the plants", "read a book", "iron a shirt"]
GOALS = [*CHORES, "make tea", "make the bed", "play the piano", "sweep the yard"]
ACTIONS = ["boils water in the kettle", "takes a teabag", "fetches the broom", "goes out to the yard"]


class Arbitrary:
    """A completer whose score is a hash of the text."""

    method = "token scoring"

    def __init__(self):
        self.asked = {}

    async def score(self, agent, prompt, endings):
        self.asked[prompt[-2]] = endings
        return [-zlib.crc32(repr((prompt, each)).encode()) / 2**30 for each in endings]


async def follow(embedder, *steps):
    agent, completer = Agent("ada", episode=Episode(0, goals=GOALS)), Arbitrary()
    for actions in steps:
        agent.episode.observations += actions
        await GoalFilter(embedder).advance(agent, TokenLikelihood(completer))
    return goal_probabilities(agent.episode), completer.asked


async def test_six_goals_are_read_in_full_unless_only_their_spelling_is_known(embedder):
    for each, count in ((embedder, 6), (SpellingEmbedder(), 10)):
        asked = (await follow(each, ACTIONS[:2]))[1]["- takes a teabag\n"]
        assert " make tea" in asked
        assert sum(ending.strip() in GOALS for ending in asked) == count


def test_a_short_form_tells_its_goal_from_every_other(monkeypatch):
    monkeypatch.setattr("tomd.inference.autotom.shortlist.SHORTLIST", 1)
    goals = ["sleep in", "make tea", "Make tea for two", "make a mug cake", "wash the dishes", "泡茶"]
    (short,) = abbreviations(goals, np.eye(1, len(goals)))
    assert short == dict(zip(goals[1:], ["make tea", "Make tea for", "make a", "wash", "泡茶"]))


async def test_the_posterior_is_the_same_however_the_actions_fall_into_steps(embedder):
    singly, together = await follow(embedder, *([each] for each in ACTIONS)), await follow(embedder, ACTIONS)
    assert singly[0] == pytest.approx(together[0], abs=1e-5)


async def test_a_goal_that_joins_the_shortlist_late_catches_up():
    likelihood, history = TokenLikelihood(Arbitrary()), ActionHistory("ada", "", ACTIONS)
    late = history._replace(abbreviations={tuple(ACTIONS[:count]): {"make tea": "make"} for count in (1, 2)})
    (always,), (lately,) = [(await likelihood.log_ratios(each, {"make tea": 0})).values() for each in (history, late)]
    assert always[:3] != pytest.approx(lately[:3])
    assert (sum(always[:3]), always[3]) == pytest.approx((sum(lately[:3]), lately[3]))
