"""Likelihoods from token probabilities. These work with models that are far too small to give a judgement.

By Bayes' rule, an action's likelihood ratio is also the factor by which it raises the probability of the goal:

    P(action | goal, past) / P(action | past) = P(goal | past, action) / P(goal | past)

The right side is what is scored. The effect of a goal's wording is in both the numerator and the denominator, so it
cancels, and all goals share one prefix. For the first action, the denominator is averaged over a few neutral histories.
Small models are overconfident, so evidence.py gives these ratios a weight of well under 1.

A goal that cheaper evidence has put behind is scored by its first few words alone. An action's ratio is the rise in the
goal's total since the neutral histories, so a goal that comes to the front later catches up.
"""

from collections.abc import Iterable, Mapping
from itertools import pairwise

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
    return f" {goal[:1].lower()}{goal[1:]}"


def _ending_after(history: ActionHistory, count: int, goal: str) -> str:
    """What is scored of the goal after so many observations."""
    return ending(history.abbreviations.get(tuple(history.observations[:count]), {}).get(goal, goal))


class TokenLikelihood:
    """A likelihood model that scores each goal's text as a continuation of the actions, before and after each one."""

    def __init__(self, completer: Completer) -> None:
        self.completer, self.method = completer, completer.method

    async def log_ratios(self, history: ActionHistory, wanted: Mapping[str, int]) -> dict[str, list[float]]:
        if not wanted:
            return {}
        last = len(history.observations)
        endings = {
            count: {goal: _ending_after(history, count, goal) for goal, first in wanted.items() if first <= count}
            for count in range(max(min(wanted.values()), 1), last + 1)
        }
        every = [each for own in endings.values() for each in own.values()]
        usual, *after = await gather_or_cancel(
            self._log_p(history, _NEUTRAL_HISTORIES, every),
            *(self._log_p(history, [history.observations[:n]], own.values()) for n, own in endings.items()),
        )
        totals = {goal: [0.0] * (first == 0) for goal, first in wanted.items()}
        for own, log_p in zip(endings.values(), after):
            for goal, text in own.items():
                totals[goal].append(log_p[text] - usual[text])
        return {goal: [now - before for before, now in pairwise(own)] for goal, own in totals.items()}

    async def propose(self, history: ActionHistory, known: list[str]) -> list[str]:
        # Some samples repeat each other, or a known goal.
        return as_goals(
            await self.completer.sample(
                history.agent, prompt(history.context, history.observations), PROPOSALS * 3 // 2, MAX_GOAL_TOKENS
            )
        )

    async def _log_p(self, history: ActionHistory, pasts: list[list[str]], endings: Iterable[str]) -> dict[str, float]:
        """The mean log-probability of each ending, after each of these runs of observations."""
        distinct = list(dict.fromkeys(endings))
        scores = await gather_or_cancel(
            *(self.completer.score(history.agent, prompt(history.context, past), distinct) for past in pasts)
        )
        return dict(zip(distinct, np.mean(scores, 0).tolist()))
