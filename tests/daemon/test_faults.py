"""Kills, cut links, full disks, wrong clocks, floods and swaps, on real processes."""

import asyncio
import json
import resource
import shutil
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.request
from types import SimpleNamespace

import aiomqtt
import pytest
from more_itertools import chunked

from tests.support import (
    DAY,
    MONDAY,
    REPLAY,
    Mosquitto,
    eventually,
    fixes,
    free_port,
    life,
    program,
    publish,
    retained,
    send,
    shares,
    tomd,
    until,
    until_now,
    walk,
    write_town,
)
from tests.trials import deliver, differences, killing
from tomd.clients import Address, Event, Robot, Sensor
from tomd.clients.messages import MAX_MESSAGE_BYTES
from tomd.daemon.mqtt.broker import MqttSession
from tomd.daemon.mqtt.external import ExternalBroker
from tomd.daemon.storage.sqlite_store import SqliteStore
from tomd.daemon.system import background

MESSAGES = list(chunked(sorted((each for n in range(30) for each in life(f"a-{n}", n)), key=lambda each: each.t), 5))


@pytest.fixture
async def undisturbed(daemon):
    return await deliver(daemon(**REPLAY).start(), list(chunked((e for message in MESSAGES for e in message), 999)))


async def test_kills_under_load_change_nothing(daemon, broker, undisturbed):
    service = daemon(broker, **REPLAY).start()
    assert differences(undisturbed, await deliver(service, MESSAGES, killing(service, 4, 0.6), pause=0.005)) == []
    assert all(agent.memory.goals for _, agent in undisturbed.values())


async def test_a_link_that_is_cut_again_and_again_changes_nothing(daemon, broker, undisturbed):
    links = []

    async def pipe(reader, writer):
        while (data := await reader.read(4_096)) and not writer.is_closing():
            await asyncio.sleep(0.01)  # so that a cut loses what is on its way
            writer.write(data)

    async def relay(reader, writer):
        inner_reader, inner = await asyncio.open_connection("127.0.0.1", broker.port)
        links.extend([writer, inner])
        await asyncio.gather(pipe(reader, inner), pipe(inner_reader, writer), return_exceptions=True)

    async def cut():
        for _ in range(5):
            await asyncio.sleep(0.5)
            while links:
                links.pop().transport.abort()

    async with await asyncio.start_server(relay, "127.0.0.1", port := free_port()):
        service = await asyncio.to_thread(daemon(SimpleNamespace(port=port), **REPLAY).start)
        service.url = broker.url
        assert differences(undisturbed, await deliver(service, MESSAGES, cut, pause=0.002)) == []
    assert "connection lost" in service.log


async def test_on_a_full_disk_nothing_is_acknowledged_until_there_is_room(daemon, broker, undisturbed):
    service = daemon(broker, **REPLAY).start()

    def limit(size):
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    async def fill():
        for kill in (False, True):
            limit(16_000)
            await asyncio.to_thread(eventually, lambda: service.get("/readyz") is None)
            assert (service.get("/healthz"), service.metric("tomd_ready")) == ("ok\n", 0)
            with pytest.raises(urllib.error.HTTPError, match="503"):
                urllib.request.urlopen(f"{service.http}/v1/events/ada", b'{"node": "0-0"}')
            if kill:  # so what was not written must come from the broker
                service.stop(signal.SIGKILL)
                await asyncio.to_thread(service.start)
            else:
                limit(resource.RLIM_INFINITY)
                await asyncio.to_thread(eventually, lambda: "acknowledging events again" in service.log)

    assert differences(undisturbed, await deliver(service, MESSAGES, fill, pause=0.004)) == []
    assert "is the disk full?" in service.log


async def test_a_clock_that_leaps_years_ahead_and_back_costs_no_habit_and_no_event(daemon, tmp_path):
    library = subprocess.check_output(
        [program("faketime", "faketime"), "-m", "now", "printenv", "LD_PRELOAD"], text=True
    )
    (clock := tmp_path / "clock").write_text("+0")
    faked = {"FAKETIME_TIMESTAMP_FILE": str(clock), "FAKETIME_NO_CACHE": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    service = daemon(publish={"clear_after": 1}).start(LD_PRELOAD=library.strip(), **faked)
    trip = fixes(until_now(walk("0-0 0-8")))
    await send(service, [*trip, {"t": trip[-1]["t"], "end": True}])
    await asyncio.sleep(0.5)
    (tmp_path / "next").write_text("+3y")
    (tmp_path / "next").replace(clock)
    eventually(lambda: "the clock has leapt" in service.log and service.metric("tomd_agents") == 0)
    assert (await send(service, [{"node": "0-0"}], agent="bo")).t > time.time() + 1_000 * DAY
    (tmp_path / "next").write_text("+0")
    (tmp_path / "next").replace(clock)
    assert (await send(service, [{"node": "0-1", "t": time.time()}], 2, "bo")).expires < time.time() + 999
    assert (await send(service, [{"node": "0-7", "t": time.time()}], len(trip) + 2)).status == "tracking"


def test_an_agent_unheard_for_too_long_leaves_the_broker_and_the_disk(daemon, broker):
    service = daemon(broker, state={"keep_days": 1.5 / DAY}).start()
    service.post({"agent": "ada", "node": "0-0"})
    eventually(lambda: service.json("/v1/goals") == [])
    assert retained(broker, "tomd/goals/#") == ""
    service.stop()
    with SqliteStore.open(service.state) as store:
        assert store.load("ada") is None


async def test_an_agent_with_a_long_backlog_is_answered_after_those_who_come_later(daemon, broker):
    service, steps = daemon(broker, **REPLAY).start(), walk("0-0 0-8 8-8 8-0 " * 5)
    async with Robot(service.url, expired=True) as robot, Sensor(service.url) as sensor:
        await sensor.send([Event("noisy", **fix) for fix in fixes(steps)])
        await sensor.visit("quiet", "0-0")
        assert [(await until(robot, bool)).seq for _ in range(2)] == [1, len(steps)]


async def test_messages_of_every_size_are_refused_or_taken_and_the_link_stays_up(daemon, broker):
    service, many = daemon(broker).start(), [{"agent": f"a-{n % 100}", "node": "0-0"} for n in range(10_000)]
    async with aiomqtt.Client("127.0.0.1", broker.port) as client:
        for payload in (b" " * (MAX_MESSAGE_BYTES + 1), b" " * 3 * MAX_MESSAGE_BYTES, json.dumps(many)):
            await client.publish("tomd/events", payload, qos=1)
    eventually(lambda: service.metric("tomd_events_accepted_total") == len(many))
    assert service.metric("tomd_events_refused_total", reason="limit") == 1
    assert "connection lost" not in service.log


async def test_a_backlog_larger_than_the_inbox_waits_at_the_broker_and_all_counts(daemon, broker):
    service = daemon(broker).start()
    service.stop()
    async with aiomqtt.Client("127.0.0.1", broker.port) as client:
        for n in range(80):
            await client.publish("tomd/events/ada", json.dumps({"id": n, "node": "0-0", "pad": "x" * 2**20}), qos=1)
    service.start()
    eventually(lambda: service.metric("tomd_events_accepted_total") == 80)


async def test_sighup_swaps_in_new_places_keeps_habits_and_refuses_a_bad_site(daemon, broker, trained, tmp_path):
    site, plan = shutil.copytree(trained, tmp_path / "site"), write_town(tmp_path / "plan")
    service, past = daemon(broker, site=site, **REPLAY).start(), []
    for day in range(12):
        past += fixes(walk("8-8 0-8 0-0" if day % 2 else "0-0 0-8 8-8", MONDAY + day * DAY / 2), trip=str(day))
    now = fixes(walk("0-0 0-2", MONDAY + 6 * DAY), trip="now")
    before = await send(service, past + now[:-1])

    (site / "model.onnx").write_bytes((model := (site / "model.onnx").read_bytes())[:999])
    service.process.send_signal(signal.SIGHUP)
    eventually(lambda: "reload refused" in service.log and "model.onnx is damaged" in service.log)
    (site / "model.onnx").write_bytes(model)
    places = (plan / "places.csv").read_text().replace("park,Park,,,8-0\n", "").replace("Library", "Books")
    (plan / "places.csv").write_text(places.replace("bakery,", "kiosk,Kiosk,48.1,11.3028,\nbakery,"))
    tomd("map", plan, "--out", site, "--places", plan / "places.csv", "--timezone", "Europe/Berlin")
    service.process.send_signal(signal.SIGHUP)
    publish(broker, "tomd/events/ada", now[-1])
    eventually(lambda: service.metric("tomd_reloads_total") == 1)
    async with Robot(service.url, expired=True) as robot:
        after = await until(robot, lambda each: each.seq == before.seq + 1 and each.goals[0].name == "Books")
    assert shares(after)["library"] == pytest.approx(shares(before)["library"], abs=0.15)
    assert "park" not in shares(after)
    assert shares(await send(service, fixes(walk("5-4 1-4")), agent="bo")).keys() >= {"kiosk"}


def test_systemd_is_told_of_readiness_life_and_stopping(daemon, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := f"\0tomd-test-{free_port()}")
        systemd.settimeout(10)
        service = daemon().start(NOTIFY_SOCKET=address.replace("\0", "@"), WATCHDOG_USEC="600000")
        assert {systemd.recv(99) for _ in range(3)} == {b"READY=1", b"WATCHDOG=1"}
        service.stop()
        assert b"STOPPING=1" in iter(lambda: systemd.recv(99), None)


async def test_a_sync_whose_echo_never_comes_is_a_failure(tmp_path):
    (tmp_path / "acl").write_text("topic read tomd/sync\n")
    with Mosquitto(tmp_path).start("allow_anonymous true", f"acl_file {tmp_path / 'acl'}") as broker:
        link = ExternalBroker(Address.parse(broker.url))
        async with background() as tasks:
            tasks.start_soon(link.run, MqttSession("test"))
            await asyncio.to_thread(eventually, lambda: link.is_ready)
            assert await link.sync(timeout=0.3) is False
