"""Works out posteriors and sends them.

An agent that is quick to answer is answered at once. One with many steps to catch up on waits in a queue that is
served a slice at a time, between batches, and so does everything that is merely sent again. So neither a noisy agent
nor a restart keeps fresh events waiting.
"""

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
from tomd.clients.messages import COMBINED, ENCODERS, GOALS, Posterior
from tomd.daemon.monitoring.metrics import Metrics
from tomd.daemon.mqtt.transport import Broker
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.repository import AgentRepository
from tomd.daemon.web.cache import PosteriorCache
from tomd.inference.estimator import PosteriorEstimator
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.tracking.agent import Agent

TICK = 0.5  # seconds between looks at the clock
SLICE = 32  # agents

Result = TypeVar("Result")


class Publisher:
    def __init__(self, broker: Broker, repository: AgentRepository, settings: Settings, metrics: Metrics) -> None:
        self.cache, self.drain = PosteriorCache(settings.publish.format), broker.drain
        self.on_publish: Callable[[Sequence[Agent]], None] = lambda agents: None
        self.turn = asyncio.Lock()  # no event is applied while a thread reads the agents
        self.expiring: dict[str, float] = {}  # agents not yet published as lost, and when they will be
        self._broker, self._repository, self._settings, self._metrics = broker, repository, settings, metrics
        self._encode, self._replaying = ENCODERS[settings.publish.format], math.isinf(settings.ingest.max_age)
        self._behind, self._again, self._has_work = OrderedDict[str, None](), OrderedDict[str, None](), asyncio.Event()
        self._dropped, self._owed_clearing, self._withheld = list[str](), set[str](), set[str]()
        self.use(repository.model)

    def use(self, model: SiteModel | None) -> None:
        settings = self._settings
        self._estimator = PosteriorEstimator(model, settings.trips, settings.publish.top, settings.publish.waypoints)
        self._quick = model.network.quick_rows if model else math.inf

    async def publish(self, agents: Sequence[Agent]) -> None:
        """The caller holds `turn`."""
        shown, is_ready, ready = self._repository.shown, self._estimator.is_ready, []
        for agent in agents:
            if agent.name not in shown or agent.name in self._withheld:
                continue
            if is_ready(agent):
                ready.append(agent)
            else:
                self.publish_soon(agent.name)
        await self._send(ready)

    def publish_soon(self, name: str) -> None:
        self._behind[name] = None
        self._has_work.set()

    def publish_again(self, names: Iterable[str]) -> None:
        self._again.update(dict.fromkeys(names))
        self._has_work.set()

    def clear(self, name: str) -> None:
        if self._broker.online and name not in self._withheld:
            self._broker.publish(f"{GOALS}/{name}", b"")
        else:
            self._owed_clearing.add(name)
        self._stop_following(name)

    def withhold(self, names: Iterable[str]) -> None:
        """While their log is replayed, they pass through states that robots have already seen superseded."""
        self._withheld.update(names)

    def resume(self, names: set[str]) -> None:
        self._withheld -= names
        self.make_good(names & self._repository.shown)

    def make_good(self, names: Iterable[str]) -> None:
        """Sends these posteriors again, and the clearings that could not be sent."""
        owed, self._owed_clearing = self._owed_clearing, set()
        for name in owed - self._repository.shown:
            self.clear(name)
        self._owed_clearing |= owed & self._withheld
        self.publish_again(names)

    def drop(self, names: list[str]) -> None:
        """Another daemon takes them over, so the broker keeps what it has."""
        self._withheld.difference_update(names)
        self._owed_clearing.difference_update(names)
        for name in names:
            self._stop_following(name)

    def _stop_following(self, name: str) -> None:
        self.cache.post(name, b"")
        for queue in (self.expiring, self._behind, self._again):
            queue.pop(name, None)
        self._dropped.append(name)
        self._has_work.set()

    async def catch_up(self) -> None:
        while await self._has_work.wait():
            async with self.turn:
                while self._dropped:
                    self._estimator.release(self._dropped.pop())
                while self._again and len(self._behind) < SLICE:
                    self._behind[self._again.popitem(last=False)[0]] = None
                names = [self._behind.popitem(last=False)[0] for _ in range(min(SLICE, len(self._behind)))]
                agents = [self._repository.agent(name) for name in names if name in self._repository.shown]
                try:
                    await self._work(len(agents), partial(self._estimator.prepare, agents))
                except Exception:  # sending finds out whose fault it was
                    await self._send(agents)
                else:
                    await self.publish(agents)
            if not (self._behind or self._again or self._dropped):
                self._has_work.clear()
            await self.drain()
            await asyncio.sleep(0)

    async def keep_time(self) -> None:
        """Publishes `lost`. It changes no agent."""
        while not self._replaying:
            await anyio.sleep(TICK)
            now = time.time()
            self.publish_again(name for name, expires in self.expiring.items() if expires <= now)

    async def _send(self, agents: list[Agent]) -> None:
        now, is_combined = -math.inf if self._replaying else time.time(), self._settings.publish.combined
        posteriors = await self._work(len(agents), partial(self._posteriors, agents, now))
        shown, encode, publish, post = self._repository.shown, self._encode, self._broker.publish, self.cache.post
        for posterior in posteriors:
            if (name := posterior.agent) not in shown:  # forgotten meanwhile
                continue
            publish(f"{GOALS}/{name}", payload := encode(posterior))
            post(name, payload)
            if is_combined:
                publish(COMBINED, ENCODERS["json"](posterior), retain=False)
            if posterior.status == "lost":
                self.expiring.pop(name, None)
                self._estimator.release(name)
            else:
                self.expiring[name] = posterior.expires
        self._metrics.totals["posteriors_published"] += len(posteriors)
        self.on_publish(agents)

    async def _work(self, agents: int, work: Callable[[], Result]) -> Result:
        """Off the event loop, unless handing it over would take much of its time."""
        return work() if agents <= self._quick else await anyio.to_thread.run_sync(work)

    def _posteriors(self, agents: list[Agent], now: float) -> list[Posterior]:
        """If an engine throws, halving finds the agent at fault, who is published with no goals."""
        try:
            return self._estimator.posteriors(agents, now)
        except Exception as error:
            if len(agents) > 1:
                half = len(agents) // 2
                return self._posteriors(agents[:half], now) + self._posteriors(agents[half:], now)
            self._metrics.failed("engine_errors", "posterior failed", fault(error))
            return [self._estimator.unsure(agent, now) for agent in agents]
