"""The path of an event: decode, admit, commit, acknowledge, estimate, publish.

Whatever has arrived is one batch. Nothing waits for a batch to fill, so an idle daemon answers at once, and a busy
one spreads each commit and each ONNX call over many events.
"""

import asyncio
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count

import anyio
import structlog

from tomd.clients.messages import Posterior
from tomd.daemon.inbox import Inbox, Message, acknowledge
from tomd.daemon.monitoring.grader import Grader
from tomd.daemon.monitoring.metrics import Metrics
from tomd.daemon.mqtt.broker import Broker
from tomd.daemon.publisher import Publisher
from tomd.daemon.scheduler import EstimateScheduler
from tomd.daemon.settings.sections import Settings
from tomd.daemon.sources.decoder import Decoder
from tomd.daemon.sources.items import Decoded, events_in, with_refusals
from tomd.daemon.storage.recording import ANONYMOUS, RecordedTrip
from tomd.daemon.storage.repository import Admitted, AgentRepository
from tomd.daemon.storage.store import Unwritable
from tomd.daemon.storage.track_repository import TrackRepository
from tomd.daemon.text.worker import TextWorker
from tomd.daemon.track_deleter import TrackDeleter
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.history import TripHistory
from tomd.inference.tracking.trips import Arrival

RETRY = 0.5  # seconds

log = structlog.get_logger()


class Pipeline:
    """Runs the stages in order, and passes each one's result to the next.

    A large batch is estimated in a thread. So whoever changes an agent must hold `lock`.
    """

    def __init__(self, settings: Settings, repository: AgentRepository, broker: Broker, metrics: Metrics) -> None:
        self._settings, self._repository, self._broker, self._metrics = settings, repository, broker, metrics
        self.lock = asyncio.Lock()
        self.decoder = Decoder(settings, repository.tracker.site)
        self.publisher = Publisher(broker, settings.publish, metrics)
        self.scheduler = EstimateScheduler(repository, self._is_published, settings, metrics)
        self.text_worker = (
            TextWorker(settings.llm, repository, metrics, self.decoder.policy.name) if settings.llm.model else None
        )
        self._deleter = (
            TrackDeleter(repository, self.clear, self.lock) if isinstance(repository, TrackRepository) else None
        )
        self.grader = Grader()
        metrics.registry.register(self.grader)
        repository.tracker.agents.on_arrival = self._on_arrival

    async def run(self, inbox: Inbox) -> None:
        """Takes batches of messages through every stage, until cancelled."""
        while True:
            messages = await inbox.take()
            async with self.lock:
                admitted = self.admit(self.decode(messages))
            await self.commit()
            acknowledge(messages)
            for message, outcome in zip(messages, admitted.outcomes):
                if message.reply and not message.reply.done():
                    message.reply.set_result(list(outcome.items))
            await self.answer(admitted)

    async def run_background(self) -> None:
        """Estimates and publishes what is waiting in the scheduler's queues, a slice at a time between batches."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.scheduler.watch_expiry)
            tasks.start_soon(self.grader.run)
            if self._deleter:
                tasks.start_soon(self._deleter.run)
            if self.text_worker:
                tasks.start_soon(self.text_worker.run, self.scheduler.enqueue)
            while True:
                await self.scheduler.has_work()
                async with self.lock:
                    self._publish(*await self.scheduler.estimate_queued())
                await self._broker.drain()
                await asyncio.sleep(0)

    def decode(self, messages: list[Message]) -> list[Decoded]:
        now, decode = time.time(), self.decoder.decode
        return [decode(message, now) for message in messages]

    def screen(self, batch: list[Decoded]) -> list[Decoded]:
        """Refuses what any daemon would refuse, such as a fix from a far-off home, before a cluster logs it."""
        return with_refusals(batch, self._repository.tracker.agents.policy.screen(*events_in(batch), time.time()))

    def admit(self, batch: list[Decoded]) -> Admitted:
        """Applies the acceptable events to their agents. The caller holds `lock`."""
        admitted = self._repository.admit(batch)
        if self._deleter:
            self._deleter.hold(admitted.agents)
        return admitted

    async def commit(self) -> None:
        """Makes all that was admitted durable. While the disk refuses, it waits, and so nothing is acknowledged."""
        for attempt in count():
            try:
                self._repository.commit()
            except Unwritable as error:
                self._metrics.failed("disk_errors", "not acknowledging events", error)
                await anyio.sleep(RETRY)
            else:
                if attempt:
                    log.info("acknowledging events again")
                return

    async def answer(self, admitted: Admitted) -> None:
        """Estimates and publishes the posteriors of a batch that has been committed."""
        self.clear(admitted.withdrawn)
        if admitted.agents:
            async with self.lock:
                self._publish(admitted.agents, await self.scheduler.estimate(admitted.agents))
        self._metrics.count(admitted.outcomes, self._settings.ingest.max_age)
        await self._broker.drain()

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Trips that are taught within the block come from a file, so they are neither graded nor recorded."""
        agents = self._repository.tracker.agents
        agents.on_arrival = None
        try:
            yield
        finally:
            agents.on_arrival = self._on_arrival

    def clear(self, names: Iterable[str]) -> None:
        """Stops following the agents, and clears their posteriors from the broker."""
        for name in names:
            self.publisher.clear(name)
            self.scheduler.remove(name)

    def end_tracks(self) -> None:
        """Clears the posterior of every anonymous track, since none outlives the daemon."""
        if self._deleter:
            self._deleter.end_all()

    def hand_over(self, names: Iterable[str]) -> None:
        """Stops following agents that another daemon takes over. The broker keeps their posteriors."""
        for name in names:
            self.publisher.drop(name)
            self.scheduler.remove(name)

    def republish(self, names: Iterable[str]) -> None:
        """Sends these posteriors again, and every clearing that could not be sent before."""
        self.publisher.send_pending_clearings(self._repository.is_shown)
        self.scheduler.enqueue_last(names)

    async def swap_site(self, model: SiteModel) -> None:
        """Goes on with another site from the next batch. Raises TomdError, and changes nothing, if it does not fit."""
        decoder = Decoder(self._settings, model.site)
        async with self.lock:
            self._repository.tracker.use(model)
            decoder.is_forgotten, self.decoder = self.decoder.is_forgotten, decoder
        self.scheduler.enqueue_last(self._repository.shown_names())

    def empty_caches(self) -> None:
        """Drops every cache that may hold the name, words or positions of someone who has been forgotten."""
        self.decoder.empty_caches()
        self.grader.drop_waiting()
        self._broker.discard_unsent()
        if self.text_worker:
            self.text_worker.restart()

    def _on_arrival(self, agent: Agent, arrival: Arrival, history: TripHistory) -> None:
        if model := self._repository.tracker.model:
            self.grader.submit(model, history, arrival)
            if self._settings.state.record_days:
                name = ANONYMOUS if self._settings.trips.anonymous else agent.name
                self._repository.store.record(name, RecordedTrip.of(arrival, model.site.frame))

    def _is_published(self, name: str) -> bool:
        return self._repository.is_shown(name) and not self.publisher.is_withheld(name)

    def _publish(self, agents: Sequence[Agent], posteriors: list[Posterior]) -> None:
        """Publishes the posteriors, and hands the agents that have text waiting to the language model."""
        self.publisher.publish(posteriors)
        if self._deleter:
            self._deleter.start(posteriors)
        if self.text_worker:
            self.text_worker.submit(agent for agent in agents if self._is_published(agent.name))
