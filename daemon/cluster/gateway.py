"""Holds the cluster's MQTT session, and acknowledges each message once JetStream has its events."""

import asyncio
import time

import anyio

from tomd.daemon.cluster.journal import Journal
from tomd.daemon.cluster.lease import Lease
from tomd.daemon.inbox import Cleared, Message, acknowledge
from tomd.daemon.lag import LagMonitor
from tomd.daemon.metrics import Metrics
from tomd.daemon.mqtt.link import Link
from tomd.daemon.mqtt.transport import Session
from tomd.daemon.pipeline import Pipeline
from tomd.inference.messages import Event


class Gateway:
    def __init__(self, link: Link, journal: Journal, lease: Lease, pipeline: Pipeline, metrics: Metrics) -> None:
        self.link, self._journal, self._lease, self._pipeline, self._metrics = link, journal, lease, pipeline, metrics
        self.lag = LagMonitor(link)
        self._forwarding, self._scope, self._has_stopped = asyncio.Lock(), anyio.CancelScope(), asyncio.Event()

    async def run(self, session: Session, tenure: int) -> None:
        with self._scope:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self.link.run, session)
                tasks.start_soon(self.lag.run)
                while True:
                    messages = await self.link.inbox.take()
                    await self._journal.capacity.has_room.wait()  # the broker keeps all that is unacknowledged
                    async with self._forwarding:
                        self._pipeline.screen(messages, time.time())
                        await self._journal.append(self._journal.entries(messages, tenure), self._lease.wait)
                        acknowledge(messages)
                    count_unforwarded(messages, self._metrics)
        self._has_stopped.set()

    async def stop(self) -> None:
        """Between two batches, so that the next holder is sent nothing that the log has."""
        async with self._forwarding:
            self._scope.cancel()
        await self._has_stopped.wait()


def count_unforwarded(messages: list[Message], metrics: Metrics) -> None:
    """An event is counted by the daemon that judges it."""
    for message in messages:
        for item in message.items:
            if not isinstance(item, Event | Cleared):
                metrics.count_other(message.source, item, message.arrived)
