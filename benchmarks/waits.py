"""Everything else that users wait for, on a small made-up town and on one that is ten times a campus.

    python -m benchmarks.waits [--keep FOLDER] [commands] [interfaces]

With --keep, the towns' sites stay in FOLDER, for `benchmarks.speed --site`.
"""

import argparse
import asyncio
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import msgspec
import numpy as np
import uvloop
from more_itertools import chunked

from benchmarks.load import Driver, Walkers
from tests.browser import chromium, open_page
from tests.support import ROOT, Daemon, Mosquitto, latlon, tomd
from tomd.clients import Robot, Sensor, blocking
from tomd.inference.site.graph import Site

CAMPUS = ROOT / "deploy/campus"
TOWNS = {"small": (55, 40, 20), "large": (174, 2_000, 200)}  # streets each way, places, and agents with 50 trips each
FRAMES = """() => new Promise((done) => {
  const times = [];
  const frame = (now) => (times.push(now) < 2 || now - times[0] < 8000 ? requestAnimationFrame(frame) : done(times));
  requestAnimationFrame(frame);
})"""


@contextmanager
def timed(what, count=1, unit="s"):
    began = time.perf_counter()
    yield
    print(
        f"{what:58}{(time.perf_counter() - began) / count * {'s': 1, 'ms': 1e3, 'µs': 1e6}[unit]:9.2f} {unit}",
        flush=True,
    )


def write_town(folder, side, places, rng):
    """An uneven grid with 30 m blocks, a tenth of whose streets are missing."""
    cells = [(row, column) for row in range(side) for column in range(side)]
    named = set(rng.choice(len(cells), places, replace=False).tolist())
    spots = (latlon(*(30 * np.array(cell) + rng.normal(0, 5, 2))) for cell in cells)
    nodes = [f"{n},{lat},{lon},{f'Place {n}' if n in named else ''}" for n, (lat, lon) in enumerate(spots)]
    edges = [(n, n + step) for n, cell in enumerate(cells) for step, at in zip((side, 1), cell) if at + 1 < side]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "nodes.csv").write_text("\n".join(["id,lat,lon,name", *nodes]))
    (folder / "edges.csv").write_text("\n".join(["from,to", *(f"{a},{b}" for a, b in edges if rng.random() < 0.9)]))


def commands(folder, broker):
    with timed("tomd --help", 5):
        for _ in range(5):
            tomd("--help")
    for name, (side, places, agents) in TOWNS.items():
        plan, site, trips = folder / name, folder / name / "site", folder / name / "trips.csv"
        write_town(plan, side, places, np.random.default_rng(1))
        print(f"{name}: {side**2} nodes, {places} places, {50 * agents} trips")
        daemon = Daemon(plan / "daemon", site, broker)
        for command in [
            ["map", plan, "--out", site],
            ["simulate", site, "--out", trips, "--agents", agents, "--seed", 1],
            ["train", site, "--minutes", 2],
            ["eval", site, "--trips", trips, "--no-baselines"],
            ["history", trips, "--config", daemon.config],
        ]:
            with timed(f"  tomd {command[0]}"):
                tomd(*command, timeout=900)
        with timed("  start-up, until ready"):
            daemon.start(seconds=120)
        with daemon, timed(f"  tomd replay, of {trips.read_text().count(chr(10)) - 1} events"):
            tomd("replay", trips, "--config", daemon.config)


async def interfaces(folder, broker):
    walkers = Walkers(Site.load(CAMPUS), 2_000, history=50, seed=1)
    with Daemon(folder / "campus", CAMPUS, broker) as daemon:
        walkers.store(daemon.state)
        daemon.start()
        driver = await Driver().connect(broker.port)
        await driver.ask(walkers.step(), 100)
        await library(daemon, walkers)
        await http(daemon, walkers)
        await page(daemon, walkers, driver)
        await driver.client.disconnect()


async def library(daemon, walkers):
    events = walkers.step()[:500]
    async with Sensor(daemon.url) as sensor:
        with timed("Sensor.fix, until acknowledged", len(events), "ms"):
            for event in events:
                await sensor.fix(event.agent, event.lat, event.lon, trip=event.trip)
        parts = list(chunked(walkers.step(), 1_000))
        with timed("Sensor.send, for each event of 1,000", 2_000, "µs"):
            for part in parts:
                await sensor.send(part)
    with blocking.Sensor(daemon.url) as sensor, timed("blocking Sensor.fix", len(events), "ms"):
        for event in events:
            sensor.fix(event.agent, event.lat, event.lon, trip=event.trip)
    with timed("Robot, from connecting to having 2,000 posteriors", unit="ms"):
        async with Robot(daemon.url) as robot:
            while len(robot.current()) < 2_000:
                await asyncio.sleep(0.002)


async def http(daemon, walkers):
    async with aiohttp.ClientSession(daemon.http) as session:

        async def ask(path, body=None):
            async with session.request("POST" if body else "GET", path, data=body, raise_for_status=True) as response:
                await response.read()

        for size, count in ((1, 500), (2_000, 20)):
            bodies = [msgspec.json.encode(walkers.step()[:size]) for _ in range(count)]
            with timed(f"POST /v1/events, of {size}", count, "ms"):
                for body in bodies:
                    await ask("/v1/events", body)
        for path in ("/v1/goals/agent-1", "/v1/goals", "/metrics", "/v1/agents/agent-1?past"):
            with timed(f"GET {path}", 20, "ms"):
                for _ in range(20):
                    await ask(path)


async def page(daemon, walkers, driver):
    async def walk():
        while True:
            for part in chunked(walkers.step(), 100):
                await asyncio.gather(driver.ask(part, 100), asyncio.sleep(0.05))

    walking = asyncio.create_task(walk())
    async with chromium() as browser, open_page(browser, f"{daemon.http}/#agent-1", reduced_motion=None) as tab:
        with timed("the page, loaded again until it lists 2,000 agents", unit="ms"):
            await tab.reload()
            await tab.get_by_text("2,000 agents").wait_for()
        gaps = np.diff(await tab.evaluate(FRAMES))
        print(
            f"with a fix a second from each: {1e3 / gaps.mean():.0f} frames a second, the slowest {gaps.max():.0f} ms"
        )
        await tab.screenshot(path=ROOT / "build/crowd.png")
    walking.cancel()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["commands", "interfaces"])
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    with (
        TemporaryDirectory() as scratch,
        Mosquitto(Path(scratch)).start("allow_anonymous true", "max_queued_messages 0") as mosquitto,
    ):
        if "commands" in arguments.parts:
            commands((arguments.keep or Path(scratch)).resolve(), mosquitto)
        if "interfaces" in arguments.parts:
            uvloop.run(interfaces(Path(scratch), mosquitto))
