"""Keeps a language model open between calls, from its first use onwards."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Literal, TypeVar

from tomd.clients.errors import TomdError, first_error
from tomd.inference.autotom.backends import Backend, open_backend
from tomd.inference.autotom.refusals import Report
from tomd.inference.llm.progress import Progress
from tomd.inference.llm.settings import LlmSettings

Result = TypeVar("Result")


class BackgroundModel:
    """A back end that is opened at its first use, and runs in a task of its own.

    The model's task groups never enclose the user's code. So no error is wrapped in an exception group, and the model
    can be opened in one task and closed in another, as happens between the cells of a notebook.
    """

    def __init__(self, settings: LlmSettings, key: str | None, report: Report) -> None:
        self._settings, self._key, self._report = settings, key, report
        self._task: asyncio.Task[None] | None = None
        self.progress = Progress()

    @property
    def state(self) -> Literal["idle", "loading", "ready"]:
        if self._task is None or self._task.done():
            return "idle"
        return "ready" if self._opened.done() else "loading"

    async def use(self, work: Callable[[Backend], Awaitable[Result]]) -> Result:
        """Runs `work` on the model. It raises, and does not wait for ever, if the model stops meanwhile."""
        if self._task is None or self._task.done():
            self.progress = Progress()
            self._opened: asyncio.Future[Backend] = asyncio.get_running_loop().create_future()
            self._task = asyncio.create_task(self._run(self._opened))
        task, opened = self._task, self._opened

        async def when_open() -> Result:
            return await work(await asyncio.shield(opened))

        working = asyncio.create_task(when_open())
        try:
            await asyncio.wait([working, task], return_when=asyncio.FIRST_COMPLETED)
            if working.done():
                return working.result()
        finally:
            working.cancel()
        if not task.cancelled() and (error := task.exception()):
            raise first_error(error)
        raise TomdError("the language model was closed during this call")

    def drop(self) -> asyncio.Task[None] | None:
        """Drops the model and its caches, and returns the task that is winding up. The next use opens it again."""
        task, self._task = self._task, None
        if task:
            task.cancel()
        return task

    async def close(self) -> None:
        if task := self.drop():
            await asyncio.wait([task])

    async def _run(self, opened: asyncio.Future[Backend]) -> None:
        try:
            async with open_backend(self._settings, self._key, self._report, self.progress) as backend:
                opened.set_result(backend)
                await asyncio.Event().wait()
        except ModuleNotFoundError as error:
            raise TomdError(
                f"a local model needs {error.name}; install tomd with its extra: pip install '.[llm]'"
            ) from error
