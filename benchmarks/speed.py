"""tomd with its default settings beside its peers, through mosquitto: CPU for each fix, latency, and the ratios.

    python -m benchmarks.speed [--agents 2000] [--history 50] [--site SITE] [--only tomd echo ...]

Simulated people send GPS fixes at QoS 1. An agent's next fix is sent only once the last is answered, so every fix
costs a posterior. CPU is user and system time of the serving processes, without the broker.
"""

import argparse
import asyncio
import gc
import math
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import uvloop

from benchmarks.load import Driver, Walkers
from benchmarks.peers.__main__ import PEERS
from benchmarks.peers.servers import SERVERS, environment
from tests.support import ROOT, Daemon, Mosquitto
from tomd.inference.site.graph import Site

ONE, HUNDRED = "CPU a fix, 1 to a message, µs", "CPU a fix, 100 to a message, µs"
RATE = 2_000  # fixes a second
REST, *TAILS = "median latency at rest, µs", *(f"{name} at {RATE} a second, µs" for name in ("p99", "p99.9"))
RIVALS = ("torch", "triton", "mosec")
TARGETS = [
    (ONE, ("echo",), 1 / 4),
    (ONE, RIVALS, 1 / 5),
    (HUNDRED, ("echo",), 1 / 8),
    (REST, ("echo",), 4),
    *((tail, peers, target) for tail in TAILS for peers, target in ((("echo",), 3), (RIVALS, 1))),
]


def family(pid):
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def cpu(pid):
    return sum(sum(process.cpu_times()[:2]) for process in family(pid))


async def full_load(driver, walkers, pid, size, seconds):
    """Fixes a second, and µs of CPU for each."""
    fixes, busy, before = 0, 0, cpu(pid)
    while busy < seconds:
        events, began = walkers.step(), time.perf_counter()
        await driver.ask(events, size)
        fixes, busy = fixes + len(events), busy + time.perf_counter() - began
    return fixes / busy, (cpu(pid) - before) / fixes * 1e6


async def latencies(driver, walkers, rate, seconds):
    """Fixes are sent on time, whether or not earlier ones have been answered."""
    events = [event for _ in range(int(rate * seconds / len(walkers.names)) + 1) for event in walkers.step()]
    driver.latencies, began, sent = [], time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < seconds:
        if (due := int(elapsed * rate)) > sent:
            driver.send(events[sent:due], 1)
            sent = due
        await asyncio.sleep(0.001)
    await driver.answers()
    return np.array(driver.latencies) * 1e6


async def measure(port, pid, walkers, seconds, paced_seconds):
    driver = await Driver().connect(port)
    await driver.ask(walkers.step(), 100)
    batched, single = [await full_load(driver, walkers, pid, size, seconds) for size in (100, 1)]
    # One that cannot keep up falls ever further behind.
    paced = await latencies(driver, walkers, RATE, paced_seconds) if single[0] > RATE else None
    results = {
        HUNDRED: batched[1],
        ONE: single[1],
        "fixes a second, 100 to a message": batched[0],
        "fixes a second, 1 to a message": single[0],
        REST: np.median(await latencies(driver, walkers, 100, seconds / 3)),
        **{
            row: math.inf if paced is None else np.quantile(paced, share)
            for row, share in zip([f"median at {RATE} a second, µs", *TAILS], [0.5, 0.99, 0.999])
        },
        "memory, MB": sum(process.memory_info().rss for process in family(pid)) / 1e6,
    }
    await driver.client.disconnect()
    return results


@contextmanager
def serving(name, folder, site, broker, walkers):
    if name == "tomd":
        with Daemon(folder, site, broker) as daemon:
            walkers.store(daemon.state)
            yield daemon.start().process.pid
            daemon.stop(signal.SIGKILL)
    else:
        command = [sys.executable, "-m", "benchmarks.peers", name, site, str(broker.port)]
        with subprocess.Popen(command, process_group=0) as peer:
            try:
                yield peer.pid
            finally:
                os.killpg(peer.pid, signal.SIGKILL)


def report(columns):
    print(" " * 36 + "".join(f"{name:>9}" for name in columns))
    for row in next(iter(columns.values())):
        print(f"{row:36}" + "".join(f"{column[row]:9.0f}" for column in columns.values()))
    for row, peers, target in TARGETS:
        if "tomd" in columns and (present := [name for name in peers if name in columns]):
            theirs = ONE if row == HUNDRED else row  # a batch is set against what one fix costs the loop
            best = min(present, key=lambda name: columns[name][theirs])
            print(
                f"{row:36} {columns['tomd'][row] / columns[best][theirs]:.2f} of {best}'s; the target is {target:.3g}"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--agents", type=int, default=2_000)
    parser.add_argument("--history", type=int, default=50, help="past trips for each agent")
    parser.add_argument("--site", type=Path, default=ROOT / "deploy/campus")
    parser.add_argument("--only", nargs="+", choices=["tomd", *PEERS], default=["tomd", *PEERS])
    parser.add_argument("--seconds", type=float, default=10, help="for each measurement at full load")
    parser.add_argument("--paced", type=float, default=40, help=f"seconds at {RATE} fixes a second")
    parser.add_argument("--seed", type=int, default=1)
    arguments, columns = parser.parse_args(), {}
    walkers = Walkers(Site.load(arguments.site), arguments.agents, arguments.history, arguments.seed)
    gc.freeze()
    gc.disable()  # a pause of the driver's would count as latency
    for name in arguments.only:
        walkers.steps = 0
        if name in SERVERS:
            environment(name)
        with (
            TemporaryDirectory() as scratch,
            Mosquitto(Path(scratch)).start("allow_anonymous true", "max_queued_messages 0") as broker,
            serving(name, Path(scratch), arguments.site.resolve(), broker, walkers) as pid,
        ):
            columns[name] = uvloop.run(measure(broker.port, pid, walkers, arguments.seconds, arguments.paced))
    report(columns)


if __name__ == "__main__":
    main()
