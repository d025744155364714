"""Likelihoods from the probabilities of tokens. This works with models far too small to give a judgement.

By Bayes' rule, an action's likelihood ratio is also the factor by which it raises the probability of the goal:

    P(action | goal, past) / P(action | past) = P(goal | past, action) / P(goal | past)

The right side is what is scored. Whatever a goal's wording does to its probability, it does above and below the line,
and so it cancels. All goals also share one prefix. Before the first action, the past is a few that say nothing.
"""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from tomd.inference.autotom.likelihood import PROPOSALS, Scene, as_goals, one_line, together

Lines = tuple[str, ...]

TRUST = 0.8  # language models are surer than they are right
MAX_GOAL_TOKENS = 14
FRAMED = [{"role": "user", "content": "@@@"}]

_EXAMPLES = """\
A person is in a garden.
- walk to the shed
- pick up watering can
- fill can at tap
- pour water on roses
So they want to water the flowers.

A person is in an office.
- opens the document
- says "Is the printer working again?"
So they want to print a report.

A person is in a garage.
- find pump
- take off wheel
- patch the tube
So they want to fix a flat tyre.

A person is in town.
- says "I have to send this parcel."
So they want to go to the post office.

A person is in a hallway.
- puts on running shoes
- grabs keys
- opens front door
So they want to go for a run.

"""
_SAYING_NOTHING: list[list[str]] = [[], ["looks around"], ["picks something up"], ['says "Hm."']]


class Control(str):
    """A line of the model's own chat template, in which control tokens are meant."""


PLAIN_FRAME = "User: ", "\nAssistant:\n"


def split_frame(rendered: str) -> tuple[str, str]:
    """What comes before and after the user's turn, given the template's rendering of FRAMED."""
    opening, _, closing = rendered.partition(FRAMED[0]["content"])
    return (Control(opening), Control(closing)) if opening and closing else PLAIN_FRAME


class Completer(Protocol):
    """A model that continues text. Prompts come as lines, which are where they may differ."""

    method: str

    async def frame(self) -> tuple[str, str]:
        """The lines that go before and after a user's turn."""

    async def score(self, agent: str, prompt: Lines, endings: list[str]) -> list[float]:
        """The log-probability of each ending."""

    async def sample(self, agent: str, prompt: Lines, count: int, max_tokens: int) -> list[str]:
        """Endings, each up to the end of its line. One alone is the likeliest."""


def prompt(context: str, observations: list[str]) -> Lines:
    return (
        _EXAMPLES,
        f"{context or 'A person is seen.'}\n",
        *(f"- {each}\n" for each in observations),
        "So they want to",
    )


def ending(goal: str) -> str:
    goal = one_line(goal).rstrip(".")
    return f" {goal[:1].lower()}{goal[1:]}.\n"


class TokenLikelihood:
    def __init__(self, completer: Completer) -> None:
        self.completer, self.method = completer, completer.method

    async def weigh(self, scene: Scene, wanted: Mapping[str, int]) -> dict[str, list[float]]:
        if not wanted:
            return {}
        counts = range(min(wanted.values()), len(scene.observations) + 1)
        after = await together(*(self._after(scene, n, [g for g in wanted if wanted[g] <= n]) for n in counts))
        return {goal: (TRUST * np.diff([each[goal] for each in after if goal in each])).tolist() for goal in wanted}

    async def propose(self, scene: Scene, known: list[str]) -> list[str]:
        # Some samples repeat each other, or a known goal.
        return as_goals(
            await self.completer.sample(scene.agent, prompt(*scene[1:]), PROPOSALS * 3 // 2, MAX_GOAL_TOKENS)
        )

    async def _after(self, scene: Scene, count: int, goals: list[str]) -> dict[str, float]:
        """log P(goal), after so many observations."""
        pasts, endings = [scene.observations[:count]] if count else _SAYING_NOTHING, [ending(goal) for goal in goals]
        scores = await together(*(self.completer.score(scene.agent, prompt(scene.context, p), endings) for p in pasts))
        return dict(zip(goals, np.mean(scores, 0).tolist()))
