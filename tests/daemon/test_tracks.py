import asyncio
import signal
import time
from functools import partial

import aiomqtt
import numpy as np
import pytest

from tests.plaza import cross
from tests.support import Daemon, eventually, failure, retained, tomd
from tomd.clients import Event, Sensor, blocking
from tomd.clients.errors import TomdError
from tomd.clients.messages import decode_posterior
from tomd.daemon.settings.file import load_settings
from tomd.daemon.storage.sqlite_store import SqliteStore

ANONYMOUS = {"anonymous": True}


def test_the_blocking_sensor_sends_points_and_frames(daemon, plaza):
    running = daemon(site=plaza).start()
    with blocking.Sensor(running.url) as sensor:
        sensor.frame({})
        sensor.frame({1: (0, 0), 2: np.array([3, 4, 1, 0], np.float32)})
        sensor.point("ada", 5, 6, velocity=(0, 1))
        with pytest.raises(ValueError, match="vx"):
            sensor.frame({1: (0, 0, 1)})
    for agent, x, y in [(1, 0, 0), (2, 3, 4), ("ada", 5, 6)]:
        assert eventually(partial(running.json, f"/v1/goals/{agent}"))["position"] == {"x": x, "y": y}


async def test_a_silent_track_is_cleared_after_its_last_posterior_and_never_stored(daemon, plaza):
    running = daemon(site=plaza, trips=ANONYMOUS).start()
    events = [Event(**each) for each in cross("walker-7", 10 + 20j, 1, 20, time.time() - 30)]
    async with aiomqtt.Client("127.0.0.1", running.port) as robot, Sensor(running.url) as sensor, asyncio.timeout(20):
        await robot.subscribe("tomd/goals/#")
        for start, end in [(0, 150), (150, len(events))]:  # a pause in sending ends nothing
            await sensor.send(events[start:end])
            posterior = decode_posterior((await anext(robot.messages)).payload)
            assert (posterior.seq, posterior.status) == (end, "tracking")
            assert not (await anext(robot.messages)).payload
    assert not any(b"walker-7" in path.read_bytes() for path in running.state.iterdir())
    assert await running.finish(["walker-7"]) == {"walker-7": None}


def test_no_posterior_outlives_a_crash_or_a_stop_and_stored_people_are_left_alone(plaza, mosquitto, tmp_path):
    def report(running, agent, rate=0.25):
        running.post(cross(agent, 10 + 20j, 1, 2 / rate, time.time() - 2 / rate, rate))
        eventually(lambda: retained(mosquitto, f"tomd/goals/{agent}"))

    with Daemon(tmp_path / "own", plaza, mosquitto).start() as running:
        report(running, "ada", rate=1)
        report(running, "bo", rate=1)
        running.stop(signal.SIGKILL)
    with Daemon(tmp_path / "own", plaza, mosquitto, trips=ANONYMOUS).start() as running:
        assert not retained(mosquitto, "tomd/goals/#")
        report(running, "ada")
        assert running.json("/v1/goals/ada")["seq"] == 3
        assert "forgotten" in tomd("forget", "bo", "--config", running.config).stdout
        assert running.stop() == 0
    assert not retained(mosquitto, "tomd/goals/#")
    with SqliteStore.open(running.state) as folder:
        assert [(agent.name, agent.seq, agent.interval) for agent in folder.states()] == [("ada", 3, 1)]
    assert "no habits" in failure("history", running.config, "--config", running.config)


def test_a_cluster_takes_no_anonymous_tracks(tmp_path):
    (config := tmp_path / "tomd.toml").write_text('mqtt.url = "mqtt://127.0.0.1"\ntrips.anonymous = true\n[cluster]')
    with pytest.raises(TomdError, match=r"trips\.anonymous does not go with"):
        load_settings(config)
