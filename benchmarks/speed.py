"""Events a second, CPU for each event, and latency, through mosquitto: tomd with default settings beside `peers.py`.

    python -m benchmarks.speed [--agents 2000] [--history 20] [--site SITE]

Simulated people send GPS fixes at QoS 1. An agent's next fix is sent only once the last is answered, so every fix
costs a posterior. CPU is the serving process's own, user and system.
"""

import argparse
import asyncio
import statistics
import subprocess
import sys
import time
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import gmqtt
import numpy as np
import psutil
import uvloop
from msgspec.structs import replace

from benchmarks.peers import PEERS
from tests.support import ROOT, Daemon, Mosquitto, Process
from tomd.export.simulation.people import Community, Person
from tomd.export.simulation.routing import Ground
from tomd.export.simulation.sensors import Phone
from tomd.inference.matching import Matcher
from tomd.inference.messages import ENCODERS, EVENTS, GOALS, STATUS
from tomd.inference.site import Site

PEOPLE = 50  # simulated; the agents take turns at their lives
FIXES_AT_MOST, SECONDS_AT_MOST = 100_000, 20  # for each measurement


class Walkers:
    """Each agent has past trips, and then walks on from trip to trip."""

    def __init__(self, site, agents, history):
        community = Community(Ground(site), Matcher(site), np.random.default_rng(0))
        lives = [list(islice(Person("", community, Phone(5, 6)).trips(), history + 20)) for _ in range(PEOPLE)]
        self._lives = {f"agent-{n}": life for n, life in zip(range(agents), cycle(lives))}
        self._history = history
        self._walks = {name: self._events(name, life[history:]) for name, life in self._lives.items()}

    def pasts(self):
        return (list(self._events(name, life[: self._history])) for name, life in self._lives.items())

    def step(self):
        """Everyone's next fix, untimed so that it counts as happening now."""
        return [replace(next(walk), t=None) for walk in self._walks.values()]

    @staticmethod
    def _events(name, trips):
        return (replace(event, agent=name) for trip in trips for event in trip.events())


class Driver:
    async def connect(self, port):
        self.client, self._answers, self._wanted = gmqtt.Client(None), 0, 0
        self._online, self._answered = asyncio.Event(), asyncio.Event()
        self.client.on_message = self._receive
        await self.client.connect("127.0.0.1", port, version=4)
        self.client.subscribe([gmqtt.Subscription(f"{GOALS}/#"), gmqtt.Subscription(STATUS)])
        await self._online.wait()

    async def ask(self, events, size):
        """Sends the events, `size` to a message, and waits for a posterior for each agent."""
        self._wanted = self._answers + len({event.agent for event in events})
        self._answered.clear()
        for first in range(0, len(events), size):
            topic, body = (
                (EVENTS, events[first : first + size])
                if size > 1
                else (f"{EVENTS}/{events[first].agent}", events[first])
            )
            self.client.publish(topic, ENCODERS["json"](body), qos=1)
        await asyncio.wait_for(self._answered.wait(), 60)

    def _receive(self, client, topic, payload, qos, properties):
        if topic == STATUS:
            self._online.set()
        else:
            self._answers += 1
            if self._answers == self._wanted:
                self._answered.set()


async def measure(port, pid, walkers, learns):
    driver, process = Driver(), psutil.Process(pid)
    await driver.connect(port)
    for past in walkers.pasts() if learns else ():
        await driver.ask([*past, replace(past[-1], t=None, trip="now", end=None)], 50_000)
    await driver.ask(walkers.step(), 100)
    results = {}
    for size in (100, 1):
        fixes, seconds, before = 0, 0, sum(process.cpu_times()[:2])
        while fixes < FIXES_AT_MOST and seconds < SECONDS_AT_MOST:
            events, began = walkers.step(), time.perf_counter()
            await driver.ask(events, size)
            fixes, seconds = fixes + len(events), seconds + time.perf_counter() - began
        results[f"fixes a second, {size} to a message"] = fixes / seconds
        results[f"µs of CPU a fix, {size} to a message"] = (sum(process.cpu_times()[:2]) - before) / fixes * 1e6
    latencies = []
    for event in walkers.step()[:500]:
        await asyncio.sleep(0.005)
        began = time.perf_counter()
        await driver.ask([event], 1)
        latencies.append(time.perf_counter() - began)
    await driver.client.disconnect()
    return results | {
        "µs of latency at rest, median": statistics.median(latencies) * 1e6,
        "MB": process.memory_info().rss / 1e6,
    }


def start(name, folder, site, broker):
    if name == "tomd":
        return Daemon(folder, site, broker).start()
    peer = Process()
    peer.process = subprocess.Popen([sys.executable, "-m", "benchmarks.peers", name, site, str(broker.port)])
    return peer


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--agents", type=int, default=2_000)
    parser.add_argument("--history", type=int, default=20, help="past trips for each agent")
    parser.add_argument("--site", type=Path, default=ROOT / "deploy/campus")
    arguments = parser.parse_args()
    columns = {}
    for name in ("tomd", *PEERS):
        walkers = Walkers(Site.load(arguments.site), arguments.agents, arguments.history)
        with (
            TemporaryDirectory() as scratch,
            Mosquitto(Path(scratch)).start("allow_anonymous true", "max_queued_messages 0") as broker,
            start(name, Path(scratch), arguments.site.resolve(), broker) as service,
        ):
            columns[name] = uvloop.run(measure(broker.port, service.process.pid, walkers, learns=name == "tomd"))
    print(" " * 40 + "".join(f"{name:>9}" for name in columns))
    for row in columns["tomd"]:
        print(f"{row:40}" + "".join(f"{column[row]:9.0f}" for column in columns.values()))


if __name__ == "__main__":
    main()
