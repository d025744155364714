"""What the daemon says to the system around it: the log, and systemd's notifications."""

import logging
import os
import socket
import sys
from contextlib import suppress

import anyio
import structlog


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
    for name in ("aiohttp", "amqtt", "gmqtt", "mqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, suppress(OSError):
            systemd.sendto(state.encode(), socket.MSG_DONTWAIT, f"\0{address[1:]}" if address[0] == "@" else address)


async def feed_watchdog() -> None:
    """From the event loop, so that a daemon that is stuck is restarted."""
    while microseconds := int(os.environ.get("WATCHDOG_USEC", 0)):
        notify("WATCHDOG=1")
        await anyio.sleep(microseconds / 3e6)
