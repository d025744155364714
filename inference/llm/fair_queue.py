"""A queue in which agents take turns, so that one with much to ask cannot keep the others waiting."""

import asyncio
from collections import OrderedDict, deque
from typing import Any, Generic, TypeVar

Question = TypeVar("Question")
Answer = TypeVar("Answer")


def settle(answer: asyncio.Future[Any], result: object) -> None:
    """Its asker may have given up meanwhile."""
    if answer.done():
        return
    if isinstance(result, Exception):
        answer.set_exception(result)
    else:
        answer.set_result(result)


class FairQueue(Generic[Question, Answer]):
    def __init__(self) -> None:
        self._queues = OrderedDict[str, deque[tuple[Question, asyncio.Future[Answer]]]]()
        self._asked = asyncio.Event()

    def ask(self, agent: str, question: Question) -> asyncio.Future[Answer]:
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._queues.setdefault(agent, deque()).append((question, answer))
        self._asked.set()
        return answer

    async def next(self) -> tuple[Question, asyncio.Future[Answer]]:
        while (turn := self.next_now()) is None:
            self._asked.clear()
            await self._asked.wait()
        return turn

    def next_now(self) -> tuple[Question, asyncio.Future[Answer]] | None:
        """A question whose asker has given up is skipped."""
        while self._queues:
            agent, queue = self._queues.popitem(last=False)
            question, answer = queue.popleft()
            if queue:
                self._queues[agent] = queue
            if not answer.done():
                return question, answer
        return None
