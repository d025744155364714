"""The daemon as a process, behind a real broker."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import time
from ctypes.util import find_library
from pathlib import Path

import aiomqtt
import msgpack
import pytest

from tests.support import (
    DAY,
    MONDAY,
    REPLAY,
    Mosquitto,
    eventually,
    fixes,
    program,
    retained,
    send,
    shares,
    sit,
    tomd,
    until,
    until_now,
    walk,
)
from tomd.clients import Event, Robot, Sensor
from tomd.daemon.storage.sqlite_store import SqliteStore
from tomd.inference.files.tracks import Trip, write_trips


@pytest.fixture(params=["embedded", "mosquitto"])
def broker(request):
    return request.getfixturevalue("mosquitto") if request.param == "mosquitto" else None


async def test_a_walkers_goal_rises_to_the_top_and_then_they_arrive(daemon, broker):
    tomd, way = daemon(broker, ingest={"max_age": 1_000}).start(), walk("8-0 0-0", noise=4)
    steps, heard = until_now(way + sit(way[-1], 360, every=15, noise=4)), []
    async with Robot(tomd.url, expired=True) as robot, Sensor(tomd.url) as sensor:
        posteriors = aiter(robot)
        for step in steps:
            await sensor.fix("staff/ada", step.lat, step.lon, t=step.t)
            heard.append(await asyncio.wait_for(anext(posteriors), 10))
    assert [(posterior.agent, posterior.seq) for posterior in heard] == [
        ("staff/ada", n + 1) for n in range(len(steps))
    ]
    assert shares(heard[0]).get("bakery", 0) < 0.4
    assert shares(heard[len(way) - 5])["bakery"] > 0.6
    assert (heard[-1].status, shares(heard[-1])) == ("arrived", {"bakery": 1})


def test_mosquittos_own_clients_work_and_sigterm_says_offline(daemon, broker):
    tomd = daemon(broker).start()
    subprocess.run([program("mosquitto_pub"), "-p", str(tomd.port), "-t", "tomd/events/ada", "-m", '{"node": "2-2"}'])
    posterior = json.loads(eventually(lambda: retained(tomd, "tomd/goals/#")))
    assert posterior.keys() == {"v", "agent", "seq", "t", "expires", "status", "engine", "position", "goals", "other"}
    assert posterior["goals"][0].keys() == {"id", "name", "p", "lat", "lon", "eta"}
    assert (posterior["v"], posterior["status"], len(posterior["goals"])) == (1, "tracking", 5)
    assert retained(tomd, "tomd/status") == "online"
    assert tomd.stop() == 0
    assert "Traceback" not in tomd.log
    assert broker is None or retained(tomd, "tomd/status") == "offline"


async def test_bad_messages_are_counted_and_logged_and_the_stream_goes_on(daemon, broker):
    tomd = daemon(broker, publish={"format": "msgpack"}).start()
    async with aiomqtt.Client("127.0.0.1", tomd.port) as client:
        await client.subscribe("tomd/goals/#")
        for payload in (b"\xff\x00", b"[" * 50_000, b'{"lat": 12.3456, "lon": 7}', msgpack.packb({"node": "0-0"})):
            await client.publish("tomd/events/ada", payload, qos=1)
        assert msgpack.unpackb((await asyncio.wait_for(anext(client.messages), 10)).payload)["seq"] == 1
    for reason in ("malformed", "limit", "off_map"):
        assert tomd.metric("tomd_events_refused_total", reason=reason) == 1
        assert f'"reason": "{reason}"' in tomd.log
    assert "12.3456" not in tomd.log


async def test_many_agents_in_one_message_share_one_batch(daemon, mosquitto):
    tomd, steps = daemon(mosquitto).start(), until_now(walk("0-0 0-2"))
    async with Robot(tomd.url) as robot, Sensor(tomd.url) as sensor:
        await sensor.send([Event(f"agent-{n}", **fix) for fix in fixes(steps) for n in range(300)])
        assert (await until(robot, lambda posterior: posterior.agent == "agent-299")).seq == len(steps)
    assert (tomd.metric("tomd_batches_total"), tomd.metric("tomd_posteriors_published_total")) == (1, 300)


async def test_lost_follows_silence_and_in_the_end_the_posterior_is_cleared(daemon, mosquitto):
    tomd = daemon(mosquitto, trips={"lost_after": 1}, publish={"clear_after": 2}).start()
    live = await send(tomd, [{"node": "0-0"}])
    async with Robot(tomd.url) as robot:
        lost = await until(robot, lambda posterior: posterior.status == "lost")
    assert (live.status, lost.seq, lost.goals) == ("tracking", 1, live.goals)
    assert time.time() >= lost.expires
    eventually(lambda: tomd.metric("tomd_agents") == 0)
    assert retained(tomd, "tomd/goals/#") == ""
    assert (await send(tomd, [{"node": "0-1"}], seq=2)).status == "tracking"


async def test_old_events_count_but_publish_nothing(daemon):
    tomd, old = daemon().start(), fixes(walk("0-0 0-8"))
    async with Robot(tomd.url, expired=True) as robot, Sensor(tomd.url) as sensor:
        await sensor.send([Event("ada", **fix) for fix in old])
        eventually(lambda: tomd.metric("tomd_events_accepted_total") == len(old))
        await sensor.visit("ada", "0-8")
        assert (await until(robot, bool)).seq == len(old) + 1


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
async def test_a_restart_loses_nothing_even_of_what_was_sent_meanwhile(daemon, mosquitto, how):
    ways = [walk("0-0 0-8" if day % 2 else "0-8 0-0", MONDAY + day * DAY, noise=4) for day in range(8)]
    events = [fix for day, way in enumerate(ways) for fix in fixes(way, trip=str(day))][:-30]
    expected = await send(daemon(**REPLAY).start(), events)
    tomd = daemon(mosquitto, **REPLAY).start()
    await send(tomd, events[:-20])
    tomd.stop(how)
    eventually(lambda: retained(tomd, "tomd/status") == "offline")
    async with Sensor(tomd.url) as sensor:
        await sensor.send([Event("ada", **event) for event in events[-25:-5]])
    tomd.start()
    assert shares(await send(tomd, events[-5:], seq=len(events))) == pytest.approx(shares(expected), abs=1e-5)


async def test_everyone_reconnects_to_a_restarted_broker_and_posteriors_are_sent_again(daemon, mosquitto):
    tomd = daemon(mosquitto).start()
    async with Robot(tomd.url) as robot, Sensor(tomd.url) as sensor:
        posteriors = aiter(robot)
        await sensor.visit("ada", "0-0")
        first = await until(posteriors, bool)
        mosquitto.stop(signal.SIGKILL)
        eventually(lambda: tomd.get("/readyz") is None)
        assert tomd.get("/healthz") == "ok\n"
        mosquitto.start()
        assert await until(posteriors, bool) == first
        await sensor.visit("ada", "0-1")
        assert (await until(posteriors, bool)).seq == 2


def test_it_waits_for_a_broker_that_is_not_up_yet(daemon, tmp_path):
    broker = Mosquitto(tmp_path)
    tomd = daemon(broker).start(ready=False)
    eventually(lambda: "cannot connect" in tomd.log)
    with broker.start():
        assert eventually(lambda: tomd.get("/readyz")) == "ready\n"


@pytest.mark.parametrize("running", [True, False])
async def test_history_teaches_habits_once_and_leaves_seq_alone(daemon, tmp_path, running):
    routes = [("0-0 0-8 8-8", "library"), ("8-8 0-8 0-0", "bakery")] * 10
    trips = [Trip("ada", str(n), walk(way, MONDAY + n * DAY / 2), goal) for n, (way, goal) in enumerate(routes)]
    write_trips(tmp_path / "past.csv", trips)
    service, events = daemon(**REPLAY), fixes(walk("0-0 0-2", MONDAY + 10 * DAY))
    if running:
        service.start()
    for _ in range(2):
        assert "20 trips of 1 agents" in tomd("history", tmp_path / "past.csv", "--config", service.config).stdout
    if not running:
        service.start()
    known, stranger = await send(service, events), await send(service, events, agent="bo")
    assert shares(known)["library"] > 0.7 > 0.4 > shares(stranger)["library"]


async def test_habits_survive_a_new_model(daemon, trained, tmp_path):
    site = shutil.copytree(trained, tmp_path / "site")
    service, there = daemon(site=site, **REPLAY).start(), fixes(walk("0-0 0-8"))
    await send(service, [*there, {"t": there[-1]["t"], "end": True}])
    service.stop()
    (site / "model.onnx").unlink()
    tomd("train", site, "--model", "published", "--minutes", 0.03)
    assert (await send(service.start(), fixes(walk("0-8 0-7", MONDAY + DAY)[:1]), seq=len(there) + 2)).goals
    service.stop()
    with SqliteStore.open(service.config.with_name("state")) as store:
        assert store.load("ada").memory.goals == ["station"]


SWIFTSHADER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")


@pytest.mark.skipif(
    not (os.environ.get("TOMD_NO_SKIPS") or (SWIFTSHADER.exists() and find_library("vulkan"))),
    reason="needs Vulkan in software: install chromium and libvulkan1",
)
async def test_webgpu_gives_the_cpus_posterior_and_auto_leaves_a_slow_adapter_alone(daemon):
    events, results = fixes(walk("0-0 0-3 2-3", noise=3)), {}
    for device in ("webgpu", "auto"):
        service = daemon(**REPLAY, more=f'site.device = "{device}"')
        service.start(seconds=120, VK_ICD_FILENAMES=str(SWIFTSHADER), ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER="1")
        results[device] = shares(await send(service, events))
        provider = {"webgpu": "WebGpuExecutionProvider", "auto": "CPUExecutionProvider"}[device]
        assert (service.metric("tomd_provider", provider=provider), provider in service.log) == (1, True)
    assert results["webgpu"] == pytest.approx(results["auto"], abs=1e-5)
