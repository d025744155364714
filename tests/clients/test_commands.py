"""`tomd replay` and `tomd watch`, and what a robot's library leaves out."""

import asyncio
import json
import math
import subprocess
import sys
import time

import pytest

from tests.support import TOMD, eventually, failure, fixes, tomd, walk
from tomd.clients import Goal, Posterior, Robot, Sensor
from tomd.clients.watch import describe
from tomd.inference.files.tracks import Trip, write_trips


def watch(service, *options):
    """The first line."""
    with subprocess.Popen(
        [TOMD, "watch", "--config", service.config, *options], stdout=subprocess.PIPE, text=True
    ) as process:
        line = process.stdout.readline()
        process.terminate()
    return line


def test_a_replayed_trip_is_watched_to_its_end(daemon, tmp_path):
    service, steps = daemon(ingest={"max_age": math.inf}).start(), walk("0-0 0-8")
    write_trips(tmp_path / "trips.csv", [Trip("7", "1", steps)])
    said = tomd("replay", tmp_path / "trips.csv", "--agent", "ada", "--config", service.config).stdout
    assert f"published {len(steps)} events" in said
    assert f"read {len(steps)} positions of agent ada" in said
    eventually(lambda: service.metric("tomd_posteriors_published_total"))
    assert watch(service).split()[1:7] == ["ada", "arrived", "Station", "100%", "then", "leaves"]


def test_json_lines_are_replayed_at_a_speed_and_moved_to_the_present(daemon, tmp_path):
    service, events = daemon().start(), fixes(walk("0-0 0-5"), agent="ada")
    (tmp_path / "events.jsonl").write_text("\n\n".join(map(json.dumps, events)))
    tomd("replay", tmp_path / "events.jsonl", "--config", service.config, "--now", "--speed", 400)
    eventually(lambda: service.metric("tomd_events_accepted_total") == len(events))
    posterior = json.loads(watch(service, "ada", "--json"))
    assert (posterior["seq"], posterior["t"]) == (len(events), pytest.approx(time.time(), abs=30))


def test_a_bad_line_or_no_broker_is_one_line(daemon, tmp_path):
    (tmp_path / "events.jsonl").write_text('{"agent": "ada", "node": "0-0"}\n{"agent": "ada"}')
    assert "events.jsonl, line 2" in failure("replay", tmp_path / "events.jsonl", "--config", daemon().config)
    assert "is tomd or its broker running?" in failure("watch", "--config", daemon().config)


async def test_a_robot_is_not_given_an_expired_posterior(daemon):
    service = daemon(ingest={"max_age": math.inf}).start()
    async with Robot(service.url) as robot, Sensor(service.url) as sensor:
        await sensor.visit("long ago", "0-0", t=1_000)
        await sensor.visit("now", "0-0")
        assert (await asyncio.wait_for(anext(aiter(robot)), 10)).agent == "now"


def test_names_cannot_steer_the_terminal():
    goal = Goal("a", "\x1b[2JCafé", 0.9, eta=75)
    assert describe(Posterior(1, "ada", 1, 0, 1, "tracking", "hivae", [goal], 0.1)).endswith("?[2JCafé 90% in 1:15")


def test_the_library_imports_nothing_heavy():
    code = "import sys, tomd.clients; print(*{'numpy', 'onnxruntime', 'torch', 'aiohttp'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd="/").strip() == ""
