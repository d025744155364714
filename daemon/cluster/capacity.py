"""Bounds the event log, so that slow owners leave their backlog at the MQTT broker.

The stream's `max_bytes` is only a last resort. Each replica of NATS 2.10 decides for itself whether an entry fits, and
after a crash they can disagree. So every writer counts its own bytes, and waits before NATS would have to refuse.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import structlog
from nats.js.api import DiscardPolicy, StreamConfig
from nats.js.errors import APIError

from tomd.daemon.cluster.assignment import PARTITIONS
from tomd.daemon.cluster.jetstream import FAILURES, LOG, LOG_IS_FULL, JetStream

DEFAULT_LIMIT = 256 * 2**20  # bytes
# Parts of the limit:
CROWDED = 0.5  # from here, owners checkpoint early
FULL, RESUME = 0.9, 0.75  # no new batch is taken from the first, until the log is below the second
CEILING, URGENT_CEILING = 0.95, 0.99  # no entry is written past these

OVERHEAD = 64  # bytes that NATS counts for a message beside its data, rounded up
MEASURE_EVERY, STALE, RETRY_LIMIT_AFTER = 0.25, 1.0, 60.0  # seconds

log = structlog.get_logger()


class LogCapacity:
    """The room in the log, from its last measured size and what this process has written since."""

    def __init__(self, jetstream: JetStream) -> None:
        self._jetstream, self._limit, self._used = jetstream, DEFAULT_LIMIT, 0
        self._reserved = self._written = self._counted = 0  # running totals of bytes; `_used` includes `_counted`
        self._clock_offset, self._measured, self._limit_failed = 0.0, -math.inf, -math.inf
        self._reserving = asyncio.Lock()
        self.has_room = asyncio.Event()
        self.has_room.set()

    @property
    def is_full(self) -> bool:
        return not self.has_room.is_set()

    def now(self) -> float:
        """The time by the clock that stamps the log's entries."""
        return time.monotonic() + self._clock_offset

    def needs_checkpoint(self, unsaved: int) -> bool:
        """Whether an owner that has applied so many bytes since its last checkpoint should make one now.

        Owners that have caught up then hold too little between them to keep the log full. They are also spared a
        stream of small checkpoints when it is another owner that is slow.
        """
        return self._used >= CROWDED * self._limit and unsaved >= self._limit / (4 * PARTITIONS)

    @asynccontextmanager
    async def reserve(self, size: int, is_urgent: bool) -> AsyncIterator[None]:
        """Waits for room for an entry of so many bytes, which the block then writes."""
        size, ceiling = size + OVERHEAD, URGENT_CEILING if is_urgent else CEILING
        async with self._reserving:
            if time.monotonic() - self._measured > STALE:
                await self.measure()
            while self._used + self._reserved - self._counted + size > ceiling * self._limit:
                self._jetstream.on_error(LOG_IS_FULL)
                await asyncio.sleep(MEASURE_EVERY)
                await self.measure()
            self._reserved += size
        try:
            yield
        finally:
            self._written += size

    async def measure(self) -> None:
        """Reads the log's size and limit, and gives it a limit if it has none."""
        written = self._written
        info, now = await self._jetstream.describe(LOG)
        self._used, self._counted, self._measured = info.state.bytes, written, time.monotonic()
        self._clock_offset = now - self._measured
        self._limit = max(info.config.max_bytes or 0, 0) or DEFAULT_LIMIT
        if self._used >= FULL * self._limit and not self.is_full:
            self.has_room.clear()
            log.warning(f"{LOG_IS_FULL}; events wait at the broker", bytes=self._used, limit=self._limit)
        elif self._used < RESUME * self._limit and self.is_full:
            self.has_room.set()
            log.info("the event log has room again")
        await self._enforce(info.config)

    async def _enforce(self, config: StreamConfig) -> None:
        wanted = config.evolve(discard=DiscardPolicy.NEW)
        if self._used < CROWDED * self._limit:  # NATS meets a new limit by deleting the oldest entries
            wanted.max_bytes = self._limit
        if wanted != config and time.monotonic() - self._limit_failed > RETRY_LIMIT_AFTER:
            with suppress(*FAILURES):  # the next measurement tries again
                try:
                    await self._jetstream.api.update_stream(wanted)
                except APIError as error:
                    self._limit_failed = time.monotonic()
                    log.warning("NATS refuses a limit for TOMD_LOG", limit=self._limit, detail=error.description)
