"""Measures how far behind the daemon is."""

import time

import anyio
import structlog

from tomd.daemon.mqtt.broker import Broker

EVERY, RETRY_AFTER = 0.5, 30.0  # seconds: between markers, and before one is taken for lost
BEHIND = 2.0  # seconds of lag past which the daemon is not ready

log = structlog.get_logger()


class LagMonitor:
    """Times a marker through the broker's queue and the daemon's, which is the wait that a new event would have."""

    def __init__(self, transport: Broker) -> None:
        self._transport, self._last = transport, 0.0
        self._sent: float | None = None  # of the oldest marker that has not come back

    @property
    def seconds(self) -> float:
        waited = 0 if self._sent is None else time.monotonic() - self._sent
        return max(self._last, waited, self._transport.pushing_back)

    async def run(self) -> None:
        while True:
            self._sent = time.monotonic()
            while self._transport.online and not await self._transport.sync(RETRY_AFTER):
                if self._transport.online:
                    log.warning("far behind, or the broker's access rules do not let tomd read and write tomd/sync")
            self._last, self._sent = time.monotonic() - self._sent, None
            await anyio.sleep(EVERY)
