"""The figures in docs/cluster.md: daemons on three NATS servers and mosquitto, all on this machine.

python -m benchmarks.cluster trial    disturbs three daemons, and compares the end with one undisturbed daemon's
python -m benchmarks.cluster failover kills one of three daemons that serve 20,000 agents
python -m benchmarks.cluster chaos    the same, with faults at random
python -m benchmarks.cluster costs    CPU for each fix, in each role
"""

import argparse
import asyncio
import gc
import math
import random
import signal
import time
from collections import Counter
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import uvloop
from more_itertools import chunked
from msgspec.structs import replace

from benchmarks.load import Driver, Walkers
from benchmarks.speed import cpu, latencies
from tests.clusters import RESTLESS, Cluster, Listener, limit_log, longest_wait, stale
from tests.support import REPLAY, ROOT, Daemon, Mosquitto
from tests.trials import deliver, differences
from tomd.daemon.housekeeper import CHECKPOINT_EVERY
from tomd.inference.site.graph import Site

CAMPUS = ROOT / "deploy/campus"


async def founded(cluster, walkers, daemons, **options):
    """The first daemon moves the agents' pasts in."""
    walkers.store((first := await cluster.make(**options)).state)
    began = time.monotonic()
    await asyncio.to_thread(first.start, seconds=240)
    print(
        f"a state folder of {len(walkers.names):,} agents moved in, and served after {time.monotonic() - began:.1f} s"
    )
    await cluster.add(daemons - 1, **options)


async def undisturbed(folder, broker, agents, fixes):
    """Agents with 50 past trips each, their next fixes, and what one daemon makes of those."""
    walkers, start = Walkers(Site.load(CAMPUS), agents, history=50), time.time() - 86_400
    events = [replace(event, t=start + 5 * step) for step in range(int(fixes)) for event in walkers.step()]
    with Daemon(folder / "calm", CAMPUS, broker, **REPLAY) as calm:
        walkers.store(calm.state)
        expected = await deliver(calm.start(), list(chunked(events, 1_000)))
    broker.stop()
    broker.start(*SETTINGS)
    return walkers, events, expected


def judge(events, expected, got, heard):
    print(f"{len(events):,} events; {len(differences(expected, got))} of {len(got):,} agents differ")
    print(f"{stale(heard)} of {sum(map(len, heard.values())):,} posteriors came after a newer one")


async def trial(folder, broker, agents=2_000, every=1.0):
    walkers, events, expected = await undisturbed(folder, broker, agents, (120 + 40 * every) / every)
    async with Cluster(folder, CAMPUS, broker, servers=3, **REPLAY) as cluster:
        await founded(cluster, walkers, 3, cabled=True)
        spans, add = {}, partial(cluster.add, cabled=True)

        async def stop():
            await asyncio.to_thread((await cluster.holder()).stop)

        async def disturb():
            for what, calm_before, act in [
                ("nothing", 10, partial(asyncio.sleep, 5)),
                ("kill a daemon", 6, partial(cluster.kill, False)),
                ("add a daemon", 2, add),
                ("kill the session's holder", 15, cluster.kill),
                ("add another", 2, add),
                ("freeze the session's holder for 5 s", 5, cluster.freeze),
                ("cut the session's holder off from NATS for 5 s", 5, cluster.cut_off),
                ("kill the log stream's leader", 5, cluster.kill_the_leader),
                ("stop the session's holder with SIGTERM", 10, stop),
            ]:
                await asyncio.sleep(calm_before)
                began = time.time()
                await act()
                await asyncio.sleep(2 * every)
                spans[what] = began, time.time()

        with Listener(broker, folder / "heard") as listener:
            got = await deliver(cluster, list(chunked(events, 50)), disturb, pause=50 * every / agents)
    heard = listener.heard()
    print(f"the longest that any agent's seq stood still, with {every:g} s between its fixes:")
    for what, span in spans.items():
        print(f"{longest_wait(heard, *span):6.1f} s  {what}")
    judge(events, expected, got, heard)


async def failover(folder, broker, agents=20_000, every=5.0):
    """The daemon that is killed last saved its agents some time in the 30 s before, as in real use."""
    walkers, start = Walkers(Site.load(CAMPUS), agents, history=50), time.time() - 86_400
    async with Cluster(folder, CAMPUS, broker, servers=3, **REPLAY) as cluster:
        await founded(cluster, walkers, 3)
        driver = await Driver().connect(broker.port)

        def fixes():
            return [replace(event, t=start + 5 * walkers.steps) for event in walkers.step()]

        async def send():
            began = time.monotonic()
            for number, part in enumerate(each for _ in count() for each in chunked(fixes(), 50)):
                await asyncio.sleep(began + number * 50 * every / agents - time.monotonic())
                driver.send(part, 50)

        await driver.ask(fixes(), 100)
        driver.client.unsubscribe("tomd/goals/#")
        with Listener(broker, folder / "heard") as listener:
            sending = asyncio.create_task(send())
            await asyncio.sleep(CHECKPOINT_EVERY + 2 * every)
            killed = time.time()
            await cluster.kill(of_the_session=False)
            await asyncio.sleep(3 * every)
            sending.cancel()
        await driver.client.disconnect()
    heard = listener.heard()
    calm, after = longest_wait(heard, killed - 20, killed - 2 * every), longest_wait(heard, killed, math.inf)
    print(f"the longest that a seq stood still: {calm:.1f} s before the kill, and {after:.1f} s after")
    print(f"{stale(heard)} posteriors came after a newer one")


async def chaos(folder, broker, agents=500, every=1.0, seconds=240, seed=0, log_bytes=0):
    """Faults overlap, since none waits for the cluster to recover from the last. Checkpoints come every second."""
    walkers, events, expected = await undisturbed(folder, broker, agents, seconds / every)
    async with Cluster(folder, CAMPUS, broker, servers=3, **RESTLESS) as cluster:
        await founded(cluster, walkers, 3, cabled=True)
        if log_bytes:
            async with cluster.jetstream() as jetstream:
                await limit_log(jetstream, max_bytes=log_bytes, discard="new")
        rng, faults, deadline = random.Random(seed), Counter(), time.monotonic() + seconds

        async def torment(daemon):
            while await asyncio.sleep(rng.uniform(3, 15), time.monotonic() < deadline):
                faults[fault := rng.choice(["SIGKILL", "SIGTERM", "SIGSTOP", "cut"])] += 1
                assert daemon in cluster.living, daemon.log
                daemon.cable.is_whole.clear() if fault == "cut" else daemon.process.send_signal(signal.Signals[fault])
                await asyncio.sleep(rng.uniform(0.5, 6))
                daemon.cable.is_whole.set()
                daemon.process.send_signal(signal.SIGCONT)
                if fault in ("SIGKILL", "SIGTERM"):
                    assert await asyncio.to_thread(daemon.process.wait, 40) in (0, -signal.SIGKILL), daemon.log
                    daemon.start(ready=False)

        async def torment_nats():
            while await asyncio.sleep(rng.uniform(15, 40), time.monotonic() < deadline):
                faults["SIGKILL of a NATS server"] += 1
                (server := rng.choice(cluster.servers)).stop(signal.SIGKILL)
                await asyncio.sleep(rng.uniform(1, 12))
                cluster.revive(server)

        async def disturb():
            await asyncio.gather(torment_nats(), *map(torment, cluster.daemons))
            await cluster.settle()

        with Listener(broker, folder / "heard") as listener:
            got = await deliver(cluster, list(chunked(events, 10)), disturb, pause=10 * every / agents)
    print(", ".join(f"{times} times {fault}" for fault, times in faults.items()))
    print(f"a daemon found the log full {sum(each.log.count('wait at the broker') for each in cluster.daemons)} times")
    judge(events, expected, got, listener.heard())


async def costs(folder, broker, agents=20_000, every=5.0):
    """With five daemons, the session's holder has no partitions, so each process has one role."""
    walkers = Walkers(Site.load(CAMPUS), agents, history=50)
    async with Cluster(folder, CAMPUS, broker, servers=3) as cluster:
        await founded(cluster, walkers, 5)
        holder, driver = await cluster.holder(), await Driver().connect(broker.port)
        roles = {
            "session's holder": [holder],
            "workers": [daemon for daemon in cluster.daemons if daemon is not holder],
            "NATS, three servers": cluster.servers,
            "mosquitto": [broker],
        }

        def spent():
            """µs of CPU in each role, and the bytes that one NATS server has written."""
            written = psutil.Process(cluster.servers[0].process.pid).io_counters().write_bytes
            return np.array([*(1e6 * sum(cpu(each.process.pid) for each in own) for own in roles.values()), written])

        async def measure(label, load, idle=0):
            before, began = spent(), time.monotonic()
            fixes, took = await load, time.monotonic() - began
            each = (spent() - before - idle * took) / fixes
            print(f"{label:32}{fixes / took:9.0f}" + "".join(f"{value:21.0f}" for value in each), flush=True)
            return each

        async def paced():
            waits.extend(await latencies(driver, walkers, agents / every, 2 * CHECKPOINT_EVERY))
            return agents / every * 2 * CHECKPOINT_EVERY

        async def flat_out(size):
            began, fixes = time.monotonic(), 0
            while time.monotonic() - began < CHECKPOINT_EVERY:
                await driver.ask(walkers.step(), size, at_once=10_000)
                fixes += agents
            return fixes

        async def one_fix_each():
            await driver.ask(walkers.step(), 100, at_once=10_000)
            return await asyncio.sleep(CHECKPOINT_EVERY + 5, agents)

        waits = []
        gc.disable()  # a pause of the driver's would count as latency
        await driver.ask(walkers.step(), 100)
        await asyncio.sleep(CHECKPOINT_EVERY + 5)
        print(f"{'µs of CPU':32}{'a second':>9}" + "".join(f"{role:>21}" for role in [*roles, "bytes to one disk"]))
        idle = await measure("an idle second", asyncio.sleep(10, 10))
        await measure("a fix and its agent's snapshot", one_fix_each(), idle)
        await measure(f"a fix, each agent every {every:g} s", paced(), idle)
        await measure("a fix, flat out, 1 to a message", flat_out(1), idle)
        await measure("the same, 100 to a message", flat_out(100), idle)
        median, p99 = np.quantile(waits, [0.5, 0.99]) / 1e3
        print(f"latency at a fix every {every:g} s: median {median:.1f} ms, p99 {p99:.0f} ms")
        for role, own in roles.items():
            print(f"{sum(psutil.Process(each.process.pid).memory_info().rss for each in own) / 1e6:6.0f} MB  {role}")
        await driver.client.disconnect()


SETTINGS = ("allow_anonymous true", "max_queued_messages 0")

if __name__ == "__main__":
    runs = {"trial": trial, "failover": failover, "chaos": chaos, "costs": costs}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", choices=runs)
    parser.add_argument("--agents", type=int, default=argparse.SUPPRESS)
    parser.add_argument("--every", type=float, default=argparse.SUPPRESS, help="seconds between an agent's fixes")
    parser.add_argument("--seed", type=int, default=argparse.SUPPRESS, help="of the chaos")
    parser.add_argument("--log-bytes", type=int, default=argparse.SUPPRESS, help="a limit for the log in the chaos")
    options = vars(parser.parse_args())
    with TemporaryDirectory() as scratch, Mosquitto(Path(scratch)).start(*SETTINGS) as mosquitto:
        uvloop.run(runs[options.pop("run")](Path(scratch), mosquitto, **options))
