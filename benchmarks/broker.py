"""The embedded broker beside tomd behind mosquitto, with a connection for each phone.

    python -m benchmarks.broker [--seconds 20]

Each phone keeps one QoS 1 fix in flight. One robot reads every posterior, and another has stopped reading. CPU is that
of tomd and mosquitto together, without the phones.
"""

import argparse
import asyncio
import resource
import time
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import uvloop

from benchmarks.load import Walkers
from benchmarks.speed import cpu
from tests.support import ROOT, Daemon, Mosquitto
from tests.wire import publish, wire
from tomd.clients.messages import ENCODERS
from tomd.inference.site.graph import Site

CAMPUS = ROOT / "deploy/campus"
LOADS = {
    "200 phones, flat out": (200, 0),
    "200 phones, 500 fixes a second": (200, 0.4),
    "2,000 phones, a fix a second": (2_000, 1),
}


async def measure(daemon, pids, walkers, every, seconds):
    """A phone sends its next fix once the last is acknowledged and answered, and `every` seconds have passed."""
    steps = list(zip(*(walkers.step() for _ in range(int(seconds / (every or len(walkers.names) / 25_000)) + 5))))
    answered, latencies, memory = {}, [], []

    async def listen(robot):
        while True:
            body = (await robot.receive())[1]
            if waiting := answered.pop(body[13 : 2 + int.from_bytes(body[:2])].decode(), None):
                waiting.set_result(time.perf_counter())

    async def phone(client, events, due, until):
        for event in events:
            await asyncio.sleep(due - time.perf_counter())
            if (sent := time.perf_counter()) > until:
                return
            answer = answered[event.agent] = asyncio.get_running_loop().create_future()
            client.send(publish(client.version, f"tomd/events/{event.agent}", ENCODERS["json"](event), qos=1))
            await client.receive()
            latencies.append(await answer - sent)
            due += every

    async def run(clients, first, last, duration):
        now, spread = time.perf_counter(), every / len(clients)
        await asyncio.gather(
            *(phone(each, steps[n][first:last], now + n * spread, now + duration) for n, each in enumerate(clients))
        )

    async def watch_memory():
        while True:
            await asyncio.sleep(seconds / 4.01)
            memory.append(sum(psutil.Process(pid).memory_info().rss for pid in pids) / 1e6)

    async with AsyncExitStack() as stack:
        connect = stack.enter_async_context
        robot, _ = [await connect(wire(daemon.port, filters=["tomd/goals/#"], small_buffer=n)) for n in (0, 1)]
        clients = [await connect(wire(daemon.port, 4 + n % 2)) for n in range(len(steps))]
        stack.callback(asyncio.create_task(listen(robot)).cancel)
        await run(clients, 0, 3, 60)
        stack.callback(asyncio.create_task(watch_memory()).cancel)
        before, began, latencies[:] = sum(map(cpu, pids)), time.perf_counter(), []
        await run(clients, 3, None, seconds)
        rate, cost = (
            len(latencies) / (seconds if every else time.perf_counter() - began),
            (sum(map(cpu, pids)) - before) / len(latencies),
        )
    median, p99 = np.quantile(latencies, [0.5, 0.99]) * 1e3
    return f"{rate:8.0f}{cost * 1e6:8.0f}{median:8.1f}{p99:8.1f}   {', '.join(f'{each:.0f}' for each in memory)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=20, help="for each measurement")
    parser.add_argument("--times", type=int, default=1, help="multiplies the phones, and their time between fixes")
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    print(f"{'':42}fixes/s  µs/fix  p50 ms  p99 ms   memory by quarter, MB")
    for load, (phones, every) in LOADS.items():
        walkers = Walkers(Site.load(CAMPUS), phones * arguments.times, history=50, seed=2)
        for kind in ("embedded", "mosquitto"):
            with ExitStack() as stack:
                folder, walkers.steps = Path(stack.enter_context(TemporaryDirectory())), 0
                broker = stack.enter_context(Mosquitto(folder).start()) if kind == "mosquitto" else None
                daemon = stack.enter_context(Daemon(folder, CAMPUS, broker))
                walkers.store(daemon.state)
                pids = [each.process.pid for each in (daemon.start(), broker) if each]
                row = uvloop.run(measure(daemon, pids, walkers, every * arguments.times, arguments.seconds))
                print(f"{load:31}{kind:10}{row}", flush=True)


if __name__ == "__main__":
    main()
