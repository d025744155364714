"""Bounds the event log, so that slow owners leave their backlog at the MQTT broker.

NATS refuses new entries at the stream's `max_bytes`. The daemons stop taking events a little before that, so that a
batch is seldom left half stored, and there is still room for `tomd forget`.
"""

import asyncio
import math
import time
from contextlib import suppress

import structlog
from nats.js.api import DiscardPolicy, StreamConfig
from nats.js.errors import APIError

from tomd.daemon.cluster.jetstream import FAILURES, LOG, LOG_IS_FULL, JetStream
from tomd.daemon.cluster.roster import PARTITIONS

DEFAULT_LIMIT = 256 * 2**20  # bytes
FULL, CROWDED = 0.9, 0.5  # parts of the limit
RESUME = 0.75  # the part of the limit below which a full log takes events again
RETRY_LIMIT_AFTER = 60.0  # seconds

log = structlog.get_logger()


class LogCapacity:
    """How full the log was when it was last measured."""

    def __init__(self, jetstream: JetStream) -> None:
        self._jetstream, self._limit, self._used = jetstream, DEFAULT_LIMIT, 0
        self._clock_offset, self._limit_failed = 0.0, -math.inf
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

    async def measure(self) -> None:
        """Reads the log's size and limit, and gives it a limit if it has none."""
        info, now = await self._jetstream.describe(LOG)
        self._clock_offset, self._used = now - time.monotonic(), info.state.bytes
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
