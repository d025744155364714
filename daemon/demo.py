"""`--demo`: simulated walkers that publish over MQTT, like any sensor."""

import time
from collections.abc import Callable

import anyio

from tomd.clients.broker import Address
from tomd.clients.replay import EVENTS_A_MESSAGE
from tomd.clients.sensor import Sensor
from tomd.export.simulation.demo import demo_events
from tomd.inference.matching import Matcher
from tomd.inference.messages import Event


async def run_demo(broker: Address, matcher: Matcher, is_online: Callable[[], bool]) -> None:
    while not is_online():
        await anyio.sleep(0.05)
    async with Sensor(broker) as sensor:
        due: list[Event] = []
        for event in demo_events(matcher, time.time()):
            wait = float(event.t or 0) - time.time()
            if due and (wait > 0 or len(due) == EVENTS_A_MESSAGE):
                await sensor.send(due)
                due = []
            if wait > 0:
                await anyio.sleep(wait)
            due.append(event)
