"""The pipeline's estimating stage: which agents get a posterior now, and which must wait."""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

import anyio
import anyio.to_thread

from tomd.clients.errors import fault
from tomd.clients.messages import Posterior
from tomd.daemon.monitoring.metrics import Metrics
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.repository import AgentRepository
from tomd.inference.tracking.agent import Agent

TICK = 0.5  # seconds between looks at the clock
# A slice is this share of the queues, within these numbers of agents. Larger ones cost less for each agent, but a fresh
# event may have to wait for one.
SLICES, LEAST_SLICE, MOST_SLICE = 64, 32, 256

Result = TypeVar("Result")


class EstimateScheduler:
    """Gets posteriors from the tracker, in an order that never keeps a fresh event waiting.

    An agent that is quick to estimate is estimated at once. One with many steps to catch up on joins a queue, which is
    served a slice at a time. Posteriors that are only being sent again, as after a restart, wait behind that queue.

    The callers of `estimate` and `estimate_queued` hold the pipeline's lock.
    """

    def __init__(
        self, repository: AgentRepository, is_wanted: Callable[[str], bool], settings: Settings, metrics: Metrics
    ) -> None:
        """`is_wanted` says whether an agent's posterior may be published just now."""
        self._repository, self._tracker, self._is_wanted = repository, repository.tracker, is_wanted
        self._metrics = metrics
        # Nobody is `lost` in a replay, and an anonymous track is cleared instead.
        self._marks_lost = not (math.isinf(settings.ingest.max_age) or settings.trips.anonymous)
        self._first, self._last = OrderedDict[str, None](), OrderedDict[str, None]()
        self._removed = list[str]()  # whose working state the tracker has yet to release
        self._expiry = dict[str, float]()  # when each agent that is not yet `lost` will be
        self._has_work = asyncio.Event()

    async def estimate(self, agents: Sequence[Agent]) -> list[Posterior]:
        """The posteriors of the agents that are quick to estimate. The others are queued."""
        is_wanted, is_ready, ready = self._is_wanted, self._tracker.estimator.is_ready, []
        for agent in agents:
            if is_wanted(agent.name):
                if is_ready(agent):
                    ready.append(agent)
                else:
                    self.enqueue(agent.name)
        return await self._posteriors(ready)

    async def estimate_queued(self) -> tuple[list[Agent], list[Posterior]]:
        """Works on the next slice of the queues. Returns its agents, and the posteriors that are now ready."""
        while self._removed:
            self._tracker.estimator.release(self._removed.pop())
        size = min(max((len(self._first) + len(self._last)) // SLICES, LEAST_SLICE), MOST_SLICE)
        while self._last and len(self._first) < size:
            self._first[self._last.popitem(last=False)[0]] = None
        names = [self._first.popitem(last=False)[0] for _ in range(min(size, len(self._first)))]
        agents = [self._repository.agent(name) for name in names if self._is_wanted(name)]
        try:
            await self._work(len(agents), partial(self._tracker.estimator.prepare, agents))
        except Exception:  # estimating finds out whose fault it was
            return agents, await self._posteriors(agents)
        return agents, await self.estimate(agents)

    async def has_work(self) -> None:
        """Waits until something is queued."""
        if not (self._first or self._last or self._removed):
            self._has_work.clear()
        await self._has_work.wait()

    def enqueue(self, name: str) -> None:
        """Queues an agent that has news."""
        self._first[name] = None
        self._has_work.set()

    def enqueue_last(self, names: Iterable[str]) -> None:
        """Queues agents behind all that have news."""
        self._last.update(dict.fromkeys(names))
        self._has_work.set()

    def remove(self, name: str) -> None:
        for queue in (self._expiry, self._first, self._last):
            queue.pop(name, None)
        self._removed.append(name)
        self._has_work.set()

    def expiry(self, name: str) -> float:
        """When the agent will be published as `lost`, or infinity if that is not to come."""
        return self._expiry.get(name, math.inf)

    async def watch_expiry(self) -> None:
        """Queues each agent once its posterior has expired, so that it is published as `lost`."""
        while self._marks_lost:
            await anyio.sleep(TICK)
            now = time.time()
            if expired := [name for name, expires in self._expiry.items() if expires <= now]:
                self.enqueue_last(expired)

    async def _posteriors(self, agents: list[Agent]) -> list[Posterior]:
        now = time.time() if self._marks_lost else -math.inf
        posteriors = await self._work(len(agents), partial(self._isolating_faults, agents, now))
        posteriors = [each for each in posteriors if self._is_wanted(each.agent)]  # one may be forgotten meanwhile
        for posterior in posteriors:
            if posterior.status == "lost":
                self._expiry.pop(posterior.agent, None)
                self._tracker.estimator.release(posterior.agent)
            else:
                self._expiry[posterior.agent] = posterior.expires
        return posteriors

    async def _work(self, agents: int, work: Callable[[], Result]) -> Result:
        """Runs the work off the event loop, unless handing it over would take much of its time."""
        is_quick = not (model := self._tracker.model) or agents <= model.network.quick_rows
        return work() if is_quick else await anyio.to_thread.run_sync(work)

    def _isolating_faults(self, agents: list[Agent], now: float) -> list[Posterior]:
        """If an engine throws, halving finds the agent at fault, who is published with no goals."""
        try:
            return self._tracker.estimate(agents, now)
        except Exception as error:
            if len(agents) > 1:
                half = len(agents) // 2
                return self._isolating_faults(agents[:half], now) + self._isolating_faults(agents[half:], now)
            self._metrics.failed("engine_errors", "posterior failed", fault(error))
            return [self._tracker.estimator.unsure(agent, now) for agent in agents]
