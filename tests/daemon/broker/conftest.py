import asyncio
from types import SimpleNamespace

import pytest
from anyio.lowlevel import checkpoint

from tests.support import free_port
from tomd.daemon.inbox import acknowledge
from tomd.daemon.monitoring.metrics import Metrics
from tomd.daemon.mqtt.embedded.server import EmbeddedBroker
from tomd.daemon.settings.sections import MqttSettings


@pytest.fixture(params=[4, 5], ids=["3.1.1", "5"])
def version(request):
    return request.param


@pytest.fixture
async def served():
    """The broker alone. In place of the pipeline, a loop notes each message and acknowledges it while `disk` is set."""
    port, metrics, disk, committed = free_port(), Metrics([]), asyncio.Event(), []
    broker = EmbeddedBroker(MqttSettings(listen=f"127.0.0.1:{port}"), metrics)

    async def commit():
        while messages := await broker.inbox.take():
            await disk.wait()
            committed.extend(message.payload for message in messages if message.payload)
            acknowledge(messages)

    disk.set()
    async with broker.listening():
        tasks = [asyncio.create_task(each) for each in (commit(), broker.run(None, checkpoint))]
        yield SimpleNamespace(port=port, broker=broker, metrics=metrics, disk=disk, committed=committed)
        for task in tasks:
            task.cancel()
