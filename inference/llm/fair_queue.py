"""A round-robin queue, which keeps an agent with many requests from delaying the others."""

import asyncio
from collections import OrderedDict, deque
from typing import Any, Generic, TypeVar

Request = TypeVar("Request")
Result = TypeVar("Result")


def resolve(future: asyncio.Future[Any], result: object) -> None:
    """Sets the future's result or exception, unless its caller has already given up."""
    if future.done():
        return
    if isinstance(result, Exception):
        future.set_exception(result)
    else:
        future.set_result(result)


class FairQueue(Generic[Request, Result]):
    """A queue of requests that serves each agent in turn. Each request comes with a future for its result."""

    def __init__(self) -> None:
        self._queues = OrderedDict[str, deque[tuple[Request, asyncio.Future[Result]]]]()
        self._asked = asyncio.Event()

    def ask(self, agent: str, request: Request) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._queues.setdefault(agent, deque()).append((request, future))
        self._asked.set()
        return future

    async def next(self) -> tuple[Request, asyncio.Future[Result]]:
        while (turn := self.next_now()) is None:
            await self.wait()
        return turn

    async def wait(self) -> None:
        """Waits until something has been asked."""
        while not self._queues:
            self._asked.clear()
            await self._asked.wait()

    def next_now(self) -> tuple[Request, asyncio.Future[Result]] | None:
        """The next request, or None if there is none. A request whose caller has given up is skipped."""
        while self._queues:
            agent, queue = self._queues.popitem(last=False)
            request, future = queue.popleft()
            if queue:
                self._queues[agent] = queue
            if not future.done():
                return request, future
        return None
