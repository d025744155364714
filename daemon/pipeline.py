"""The path of an event: decode, commit, acknowledge, infer, publish.

Whatever has arrived is one batch. Nothing waits for a batch to fill, so an idle daemon answers at once, and a busy
one spreads each commit and each ONNX call over many events.
"""

import math
import time
from collections.abc import Iterable, Sequence

import anyio
from anyio.lowlevel import checkpoint

from tomd.daemon.ledger import Ledger
from tomd.daemon.link import Link, Message
from tomd.daemon.metrics import Metrics
from tomd.daemon.settings import Settings
from tomd.daemon.thinker import Thinker
from tomd.inference.agent import Agent
from tomd.inference.forecaster import Forecaster
from tomd.inference.habits import DAY
from tomd.inference.messages import ENCODERS, GOALS, Event, Refusal, decode_events
from tomd.inference.model import Model

TICK = 0.5  # seconds between looks at the clock
CHECKPOINT_EVERY = 30.0


class Pipeline:
    def __init__(self, link: Link, ledger: Ledger, model: Model | None, settings: Settings, metrics: Metrics) -> None:
        self._link, self._ledger, self._settings, self._metrics = link, ledger, settings, metrics
        self._zone, self._encode = model.site.zone if model else None, ENCODERS[settings.publish.format]
        self._forecaster = Forecaster(model, settings.trips, settings.publish.top, settings.publish.waypoints)
        self._thinker = Thinker(settings.llm, ledger, metrics)
        self._replaying = math.isinf(settings.ingest.max_age)
        self._expiring: dict[str, float] = {}  # agents not yet published as lost, and when they will be
        metrics.agents.set_function(lambda: len(ledger.agents))

    async def run(self) -> None:
        while True:
            await self._link.wait()
            with self._link.take() as messages:
                agents = self._commit(messages)
            self._publish(agents)

    async def think(self) -> None:
        if self._settings.llm.model:
            await self._thinker.run(self._publish)

    def publish_everything(self) -> None:
        """After a connection is made, since the broker may have lost what it retained."""
        self._publish([self._ledger.agents[name] for name in self._ledger.shown])

    async def keep_time(self) -> None:
        """Publishes `lost`. It changes no agent."""
        while not self._replaying:
            await anyio.sleep(TICK)
            now = time.time()
            self._publish([self._ledger.agents[name] for name, expires in self._expiring.items() if expires <= now])

    async def keep_house(self) -> None:
        while True:
            for _ in self._ledger.checkpoint():
                await checkpoint()
            if self._link.online:  # what is retained can be cleared only through the broker
                self._retire(time.time())
            for _ in range(math.ceil(min(CHECKPOINT_EVERY, self._settings.publish.clear_after) / TICK)):
                while self._ledger.take_history():
                    await checkpoint()
                await anyio.sleep(TICK)

    def _commit(self, messages: list[Message]) -> list[Agent]:
        events, retained = list[Event](), []
        for message in messages:
            # An empty message is a sender clearing what it had retained.
            for item in decode_events(message.topic, message.payload, self._zone) if message.payload else ():
                if isinstance(item, Refusal):
                    self._metrics.refuse(item)
                else:
                    events.append(item)
                    retained.append(message.retained)
        agents, refusals = self._ledger.record(events, retained, time.time())
        for refusal in refusals:
            self._metrics.refuse(refusal)
        self._metrics.accepted.inc(len(events) - len(refusals))
        self._metrics.batches.inc()
        return agents

    def _publish(self, agents: Sequence[Agent]) -> None:
        for posterior in self._forecaster.posteriors(agents, -math.inf if self._replaying else time.time()):
            self._link.publish(f"{GOALS}/{posterior.agent}", self._encode(posterior))
            if posterior.status == "lost":
                self._expiring.pop(posterior.agent, None)
            else:
                self._expiring[posterior.agent] = posterior.expires
        self._metrics.published.inc(len(agents))
        self._thinker.notice(agents)

    def _retire(self, now: float) -> None:
        """Agents silent for long leave the broker and memory, and in the end the disk."""
        ledger, since = self._ledger, now - self._settings.publish.clear_after
        idle = [name for name, agent in ledger.agents.items() if agent.heard < since and name not in self._expiring]
        self._clear(name for name in idle if name in ledger.shown)
        ledger.release(idle)
        self._clear(ledger.forget_unheard(now - self._settings.state.keep_days * DAY))

    def _clear(self, names: Iterable[str]) -> None:
        for name in names:
            self._link.publish(f"{GOALS}/{name}", b"")
            self._forecaster.release(name)
            self._expiring.pop(name, None)
