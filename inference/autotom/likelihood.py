"""All that the filter asks of a language model."""

import asyncio
from collections.abc import Coroutine, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from tomd.clients.errors import TomdError
from tomd.clients.messages import MAX_NAME

PROPOSALS = 8


class LlmError(TomdError):
    """No usable answer came. Its text never quotes a prompt, a reply or a key, so it is safe to log."""


@dataclass
class Usage:
    tokens: int = 0
    calls: int = 0


USAGE = ContextVar[Usage | None](
    "bill", default=None
)  # what is asked in this context, and not remembered, is added to it


def charge(bill: Usage | None, tokens: int, calls: int = 1) -> None:
    if bill:
        bill.tokens, bill.calls = bill.tokens + tokens, bill.calls + calls


class Scene(NamedTuple):
    agent: str  # only for taking turns: no prompt names the agent
    context: str
    observations: list[str]


class LikelihoodModel(Protocol):
    method: str

    async def weigh(self, scene: Scene, wanted: Mapping[str, int]) -> dict[str, list[float]]:
        """For each goal, log P(observation | goal) / P(observation), from the observation that `wanted` gives on.
        Both probabilities are given the observations before."""

    async def propose(self, scene: Scene, known: list[str]) -> list[str]:
        """Goals that might explain the scene."""


async def together(*calls: Coroutine[Any, Any, Any]) -> list[Any]:
    """Runs the calls at once. The first to fail cancels the rest."""
    tasks = [asyncio.create_task(call) for call in calls]
    try:
        return list(await asyncio.gather(*tasks))
    finally:
        for task in tasks:
            task.cancel()


def one_line(text: str | None) -> str:
    """So that no text can pass for another part of a prompt."""
    return " ".join((text or "").split())


def as_goals(proposals: Iterable[str]) -> list[str]:
    goals = (one_line(proposal).rstrip(".") for proposal in proposals)
    return [goal for goal in goals if 0 < len(goal) <= MAX_NAME and goal.isprintable()]
