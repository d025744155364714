"""The ROS 2 bridge as a process, over real DDS on loopback.

The test plays the ROS nodes with cyclonedds' own encoder, and checks every message's bytes against rosbags.
"""

import asyncio
import json
import math
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import aiomqtt
import msgspec
import psutil
import pytest

pytest.importorskip("cyclonedds", reason="cyclonedds has no wheel for this system")

from cyclonedds.domain import Domain, DomainParticipant
from cyclonedds.pub import DataWriter
from cyclonedds.qos import Policy, Qos
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic

from tests.ros import pedestrians, people, transform
from tests.support import TOMD, eventually
from tomd.clients.messages import Goal, Position, Posterior, Waypoint
from tomd.clients.ros2.dds import LOOPBACK, idl_type
from tomd.clients.ros2.definitions import (
    MARKERS,
    PATH,
    PEDESTRIANS,
    PEOPLE,
    POSTERIOR,
    POSTERIOR_STAMPED,
    SECOND,
    TRANSFORMS,
    TYPES,
    nanoseconds,
)

DOMAIN = 1 + os.getpid() % 100  # apart from other test processes, and below the ephemeral ports
RELIABLE = Policy.Reliability.Reliable(SECOND)


class Node:
    """A ROS node, reliable and volatile as by default in ROS 2, unless other policies are given."""

    def __init__(self, participant):
        self.participant, self.endpoints = participant, []

    def _endpoint(self, kind, topic, type_name, policies):
        qos = Qos(*policies or [RELIABLE], Policy.History.KeepLast(1_000))
        self.endpoints.append(kind(self.participant, Topic(self.participant, f"rt{topic}", idl_type(type_name)), qos))
        return self.endpoints[-1]

    def publisher(self, topic, type_name, *policies):
        writer = self._endpoint(DataWriter, topic, type_name, policies)

        def publish(message):
            data = bytes(TYPES.serialize_cdr(message, type_name))
            sample = idl_type(type_name).deserialize(data)
            assert sample.serialize() == data
            writer.write(sample)

        return publish

    def subscription(self, topic, type_name, *policies):
        """Gives a function that returns every message so far."""
        reader, heard = self._endpoint(DataReader, topic, type_name, policies), []
        eventually(reader.get_matched_publications)

        def messages():
            samples = [each for each in reader.take(1_000) if each.sample_info.valid_data]
            heard.extend(TYPES.deserialize_cdr(each.serialize(), type_name) for each in samples)
            return heard

        return messages


@pytest.fixture(scope="module")
def participant():
    domain = Domain(DOMAIN, LOOPBACK)
    yield DomainParticipant(DOMAIN)
    domain.__del__()


@pytest.fixture
def node(participant):
    yield (node := Node(participant))
    for endpoint in node.endpoints:
        endpoint.__del__()


@contextmanager
def bridge(log, *command):
    with log.open("w") as file:
        process = subprocess.Popen(command, stderr=file, env=os.environ | {"ROS_DOMAIN_ID": str(DOMAIN)})
    try:
        eventually(lambda: "on this machine only" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield process
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 130
        assert "Traceback" not in log.read_text()
    finally:
        process.kill()
        process.wait()


async def events_from(tomd, publish, make, agent):
    """Publishes a frame every 50 ms, as a tracker would, and gives the first events that name the agent."""
    async with asyncio.timeout(20):
        while True:
            publish(make())
            await asyncio.sleep(0.05)
            while len(tomd.messages):
                events = json.loads((await anext(tomd.messages)).payload)
                if events[0]["agent"] == agent:
                    return events


def heading_for_the_door(agent, t, seq=1):
    ahead = [Waypoint(t + 1, x=1, y=3, radius=0.25), Waypoint(t + 4.8, x=5, y=3, radius=1.5)]
    goals = [
        Goal("door", "Dörr", 0.7, eta=9, x=9, y=3, path=ahead),
        Goal("lift", "Lift", 0.2, eta=7, x=0, y=9, path=[Waypoint(t + 1, x=0, y=3)]),
    ]
    posterior = Posterior(1, agent, seq, t, t + 60, "tracking", "hivae", goals, 0.1, Position(x=1, y=2), ahead)
    return msgspec.json.encode(posterior)


async def test_people_go_in_and_stamped_paths_and_markers_come_out(node, mosquitto, tmp_path):
    log, latched = tmp_path / "bridge.log", (RELIABLE, Policy.Durability.TransientLocal)
    node.publisher("/tf_static", TRANSFORMS, *latched)(transform(0, "map", "lidar", x=10, degrees=90))
    with bridge(log, sys.executable, "-m", "tomd.clients.ros2", "--broker", mosquitto.url) as process:
        stamped = node.subscription("/tomd/posteriors_stamped", POSTERIOR_STAMPED)
        paths = node.subscription("/tomd/paths", PATH, Policy.Reliability.BestEffort)
        markers = node.subscription("/tomd/markers", MARKERS)
        async with aiomqtt.Client("127.0.0.1", mosquitto.port) as tomd:
            await tomd.subscribe("tomd/events")

            publish = node.publisher("/people", PEOPLE, Policy.Reliability.BestEffort)

            def unplaced_then_placed():
                publish(people(time.time(), "camera", misplaced=(1, 1, 0, 0)))
                return people(time.time(), "lidar", cy=(2, 0, 1, 0))

            (event,) = await events_from(tomd, publish, unplaced_then_placed, "cy")
            assert event.keys() == {"agent", "t", "x", "y"}
            assert (event["x"], event["y"]) == pytest.approx((10, 2))
            eventually(lambda: unplaced_then_placed() and "refused people in frame 'camera'" in log.read_text())

            frame = pedestrians(12.345678912, ada=(1, 2, 0.5, -1), ghost=(math.nan, 0, 0, 0), bo=(3, 4, 0, 0))
            ada, bo = await events_from(tomd, node.publisher("/people", PEDESTRIANS), lambda: frame, "ada")
            t = ada["t"]
            assert t == pytest.approx(time.time(), abs=5)
            assert ada == {"agent": "ada", "t": t, "x": 1, "y": 2, "vx": 0.5, "vy": -1}
            assert bo == {"agent": "bo", "t": t, "x": 3, "y": 4}

            await tomd.publish("tomd/goals/ada", heading_for_the_door("ada", t), qos=1)
            (posterior,), (path,) = eventually(stamped), eventually(paths)
            assert posterior.header == path.header == frame.header
            assert [(goal.name, goal.p, len(goal.path)) for goal in posterior.goals] == [
                ("Dörr", 0.7, 2),
                ("Lift", 0.2, 1),
            ]
            assert [each.radius for each in posterior.waypoints] == [0.25, 1.5]
            assert nanoseconds(posterior.expires) == 72_345_678_912
            poses = [
                (nanoseconds(each.header.stamp), each.pose.position.x, each.pose.position.y) for each in path.poses
            ]
            assert poses == [(12_345_678_912, 1, 2), (13_345_678_912, 1, 3), (17_145_678_912, 5, 3)]
            assert [each.pose.orientation.z for each in path.poses] == pytest.approx([0.5**0.5, 0, 0])

            drawn = {(each.ns, each.id): each for each in eventually(markers)[-1].markers}
            assert drawn["goal_paths", 0].scale.x > drawn["goal_paths", 1].scale.x
            assert (drawn["radii", 1].type, drawn["radii", 1].scale.x) == (drawn["radii", 1].CYLINDER, 3)
            assert drawn["labels", 0].text == "ada\nDörr 70%"
            await tomd.publish("tomd/goals/ada", b"", qos=1)
            eventually(lambda: all(each.action == each.DELETE for each in markers()[-1].markers))
            assert {(each.ns, each.id) for each in markers()[-1].markers} == drawn.keys()

            process.send_signal(signal.SIGSTOP)
            for seq in range(2, 501):
                await tomd.publish("tomd/goals/ada", heading_for_the_door("ada", t, seq))
            process.send_signal(signal.SIGCONT)
            eventually(lambda: stamped()[-1].seq == 500)
            assert len(stamped()) < 250, "a backlog is skipped"

        # Cyclone DDS listens on its two well-known ports, and sends from every other socket.
        sockets = [each.laddr for each in psutil.Process(process.pid).net_connections("udp")]
        assert {each.ip for each in sockets if not 0 <= each.port - 7_400 - 250 * DOMAIN < 250} == {"127.0.0.1"}


def test_tomd_ros_publishes_a_daemons_posteriors_in_degrees(node, daemon, tmp_path):
    service = daemon(publish={"waypoints": True, "format": "msgpack"}).start()
    with bridge(tmp_path / "bridge.log", TOMD, "ros", "--config", service.config):
        posteriors = node.subscription("/tomd/posteriors", POSTERIOR)

        def heard():
            service.post([{"agent": "ada", "node": "8-0"}])
            time.sleep(0.2)
            return posteriors()

        posterior = eventually(heard)[-1]
        assert (posterior.agent, posterior.engine) == ("ada", "hivae")
        assert sum(goal.p for goal in posterior.goals) + posterior.other == pytest.approx(1, abs=1e-4)
        assert all(each.lat and each.lon for each in [posterior.position, *posterior.goals, *posterior.waypoints])
