import numpy as np
import pytest

from tomd.clients import Goal
from tomd.clients.helper import errands
from tomd.export.simulation.household import FAMILIES, Household


def steps(seed, goal):
    home = Household(np.random.default_rng(seed))
    plan = errands([Goal("", goal(home), 1)])
    return next(count for count in range(1_000) if home.is_done or not home.step(plan))


def test_the_helper_reads_each_goal_as_its_task_means_it():
    for task in (task for tasks, _, _ in FAMILIES for task in tasks):
        assert set(errands([Goal("", task.goal, 1)])) == {(thing, task.target) for thing in task.things}


def test_the_helper_starts_on_what_the_likely_goals_share():
    goals = [Goal("", f"put forks and {thing} in the dishwasher", 0.4) for thing in ("plates", "wine glasses")]
    assert errands(goals) == [("fork", "dishwasher")]


@pytest.mark.parametrize("wrong", ["", "put plates and apples in the fridge"])
def test_a_task_gets_done_and_sooner_with_a_helper_that_knows_it(wrong):
    helped, otherwise = ([steps(seed, goal) for seed in range(60)] for goal in (lambda h: h.task.goal, lambda h: wrong))
    assert np.mean(otherwise) > 1.4 * np.mean(helped)
