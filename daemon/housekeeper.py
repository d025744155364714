"""Housekeeping, which keeps memory, the store and the broker no fuller than they need be."""

import math
import time
from collections.abc import Awaitable, Callable
from heapq import nsmallest
from operator import attrgetter

import anyio
import structlog
from anyio.lowlevel import checkpoint
from more_itertools import chunked

from tomd.daemon.monitoring.metrics import Metrics
from tomd.daemon.mqtt.transport import Broker
from tomd.daemon.publisher import Publisher
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.repository import AT_ONCE, AgentRepository
from tomd.daemon.storage.store import Unwritable
from tomd.inference.hivae.features.habits import DAY, HOUR
from tomd.inference.tracking.admission import CLOCK_SKEW

TICK = 0.2  # seconds
STEPS_A_FLUSH = 10
CHECKPOINT_EVERY, CHECKPOINT_EVENTS = 30.0, 500_000  # whichever comes first; they bound the work of a restart

log = structlog.get_logger()


class Housekeeper:
    def __init__(
        self, broker: Broker, repository: AgentRepository, publisher: Publisher, settings: Settings, metrics: Metrics
    ) -> None:
        self._broker, self._repository, self._store, self._publisher = broker, repository, repository.store, publisher
        self._settings, self._metrics = settings, metrics
        lifetimes = (settings.publish.clear_after, settings.trips.expire_after, settings.state.keep_days * DAY)
        self._period = min(CHECKPOINT_EVERY, *lifetimes)
        self._saved, self._doubting_since = -math.inf, math.inf

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.repeat, self._save)
            for chore in (self._retire, self._expire_trips, self._expire):
                tasks.start_soon(self.repeat, chore, max(self._period / 3, TICK))

    async def repeat(self, chore: Callable[[], Awaitable[None]], every: float = TICK) -> None:
        while True:
            try:
                await chore()
            except Unwritable as error:
                self._metrics.failed("disk_errors", "housekeeping put off", error)
            await anyio.sleep(every)

    def save_soon(self) -> None:
        self._saved = -math.inf

    async def _save(self) -> None:
        if self._repository.logged >= CHECKPOINT_EVENTS or time.monotonic() - self._saved >= self._period:
            self._saved = time.monotonic()
            for step, _ in enumerate(self._repository.checkpoint(), 1):
                await checkpoint()
                if step % STEPS_A_FLUSH == 0:
                    await self._store.flush()
            await self._store.flush()

    async def _retire(self) -> None:
        """Agents silent for long leave the broker, and then memory."""
        repository, idle = self._repository, self._idle() | self._surplus()
        if shown := [name for name in idle if name in repository.shown]:
            if not self._broker.online:
                return
            for name in shown:
                self._publisher.clear(name)
            if not await self._broker.sync():
                return
        for names in chunked(idle, AT_ONCE):
            # One that has been heard from, or sent again, meanwhile stays.
            gone = [name for name in names if name in repository.agents and repository.agents[name].heard == idle[name]]
            repository.release([name for name in gone if name not in self._publisher.cache.posteriors])
            await checkpoint()

    def _idle(self) -> dict[str, float]:
        """Those not yet `lost` stay, unless a clock has been put back so far that they never will be."""
        settings, now, expiring = self._settings, time.time(), self._publisher.expiring
        horizon = now + max(settings.trips.lost_after, settings.trips.silence) + 2 * CLOCK_SKEW
        shown, published = self._repository.shown, self._publisher.cache.posteriors
        return {
            name: agent.heard
            for name, agent in self._repository.agents.items()
            if abs(now - agent.heard) > settings.publish.clear_after
            and expiring.get(name, math.inf) > horizon
            and (name in published or name not in shown)  # or else it has yet to be sent again
        }

    def _surplus(self) -> dict[str, float]:
        """Agents with habits are let in past `ingest.max_agents`, so as many of the longest silent leave early."""
        agents = self._repository.agents
        count = int(max(len(agents) - self._settings.ingest.max_agents, 0))
        return {agent.name: agent.heard for agent in nsmallest(count, agents.values(), attrgetter("heard"))}

    async def _expire_trips(self) -> None:
        """A trip that has fallen silent is ended, so that its positions leave the store."""
        since = time.time() - self._settings.trips.expire_after
        if names := self._repository.silent(since):
            if not await self._broker.sync():  # the rest of a trip may be waiting at the broker
                return
            for part in chunked(names, AT_ONCE):
                async with self._publisher.turn:
                    self._publisher.publish_again(self._repository.expire_trips(part, since))
                await checkpoint()
            self._store.note_trips_expired(since)
            await self._store.flush()

    async def _expire(self) -> None:
        """Agents silent for longer still leave the store."""
        now, keep = time.time(), self._settings.state.keep_days * DAY
        if not (self._broker.online and self._can_trust(now, keep)):
            return
        while True:
            names = self._repository.unheard(now - keep)
            for name in self._repository.shown.intersection(names):
                self._publisher.clear(name)
            self._repository.expire(names, now - keep, now)
            await self._store.flush()
            if not names:
                return
            await checkpoint()

    def _can_trust(self, now: float, keep: float) -> bool:
        """A clock that leaps ahead would wipe everyone's habits, so it is believed only once it has held an hour."""
        if now - (self._store.clock or now) < max(keep / 2, HOUR):
            self._doubting_since = math.inf
            return True
        if self._doubting_since == math.inf:
            self._doubting_since = time.monotonic()
            log.warning("the clock has leapt ahead; nobody is forgotten for an hour")
        return time.monotonic() - self._doubting_since > HOUR
