"""Holds the cluster's MQTT session, and acknowledges each message once JetStream has its events."""

import asyncio
import time

import anyio

from tomd.clients.messages import Event
from tomd.daemon.cluster.event_log import EventLog
from tomd.daemon.cluster.lease import Lease
from tomd.daemon.inbox import Cleared, Message, acknowledge
from tomd.daemon.monitoring.lag import LagMonitor
from tomd.daemon.monitoring.metrics import Metrics
from tomd.daemon.mqtt.link import ExternalBroker
from tomd.daemon.mqtt.transport import MqttSession
from tomd.daemon.pipeline import Pipeline


class Gateway:
    def __init__(
        self, broker: ExternalBroker, event_log: EventLog, lease: Lease, pipeline: Pipeline, metrics: Metrics
    ) -> None:
        self.broker, self._event_log, self._lease, self._pipeline, self._metrics = (
            broker,
            event_log,
            lease,
            pipeline,
            metrics,
        )
        self.lag = LagMonitor(broker)
        self._forwarding, self._scope, self._has_stopped = asyncio.Lock(), anyio.CancelScope(), asyncio.Event()

    async def run(self, session: MqttSession, epoch: int) -> None:
        with self._scope:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self.broker.run, session)
                tasks.start_soon(self.lag.run)
                while True:
                    messages = await self.broker.inbox.take()
                    await self._event_log.capacity.has_room.wait()  # the broker keeps all that is unacknowledged
                    async with self._forwarding:
                        self._pipeline.screen(messages, time.time())
                        await self._event_log.append(self._event_log.entries(messages, epoch), self._lease.wait)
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
