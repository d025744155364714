"""`TextTracker`: the blocking form of `AsyncTextTracker`, for scripts and notebooks."""

import weakref
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial, wraps
from os import PathLike
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from anyio.from_thread import start_blocking_portal

from tomd.clients.errors import TomdError
from tomd.inference.llm.settings import LlmSettings
from tomd.inference.text_tracker import AsyncTextTracker

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _blocking(
    method: Callable[Concatenate[AsyncTextTracker, Arguments], Awaitable[Result]],
) -> Callable[Concatenate["TextTracker", Arguments], Result]:
    @wraps(method)
    def call(self: "TextTracker", /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if not self._finalizer.alive:
            raise TomdError("this TextTracker is closed")
        future = self._portal.start_task_soon(partial(method, self._inner, *arguments, **options))
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C, the work would otherwise go on unseen

    return call


class TextTracker:
    """Keeps a posterior over each agent's goals from what it does and says, and answers questions about minds.

    It has the arguments and calls of `AsyncTextTracker`, which it runs in a thread of its own. So it also works where
    an event loop is already running, as in a notebook. The model is opened at once. Use it in `with`, or call `close`.
    """

    def __init__(self, llm: str | PathLike[str] | LlmSettings = "", **options: Any) -> None:
        self._inner = AsyncTextTracker(llm, **options)
        self.tracker, self.set_aside = self._inner.tracker, self._inner.set_aside
        with ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal())
            stack.callback(self._portal.call, self._inner.close)
            self._portal.call(self._inner.open)
            # A tracker that is never closed must still stop its thread before the interpreter exits.
            self._finalizer = weakref.finalize(self, stack.pop_all().close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Releases the language model and the thread."""
        self._finalizer()

    update = _blocking(AsyncTextTracker.update)
    posterior = _blocking(AsyncTextTracker.posterior)
    ask = _blocking(AsyncTextTracker.ask)
    forget = _blocking(AsyncTextTracker.forget)
    save = _blocking(AsyncTextTracker.save)
    restore = _blocking(AsyncTextTracker.restore)
