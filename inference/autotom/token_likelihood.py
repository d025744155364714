"""Likelihoods from token probabilities. These work with models that are far too small to give a judgement.

By Bayes' rule, an action's likelihood ratio is also the factor by which it raises the probability of the goal:

    P(action | goal, past) / P(action | past) = P(goal | past, action) / P(goal | past)

The right side is what is scored. The effect of a goal's wording is in both the numerator and the denominator, so it
cancels, and all goals share one prefix. For the first action, the denominator is averaged over a few neutral histories.
Small models are overconfident, so evidence.py gives these ratios a weight of well under 1.
"""

from collections.abc import Mapping

import numpy as np

from tomd.inference.autotom.likelihood import PROPOSALS, ActionHistory, as_goals
from tomd.inference.llm.completer import Completer, Lines
from tomd.inference.llm.concurrency import gather_or_cancel
from tomd.inference.tracking.episode_state import one_line

MAX_GOAL_TOKENS = 14

_EXAMPLES = """\
A person is in a garden.
- walk to the shed
- pick up watering can
- fill can at tap
So they want to water the flowers.

A person is in a workshop.
- motion at the workshop door
- the lathe turns on
- motion at the workshop door
So they want to turn a piece of wood.

A person is baking.
- weigh 500 g of flour
- stir 1 tsp of yeast into warm water
So they want to make a loaf of bread.

A person is in town.
- says "I have to send this parcel."
So they want to go to the post office.

A person is in a house.
- the wardrobe opens
So they want to get dressed.

"""
_NEUTRAL_HISTORIES: list[list[str]] = [[], ["looks around"], ["picks something up"], ['says "Hm."']]


def prompt(context: str, observations: list[str]) -> Lines:
    """The few-shot prompt for a history, which a goal completes."""
    return (
        _EXAMPLES,
        f"{context or 'A person is seen.'}\n",
        *(f"- {each}\n" for each in observations),
        "So they want to",
    )


def ending(goal: str) -> str:
    """The goal, worded as the end of `prompt`."""
    goal = one_line(goal).rstrip(".")
    return f" {goal[:1].lower()}{goal[1:]}.\n"


class TokenLikelihood:
    """A likelihood model that scores each goal's text as a continuation of the actions, before and after each one."""

    def __init__(self, completer: Completer) -> None:
        self.completer, self.method = completer, completer.method

    async def log_ratios(self, history: ActionHistory, wanted: Mapping[str, int]) -> dict[str, list[float]]:
        if not wanted:
            return {}
        counts = range(min(wanted.values()), len(history.observations) + 1)
        after = await gather_or_cancel(
            *(self._after(history, n, [g for g in wanted if wanted[g] <= n]) for n in counts)
        )
        return {goal: np.diff([each[goal] for each in after if goal in each]).tolist() for goal in wanted}

    async def propose(self, history: ActionHistory, known: list[str]) -> list[str]:
        # Some samples repeat each other, or a known goal.
        return as_goals(
            await self.completer.sample(history.agent, prompt(*history[1:]), PROPOSALS * 3 // 2, MAX_GOAL_TOKENS)
        )

    async def _after(self, history: ActionHistory, count: int, goals: list[str]) -> dict[str, float]:
        """log P(goal), after so many observations."""
        pasts, endings = (
            [history.observations[:count]] if count else _NEUTRAL_HISTORIES,
            [ending(goal) for goal in goals],
        )
        scores = await gather_or_cancel(
            *(self.completer.score(history.agent, prompt(history.context, p), endings) for p in pasts)
        )
        return dict(zip(goals, np.mean(scores, 0).tolist()))
