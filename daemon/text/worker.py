"""Goals from text, worked out beside the pipeline and never in its way."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, repeat
from typing import Literal, TypeVar

import anyio
import anyio.to_thread
import structlog
from msgspec import Struct

from tomd.clients.errors import TomdError, Unavailable, fault, first_error
from tomd.daemon.monitoring.metrics import Metrics
from tomd.daemon.storage.repository import AgentRepository
from tomd.daemon.storage.store import Unwritable
from tomd.inference.autotom.backends import Backend, open_backend
from tomd.inference.autotom.goal_filter import GoalFilter
from tomd.inference.autotom.questions.scorers import LlmScorer
from tomd.inference.background_model import BackgroundModel
from tomd.inference.llm.errors import LlmError, LlmState, UnsupportedCall
from tomd.inference.llm.settings import LlmSettings
from tomd.inference.tracking.agent import Agent

LOADING_PATIENCE = 10.0  # seconds that a question waits for a model that is loading
RELOAD_SLOWER = 20  # than a server is tried again, since loading a local model is heavy work

Result = TypeVar("Result")

log = structlog.get_logger()


class QuestionModelStatus(Struct):
    """How the separate model for questions is doing. It is `idle` until the first question."""

    model: str
    state: Literal["idle", "loading", "ready"]
    stage: str  # of loading: starting, downloading or loading
    share: float  # of that stage which is done


class LlmStatus(Struct):
    """How the language model is doing. Nothing here quotes an event, a reply or a key."""

    state: LlmState
    cause: str  # empty when it is ready
    model: str
    method: str | None  # until the model has been opened
    pending: int  # actions that wait to be scored
    set_aside: int  # texts that the model has refused
    questions: QuestionModelStatus | None = None  # unless `model` answers them too


class TextWorker:
    """Owns the language model. It runs the goal filter for each agent that has text waiting, and lends the model to
    questions."""

    def __init__(
        self, settings: LlmSettings, repository: AgentRepository, metrics: Metrics, rename: Callable[[str], str] = str
    ) -> None:
        """`rename` gives the name under which an agent of the examples is followed."""
        self._rename = rename
        self._settings, self._repository, self._metrics = settings, repository, metrics
        self._busy, self._waiting, self._scope = set[str](), asyncio.Queue[str](), anyio.CancelScope()
        self._backend: Backend | None = None
        self._error: LlmError | None = None  # why the model is not ready, once it has been tried
        self._tried, self._failed, self._consulting = asyncio.Event(), asyncio.Event(), set[anyio.CancelScope]()
        self.question_model_name, own = settings.question_model or settings.model, settings.for_questions()
        self._question_model = own and BackgroundModel(own, None, self._report)
        metrics.add_gauge("llm_ready", "1 while the LLM is ready", lambda: self._state()[0] == "ready")
        metrics.add_gauge("llm_pending", "Actions that wait for the LLM", self._pending)

    def status(self) -> LlmStatus:
        method, set_aside = self._backend.method if self._backend else None, self._metrics.totals["texts_set_aside"]
        status = LlmStatus(*self._state(), self._settings.model, method, self._pending(), set_aside)
        if own := self._question_model:
            status.questions = QuestionModelStatus(
                self.question_model_name, own.state, own.progress.stage, own.progress.share
            )
        return status

    def submit(self, agents: Iterable[Agent]) -> None:
        """Queues those of the agents that have text to weigh."""
        for agent in agents:
            if agent.episode and agent.name not in self._busy and agent.episode.is_due:
                self._busy.add(agent.name)
                self._waiting.put_nowait(agent.name)

    def restart(self) -> None:
        """Drops the back end with all its caches, which hold what agents did and said."""
        self._scope.cancel()
        self._drop_backend()
        if self._question_model:
            self._question_model.drop()

    async def consult(self, work: Callable[[LlmScorer], Awaitable[Result]]) -> Result | None:
        """Runs the work with the language model, or raises if that is not ready. None if it is restarted meanwhile."""
        self._consulting.add(scope := anyio.CancelScope())
        try:
            with scope:
                if self._question_model:
                    return await self._question_model.use(lambda backend: backend.consult(work))
                if not self._error:
                    with anyio.move_on_after(LOADING_PATIENCE):
                        await self._tried.wait()
                if self._error or not self._backend:
                    raise Unavailable(f"the LLM is not ready: {self._state()[1]}")
                return await self._backend.consult(work)
            return None
        except LlmError as error:
            if not (isinstance(error, UnsupportedCall) or self._question_model):  # or it concerns questions alone
                self._fail(error)
            raise
        finally:
            self._consulting.remove(scope)

    async def run(self, on_weighed: Callable[[str], None]) -> None:
        """Serves until cancelled, and calls `on_weighed` after each step. A model that fails is opened again."""
        for delay in _delays():
            self._scope, self._busy, self._waiting = anyio.CancelScope(), set(), asyncio.Queue()
            self.submit(self._repository.agents.values())
            try:
                with self._scope:
                    await self._serve(on_weighed)
            except* Exception as errors:
                self._fail(_as_llm_error(first_error(errors)))
                await anyio.sleep(delay if self._settings.url else delay * RELOAD_SLOWER)

    async def _serve(self, on_weighed: Callable[[str], None]) -> None:
        zone, warn = site.zone if (site := self._repository.tracker.site) else None, log.warning
        load = partial(GoalFilter.load, self._settings, zone, self._rename, warn)
        goal_filter = await anyio.to_thread.run_sync(load, abandon_on_cancel=True)
        async with open_backend(self._settings, report=self._report) as backend, anyio.create_task_group() as tasks:
            self._backend = backend
            self._set_ready(backend)
            tasks.start_soon(self._recover, backend)
            try:
                while True:
                    tasks.start_soon(self._follow, await self._waiting.get(), backend, goal_filter, on_weighed)
            finally:
                if self._backend:  # after a restart, new questions are already waiting for the next one
                    self._drop_backend()

    async def _recover(self, backend: Backend) -> None:
        """After each failure, probes the model until it answers. Otherwise an idle daemon would never find out."""
        while await self._failed.wait():
            for delay in _delays():
                await anyio.sleep(delay)
                try:
                    await backend.probe()
                except LlmError as error:
                    self._error = error
                else:
                    self._set_ready(backend)
                    break

    async def _follow(
        self, name: str, backend: Backend, goal_filter: GoalFilter, on_weighed: Callable[[str], None]
    ) -> None:
        """Runs one agent's filter until nothing is waiting. What comes during one step is the next step's work."""
        repository, delays = self._repository, _delays()
        while repository.is_shown(name) and (episode := repository.agent(name).episode) and episode.is_due:
            try:
                await backend.advance(repository.agent(name), goal_filter, self._settings.discovery)
            except LlmError as error:
                self._fail(error)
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

    def _drop_backend(self) -> None:
        for scope in self._consulting:
            scope.cancel()
        self._backend = None
        self._tried.clear()

    def _state(self) -> tuple[LlmState, str]:
        if self._error:
            return self._error.state, str(self._error)
        if self._backend:
            return "ready", ""
        return "loading", "the server is being tried" if self._settings.url else "the model is being fetched or loaded"

    def _pending(self) -> int:
        agents = self._repository.agents
        return sum(episode.pending for name in self._busy if name in agents and (episode := agents[name].episode))

    def _set_ready(self, backend: Backend) -> None:
        log.info("llm ready", model=self._settings.model, method=backend.method)
        self._error = None
        self._failed.clear()
        self._tried.set()

    def _fail(self, error: LlmError) -> None:
        self._metrics.failed("llm_errors", "llm failed", error)
        self._error = error
        self._failed.set()
        self._tried.set()

    def _report(self, kind: str) -> None:
        self._metrics.failed("texts_set_aside", f"{kind} set aside", "the LLM refuses it, and takes other text")


def _as_llm_error(error: BaseException) -> LlmError:
    """An error whose message is safe to show."""
    return (
        error if isinstance(error, LlmError) else LlmError(str(error) if isinstance(error, TomdError) else fault(error))
    )


def _delays() -> Iterator[float]:
    return chain([0.5, 1, 2, 4, 8], repeat(15))
