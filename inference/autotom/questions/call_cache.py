"""Caches and counts the calls to a language model that one question makes."""

import asyncio
import secrets
import time
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tomd.clients.questions import Cost
from tomd.inference.arrays import Array
from tomd.inference.autotom.questions.scorers import LlmScorer, PromptInput, PromptTemplate
from tomd.inference.llm.completer import Lines
from tomd.inference.llm.usage import USAGE, Usage
from tomd.inference.tracking.episode_state import one_line


class CallCache:
    """A wrapper around a scorer that makes each distinct call once, and adds up what the calls cost."""

    def __init__(self, scorer: LlmScorer, caller: str = "") -> None:
        self.cost, self._scorer, self._caller = Cost(), scorer, caller or secrets.token_hex(8)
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
        if new := [item for item in dict.fromkeys(items) if (template, context, item) not in self._asked]:
            call = self._start(self._scorer.choose(self._caller, template, context, new))
            self._asked |= {(template, context, item): (call, row) for row, item in enumerate(new)}
        return [np.array((await call)[row]) for call, row in (self._asked[template, context, item] for item in items)]

    async def write(self, template: PromptTemplate, context: Lines, item: PromptInput, count: int) -> list[str]:
        if (key := (template, context, item, count)) not in self._asked:
            self._asked[key] = self._start(self._scorer.write(self._caller, template, context, item, count)), 0
        proposals = (one_line(proposal).rstrip(".") for proposal in await self._asked[key][0])
        return list(
            {proposal.casefold(): proposal for proposal in proposals if proposal and proposal.isprintable()}.values()
        )

    def _start(self, call: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """A call is one deeper than the deepest that had been answered when it was made."""
        running, depth = asyncio.create_task(call), self.cost.depth + 1

        def note(done: asyncio.Task[Any]) -> None:
            if done.cancelled() or not done.exception():
                self.cost.depth = max(self.cost.depth, depth)

        running.add_done_callback(note)
        return running
