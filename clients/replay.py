"""The command `tomd replay`, which publishes recorded events."""

import asyncio
import math
import time
from bisect import bisect_right
from itertools import accumulate

from tomd.clients.address import Address
from tomd.clients.messages import Event
from tomd.clients.sensor import Sensor

EVENTS_A_MESSAGE = 1_000


async def replay(broker: Address, events: list[Event], speed: float = math.inf, now: bool = False) -> None:
    """Sends the events in time order. With `now`, their times are moved so that the last is sent as it happens."""
    first = min((float(event.t) for event in events if event.t is not None), default=0.0)
    # An untimed event keeps its place after the one before it.
    times = list(accumulate(events, lambda t, event: t if event.t is None else float(event.t), initial=first))[1:]
    order = sorted(range(len(events)), key=times.__getitem__)
    due = [(times[n] - first) / speed for n in order]
    async with Sensor(broker) as sensor:
        began, sent = time.time(), 0
        shift = began + due[-1] - times[order[-1]]
        for event in events if now else ():
            event.t = event.t and float(event.t) + shift
        while sent < len(order):
            await asyncio.sleep(began + due[sent] - time.time())
            ready = min(max(bisect_right(due, time.time() - began), sent + 1), sent + EVENTS_A_MESSAGE)
            await sensor.send([events[n] for n in order[sent:ready]])
            sent = ready
