"""Runs the jobs of a local model, so that as many as fit share each forward pass."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import anyio
import torch
from torch import Tensor

from tomd.inference.llm.decoding import Job
from tomd.inference.llm.errors import LlmError, UnsupportedCall
from tomd.inference.llm.fair_queue import FairQueue, resolve
from tomd.inference.llm.prefix_tree import PrefixNode, PrefixTree, with_ancestors
from tomd.inference.llm.usage import USAGE, Usage, record_usage

NEW_TOKENS, ALL_TOKENS = 256, 2_048  # in a pass; a larger one is no faster, and keeps every job in it waiting
GATHER = 0.001  # seconds in which callers that have just been answered may ask again, and so join the next pass


@dataclass(eq=False)
class _Running:
    """A job that has begun. It has either the `nodes` that it is waiting for, or an `outcome`."""

    job: Job[Any]
    usage: Usage | None
    answer: asyncio.Future[Any]
    nodes: list[PrefixNode] = field(default_factory=list)
    outcome: object = None

    def advance(self, logits: Tensor | None) -> None:
        try:
            self.nodes = next(self.job) if logits is None else self.job.send(logits)
        except StopIteration as done:
            self.outcome = done.value
        except Exception as error:
            self.fail(error)

    def fail(self, error: Exception) -> None:
        failure = UnsupportedCall(f"the model failed with {type(error).__name__}")
        self.outcome = error if isinstance(error, LlmError) else failure


class JobRunner:
    """Continuous batching: a job joins the next pass that has room, and stays until it is done.

    The agents take turns to begin a job.
    """

    def __init__(self, tree: PrefixTree) -> None:
        self._tree, self._queue = tree, FairQueue[tuple[Job[Any], Usage | None], Any]()

    def submit(self, agent: str, job: Job[Any]) -> asyncio.Future[Any]:
        return self._queue.ask(agent, (job, USAGE.get()))

    async def run(self) -> None:
        """Serves until cancelled.

        All passes run in one thread. Each thread that calls torch gets workers of its own, and all of those slow down
        once they outnumber the cores.
        """
        running, thread = list[_Running](), ThreadPoolExecutor(1)
        while True:
            if not running:
                await self._queue.wait()
            await anyio.sleep(GATHER)
            if running := self._fill(running):
                await asyncio.wrap_future(thread.submit(self._pass, running))
                running = [each for each in running if not _is_settled(each)]
                self._tree.trim()

    def _fill(self, running: list[_Running]) -> list[_Running]:
        """The jobs of the next pass, which counts as one call. Each is charged the tokens that it adds."""
        batch, nodes, new, total = list[_Running](), set[PrefixNode](), 0, 0
        while running or (new < NEW_TOKENS and total < ALL_TOKENS and (running := self._begin_next())):
            added = with_ancestors((each := running.pop(0)).nodes).keys() - nodes
            unread = sum(len(node.tokens) for node in added if not node.slots)
            record_usage(each.usage, unread, calls=not batch)
            new += unread if each.nodes else NEW_TOKENS  # a job with no nodes makes passes of its own, so it goes alone
            total += sum(len(node.tokens) for node in added)
            nodes |= added
            batch.append(each)
        return batch

    def _begin_next(self) -> list[_Running]:
        """The next job that needs the model, if there is one."""
        while turn := self._queue.next_now():
            (each := _Running(*turn[0], turn[1])).advance(None)
            if not _is_settled(each):
                return [each]
        return []

    def _pass(self, batch: list[_Running]) -> None:
        try:
            nodes = [node for each in batch for node in each.nodes]
            logits = self._tree.read(nodes) if nodes else torch.empty(0)
        except Exception as error:
            if len(batch) == 1:
                batch[0].fail(error)
            else:
                for each in batch:  # so that one agent's text fails nobody else's
                    self._pass([each])
        else:
            for each, own in zip(batch, logits.split([len(each.nodes) for each in batch])):
                each.advance(own)


def _is_settled(each: _Running) -> bool:
    """Answers the job's caller if it has ended. Returns whether nobody is waiting for it any more."""
    if each.outcome is not None:
        resolve(each.answer, each.outcome)
    return each.answer.done()
