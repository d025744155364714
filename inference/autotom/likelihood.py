"""The interface between the goal filter and a language model."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from itertools import compress
from typing import NamedTuple, Protocol

from tomd.clients.messages import MAX_NAME
from tomd.inference.tracking.episode_state import one_line

PROPOSALS = 8
JUDGEMENTS = (
    "answer-token probabilities",
    "stated probabilities",
)  # the methods that ask a large model for its opinion


class ActionHistory(NamedTuple):
    """What an agent has been seen to do and say, oldest first, and the context in which it happened."""

    agent: str  # only for fair scheduling: no prompt names the agent
    context: str
    observations: list[str]
    # By the observations so far: short forms that may stand for the goals which cheaper evidence has put behind.
    abbreviations: Mapping[tuple[str, ...], Mapping[str, str]] = {}


class LikelihoodModel(Protocol):
    """A source of the two things that the goal filter needs: likelihood ratios, and proposals of new goals."""

    @property
    def method(self) -> str:
        """How the likelihoods are found, in a few words."""

    async def log_ratios(self, history: ActionHistory, wanted: Mapping[str, int]) -> dict[str, list[float]]:
        """For each goal, log P(observation | goal, past) / P(observation | past) of a run of observations.

        `wanted` maps each goal to the index of the first observation to score. The run goes on to the last one.
        """

    async def propose(self, history: ActionHistory, known: list[str]) -> list[str]:
        """Proposes goals that might explain the history. `known` lists those that the filter already has."""


async def ratios_of_kept(
    log_ratios: Callable[[ActionHistory, Mapping[str, int]], Awaitable[dict[str, list[float]]]],
    history: ActionHistory,
    wanted: Mapping[str, int],
    kept: Sequence[bool],
) -> dict[str, list[float]]:
    """What `log_ratios` gives when it is shown only the `kept` observations. Each of the others gets 0."""
    asked = {goal: sum(kept[:first]) for goal, first in wanted.items() if any(kept[first:])}
    shown = history._replace(observations=list(compress(history.observations, kept)))
    ratios = await log_ratios(shown, asked) if asked else {}
    scores = {goal: iter(ratios.get(goal, ())) for goal in wanted}
    return {goal: [next(scores[goal]) if each else 0.0 for each in kept[first:]] for goal, first in wanted.items()}


def as_goals(proposals: Iterable[str]) -> list[str]:
    """Tidies a model's proposals, and drops those that are empty, too long or unprintable."""
    goals = (one_line(proposal).rstrip(".") for proposal in proposals)
    return [goal for goal in goals if 0 < len(goal) <= MAX_NAME and goal.isprintable()]
