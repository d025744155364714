"""Disturbs a daemon or a cluster under load, and compares the end with an undisturbed one's."""

import asyncio
import random
import signal
import time
from contextlib import suppress

import msgspec
from more_itertools import map_reduce

from tests.wire import publish, wire
from tomd.clients import Robot, Sensor


async def deliver(daemon, messages, disturb=None, pause=0.0, send=True):
    """Sends the messages unless they have been sent, and returns every agent's last posterior and stored state."""
    wanted = {event.agent: event.t for message in messages for event in message}

    async def feed(sensor):
        began = time.monotonic()
        for number, message in enumerate(messages if send else (), 1):
            await sensor.send(message)
            await asyncio.sleep(0 if disturbing.done() else began + number * pause - time.monotonic())

    async with Sensor(daemon.url) as sensor:
        await asyncio.gather(
            disturbing := asyncio.create_task(disturb() if disturb else asyncio.sleep(0)), feed(sensor)
        )
    async with Robot(daemon.url, expired=True) as robot:
        with suppress(TimeoutError):
            async with asyncio.timeout(60):
                while {agent: each.t for agent, each in robot.current().items()} != wanted:
                    await asyncio.sleep(0.1)
        posteriors = robot.current()
    stored = await daemon.finish(wanted)
    return {name: (posteriors.get(name), msgspec.structs.replace(stored[name], heard=0)) for name in wanted}


class Phones:
    """A connection for each agent, with one QoS 1 event in flight, which is sent again only if it was not acknowledged.

    Half of them speak MQTT 3.1.1, and half MQTT 5.
    """

    def __init__(self, port, events):
        self._port, self._events, self.resent = port, map_reduce(events, lambda event: event.agent), 0

    async def send(self, pause=0.0):
        await asyncio.gather(*(self._phone(own, 4 + n % 2, pause) for n, own in enumerate(self._events.values())))

    async def _phone(self, events, version, pause):
        sent = 0
        while sent < len(events):
            with suppress(OSError):
                async with wire(self._port, version) as client:
                    while client.greeted and sent < len(events):
                        payload = msgspec.json.encode(events[sent])
                        if not await client.ask(publish(version, f"tomd/events/{events[0].agent}", payload, qos=1)):
                            self.resent += 1
                            break
                        sent += 1
                        await asyncio.sleep(pause)
            await asyncio.sleep(0.1)


def killing(daemon, times, longest, seed=0):
    """Some kills fall during start-up and recovery."""
    rng = random.Random(seed)

    async def disturb():
        for kill in range(times):
            await asyncio.sleep(rng.uniform(0, longest))
            daemon.stop(signal.SIGKILL)
            await asyncio.to_thread(daemon.start, ready=kill % 4 != 1 or kill == times - 1)

    return disturb


def differences(one, other):
    """The agents whose `seq`, habits, trip or posterior differ. Batches of other sizes round otherwise."""

    def is_same(posterior, agent, other_posterior, other_agent):
        if not (posterior and other_posterior and agent == other_agent and posterior.seq == other_posterior.seq):
            return False
        return all(abs(a.p - b.p) < 1e-4 for a, b in zip(posterior.goals, other_posterior.goals, strict=True))

    return [name for name in one if not is_same(*one[name], *other[name])]
