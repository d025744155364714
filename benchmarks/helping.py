"""How much sooner the household's task is done with the example helper, by where the helper gets its goals from.

    python -m benchmarks.helping [--tasks 30] [--examples 300] [--seed 0]

Speed-up is the AutoToM paper's: steps alone over steps with the helper, less one. The examples are other tasks, which
the resident did alone.
"""

import argparse
import asyncio
from pathlib import Path

import numpy as np

from benchmarks.episodes import as_examples, ask_directly
from benchmarks.score_cache import open_cached
from tomd.clients import Goal
from tomd.clients.helper import errands
from tomd.export.simulation.household import CONTEXT, GOALS, Household
from tomd.inference.autotom.goal_filter import GoalFilter
from tomd.inference.autotom.particle_filter import WINDOW, goal_probabilities
from tomd.inference.llm.embeddings import SentenceEmbedder
from tomd.inference.llm.settings import DEFAULT_EMBEDDINGS, DEFAULT_MODEL, LlmSettings
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.episode_state import Episode

DIRECT = "asking the model directly"
HELPERS = ("tomd, with examples", "tomd, with none", DIRECT, "a random goal", "the true goal")


def household_cases(count, seed):
    """Episodes of a resident who gets no help."""
    cases = []
    for task in range(count):
        home, actions = Household(np.random.default_rng([seed, task, 2])), []
        while not home.is_done:
            actions.append(home.step([])[0])
        actions = list(filter(None, actions))
        cases.append({"context": CONTEXT, "actions": actions, "true_goal": home.task.goal, "candidate_goals": GOALS})
    return cases


async def steps(seed, helper, llm, filters):
    home, guess = Household(np.random.default_rng(seed)), Household(np.random.default_rng([*seed, 1]))
    resident, count = Agent("resident", episode=Episode(0, context=CONTEXT, goals=GOALS)), 0
    believed = {"a random goal": {guess.task.goal: 1}, "the true goal": {home.task.goal: 1}}.get(helper, {})
    while not home.is_done:
        action, _ = home.step(errands([Goal(goal, goal, p) for goal, p in believed.items()]))
        count += 1
        if action:
            (seen := resident.episode.observations).append(action)
            if helper in filters:
                await filters[helper].advance(resident, llm)
                believed = goal_probabilities(resident.episode)
            elif helper == DIRECT:
                believed = dict(zip(GOALS, await ask_directly(llm, CONTEXT, seen[-WINDOW:], GOALS)))
    return count


def spread(speedups):
    return f"{speedups.mean():6.1%} ± {speedups.std(ddof=1) / len(speedups) ** 0.5:.1%}"


async def main(arguments):
    seeds, embedder = [[arguments.seed, task] for task in range(arguments.tasks)], SentenceEmbedder(DEFAULT_EMBEDDINGS)
    examples = as_examples(household_cases(arguments.examples, arguments.seed))
    filters = dict(zip(HELPERS, (GoalFilter(embedder, examples), GoalFilter(embedder))))
    async with open_cached(LlmSettings(arguments.model), arguments.cache) as llm:
        counts = np.array([[await steps(seed, helper, llm, filters) for helper in (None, *HELPERS)] for seed in seeds])
    speedups = dict(zip(HELPERS, (counts[:, :1] / counts[:, 1:] - 1).T))
    for helper, own in speedups.items():
        print(f"{helper:28} {spread(own)}; over {DIRECT}, task by task: {spread(own - speedups[DIRECT])}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--cache", type=Path, help="keeps the model's scores for the next run")
    parser.add_argument("--tasks", type=int, default=30)
    parser.add_argument("--examples", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    asyncio.run(main(parser.parse_args()))
