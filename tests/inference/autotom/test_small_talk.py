"""What is said on the way moves a fused posterior only if it bears on a place. The lines are model-labelled."""

import zlib

import pytest

from tests.support import fixes, shares, walk
from tomd.inference.autotom.goal_filter import GoalFilter

SMALL_TALK = [
    *("Nice weather today, isn't it?", "Hi there!", "How have you been?", "Ha, that's hilarious.", "Ugh, Mondays."),
    *("Did you watch the match last night?", "My sister just had a baby.", "I really like this song.", "Hmm."),
    *("Those shoes look great on you.", "My phone is almost dead.", "I can't believe he said that."),
]


class Suggestible:
    """Like a small language model, it finds some destination in anything."""

    method = "chance"

    async def log_ratios(self, history, wanted):
        return {
            goal: [zlib.crc32(f"{goal}{each}".encode()) % 7 / 10 for each in history.observations[first:]]
            for goal, first in wanted.items()
        }

    async def propose(self, history, known):
        return []


async def after(engine, embedder, utterances):
    ada, steps = engine(), walk("4-0 4-2")
    before, agent = ada.take(fixes(steps)), ada.tracker.agents["ada"]
    for utterance in utterances:
        ada.take([{"t": steps[-1].t, "utterance": utterance}])
        await GoalFilter(embedder).advance(agent, Suggestible())
    return shares(before), shares(ada.tracker.estimate([agent])[0])


async def test_small_talk_moves_nothing(engine, embedder):
    before, later = await after(engine, embedder, SMALL_TALK)
    assert later == pytest.approx(before, abs=1e-5)


@pytest.mark.parametrize(
    ("hint", "place"),
    [
        ("My train leaves in ten minutes.", "station"),
        ("I have to return these books.", "library"),
        ("I need a loaf of bread.", "bakery"),
    ],
)
async def test_a_hint_among_small_talk_raises_its_place(engine, embedder, hint, place):
    before, later = await after(engine, embedder, [*SMALL_TALK[:2], hint, SMALL_TALK[2]])
    assert later[place] > 1.5 * before[place]
