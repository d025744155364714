"""Caches and counts the calls to a language model that one question makes."""

import asyncio
import math
import secrets
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tomd.clients.errors import TomdError
from tomd.clients.questions import Cost
from tomd.inference.arrays import Array
from tomd.inference.autotom.questions.chat_scorer import ChatRequest, choice_request, form_request, text_request
from tomd.inference.autotom.questions.scorers import LlmScorer
from tomd.inference.autotom.questions.templates import Field, PromptInput, PromptTemplate
from tomd.inference.llm.completer import Lines
from tomd.inference.llm.usage import USAGE, Usage
from tomd.inference.tracking.episode_state import one_line

BYTES_A_TOKEN = 3.5
TOKENS_A_NUMBER, TOKENS_A_TEXT = 4, 20  # of a reply
TOKENS_A_CALL = 60  # for the schema and the chat's frame


class OverBudget(TomdError):
    """A call would take the question past its limit of tokens."""


class CallCache:
    """A wrapper around a scorer that makes each distinct call once, and adds up what the calls cost.

    `spent` estimates the tokens that the calls would take on a hosted model, whatever the back end is. So a question
    gets the same search everywhere. A call that would take `spent` past `budget` raises OverBudget.
    """

    def __init__(self, scorer: LlmScorer, caller: str = "", budget: float = math.inf) -> None:
        self.cost, self._scorer, self._caller = Cost(), scorer, caller or secrets.token_hex(8)
        self.spent, self.budget = 0.0, budget
        self._asked: dict[tuple[object, ...], tuple[asyncio.Task[Any], int]] = {}

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Records in `cost` what the block spends, and cancels the calls that are still running when it ends."""
        began, token = time.monotonic(), USAGE.set(usage := Usage())
        try:
            yield
        finally:
            USAGE.reset(token)
            self.cost.tokens, self.cost.calls = usage.tokens, usage.calls
            self.cost.seconds = round(time.monotonic() - began, 3)
            for call, _ in self._asked.values():
                call.cancel()

    async def choose(self, template: PromptTemplate, context: Lines, items: Sequence[PromptInput]) -> list[Array]:
        def call(new: list[PromptInput]) -> Coroutine[Any, Any, Any]:
            self._spend(choice_request(template, context, new), TOKENS_A_NUMBER * sum(len(i.options) for i in new))
            return self._scorer.choose(self._caller, template, context, new)

        return [np.array(row) for row in await self._rows((template, context), items, call)]

    async def write(
        self, template: PromptTemplate, context: Lines, items: Sequence[PromptInput], count: int = 1
    ) -> list[list[str]]:
        def call(new: list[PromptInput]) -> Coroutine[Any, Any, Any]:
            self._spend(text_request(template, context, new, count), TOKENS_A_TEXT * count * len(new))
            return self._scorer.write(self._caller, template, context, new, count)

        return [_distinct(row) for row in await self._rows((template, context, count), items, call)]

    async def fill(self, fields: Sequence[Field]) -> list[str]:
        self._spend(form_request(fields), TOKENS_A_TEXT * len(fields) // 2)
        self._asked[tuple(fields)] = (call := self._start(self._scorer.fill(self._caller, fields))), 0
        return [one_line(value) for value in await call]

    async def _rows(
        self,
        key: tuple[object, ...],
        items: Sequence[PromptInput],
        call: Callable[[list[PromptInput]], Coroutine[Any, Any, Any]],
    ) -> list[Any]:
        """The result for each item. Those that have not been asked yet share one call."""
        if new := [item for item in dict.fromkeys(items) if (*key, item) not in self._asked]:
            running = self._start(call(new))
            self._asked |= {(*key, item): (running, row) for row, item in enumerate(new)}
        return [(await asyncio.shield(task))[row] for task, row in (self._asked[*key, item] for item in items)]

    def _spend(self, request: ChatRequest, reply_tokens: int) -> None:
        spent = self.spent + len(str(request).encode()) / BYTES_A_TOKEN + reply_tokens + TOKENS_A_CALL
        if spent > self.budget:
            raise OverBudget(f"the question would take over {self.budget:,} tokens; ask about fewer people or choices")
        self.spent = spent

    def _start(self, call: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """A call is one deeper than the deepest that had been answered when it was made."""
        running, depth = asyncio.create_task(call), self.cost.depth + 1

        def note(done: asyncio.Task[Any]) -> None:
            if done.cancelled() or not done.exception():
                self.cost.depth = max(self.cost.depth, depth)

        running.add_done_callback(note)
        return running


def _distinct(texts: list[str]) -> list[str]:
    tidy = (one_line(text).rstrip(".") for text in texts)
    return list({text.casefold(): text for text in tidy if text and text.isprintable()}.values())
