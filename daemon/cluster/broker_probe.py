"""Noticing that one daemon has lost the MQTT broker."""

import math
import time
from collections.abc import Callable

import anyio

from tomd.daemon.inbox import acknowledge
from tomd.daemon.mqtt.broker import Broker

EVERY, SILENT = 0.5, 2.0  # seconds: between echoes, and without one
GRACE = 3.0  # seconds; after a broker's restart, daemons do not all reconnect at once


class BrokerProbe:
    """Checks that the broker answers this daemon.

    If it answers only the others, this one should leave its work to them.
    """

    def __init__(self, broker: Broker, others_reach_broker: Callable[[], bool]) -> None:
        self._broker, self._others_reach_broker, self._echoed = broker, others_reach_broker, -math.inf

    @property
    def reaches_broker(self) -> bool:
        return self._broker.online and time.monotonic() - self._echoed < SILENT

    @property
    def is_left_out(self) -> bool:
        return not self.reaches_broker and self._others_reach_broker()

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._call)
            while True:
                acknowledge(await self._broker.inbox.take())

    async def until_left_out(self) -> None:
        since = time.monotonic()
        while time.monotonic() - since < GRACE:
            await anyio.sleep(0.1)
            since = since if self.is_left_out else time.monotonic()

    async def _call(self) -> None:
        while True:
            if has_echoed := await self._broker.sync():
                self._echoed = time.monotonic()
            await anyio.sleep(EVERY if has_echoed else 0.05)
