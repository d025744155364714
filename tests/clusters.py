"""Real NATS servers and daemons, and the ways in which a cluster is disturbed. The benchmarks use it too."""

import asyncio
import json
import os
import re
import signal
import subprocess
from collections import defaultdict
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from functools import cache, partial
from itertools import groupby, pairwise
from operator import itemgetter

import pytest

from tests.support import REPLAY, Daemon, Process, eventually, free_port, is_listening, program
from tomd.daemon.cluster.assignment import PARTITIONS, SESSION_WEIGHT
from tomd.daemon.cluster.event_log import partition_of
from tomd.daemon.cluster.jetstream import LEASES, LOG, OLDEST_SERVER, SHARED, STATE, JetStream
from tomd.daemon.cluster.membership import read_assignment
from tomd.daemon.cluster.metadata import read_metadata
from tomd.daemon.cluster.reader import read
from tomd.daemon.cluster.snapshot import Snapshot
from tomd.daemon.settings.sections import ClusterSettings
from tomd.daemon.storage.store import digest

RESTLESS = REPLAY | {"publish": {"clear_after": 1}}  # a replay clears nobody, so this only makes checkpoints frequent


@cache
def nats_server():
    """The path of a nats-server that tomd accepts. Without one, the test is skipped."""
    wanted = "NATS {}.{} or later".format(*OLDEST_SERVER)
    path = program("nats-server", wanted)
    version = re.search(r"(\d+)\.(\d+)\S*", subprocess.check_output([path, "--version"], text=True))
    if tuple(map(int, version.groups())) < OLDEST_SERVER:
        (pytest.fail if os.environ.get("TOMD_NO_SKIPS") else pytest.skip)(f"needs {wanted}, but {path} is {version[0]}")
    return path


class Nats(Process):
    def __init__(self, folder):
        self.program = nats_server()
        self.folder, self.port, self.route = folder, free_port(), f"nats://127.0.0.1:{free_port()}"
        self.url, self.name = f"nats://127.0.0.1:{self.port}", folder.name

    def start(self, *options, peers=()):
        command = [self.program, "-js", "-sd", self.folder, "-a", "127.0.0.1"]
        command += ["-p", str(self.port), "-n", self.name, *options]
        if peers:
            routes = ",".join(peer.route for peer in peers)
            command += ["--cluster_name", "tomd", "--cluster", self.route, "--routes", routes, "--no_advertise"]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        eventually(lambda: is_listening(self.port))
        return self


class Cable:
    """Relays ports. While it is cut, bytes are held, as they are by a network that comes back."""

    def __init__(self):
        self.is_whole = asyncio.Event()
        self.is_whole.set()

    @asynccontextmanager
    async def to(self, port):
        async def pipe(reader, writer):
            with suppress(OSError, RuntimeError):  # uvloop raises the second for a write after the close
                while (data := await reader.read(2**16)) and await self.is_whole.wait():
                    writer.write(data)
            writer.close()

        async def relay(reader, writer):
            with suppress(OSError):
                inner_reader, inner = await asyncio.open_connection("127.0.0.1", port)
                await asyncio.gather(pipe(reader, inner), pipe(inner_reader, writer))
            writer.close()

        server = await asyncio.start_server(relay, "127.0.0.1", own := free_port())
        try:
            yield own
        finally:
            server.close()


class Cluster:
    """Whatever may block goes to a thread, since cables and scripted servers run on this event loop."""

    def __init__(self, folder, site, broker, servers=1, **settings):
        self.folder, self.url, self.daemons = folder, broker.url, []
        self.servers = [Nats(folder / f"nats-{n}") for n in range(servers)]
        self._site, self._broker, self._settings, self._stack = site, broker, settings, AsyncExitStack()

    async def __aenter__(self):
        for server in self.servers:
            self._stack.enter_context(server.start(peers=self.servers if len(self.servers) > 1 else ()))
        return self

    def revive(self, server):
        server.start(peers=self.servers)

    async def __aexit__(self, *_):
        for each in (*self.daemons, *self.servers):
            each.stop(signal.SIGKILL)
        await self._stack.aclose()

    @property
    def living(self):
        return [daemon for daemon in self.daemons if daemon.process and daemon.process.poll() is None]

    async def make(self, cabled=False, **settings):
        ports, cable = [server.port for server in self.servers], Cable()
        if cabled:
            ports = [await self._stack.enter_async_context(cable.to(port)) for port in ports]
        settings = self._settings | {"cluster": {"nats": [f"nats://127.0.0.1:{port}" for port in ports]}} | settings
        daemon = Daemon(self.folder / f"member-{len(self.daemons)}", self._site, self._broker, **settings)
        daemon.cable = cable
        self.daemons.append(daemon)
        return daemon

    async def add(self, count=1, **settings):
        daemons = [await self.make(**settings) for _ in range(count)]
        await asyncio.gather(*(asyncio.to_thread(daemon.start, seconds=60) for daemon in daemons))
        await self.settle()
        return daemons

    async def settle(self):
        """Until every living daemon is ready and has its share."""

        def is_settled():
            if not all(daemon.get("/readyz") for daemon in self.living):
                return False
            held = [(daemon.metric("tomd_partitions"), daemon.metric("tomd_session")) for daemon in self.living]
            loads = [partitions + SESSION_WEIGHT * session for partitions, session in held]
            return sum(loads) == PARTITIONS + SESSION_WEIGHT and max(loads) - min(loads) <= 1

        await asyncio.to_thread(eventually, is_settled, 60)

    async def holder(self, of_the_session=True):
        sessions = await asyncio.gather(*(asyncio.to_thread(each.metric, "tomd_session") for each in self.living))
        return self.living[sessions.index(of_the_session)]

    async def owner(self, agent):
        async with self.jetstream() as jetstream:
            partition = partition_of(digest((await read_metadata(jetstream))[0].salt, agent))
            name = (await read_assignment(jetstream))[0].owners[partition]
        return next(daemon for daemon in self.living if f'"daemon": "{name}", "daemons"' in daemon.log)

    async def contents(self):
        """Every message in the streams, with its subject."""
        found = []
        async with self.jetstream() as jetstream:
            for prefix in (LOG, STATE, SHARED, LEASES):
                async with aclosing(read(jetstream, f"{prefix}.>")) as stream:
                    async for deliveries, is_last in stream:
                        found += [(message.subject, message.data) for _, message in deliveries]
                        if is_last:
                            break
        return found

    @asynccontextmanager
    async def jetstream(self):
        async with (jetstream := JetStream(ClusterSettings(nats=[server.url for server in self.servers]))).connected():
            yield jetstream

    async def finish(self, names):
        """Stops the daemons, and gives the agents as they are stored."""
        codes = await asyncio.gather(*(asyncio.to_thread(daemon.stop) for daemon in self.living))
        assert not any(codes)
        async with self.jetstream() as jetstream:
            salt = (await read_metadata(jetstream))[0].salt
            snapshots = {name: Snapshot(jetstream, digest(salt, name)) for name in names}
            for snapshot in snapshots.values():
                await snapshot.read()
        return {name: snapshot.agent(name) for name, snapshot in snapshots.items()}

    async def kill(self, of_the_session=True):
        (await self.holder(of_the_session)).stop(signal.SIGKILL)
        await self.settle()

    async def freeze(self, seconds=5):
        send = (daemon := await self.holder()).process.send_signal
        await self._put_out(daemon, partial(send, signal.SIGSTOP), partial(send, signal.SIGCONT), seconds)

    async def cut_off(self, seconds=5):
        """From NATS alone, so that it could still publish."""
        daemon = await self.holder()
        await self._put_out(daemon, daemon.cable.is_whole.clear, daemon.cable.is_whole.set, seconds)

    async def kill_the_leader(self, stream="TOMD_LOG"):
        """It stays dead."""
        async with self.jetstream() as jetstream:
            leader = (await jetstream.api.stream_info(stream)).cluster.leader
            next(server for server in self.servers if server.name == leader).stop(signal.SIGKILL)
            for prefix in ("log", "state", "shared", "leases"):
                await jetstream.get(f"tomd.{prefix}.0")
        await self.settle()

    async def _put_out(self, daemon, begin, end, seconds):
        """For so long, and until the others have struck it off."""

        def evictions():
            return sum(each.log.count("lease ran out") for each in self.daemons)

        evicted, joined = evictions(), daemon.log.count("joined")
        begin()
        await asyncio.gather(asyncio.sleep(seconds), asyncio.to_thread(eventually, lambda: evictions() > evicted))
        end()
        await asyncio.to_thread(eventually, lambda: daemon.log.count("joined") > joined)
        await self.settle()


class Listener(Process):
    """Notes every posterior, and when it came."""

    def __init__(self, broker, path):
        command = [program("mosquitto_sub"), "-p", str(broker.port), "-t", "tomd/goals/#", "-F", "%U %p"]
        with path.open("w") as heard:
            self._path, self.process = path, subprocess.Popen(command, stdout=heard)

    def heard(self):
        """For each agent, the times and `seq`s."""
        agents = defaultdict(list)
        for line in self._path.read_text().splitlines(keepends=True):
            when, _, payload = line.partition(" ")
            if payload.endswith("}\n"):
                agents[(posterior := json.loads(payload))["agent"]].append((float(when), posterior["seq"]))
        return agents


async def limit_log(jetstream, **limits):
    """Sets limits on the log's stream, as an operator would."""
    await jetstream.create_streams()
    await jetstream.api.update_stream((await jetstream.api.stream_info("TOMD_LOG")).config, **limits)


def stale(heard):
    """How many posteriors came after a newer one."""
    return sum(b < a for own in heard.values() for (_, a), (_, b) in pairwise(own))


def longest_wait(heard, began, ended):
    """The longest that any agent's `seq` stood still, at any time between the two."""
    news = [[next(same)[0] for _, same in groupby(own, itemgetter(1))] for own in heard.values()]
    return max(b - a for times in news for a, b in pairwise(times) if b > began and a < ended)
