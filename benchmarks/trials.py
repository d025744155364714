"""The trials behind docs/reliability.md, on the bundled campus.

python -m benchmarks.trials kills|soak|restart|noisy|fuzz [--mosquitto]
"""

import argparse
import asyncio
import signal
import time
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import psutil
import uvloop
from more_itertools import chunked
from msgspec.structs import replace

from benchmarks.load import Driver, Walkers
from benchmarks.speed import latencies
from tests.fuzzing import fuzz, fuzz_broker
from tests.support import REPLAY, ROOT, Daemon, Mosquitto, eventually, tomd
from tests.trials import Phones, deliver, differences, killing
from tomd.export.simulation.people import community_trips
from tomd.export.simulation.routing import SiteRoutes
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.site.graph import Site
from tomd.inference.site.matching import MapMatcher

CAMPUS = ROOT / "deploy/campus"
SITE = Site.load(CAMPUS)


async def kills(folder, broker, times=100):
    """Raw tracks, with no trips marked, flow while the daemon is killed.

    Through mosquitto, a message has one event or ten. On the embedded broker, each phone has a connection of its own,
    and sends an event again only if it was not acknowledged.
    """
    trips = community_trips(SiteRoutes(SITE), MapMatcher(SITE), [12] * 200, np.random.default_rng(1))
    events = sorted((replace(e, trip=None, end=None) for trip in trips for e in trip.events()), key=lambda e: e.t)
    with Daemon(folder / "calm", CAMPUS, **REPLAY).start() as calm:
        expected = await deliver(calm, list(chunked(events, 1_000)))
    messages = [each for n, part in enumerate(chunked(events, 10)) for each in chunked(part, 10 if n % 4 else 1)]
    with Daemon(folder / "killed", CAMPUS, broker, **REPLAY).start() as daemon:
        if broker:
            got = await deliver(daemon, messages, killing(daemon, times, 1.0), pause=1.7 * times / len(messages))
        else:
            phones = Phones(daemon.port, events)
            await asyncio.gather(phones.send(pause=100 * times / len(events)), killing(daemon, times, 1.0)())
            print(f"{phones.resent} events were in flight at a kill, and were sent again")
            got = await deliver(daemon, messages, send=False)
    print(f"{times} kills, {len(events)} events, {len(got)} agents: {len(differences(expected, got))} agents differ")
    print(f"{sum(len(agent.memory.trips) for _, agent in got.values())} trips learned")


async def soak(folder, broker, total=10_000_000, live=2_000, life=240, at_once=4):
    """Each agent sends so many fixes and leaves, and another comes. The timers are shortened to suit."""
    walkers, sent = Walkers(SITE, live, history=0), 0
    timers = {"trips": {"lost_after": 2}, "publish": {"clear_after": 5}, "state": {"keep_days": 30 / 86_400}}
    with Daemon(folder, CAMPUS, broker, **timers).start() as daemon:
        driver = await Driver().connect(daemon.port)
        print("million events  agents so far  in memory  memory, MB  disk, MB")
        while sent < total:
            walkers.names = [f"agent-{n}-{(walkers.steps + n) // life}" for n in range(live)]
            await driver.ask(list(chain(*zip(*(walkers.step() for _ in range(at_once))))), 200, 4_000)
            driver.latencies, sent = [], sent + live * at_once
            if sent % (total // 10) == 0:
                memory = psutil.Process(daemon.process.pid).memory_info().rss
                disk = sum(path.stat().st_size for path in daemon.state.iterdir())
                print(f"{sent / 1e6:14.0f}{live + sent // life:15}{daemon.metric('tomd_agents'):11.0f}", end="")
                print(f"{memory / 1e6:12.0f}{disk / 1e6:10.1f}", flush=True)
        await driver.client.disconnect()
        print(f"accepted {daemon.metric('tomd_events_accepted_total'):.0f} of {sent}")


async def restart(folder, broker, agents=100_000):
    """All the agents are on a trip and published, and the log is as long as it gets."""
    walkers, daemon = Walkers(SITE, agents, history=50), Daemon(folder, CAMPUS, broker)
    walkers.store(daemon.state, shown=True)
    with daemon.start():
        for _ in range(5):
            for part in chunked(walkers.step()[:99_000], 10_000):
                daemon.post(msgspec.to_builtins(part))
        daemon.stop(signal.SIGKILL)
        began = time.monotonic()
        daemon.start()
        print(f"ready in {time.monotonic() - began:.1f} s, on {(daemon.state / 'state.db').stat().st_size:,} bytes")
        daemon.post({"agent": "newcomer", "lat": SITE.places[0].lat, "lon": SITE.places[0].lon})
        eventually(lambda: daemon.json("/v1/goals/newcomer"))
        print(f"a new event answered at {time.monotonic() - began:.1f} s")
        while daemon.metric("tomd_posteriors_published_total") <= agents:
            time.sleep(0.5)
        print(f"every posterior sent again at {time.monotonic() - began:.0f} s")
        began = time.monotonic()
        tomd("forget", "agent-7", "--config", daemon.config)
        print(f"tomd forget took {time.monotonic() - began:.0f} s")


async def noisy(folder, broker):
    """Others send 500 fixes a second, while one agent floods."""
    walkers, flooder = Walkers(SITE, 2_000, history=50), Walkers(SITE, 1, history=0, people=1)
    flooder.names = ["noisy"]
    with Daemon(folder, CAMPUS, broker) as daemon:
        walkers.store(daemon.state)
        daemon.start()
        driver, noise = await Driver().connect(daemon.port), await Driver().connect(daemon.port)
        noise.client.unsubscribe("tomd/goals/#")
        await driver.ask(walkers.step(), 100)

        async def flood(rate):
            while True:
                noise.send([flooder.step()[0] for _ in range(rate // 50)], 100)
                await asyncio.sleep(0.02)

        for rate in (0, 20_000):
            flooding = asyncio.create_task(flood(rate))
            median, p99 = np.quantile(await latencies(driver, walkers, 500, 10), [0.5, 0.99]) / 1e3
            flooding.cancel()
            print(f"with {rate} events a second from one agent, the rest wait {median:.1f} ms; p99 {p99:.1f} ms")
        print(f"{daemon.metric('tomd_events_refused_total', reason='limit'):.0f} were refused")
        for each in (driver, noise):
            await each.client.disconnect()


async def fuzzing(folder, broker):
    print(dict(fuzz(SiteModel(CAMPUS), seconds=60, seed=1)))
    print(dict(await fuzz_broker(seconds=60, seed=1)))


if __name__ == "__main__":
    trials = {"kills": kills, "soak": soak, "restart": restart, "noisy": noisy, "fuzz": fuzzing}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("--mosquitto", action="store_true", help="in place of the embedded broker")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch, Mosquitto(Path(scratch)) as mosquitto:
        broker = mosquitto.start("allow_anonymous true", "max_queued_messages 0") if arguments.mosquitto else None
        uvloop.run(trials[arguments.trial](Path(scratch), broker))
