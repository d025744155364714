"""A small town to walk in, and real processes to talk to."""

import asyncio
import json
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import suppress
from itertools import cycle, pairwise
from pathlib import Path

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tomd.clients import Event, Robot, Sensor
from tomd.daemon.storage.sqlite_store import SqliteStore
from tomd.inference.site.graph import Projection
from tomd.inference.site.steps import Step

ROOT = Path(__file__).parent.parent
TOMD = str(Path(sys.executable).with_name("tomd"))
_PORTS = cycle(range(first := 10_000 + os.getpid() % 40 * 500, first + 500))

# The town is a grid of streets. Node "2-5" is two blocks north and five east of its corner.
SIZE, BLOCK = 9, 60
CORNER = (48.1, 11.3)
PLACES = {"bakery": "0-0", "library": "8-8", "station": "0-8", "park": "8-0", "clinic": "4-4", "school": "8-4"}
MONDAY = 1_735_516_800.0  # 2024-12-30 00:00 UTC
HOUR, DAY = 3_600, 86_400
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REPLAY = {"ingest": {"max_age": math.inf}}


def write_town(folder):
    folder.mkdir(parents=True, exist_ok=True)
    cells = [(row, column) for row in range(SIZE) for column in range(SIZE)]
    nodes = [f"{r}-{c},{','.join(map(str, latlon(r * BLOCK, c * BLOCK)))}" for r, c in cells]
    edges = [
        f"{r}-{c},{r + dr}-{c + dc}" for r, c in cells for dr, dc in ((0, 1), (1, 0)) if max(r + dr, c + dc) < SIZE
    ]
    places = [f"{place},{place.title()},,,{node}" for place, node in PLACES.items()]
    (folder / "nodes.csv").write_text("\n".join(["id,lat,lon", *nodes]))
    (folder / "edges.csv").write_text("\n".join(["from,to", *edges]))
    (folder / "places.csv").write_text("\n".join(["id,name,lat,lon,node", *places]))
    return folder


def latlon(north, east):
    return Projection(np.array([CORNER])).to_degrees(np.array([north, east])).round(7).tolist()


def walk(corners, t=MONDAY, pace=1.5, every=5, noise=0, seed=0):
    """Fixes along straight lines between nodes, such as "0-0 0-8 8-8"."""
    line = np.array([node.split("-") for node in corners.split()], float) * BLOCK
    along = np.cumsum([0, *(np.hypot(*(b - a)) for a, b in pairwise(line))])
    at = np.append(np.arange(0, along[-1], pace * every), along[-1])
    xy = np.column_stack([np.interp(at, along, axis) for axis in line.T])
    xy += np.random.default_rng(seed).normal(0, noise, xy.shape)
    return [Step(t + metres / pace, *latlon(*point)) for metres, point in zip(at.tolist(), xy)]


def sit(step, seconds, every=5, noise=0, seed=0):
    """Fixes of someone who stays where `step` was."""
    times = np.arange(every, seconds + every, every).tolist()
    errors = np.random.default_rng(seed).normal(0, noise / 111_195, (len(times), 2)).tolist()
    return [Step(step.t + after, step.lat + north, step.lon + east) for after, (north, east) in zip(times, errors)]


def fixes(steps, **fields):
    return [{"t": step.t, "lat": step.lat, "lon": step.lon, **fields} for step in steps]


def life(agent, seed, every=5):
    """A trip, a rest, and part of another trip."""
    there = walk("0-0 0-8" if seed % 2 else "0-0 8-0", every=every, noise=4, seed=seed)
    rest = sit(there[-1], 400, 3 * every, noise=4, seed=seed)
    onward = walk("0-8 6-8" if seed % 2 else "8-0 8-6", rest[-1].t + every, every=every, noise=4, seed=seed)
    return [Event(agent, **fix) for fix in fixes(there + rest + onward)]


def until_now(steps):
    shift = time.time() - steps[-1].t
    return [Step(step.t + shift, step.lat, step.lon, step.accuracy, step.node) for step in steps]


def tomd(*arguments, check=True, timeout=150, **options):
    result = subprocess.run([TOMD, *map(str, arguments)], capture_output=True, text=True, timeout=timeout, **options)
    assert result.returncode == 0 or not check, result.stderr
    return result


def failure(*arguments):
    """The one line with which a command fails."""
    result = tomd(*arguments, check=False)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    return line


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.03)
    return result


async def until(posteriors, condition, seconds=20):
    async with asyncio.timeout(seconds):
        return await anext(posterior async for posterior in posteriors if condition(posterior))


async def send(daemon, events, seq=None, agent="ada"):
    """The posterior that follows the events."""
    async with Robot(daemon.url, agent, expired=True) as robot, Sensor(daemon.url) as sensor:
        await sensor.send([Event(agent, **event) for event in events])
        return await until(robot, lambda posterior: posterior.seq == (seq or len(events)))


def publish(broker, topic, body, *options):
    text = body if isinstance(body, str) else json.dumps(body)
    command = [program("mosquitto_pub"), "-p", str(broker.port), "-q", "1", "-t", topic, "-m", text, *options]
    subprocess.run(command, check=True)


def retained(broker, topic, *options):
    command = [program("mosquitto_sub"), "-p", str(broker.port), "-t", topic, "--retained-only", "-C", "1", "-W", "1"]
    return subprocess.run([*command, *options], capture_output=True, text=True).stdout.strip()


def shares(posterior):
    return {goal.id: goal.p for goal in posterior.goals}


def get(url):
    try:
        with urllib.request.urlopen(url, timeout=5) as response:
            return response.read().decode()
    except OSError:
        return None


def free_port():
    """From below the range that outgoing connections use, and apart from other test processes."""
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is free")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def program(name, package="mosquitto and its clients"):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    if path is None:
        (pytest.fail if os.environ.get("TOMD_NO_SKIPS") else pytest.skip)(f"needs {name}: install {package}")
    return path


class Process:
    process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self, how=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            self.process.send_signal(how)
        return self.process and self.process.wait(15)


class Mosquitto(Process):
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"

    def start(self, *settings):
        lines = [f"listener {self.port} 127.0.0.1", "user root", "set_tcp_nodelay true"]
        (self.folder / "mosquitto.conf").write_text("\n".join([*lines, *(settings or ["allow_anonymous true"])]))
        self.process = subprocess.Popen(
            [program("mosquitto"), "-c", self.folder / "mosquitto.conf"], stderr=subprocess.DEVNULL
        )
        eventually(lambda: is_listening(self.port))
        return self


class Daemon(Process):
    def __init__(self, folder, site, broker=None, command=TOMD, more="", **sections):
        """With no `broker`, it runs its own. `more` is TOML."""
        folder.mkdir(exist_ok=True)
        self.port, self.http_port = broker.port if broker else free_port(), free_port()
        self.url, self.config, self._command = f"mqtt://127.0.0.1:{self.port}", folder / "tomd.toml", command
        settings = {
            "mqtt": {"url": self.url} if broker else {"listen": f"127.0.0.1:{self.port}"},
            "http": {"listen": f"127.0.0.1:{self.http_port}"},
            "state": {"dir": "state"},
            "site": {"path": str(site)} if site else {},
        }
        for name, values in sections.items():
            settings[name] = settings.get(name, {}) | values
        pairs = [(f"{name}.{key}", value) for name, values in settings.items() for key, value in values.items()]
        lines = [f"{key} = {json.dumps(value).replace('Infinity', 'inf')}" for key, value in pairs]
        self.config.write_text("\n".join([*lines, more]))
        self.http, self.state = f"http://127.0.0.1:{self.http_port}", folder / "state"

    def start(self, *options, ready=True, seconds=30, **environment):
        with self.config.with_name("log").open("a") as log:
            self.process = subprocess.Popen(
                [self._command, "--config", self.config, *options], stderr=log, cwd="/", env=os.environ | environment
            )
        if ready:
            eventually(lambda: self.process.poll() is not None or self.get("/readyz"), seconds)
            assert self.process.poll() is None, self.log
        return self

    async def finish(self, names):
        """Stops, and gives the agents as they are stored."""
        assert self.stop() == 0
        with SqliteStore.open(self.state) as folder:
            return {name: folder.load(name) for name in names}

    @property
    def log(self):
        return self.config.with_name("log").read_text()

    def get(self, path):
        return get(self.http + path)

    def json(self, path):
        return json.loads(self.get(path) or "null")

    def post(self, body, path="/v1/events"):
        """The answer, which has the status 400 if every event is refused."""
        try:
            response = urllib.request.urlopen(self.http + path, json.dumps(body).encode(), timeout=30)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return json.load(response)

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        samples = [each for family in text_string_to_metric_families(self.get("/metrics")) for each in family.samples]
        values = [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]
        assert values, name
        return sum(values)
