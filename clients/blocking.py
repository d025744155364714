"""`Sensor`, `Robot` and `Asker` for programs without asyncio. Each runs its connection in a thread of its own."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

import anyio
from anyio.from_thread import start_blocking_portal

from tomd import clients
from tomd.clients.address import LOCAL, Address
from tomd.clients.connection import Connection
from tomd.clients.messages import Posterior

Arguments = ParamSpec("Arguments")
Inner = TypeVar("Inner", bound=Connection)


class _Blocking(Generic[Inner]):
    def __init__(self, inner: Inner) -> None:
        self._inner = inner

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # Windows' default loop cannot watch a socket as aiomqtt needs.
            options = {"loop_factory": asyncio.SelectorEventLoop}
            self._portal = stack.enter_context(start_blocking_portal(backend_options=options))
            stack.enter_context(self._portal.wrap_async_context_manager(self._inner))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)


def _blocking(
    method: Callable[Concatenate[clients.Sensor, Arguments], Awaitable[None]],
) -> Callable[Concatenate["Sensor", Arguments], None]:
    def call(self: "Sensor", /, *arguments: Arguments.args, **options: Arguments.kwargs) -> None:
        self._portal.call(partial(method, self._inner, *arguments, **options))

    return call


class Sensor(_Blocking[clients.Sensor]):
    """A client that sends events. It is `tomd.clients.Sensor` with calls that block."""

    def __init__(self, broker: str | Address = LOCAL) -> None:
        super().__init__(clients.Sensor(broker))

    fix = _blocking(clients.Sensor.fix)
    point = _blocking(clients.Sensor.point)
    frame = _blocking(clients.Sensor.frame)
    visit = _blocking(clients.Sensor.visit)
    act = _blocking(clients.Sensor.act)
    say = _blocking(clients.Sensor.say)
    send = _blocking(clients.Sensor.send)


class Asker(_Blocking[clients.Asker]):
    """A client that puts questions. It is `tomd.clients.Asker` with calls that block."""

    def __init__(self, broker: str | Address = LOCAL) -> None:
        super().__init__(clients.Asker(broker))

    def ask(self, question: clients.Question, timeout: float = 600) -> clients.Answer:
        return self._portal.call(self._inner.ask, question, timeout)


class Robot(_Blocking[clients.Robot]):
    """A client that receives posteriors. It is `tomd.clients.Robot` with calls that block."""

    def __init__(self, broker: str | Address = LOCAL, agent: str | None = None, *, expired: bool = False) -> None:
        super().__init__(clients.Robot(broker, agent, expired=expired))

    def __iter__(self) -> Iterator[Posterior]:
        return iter(self.next, None)

    def next(self, timeout: float | None = None) -> Posterior | None:
        """Waits for the next posterior. Returns None if `timeout` seconds pass first."""
        return self._portal.call(self._next, timeout)

    def current(self) -> dict[str, Posterior]:
        return self._portal.call(self._inner.current)

    async def _next(self, timeout: float | None) -> Posterior | None:
        with anyio.move_on_after(timeout):
            return await anext(aiter(self._inner))
        return None
