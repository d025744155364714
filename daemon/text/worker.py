"""Goals from text, worked out beside the pipeline and never in its way."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, repeat
from typing import TypeVar

import anyio
import structlog

from tomd.clients.errors import fault, first_error
from tomd.daemon.monitoring.metrics import Metrics
from tomd.daemon.storage.repository import AgentRepository
from tomd.daemon.storage.store import Unwritable
from tomd.inference.autotom.backends import open_likelihood_model
from tomd.inference.autotom.likelihood import LikelihoodModel
from tomd.inference.autotom.online_discovery import reconsider
from tomd.inference.autotom.particle_filter import advance
from tomd.inference.autotom.questions.scorers import LlmScorer, scorer_for
from tomd.inference.llm.errors import LlmError
from tomd.inference.llm.settings import LlmSettings
from tomd.inference.tracking.agent import Agent

Result = TypeVar("Result")

log = structlog.get_logger()


class TextWorker:
    """Owns the language model. It runs the goal filter for each agent that has text waiting, and lends the model to
    questions."""

    def __init__(self, settings: LlmSettings, repository: AgentRepository, metrics: Metrics) -> None:
        self._settings, self._repository, self._metrics = settings, repository, metrics
        self._busy, self._waiting, self._scope = set[str](), asyncio.Queue[str](), anyio.CancelScope()
        self._scorer: asyncio.Future[LlmScorer] = asyncio.get_running_loop().create_future()
        self._consulting = set[anyio.CancelScope]()

    def submit(self, agents: Iterable[Agent]) -> None:
        """Queues those of the agents that have text to weigh."""
        for agent in agents:
            if agent.episode and agent.name not in self._busy and agent.episode.is_due:
                self._busy.add(agent.name)
                self._waiting.put_nowait(agent.name)

    def restart(self) -> None:
        """Drops the back end with all its caches, which hold what agents did and said."""
        for scope in (self._scope, *self._consulting):
            scope.cancel()

    async def consult(self, work: Callable[[LlmScorer], Awaitable[Result]]) -> Result | None:
        """Runs the work with the language model, once that is ready. None if the model is restarted meanwhile."""
        self._consulting.add(scope := anyio.CancelScope())
        try:
            with scope:
                return await work(await asyncio.shield(self._scorer))
            return None
        finally:
            self._consulting.remove(scope)

    async def run(self, on_weighed: Callable[[str], None]) -> None:
        """Serves until cancelled, and calls `on_weighed` after each step. A server that is not up yet is waited for."""
        for delay in _delays():
            self._scope, self._busy, self._waiting = anyio.CancelScope(), set(), asyncio.Queue()
            self.submit(self._repository.agents.values())
            try:
                with self._scope:
                    await self._serve(on_weighed)
            except* LlmError as errors:
                self._metrics.failed("llm_errors", "llm failed", first_error(errors))
                await anyio.sleep(delay)

    async def _serve(self, on_weighed: Callable[[str], None]) -> None:
        async with open_likelihood_model(self._settings) as reasoner, anyio.create_task_group() as tasks:
            log.info("llm ready", model=self._settings.model, method=reasoner.method)
            self._scorer.set_result(scorer_for(reasoner))
            try:
                while True:
                    tasks.start_soon(self._follow, await self._waiting.get(), reasoner, on_weighed)
            finally:
                self._scorer = self._scorer.get_loop().create_future()

    async def _follow(self, name: str, reasoner: LikelihoodModel, on_weighed: Callable[[str], None]) -> None:
        """Runs one agent's filter until nothing is waiting. What comes during one step is the next step's work."""
        repository, delays = self._repository, _delays()
        discover = partial(reconsider, name, self._scorer.result()) if self._settings.discovery else None
        while repository.is_shown(name) and (episode := repository.agent(name).episode) and episode.is_due:
            try:
                await advance(episode, name, reasoner, discover)
            except LlmError as error:
                self._metrics.failed("llm_errors", "llm failed", error)
                await anyio.sleep(next(delays))
                continue
            except Exception as error:
                self._metrics.failed("engine_errors", "action set aside", fault(error))
                if not episode.pending:
                    break
                del episode.observations[episode.weighed]
            delays = _delays()
            if repository.is_shown(name):
                with suppress(Unwritable):
                    repository.save([name])  # answers cost time or money, and cannot be replayed from the log
                    await repository.store.flush()
                on_weighed(name)
        self._busy.discard(name)


def _delays() -> Iterator[float]:
    return chain([0.5, 1, 2, 4, 8], repeat(15))
