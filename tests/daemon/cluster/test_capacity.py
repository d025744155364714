"""The log's limit, and what happens when it is reached."""

import asyncio
import urllib.request
from asyncio import to_thread
from contextlib import asynccontextmanager

import pytest

from tests.clusters import Cluster, limit_log
from tests.support import eventually, get
from tomd.clients import Event, Sensor
from tomd.clients.errors import TomdError
from tomd.daemon.cli import cluster as commands
from tomd.daemon.cluster import capacity
from tomd.daemon.cluster.assignment import PARTITIONS
from tomd.daemon.cluster.capacity import LogCapacity
from tomd.daemon.cluster.event_log import EventLog, Teach
from tomd.daemon.cluster.service import ClusterService
from tomd.daemon.startup import load

LIMIT = 2**16
NAMES = [f"agent/{n}" for n in range(50)]


async def log_info(jetstream):
    return await jetstream.api.stream_info("TOMD_LOG")


async def send_rounds(broker, rounds):
    """The events have neither a time nor an id, so one that was stored twice would count twice."""
    async with Sensor(broker.url) as sensor:
        for _ in range(rounds):
            await sensor.send([Event(name, node="0-0") for name in NAMES])


def has_counted(daemon, rounds):
    return {each["agent"]: each["seq"] for each in daemon.json("/v1/goals") or ()} == dict.fromkeys(NAMES, rounds)


def refusal(request):
    with pytest.raises(urllib.error.HTTPError, match="503") as caught:
        urllib.request.urlopen(request, timeout=10)
    return caught.value.read().decode()


async def test_a_limit_waits_until_the_log_fits_it_and_an_operators_own_is_kept(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(capacity, "DEFAULT_LIMIT", LIMIT)
    async with Cluster(tmp_path, None, broker) as cluster, cluster.jetstream() as jetstream:
        await jetstream.create_streams()
        positions = [await jetstream.append("tomd.log.0", bytes(LIMIT // 4)) for _ in range(6)]
        await (log := LogCapacity(jetstream)).measure()
        assert (log.is_full, (await log_info(jetstream)).state.messages) == (True, 6)

        await jetstream.purge("tomd.log.0", positions[-2])
        await log.measure()
        info = await log_info(jetstream)
        assert (log.is_full, info.state.messages, info.config.max_bytes) == (False, 1, LIMIT)

        await limit_log(jetstream, max_bytes=3 * LIMIT, discard="old")
        await log.measure()
        config = (await log_info(jetstream)).config
        assert (config.max_bytes, config.discard) == (3 * LIMIT, "new")


async def test_a_daemon_that_is_late_to_make_the_streams_keeps_the_limit_that_it_finds(broker, tmp_path, monkeypatch):
    async with Cluster(tmp_path, None, broker) as cluster, cluster.jetstream() as jetstream, asyncio.timeout(10):
        await limit_log(jetstream, max_bytes=LIMIT)
        monkeypatch.setattr(jetstream, "has_stream", lambda prefix: asyncio.sleep(0, False))  # as when it looked
        await jetstream.create_streams()
        assert (await log_info(jetstream)).config.max_bytes == LIMIT


async def test_a_burst_waits_for_room_before_nats_has_to_refuse_any_of_it(broker, tmp_path):
    async with Cluster(tmp_path, None, broker) as cluster, cluster.jetstream() as jetstream, asyncio.timeout(20):
        await limit_log(jetstream, max_bytes=LIMIT, discard="new")
        burst = [(n % PARTITIONS, Teach(0, "", "x" * 1_000, [])) for n in range(150)]
        appending, sizes = asyncio.create_task(EventLog(jetstream).append(burst)), []
        while not appending.done():
            await asyncio.sleep(0.3)
            sizes.append((await log_info(jetstream)).state.bytes)
            await jetstream.api.purge_stream("TOMD_LOG")
        assert (await log_info(jetstream)).state.last_seq == len(burst)
    assert capacity.FULL * LIMIT < max(sizes) <= capacity.CEILING * LIMIT


async def test_a_full_log_leaves_events_at_the_broker_and_then_each_counts_once(cluster, broker):
    async with cluster.jetstream() as jetstream:
        await limit_log(jetstream, max_bytes=LIMIT)
        (daemon,) = await cluster.add()
        # No partition has this subject, so it stays, as a stuck owner's entries would.
        stuck = await jetstream.append(f"tomd.log.{PARTITIONS}", bytes(int(0.92 * LIMIT)))
        eventually(lambda: not get(f"{daemon.http}/readyz"))
        assert refusal(f"{daemon.http}/readyz") == "the event log is full\n"
        post = urllib.request.Request(f"{daemon.http}/v1/events/ada", b'{"node": "0-0"}')
        assert "the event log is full" in refusal(post)
        assert "the event log is full; events wait at the broker" in daemon.log

        await send_rounds(broker, 100)  # three times what the log can hold
        assert await to_thread(daemon.stop) == 0  # so only the broker has them
        assert (await log_info(jetstream)).state.last_seq == stuck
        daemon.start(ready=False)
        await to_thread(eventually, lambda: daemon.log.count("events wait at the broker") == 2)
        await jetstream.purge(f"tomd.log.{PARTITIONS}", stuck)
    await to_thread(eventually, lambda: has_counted(daemon, 100), 25)  # sooner than a timed checkpoint
    assert {agent.seq for agent in (await cluster.finish(NAMES)).values()} == {100}


@asynccontextmanager
async def running_here(cluster):
    """A daemon in this process, with its settings."""
    config = (await cluster.make()).config
    settings, model = load(config)
    running = asyncio.create_task((member := ClusterService(settings, model, config)).run())
    try:
        await to_thread(eventually, lambda: not member._trouble())
        yield member, settings
    finally:
        running.cancel()
        await asyncio.wait([running])


async def test_the_backlog_is_the_age_of_what_waits_and_forget_works_in_a_full_log(cluster, broker, monkeypatch):
    monkeypatch.setattr(commands, "REACHING", 0.5)
    async with cluster.jetstream() as jetstream, running_here(cluster) as (member, settings):
        assert member._lag() < 0.5
        async with member._pipeline.lock:  # which stalls the worker
            await send_rounds(broker, 1)
            await to_thread(eventually, lambda: member._lag() > 0.1)
            before = member._lag()
            await asyncio.sleep(0.5)
            assert before + 0.3 < member._lag() < 10
        await to_thread(eventually, lambda: len(member._repository.agents) == len(NAMES) and member._lag() < 0.1)

        await limit_log(jetstream, max_bytes=LIMIT, discard="new")
        await jetstream.api.purge_stream("TOMD_LOG")
        stuck = await jetstream.append(f"tomd.log.{PARTITIONS}", bytes(int(0.92 * LIMIT)))
        await to_thread(eventually, member._trouble)
        with pytest.raises(TomdError, match=r"state is erased, but the broker .* run this again"):
            await to_thread(commands.ClusterEraser(settings).erase, {NAMES[0]}, NAMES[0])
        assert NAMES[0] not in member._repository.agents

        await jetstream.purge(f"tomd.log.{PARTITIONS}", stuck)
        await jetstream.append(f"tomd.log.{PARTITIONS}", bytes(LIMIT - 60))
        with pytest.raises(TomdError, match="cannot use NATS: the event log is full"):
            await to_thread(commands.ClusterEraser(settings).erase, {NAMES[1]}, NAMES[1])
