"""The filter's arithmetic, with a back end that reads its likelihoods from a table."""

import math
from collections import Counter
from itertools import pairwise, product

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tomd.inference.autotom.particle_filter import (
    OPEN_PRIOR,
    PARTICLES,
    SWITCH,
    UNLISTED,
    WINDOW,
    advance,
    goal_probabilities,
)
from tomd.inference.llm.errors import LlmError
from tomd.inference.tracking.episode_state import Episode

GOALS = ["brew tea", "walk dog", "read book"]


class Table:
    def __init__(self, score=lambda goal, action: 2 if action in goal else -2, ideas=lambda history: []):
        self.score, self.ideas, self.asked, self.longest = score, ideas, Counter(), 0

    async def log_ratios(self, history, wanted):
        self.longest = max(self.longest, len(history.observations))
        self.asked.update((goal, action) for goal, first in wanted.items() for action in history.observations[first:])
        return {
            goal: [self.score(goal, each) for each in history.observations[first:]] for goal, first in wanted.items()
        }

    async def propose(self, history, known):
        return self.ideas(history)


async def follow(table, actions, goals=(), size=1, episode=None):
    episode = episode or Episode(0, goals=list(goals))
    for first in range(0, len(actions), size):
        episode.observations += actions[first : first + size]
        while episode.is_due:
            await advance(episode, "ada", table)
    return episode


def enumerated(score, goals, each, actions):
    """The posterior of the last goal, summed over every sequence of goals. None is anything else."""
    prior, totals = dict.fromkeys(goals, each) | {None: 1 - each * len(goals)}, Counter()
    for path in product(prior, repeat=len(actions)):
        moves = math.prod((1 - SWITCH) * (a == b) + SWITCH * prior[b] for a, b in pairwise(path))
        totals[path[-1]] += prior[path[0]] * moves * math.exp(sum(score(g, a) for g, a in zip(path, actions) if g))
    return {goal: totals[goal] / totals.total() for goal in goals}


tables = st.lists(st.floats(-6, 6), min_size=15, max_size=15).map(
    lambda v: lambda g, a: v[GOALS.index(g) * 5 + int(a) % 5]
)


@settings(max_examples=40)
@given(tables, st.integers(1, 5), st.integers(1, 5))
async def test_a_closed_list_is_filtered_exactly_however_the_actions_queue_up(score, count, size):
    actions = [str(n) for n in range(count)]
    episode = await follow(Table(score), actions, GOALS, size)
    assert goal_probabilities(episode) == pytest.approx(enumerated(score, GOALS, (1 - UNLISTED) / 3, actions))


@settings(max_examples=40)
@given(tables)
async def test_a_goal_proposed_late_or_often_is_believed_as_if_it_had_been_known_all_along(score):
    table, actions = Table(score, lambda history: GOALS[: len(history.observations)] * 2), list("01234")
    assert goal_probabilities(await follow(table, actions)) == pytest.approx(
        enumerated(score, GOALS, OPEN_PRIOR, actions)
    )
    assert table.asked == Counter(product(GOALS, actions))


@settings(max_examples=10)
@given(tables, st.integers(1, 40))
async def test_a_long_episode_stays_exact_at_a_bounded_cost(score, size):
    table, actions = Table(score), [str(n) for n in range(203)]
    prior = dict.fromkeys(GOALS, (1 - UNLISTED) / 3) | {None: UNLISTED}
    p = prior
    for action in actions:
        p = {g: ((1 - SWITCH) * p[g] + SWITCH * prior[g]) * math.exp(score(g, action) if g else 0) for g in p}
        p = {goal: share / sum(p.values()) for goal, share in p.items()}
    assert goal_probabilities(await follow(table, actions, GOALS, size)) == pytest.approx(
        {g: p[g] for g in GOALS}, abs=1e-9
    )
    assert table.longest < 2 * WINDOW
    assert set(table.asked.values()) == {1}


@pytest.mark.parametrize("goals", [GOALS, []])
async def test_a_change_of_goal_is_followed(goals):
    table = Table(ideas=lambda history: [goal for goal in GOALS if history.observations[-1] in goal])
    episode = await follow(table, ["tea"] * 50, goals)
    assert goal_probabilities(episode)["brew tea"] > 0.9
    assert goal_probabilities(await follow(table, ["dog"] * 5, episode=episode))["walk dog"] > 0.8


@pytest.mark.parametrize("goals", [GOALS, []])
async def test_unexplained_actions_move_mass_to_other_and_leave_particles(goals):
    believed = goal_probabilities(await follow(Table(ideas=lambda history: GOALS), ["tea"] + ["juggle"] * 4, goals))
    assert len(believed) == 3
    assert sum(believed.values()) < 0.1


async def test_equally_good_proposals_fill_the_set_and_no_more():
    table = Table(lambda goal, action: 0, lambda history: [f"idea{len(history.observations)}x{n}" for n in range(50)])
    assert len(goal_probabilities(await follow(table, list("abcdef")))) == PARTICLES


async def test_a_new_list_is_weighed_on_the_earlier_actions_and_old_answers_are_kept():
    episode = await follow(table := Table(), ["dog", "walk"], GOALS[::2])
    episode.goals = GOALS
    assert goal_probabilities(episode) == {}
    await advance(episode, "ada", table)
    assert goal_probabilities(episode) == pytest.approx(
        goal_probabilities(await follow(Table(), ["dog", "walk"], GOALS))
    )
    assert set(table.asked.values()) == {1}


async def test_a_failure_leaves_the_episode_as_it_was():
    def score(goal, action):
        if goal == "walk dog":
            raise LlmError
        return 1

    table = Table(score, lambda history: GOALS[: len(history.observations)])
    episode = await follow(table, ["one"])
    episode.observations.append("two")
    before = msgspec.to_builtins(episode)
    with pytest.raises(LlmError):
        await advance(episode, "ada", table)
    assert msgspec.to_builtins(episode) == before


@pytest.mark.parametrize("goals", [GOALS[::-1], [*GOALS[1:], "bake bread", GOALS[0]]])
async def test_folded_evidence_survives_a_list_that_is_reordered_or_extended(goals):
    episode = await follow(
        table := Table(lambda goal, action: 1.5 * (action in goal)), ["tea"] * 3 + ["hm"] * 17, GOALS
    )
    before, episode.goals = goal_probabilities(episode), goals
    await advance(episode, "ada", table)
    assert episode.folded
    assert before["brew tea"] > 0.7
    assert goal_probabilities(episode)["brew tea"] == pytest.approx(
        before["brew tea"], abs=0.06 * (len(goals) > 3) + 1e-9
    )
