"""The library's blocking form, the meeting example, and the ROS 2 definitions."""

import asyncio
import json
import subprocess
import sys
import time

import aiomqtt
import msgspec
import pytest
import yaml
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from tests.scripted import Scripted
from tests.support import ROOT, eventually, fixes, latlon, publish, until, until_now, walk
from tomd.clients import Goal, Posterior, Robot, blocking, messages, robot
from tomd.clients.errors import TomdError
from tomd.clients.meet import choose

ROS = ROOT / "clients/ros2"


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


@pytest.fixture(scope="module")
def types():
    store = get_typestore(Stores.EMPTY)
    for path in ROS.glob("tomd_msgs/msg/*.msg"):
        store.register(get_types_from_msg(path.read_text(), f"tomd_msgs/msg/{path.stem}"))
        assert f"msg/{path.name}" in (ROS / "tomd_msgs/CMakeLists.txt").read_text()
    return store


def as_ros(types, name, body):
    """As the bridge reads JSON: what is missing is zero. Unlike the bridge, it lets no field go unread."""
    fields = dict(types.fielddefs[name][1])
    assert body.keys() <= fields.keys() == set(getattr(messages, name.rpartition("/")[2]).__struct_fields__)
    values = {}
    for field, (kind, detail) in fields.items():
        if kind == Nodetype.BASE:
            values[field] = body.get(field, "" if detail[0] == "string" else 0)
        elif kind == Nodetype.NAME:
            values[field] = as_ros(types, detail, body.get(field, {}))
        else:
            values[field] = [as_ros(types, detail[0][1], item) for item in body.get(field, [])]
    return types.types[name](**values)


async def test_posteriors_of_each_engine_pass_through_ros_unchanged(daemon, types):
    bridge = yaml.safe_load((ROS / "bridge.yaml").read_text())["/**/*"]["ros__parameters"]["bridge"]["mqtt2ros"]
    (topic,), engines = bridge["mqtt_topics"], set()
    name, options = bridge[topic]["ros_type"], {"combined": True, "waypoints": True, "format": "msgpack"}
    async with Scripted("openai").serving() as server:
        service = await asyncio.to_thread(daemon(llm={"url": server.url}, publish=options).start)
        events = [
            {"agent": "ada", "node": "0-0"},
            {"agent": "bo", "node": "0-0", "utterance": "To the library"},
            {"agent": "cy", "action": "makes tea", "goals": ["brew tea", "walk dog"]},
        ]
        async with aiomqtt.Client("127.0.0.1", service.port) as client, asyncio.timeout(20):
            await client.subscribe(topic)
            await asyncio.to_thread(service.post, events)
            while len(engines) < 3:
                body = json.loads((await anext(client.messages)).payload)
                sent = as_ros(types, name, body)
                assert types.deserialize_cdr(types.serialize_cdr(sent, name), name) == sent
                engines |= {sent.engine} if sent.goals else set()
