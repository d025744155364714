"""The interface between the goal filter and a language model."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

from tomd.clients.messages import MAX_NAME
from tomd.inference.tracking.episode_state import one_line

PROPOSALS = 8


class ActionHistory(NamedTuple):
    """What an agent has been seen to do and say, oldest first, and the context in which it happened."""

    agent: str  # only for fair scheduling: no prompt names the agent
    context: str
    observations: list[str]


class LikelihoodModel(Protocol):
    """A source of the two things that the goal filter needs: likelihood ratios, and proposals of new goals."""

    method: str

    async def log_ratios(self, history: ActionHistory, wanted: Mapping[str, int]) -> dict[str, list[float]]:
        """For each goal, log P(observation | goal, past) / P(observation | past) of a run of observations.

        `wanted` maps each goal to the index of the first observation to score. The run goes on to the last one.
        """

    async def propose(self, history: ActionHistory, known: list[str]) -> list[str]:
        """Proposes goals that might explain the history. `known` lists those that the filter already has."""


def as_goals(proposals: Iterable[str]) -> list[str]:
    """Tidies a model's proposals, and drops those that are empty, too long or unprintable."""
    goals = (one_line(proposal).rstrip(".") for proposal in proposals)
    return [goal for goal in goals if 0 < len(goal) <= MAX_NAME and goal.isprintable()]
