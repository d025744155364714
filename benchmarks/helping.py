"""How much sooner the household's task is done with the example helper, by where the helper gets its goals from.

    python -m benchmarks.helping [--tasks 30] [--seed 0]

Speed-up is the AutoToM paper's: steps alone over steps with the helper, less one.
"""

import argparse
import asyncio

import numpy as np

from benchmarks.episodes import ask_directly
from tomd.clients import Goal
from tomd.clients.helper import errands
from tomd.export.simulation.household import CONTEXT, GOALS, Household
from tomd.inference.autotom.backends import open_likelihood_model
from tomd.inference.autotom.particle_filter import WINDOW, advance, goal_probabilities
from tomd.inference.llm.settings import DEFAULT_MODEL, LlmSettings
from tomd.inference.tracking.episode_state import Episode

HELPERS = ("tomd", "asking the model directly", "a random goal", "the true goal")


async def steps(seed, helper, likelihood):
    home, guess = Household(np.random.default_rng(seed)), Household(np.random.default_rng([*seed, 1]))
    episode, count = Episode(0, context=CONTEXT, goals=GOALS), 0
    believed = {"a random goal": {guess.task.goal: 1}, "the true goal": {home.task.goal: 1}}.get(helper, {})
    while not home.is_done:
        action, _ = home.step(errands([Goal(goal, goal, p) for goal, p in believed.items()]))
        count += 1
        if action:
            episode.observations.append(action)
            if helper == "tomd":
                await advance(episode, "resident", likelihood)
                believed = goal_probabilities(episode)
            elif helper == "asking the model directly":
                believed = dict(
                    zip(GOALS, await ask_directly(likelihood, CONTEXT, episode.observations[-WINDOW:], GOALS))
                )
    return count


async def main(arguments):
    seeds = [[arguments.seed, task] for task in range(arguments.tasks)]
    async with open_likelihood_model(LlmSettings(arguments.model)) as likelihood:
        counts = np.array([[await steps(seed, helper, likelihood) for helper in (None, *HELPERS)] for seed in seeds])
    for helper, speedups in zip(HELPERS, (counts[:, :1] / counts[:, 1:] - 1).T):
        print(f"{helper:28} {speedups.mean():6.1%} ± {speedups.std() / len(seeds) ** 0.5:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--tasks", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    asyncio.run(main(parser.parse_args()))
