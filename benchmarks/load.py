"""Simulated people with a past, and a client that sends their fixes and times the answers."""

import asyncio
import math
import time
from itertools import islice

import gmqtt
import msgspec
import numpy as np
from more_itertools import chunked
from msgspec.structs import replace

from tomd.clients.messages import ENCODERS, EVENTS, GOALS, STATUS
from tomd.daemon.storage.sqlite_store import SqliteStore
from tomd.export.simulation.people import Community, Person
from tomd.export.simulation.routing import SiteRoutes
from tomd.export.simulation.sensors import Phone
from tomd.inference.site.matching import MapMatcher
from tomd.inference.tracking.admission import IngestRules
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.agents import AgentTable
from tomd.inference.tracking.trips import TripRules, TripSegmenter

PEOPLE, STARTS = 50, 40  # the agents share so many simulated lives, each joined at so many moments
TRIPS_AHEAD = 12


class Walkers:
    """Each agent has past trips, is somewhere along one now, and walks on from trip to trip with a fix every 5 s."""

    def __init__(self, site, agents, history, seed=0, people=PEOPLE):
        matcher, rng, self._moments = MapMatcher(site), np.random.default_rng(seed), []
        community = Community(SiteRoutes(site), matcher, rng)
        for _ in range(people):
            life = islice(
                Person("", community, Phone(5, 6)).trips(time.time() - max(300, 2 * history) * 86_400),
                history + TRIPS_AHEAD,
            )
            trips, agent = [list(trip.events()) for trip in life], Agent("")
            tracker = AgentTable(TripSegmenter(matcher, matcher.usual_reach, TripRules()), IngestRules())
            for event in (event for trip in trips[:history] for event in trip):
                tracker.apply(agent, event, math.inf)
            # Untimed, a fix counts as happening now, however fast they are sent.
            timed = [event for trip in trips[history:] for event in trip]
            ahead, starts = [replace(event, t=None) for event in timed], rng.integers(0, len(timed) // 4, STARTS)
            for n, event in enumerate(timed[: starts.max() + 1]):
                self._moments += [(msgspec.msgpack.encode(agent), ahead, n)] * int((starts == n).sum())
                tracker.apply(agent, event, math.inf)
        self._moments = [self._moments[n] for n in rng.permutation(len(self._moments))]
        self.names, self.steps = [f"agent-{n}" for n in range(agents)], 0

    def agents(self):
        """The agents with their pasts."""
        for n, name in enumerate(self.names):
            yield replace(msgspec.msgpack.decode(self._moment(n)[0], type=Agent), name=name, heard=time.time())

    def store(self, folder, shown=False):
        """Gives a state folder the agents' pasts."""
        with SqliteStore.open(folder) as store:
            for part in chunked(self.agents(), 2_000):
                store.save((agent, shown) for agent in part)

    def step(self):
        """Everyone's next fix."""
        moments, self.steps = map(self._moment, range(len(self.names))), self.steps + 1
        return [
            replace(ahead[(start + self.steps - 1) % len(ahead)], agent=name)
            for name, (_, ahead, start) in zip(self.names, moments)
        ]

    def _moment(self, agent):
        return self._moments[agent % len(self._moments)]


class Driver:
    async def connect(self, port):
        self.client, self._sent, self.latencies = gmqtt.Client(None), {}, []
        self._online, self._answered = asyncio.Event(), asyncio.Event()
        self.client.on_message = self._receive
        await self.client.connect("127.0.0.1", port, keepalive=600, version=4)
        self.client.subscribe([gmqtt.Subscription(f"{GOALS}/#"), gmqtt.Subscription(STATUS)])
        await asyncio.wait_for(self._online.wait(), 40)
        return self

    def send(self, events, size):
        """At QoS 1, `size` to a message."""
        self._answered.clear()
        for part in chunked(events, size):
            self._sent |= dict.fromkeys([f"{GOALS}/{event.agent}" for event in part], time.perf_counter())
            topic, body = (EVENTS, part) if size > 1 else (f"{EVENTS}/{part[0].agent}", part[0])
            self.client.publish(topic, ENCODERS["json"](body), qos=1)

    async def answers(self):
        """Until every agent that was sent has a posterior."""
        if self._sent:
            await asyncio.wait_for(self._answered.wait(), 120)

    async def ask(self, events, size, at_once=2_000):
        for part in chunked(events, at_once):
            self.send(part, size)
            await self.answers()

    def _receive(self, client, topic, payload, qos, properties):
        if topic == STATUS and payload == b"online":
            self._online.set()
        elif sent := self._sent.pop(topic, None):
            self.latencies.append(time.perf_counter() - sent)
            if not self._sent:
                self._answered.set()
