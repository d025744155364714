"""What lies around the daemon: the event loop, the log, and systemd."""

import logging
import os
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import anyio
import structlog
from anyio.abc import TaskGroup


class _Logger(structlog.PrintLogger):
    def info(self, message: str) -> None:
        with suppress(OSError):  # the log may be on the disk that is full
            self.msg(message)

    warning = error = info


def configure_logging() -> None:
    renderer = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    structlog.configure(
        [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), renderer],
        logger_factory=lambda: _Logger(sys.stderr),
    )
    # These log topics, URLs and payloads, which are people's movements. The daemon reports what matters itself.
    for name in ("aiohttp", "mqtt", "nats"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    logging.getLogger("asyncio").setLevel(logging.ERROR)  # it warns whenever a server ends a TLS stream


def run(main: Callable[[], Awaitable[None]]) -> None:
    anyio.run(main, backend_options={"use_uvloop": True})


@asynccontextmanager
async def background() -> AsyncIterator[TaskGroup]:
    """A task group whose tasks are cancelled when the block ends."""
    async with anyio.create_task_group() as tasks:
        yield tasks
        tasks.cancel_scope.cancel()


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, suppress(OSError):
            systemd.sendto(state.encode(), socket.MSG_DONTWAIT, f"\0{address[1:]}" if address[0] == "@" else address)


async def feed_watchdog() -> None:
    """Tells systemd that the event loop is alive, so that a daemon that is stuck is restarted."""
    while microseconds := int(os.environ.get("WATCHDOG_USEC", 0)):
        notify("WATCHDOG=1")
        await anyio.sleep(microseconds / 3e6)
