"""The path of an event: decode, commit, acknowledge, infer, publish.

Whatever has arrived is one batch. Nothing waits for a batch to fill, so an idle daemon answers at once, and a busy
one spreads each commit and each ONNX call over many events.
"""

import time
from collections.abc import Iterable
from itertools import count, groupby
from operator import attrgetter

import anyio
import structlog

from tomd.clients.messages import Event, Refusal
from tomd.daemon.inbox import Cleared, Inbox, Message, acknowledge, mark
from tomd.daemon.monitoring.metrics import Metrics
from tomd.daemon.publisher import Publisher
from tomd.daemon.sources.decoder import Decoder
from tomd.daemon.storage.repository import AgentRepository
from tomd.daemon.storage.store import Unwritable
from tomd.inference.tracking.agent import Agent

RETRY = 0.5  # seconds

log = structlog.get_logger()


class Pipeline:
    def __init__(
        self, decoder: Decoder, repository: AgentRepository, publisher: Publisher, metrics: Metrics, max_age: float
    ) -> None:
        self.decoder = decoder
        self._repository, self._publisher, self._metrics, self._max_age = repository, publisher, metrics, max_age

    async def run(self, inbox: Inbox) -> None:
        while True:
            messages = await inbox.take()
            async with self._publisher.turn:
                self.decoder.read(messages, time.time())
                agents = self.admit(messages)
            await self.finish(messages, agents)

    def screen(self, messages: list[Message], now: float) -> None:
        """Reads messages that another daemon is to admit. What any daemon would refuse, such as a fix from someone's
        home, is refused here, and so is never stored."""
        self.decoder.read(messages, now)
        events, retained, _ = _sort(messages)
        refusals = zip(events, self._repository.agents.policy.screen(events, retained, now))
        mark(messages, {id(event): refusal for event, refusal in refusals if refusal})

    def admit(self, messages: list[Message]) -> list[Agent]:
        """The caller holds the publisher's `turn`. Events are judged as of their arrival, so a replay agrees."""
        names, refused, has_cleared = dict[str, None](), dict[int, Refusal](), False
        for arrived, together in groupby(messages, attrgetter("arrived")):
            events, retained, clears = _sort(together)
            fresh, refusals = self._repository.record(events, retained, arrived)
            names |= dict.fromkeys(fresh)
            refused |= {id(events[index]): refusal for index, refusal in refusals.items()}
            has_cleared |= clears
        mark(messages, refused)
        if has_cleared:
            self._withdraw(messages)
        return [self._repository.agents[name] for name in names]

    async def finish(self, messages: list[Message], agents: list[Agent]) -> None:
        await self._commit()
        acknowledge(messages)
        async with self._publisher.turn:
            await self._publisher.publish(agents)
        self._metrics.count(messages, self._max_age)
        await self._publisher.drain()

    def _withdraw(self, messages: list[Message]) -> None:
        """An agent's last word counts, whether that is an accepted event or a clearing."""
        last = {item.agent: item for each in messages for item in each.items if isinstance(item, Event | Cleared)}
        for item in last.values():
            if isinstance(item, Cleared) and item.agent in self._repository.shown:
                self._repository.hide(item.agent)
                self._publisher.clear(item.agent)

    async def _commit(self) -> None:
        """While it fails, nothing is acknowledged, so the broker keeps this batch and all that follows."""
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


def _sort(messages: Iterable[Message]) -> tuple[list[Event], list[bool], bool]:
    """Their events, whether each was retained, and whether they clear anyone."""
    events, retained, has_cleared = list[Event](), list[bool](), False
    for message in messages:
        for item in message.items:
            if isinstance(item, Event):
                events.append(item)
                retained.append(message.retained)
            elif isinstance(item, Cleared):
                has_cleared = True
    return events, retained, has_cleared
