"""The way from MQTT into a cluster."""

import asyncio

import anyio

from tomd.clients.messages import Event
from tomd.daemon.cluster.event_log import EventLog
from tomd.daemon.cluster.lease import Lease
from tomd.daemon.inbox import acknowledge
from tomd.daemon.monitoring.lag import LagMonitor
from tomd.daemon.monitoring.metrics import Metrics
from tomd.daemon.mqtt.broker import MqttSession
from tomd.daemon.mqtt.external import ExternalBroker
from tomd.daemon.pipeline import Pipeline
from tomd.daemon.sources.items import Cleared, Decoded


class Gateway:
    """Holds the cluster's MQTT session, and acknowledges each message once the event log has its events."""

    def __init__(
        self, broker: ExternalBroker, event_log: EventLog, lease: Lease, pipeline: Pipeline, metrics: Metrics
    ) -> None:
        self.broker, self._event_log, self._lease = broker, event_log, lease
        self._pipeline, self._metrics = pipeline, metrics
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
                        batch = self._pipeline.screen(self._pipeline.decode(messages))
                        await self._event_log.append(self._event_log.entries(batch, epoch), self._lease.wait)
                        acknowledge(messages)
                    count_unforwarded(batch, self._metrics)
        self._has_stopped.set()

    async def stop(self) -> None:
        """Stops between two batches, so that the next holder is sent nothing that the log has."""
        async with self._forwarding:
            self._scope.cancel()
        await self._has_stopped.wait()


def count_unforwarded(messages: list[Decoded], metrics: Metrics) -> None:
    """Counts all but the events and clearings, which are counted by the daemon that holds their agent."""
    for message in messages:
        for item in message.items:
            if not isinstance(item, Event | Cleared):
                metrics.count_other(message.source, item, message.arrived)
