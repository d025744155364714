"""One question's use of the language model: nothing is asked twice, and what is asked is counted."""

import asyncio
import secrets
import time
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tomd.clients.questions import Cost
from tomd.inference.arrays import Array
from tomd.inference.autotom.likelihood import USAGE, Usage, one_line
from tomd.inference.autotom.scorers import Case, LlmScorer, Task
from tomd.inference.autotom.token_likelihood import Lines


class CallCache:
    def __init__(self, scorer: LlmScorer, asker: str = "") -> None:
        self.cost, self._scorer, self._asker = Cost(), scorer, asker or secrets.token_hex(8)
        self._asked: dict[tuple[object, ...], tuple[asyncio.Task[Any], int]] = {}

    @contextmanager
    def counting(self) -> Iterator[None]:
        began, billing = time.monotonic(), USAGE.set(bill := Usage())
        try:
            yield
        finally:
            USAGE.reset(billing)
            self.cost.tokens, self.cost.calls = bill.tokens, bill.calls
            self.cost.seconds = round(time.monotonic() - began, 3)
            for task, _ in self._asked.values():
                task.cancel()

    async def choose(self, task: Task, context: Lines, cases: Sequence[Case]) -> list[Array]:
        if new := [case for case in dict.fromkeys(cases) if (task, context, case) not in self._asked]:
            call = self._start(self._scorer.choose(self._asker, task, context, new))
            self._asked |= {(task, context, case): (call, row) for row, case in enumerate(new)}
        return [np.array((await call)[row]) for call, row in (self._asked[task, context, case] for case in cases)]

    async def write(self, task: Task, context: Lines, case: Case, count: int) -> list[str]:
        if (key := (task, context, case, count)) not in self._asked:
            self._asked[key] = self._start(self._scorer.write(self._asker, task, context, case, count)), 0
        ideas = (one_line(idea).rstrip(".") for idea in await self._asked[key][0])
        return list({idea.casefold(): idea for idea in ideas if idea and idea.isprintable()}.values())

    def _start(self, call: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """A call is one deeper than the deepest that had been answered when it was made."""
        task, depth = asyncio.create_task(call), self.cost.depth + 1

        def note(done: asyncio.Task[Any]) -> None:
            if done.cancelled() or not done.exception():
                self.cost.depth = max(self.cost.depth, depth)

        task.add_done_callback(note)
        return task
