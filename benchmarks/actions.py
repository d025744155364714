"""How many actions a second the default models weigh, through the daemon and through `TextTracker`.

    python -m benchmarks.actions FILE [--agents 50] [--open]

FILE is as for `benchmarks.episodes`. Each agent acts out one of its later episodes, and sends its next action once the
last has been weighed. Every agent has a context of its own, so no action is answered from another agent's cache.
"""

import argparse
import asyncio
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.episodes import MOST, read_cases
from tests.support import Daemon
from tomd.clients import Robot, Sensor
from tomd.clients.messages import Event
from tomd.inference import AsyncTextTracker
from tomd.inference.llm.settings import DEFAULT_MODEL


def episodes(arguments, is_distinct):
    cases = read_cases(arguments.file)[::-1][: arguments.agents]
    for number, case in enumerate(cases):
        context = f"{case['context']} They live at number {number}." if is_distinct else case["context"]
        shared = {"context": context, "goals": None if arguments.open else case["candidate_goals"]}
        yield [Event(f"{is_distinct}-{number}", action=action, **shared) for action in case["actions"][:MOST]]


async def measure(label, weigh, arguments):
    async def act(events):
        for event in events:
            began = time.perf_counter()
            await weigh(event)
            waits.append(time.perf_counter() - began)

    await weigh(Event("first", action="fills the kettle", goals=["make tea"]))
    for is_distinct in (False, True):
        waits, began = [], time.perf_counter()
        await asyncio.gather(*map(act, episodes(arguments, is_distinct)))
        rate, (median, p99) = len(waits) / (time.perf_counter() - began), np.quantile(waits, [0.5, 0.99])
        contexts = "a context each" if is_distinct else "one context"
        print(f"{label:12}{contexts:15}{rate:6.1f} a second; median {median:.2f} s, p99 {p99:.2f} s", flush=True)


async def through_daemon(arguments):
    async def weigh(event):
        waiting[event.agent] = done = asyncio.Event()
        await sensor.send([event])
        await done.wait()

    async def listen():
        async for posterior in robot:
            if not posterior.pending and posterior.agent in waiting:
                waiting.pop(posterior.agent).set()

    waiting = {}
    with TemporaryDirectory() as scratch, Daemon(Path(scratch), None, llm={"model": DEFAULT_MODEL}).start() as daemon:
        async with Sensor(daemon.url) as sensor, Robot(daemon.url) as robot:
            listening = asyncio.create_task(listen())
            await measure("daemon", weigh, arguments)
            listening.cancel()


async def main(arguments):
    async with AsyncTextTracker() as tracker:
        await measure("TextTracker", lambda event: tracker.update([event]), arguments)
    await through_daemon(arguments)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--agents", type=int, default=50)
    parser.add_argument("--open", action="store_true", help="give no list of goals")
    asyncio.run(main(parser.parse_args()))
