"""The library's blocking form, and the meeting example."""

import asyncio
import subprocess
import sys
import time

import aiomqtt
import msgspec
import pytest

from tests.support import eventually, fixes, latlon, publish, until, until_now, walk
from tomd.clients import Goal, Posterior, Robot, blocking, robot
from tomd.clients.errors import TomdError
from tomd.clients.meet import choose


def test_the_blocking_forms_send_hear_and_let_posteriors_expire(daemon):
    service = daemon(trips={"lost_after": 2}).start()
    with blocking.Robot(service.url) as robot, blocking.Sensor(service.url) as sensor:
        assert robot.next(timeout=0.05) is None
        sensor.visit("ada", "0-0", trip="first")
        posterior = next(iter(robot))
        assert (posterior.seq, robot.current()) == (1, {"ada": posterior})
        assert (robot.next(timeout=10).status, robot.current()) == ("lost", {})
        with pytest.raises(ValueError, match="an agent id"):
            sensor.fix("#", 0, 0)
    service.stop()
    with pytest.raises(TomdError, match="cannot connect"), blocking.Robot(service.url):
        pass


async def test_a_robot_that_falls_behind_keeps_everyones_newest_and_little_else(mosquitto, monkeypatch):
    monkeypatch.setattr(robot, "BACKLOG", 10)
    async with Robot(mosquitto.url) as slow, aiomqtt.Client("127.0.0.1", mosquitto.port) as tomd:
        for agent, seq in [("quiet", 1), *(("busy", n) for n in range(100))]:
            posterior = Posterior(1, agent, seq, 0, time.time() + 99, "tracking", "hivae", [], 1)
            await tomd.publish(f"tomd/goals/{agent}", msgspec.json.encode(posterior))
        await asyncio.to_thread(eventually, lambda: getattr(slow.current().get("busy"), "seq", 0) == 99)
        heard = []
        await until(slow, lambda posterior: heard.append(posterior.agent) or posterior.seq == 99)
        assert heard[0] == "quiet"
        assert len(heard) < 15
        publish(mosquitto, "tomd/goals/busy", "")
        await asyncio.to_thread(eventually, lambda: slow.current().keys() == {"quiet"})


def heading(*goals, status="tracking"):
    places = [Goal(name, name, p, *latlon(0, east), eta) for name, p, east, eta in goals]
    return Posterior(1, "ada", 1, 0, 1, status, "hivae", places, 0)


def test_the_meeting_place_is_likely_within_reach_and_not_changed_lightly():
    here, far_and_near = latlon(0, 0), heading(("far", 0.55, 900, 60), ("near", 0.4, 50, 200))
    assert choose(far_and_near, here).id == "near"
    assert choose(far_and_near, latlon(0, 880)).id == "far"
    assert choose(heading(("alone", 0.4, 99, 300), ("a", 0.3, 200, 300), ("b", 0.2, 220, 300)), here).id in "ab"
    assert choose(heading(("a", 0.45, 0, 300), ("b", 0.4, 99, 300)), here, plan="b").id == "b"
    assert choose(heading(("a", 0.1, 0, 300)), here) is None
    assert choose(heading(("a", 1, 0, 0), status="lost"), here) is None


def test_the_meeting_example_runs(daemon):
    service = daemon().start()
    service.post(fixes(until_now(walk("8-0 1-0")), agent="ada"))
    command = [sys.executable, "-m", "tomd.clients.meet", "ada", *map(str, latlon(0, 30)), service.url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as example:
        line = example.stdout.readline()
        example.terminate()
    assert line.startswith("go to 'Bakery'")
