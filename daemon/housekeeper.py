"""The chores that keep memory, the store and the broker no fuller than they need be."""

import math
import time
from collections.abc import Awaitable, Callable
from heapq import nsmallest
from operator import attrgetter

import anyio
import structlog
from more_itertools import chunked

from tomd.daemon.monitoring.metrics import Metrics
from tomd.daemon.mqtt.broker import Broker
from tomd.daemon.pipeline import Pipeline
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.recording import kept_since
from tomd.daemon.storage.repository import AT_ONCE, AgentRepository
from tomd.daemon.storage.store import Unwritable
from tomd.inference.hivae.features.habits import DAY, HOUR
from tomd.inference.tracking.admission import CLOCK_SKEW

TICK = 0.2  # seconds
# An event takes several turns of the event loop. Without a pause, it would wait for a step of a chore at each of them.
PAUSE = 0.003  # seconds
RECORD_EVERY = 0.5  # seconds
STEPS_A_FLUSH = 10
CHECKPOINT_EVERY, CHECKPOINT_EVENTS = 30.0, 500_000  # whichever comes first; they bound the work of a restart

log = structlog.get_logger()


class Housekeeper:
    """Makes checkpoints, and lets silent agents go in three steps: from memory, their open trip, and from the store."""

    def __init__(
        self, settings: Settings, repository: AgentRepository, pipeline: Pipeline, broker: Broker, metrics: Metrics
    ) -> None:
        self._settings, self._repository, self._store = settings, repository, repository.store
        self._pipeline, self._broker, self._metrics = pipeline, broker, metrics
        lifetimes = (settings.publish.clear_after, settings.trips.expire_after, settings.state.keep_days * DAY)
        self._period = min(CHECKPOINT_EVERY, *lifetimes)
        # The first checkpoint waits as long as any other, so that a restart can publish its posteriors first.
        self._saved, self._doubting_since = time.monotonic(), math.inf

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.repeat, self._checkpoint)
            for chore in (self._evict, self._expire_trips, self._expire_agents):
                tasks.start_soon(self.repeat, chore, max(self._period / 3, TICK))
            if days := self._settings.state.record_days:
                tasks.start_soon(self.repeat, self._write_recorded, RECORD_EVERY)
                tasks.start_soon(self.repeat, self._expire_recorded, min(max(days * DAY / 100, TICK), 60))

    async def repeat(self, chore: Callable[[], Awaitable[None]], every: float = TICK) -> None:
        """Does a chore again and again. One that the disk refuses is put off until the next time."""
        while True:
            try:
                await chore()
            except Unwritable as error:
                self._metrics.failed("disk_errors", "housekeeping put off", error)
            await anyio.sleep(every)

    def checkpoint_soon(self) -> None:
        self._saved = -math.inf

    async def _checkpoint(self) -> None:
        if self._repository.logged >= CHECKPOINT_EVENTS or time.monotonic() - self._saved >= self._period:
            self._saved = time.monotonic()
            for step, _ in enumerate(self._repository.checkpoint(), 1):
                await anyio.sleep(PAUSE)
                if step % STEPS_A_FLUSH == 0:
                    await self._store.flush()
            await self._store.flush()

    async def _write_recorded(self) -> None:
        """Writes the newly recorded trips without waiting for a checkpoint, so that `tomd export` finds them."""
        if names := self._store.unrecorded():
            for part in chunked(names, AT_ONCE):
                self._repository.save_changed(part)
                await anyio.sleep(PAUSE)
            await self._store.flush()

    async def _expire_recorded(self) -> None:
        state = self._settings.state
        if self._can_trust(time.time(), state.keep_days * DAY):
            for _ in self._store.expire_recorded(kept_since(state.record_days)):
                await anyio.sleep(PAUSE)

    async def _evict(self) -> None:
        """Clears the posteriors of agents that have long been silent, and then lets them leave memory."""
        repository, cache, idle = self._repository, self._pipeline.publisher.cache, self._idle() | self._surplus()
        if shown := list(filter(repository.is_shown, idle)):
            if not self._broker.online:
                return
            self._pipeline.clear(shown)
            if not await self._broker.sync():
                return
        for names in chunked(idle, AT_ONCE):
            # One that has been heard from, or sent again, meanwhile stays.
            gone = [name for name in names if name in repository.agents and repository.agents[name].heard == idle[name]]
            repository.evict([name for name in gone if name not in cache])
            await anyio.sleep(PAUSE)

    def _idle(self) -> dict[str, float]:
        """The agents silent for `publish.clear_after`, and when each was heard.

        Those not yet `lost` stay, unless a clock has been put back so far that they never will be.
        """
        settings, now, expiry = self._settings, time.time(), self._pipeline.scheduler.expiry
        horizon = now + max(settings.trips.lost_after, settings.trips.silence) + 2 * CLOCK_SKEW
        is_shown, cache = self._repository.is_shown, self._pipeline.publisher.cache
        return {
            name: agent.heard
            for name, agent in self._repository.agents.items()
            if abs(now - agent.heard) > settings.publish.clear_after
            and expiry(name) > horizon
            and (name in cache or not is_shown(name))  # or else it has yet to be sent again
        }

    def _surplus(self) -> dict[str, float]:
        """The longest silent agents, as many as have been let in past `ingest.max_agents` because they had habits."""
        agents = self._repository.agents
        count = int(max(len(agents) - self._settings.ingest.max_agents, 0))
        return {agent.name: agent.heard for agent in nsmallest(count, agents.values(), attrgetter("heard"))}

    async def _expire_trips(self) -> None:
        """Ends the trips that have fallen silent, so that their positions leave the store."""
        since = time.time() - self._settings.trips.expire_after
        if names := self._repository.silent(since):
            if not await self._broker.sync():  # the rest of a trip may be waiting at the broker
                return
            for part in chunked(names, AT_ONCE):
                async with self._pipeline.lock:
                    self._pipeline.republish(self._repository.expire_trips(part, since))
                await anyio.sleep(PAUSE)
            self._store.note_trips_expired(since)
            await self._store.flush()

    async def _expire_agents(self) -> None:
        """Deletes the agents that have been silent for `state.keep_days`."""
        now, keep = time.time(), self._settings.state.keep_days * DAY
        if not (self._broker.online and self._can_trust(now, keep)):
            return
        while True:
            names = self._repository.unheard(now - keep)
            self._pipeline.clear(filter(self._repository.is_shown, names))
            self._repository.expire(names, now - keep, now)
            await self._store.flush()
            if not names:
                return
            await anyio.sleep(PAUSE)

    def _can_trust(self, now: float, keep: float) -> bool:
        """Whether to believe the clock. One that leaps ahead would wipe everyone's habits, so it must hold an hour."""
        if now - (self._store.clock or now) < max(keep / 2, HOUR):
            self._doubting_since = math.inf
            return True
        if self._doubting_since == math.inf:
            self._doubting_since = time.monotonic()
            log.warning("the clock has leapt ahead; nobody is forgotten for an hour")
        return time.monotonic() - self._doubting_since > HOUR
