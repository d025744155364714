"""The path of an event: decode, commit, acknowledge, infer, publish.

Whatever has arrived is one batch. Nothing waits for a batch to fill, so an idle daemon answers at once, and a busy
one spreads each commit and each ONNX call over many events.
"""

import time
from itertools import count

import anyio
import structlog

from tomd.daemon.database import Unwritable
from tomd.daemon.inbox import Cleared, Inbox, Message
from tomd.daemon.intake import Intake
from tomd.daemon.ledger import Ledger
from tomd.daemon.metrics import Metrics
from tomd.daemon.publisher import Publisher
from tomd.inference.agent import Agent
from tomd.inference.messages import Event, Refusal

RETRY = 0.5  # seconds

log = structlog.get_logger()


class Pipeline:
    def __init__(self, intake: Intake, ledger: Ledger, publisher: Publisher, metrics: Metrics, max_age: float) -> None:
        self.intake = intake
        self._ledger, self._publisher, self._metrics, self._max_age = ledger, publisher, metrics, max_age

    async def run(self, inbox: Inbox) -> None:
        while True:
            messages = await inbox.take()
            async with self._publisher.turn:
                agents = self._admit(messages, now := time.time())
            await self._commit()
            for message in messages:
                if message.acknowledge:
                    message.acknowledge()
            async with self._publisher.turn:
                await self._publisher.publish(agents)
            self._metrics.count(messages, now, self._max_age)
            await self._publisher.drain()

    def _admit(self, messages: list[Message], now: float) -> list[Agent]:
        events, retained, has_cleared = list[Event](), [], False
        for message in messages:
            self.intake.read(message, now)
            for item in message.items:
                if isinstance(item, Event):
                    events.append(item)
                    retained.append(message.retained)
                elif isinstance(item, Cleared):
                    has_cleared = True
        agents, refusals = self._ledger.record(events, retained, now)
        if refusals:
            _mark(messages, {id(events[index]): refusal for index, refusal in refusals.items()})
        if has_cleared:
            self._withdraw(messages)
        return agents

    def _withdraw(self, messages: list[Message]) -> None:
        """An agent's last word counts, whether that is an accepted event or a clearing."""
        last = {item.agent: item for each in messages for item in each.items if isinstance(item, Event | Cleared)}
        for item in last.values():
            if isinstance(item, Cleared) and item.agent in self._ledger.shown:
                self._ledger.hide(item.agent)
                self._publisher.clear(item.agent)

    async def _commit(self) -> None:
        """While it fails, nothing is acknowledged, so the broker keeps this batch and all that follows."""
        for attempt in count():
            try:
                self._ledger.commit()
            except Unwritable as error:
                self._metrics.failed("disk_errors", "not acknowledging events", error)
                await anyio.sleep(RETRY)
            else:
                if attempt:
                    log.info("acknowledging events again")
                return


def _mark(messages: list[Message], refusals: dict[int, Refusal]) -> None:
    for message in messages:
        message.items = [refusals.get(id(item), item) for item in message.items]
