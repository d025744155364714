"""What the speed benchmark runs beside tomd. None of them stores anything.

- `echo`: a loop on aiomqtt that answers each event with a fixed posterior, so no service on aiomqtt can cost less.
- `torch`: what a user would write from the paper: the published HiVAE on each event's whole prefix, with its graph
  encoding computed once. It is untrained, which costs the same.
- `triton` and `mosec`: tomd's ONNX step in those servers, which `servers.py` starts, behind the same loop.
- `link`: tomd's own MQTT link with a fixed posterior, which is the limit for tomd.
"""

import asyncio
import json
import socket
import sys
from collections import defaultdict
from contextlib import asynccontextmanager
from pathlib import Path

import aiomqtt
import uvloop

GOAL = {"id": "library", "name": "Main Library", "p": 0.2, "lat": 60.17135, "lon": 24.94825, "eta": 143.0}
FIXED = json.dumps({"v": 1, "seq": 1, "status": "tracking", "goals": [GOAL] * 5, "other": 0})
IN_FLIGHT = 256  # requests, so that the servers have batches to make


def posterior(shares):
    return json.dumps({"v": 1, "status": "tracking", "goals": [GOAL | {"p": p} for p in shares]})


@asynccontextmanager
async def connected(port):
    options = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
    async with aiomqtt.Client("127.0.0.1", port, socket_options=options) as client:
        client.pending_calls_threshold = 2**16
        await client.subscribe("tomd/events/#", qos=1)
        await client.publish("tomd/status", "online", retain=True)
        yield client


def events_in(message):
    body = json.loads(message.payload)
    return body if isinstance(body, list) else [body]


async def in_turn(port, answer):
    async with connected(port) as client:
        async for message in client.messages:
            for event in events_in(message):
                await client.publish(f"tomd/goals/{event['agent']}", answer(event), retain=True)


async def echo(site, port):
    await in_turn(port, lambda event: FIXED)


def in_torch(site):
    """A function from an event to its posterior."""
    import numpy as np
    import torch

    from tomd.export.training.hivae import ARCHITECTURES, HiVAE
    from tomd.inference.hivae.features.extractor import CONTEXT
    from tomd.inference.site.graph import Site
    from tomd.inference.site.matching import MapMatcher

    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    matcher = MapMatcher(Site.load(site))
    model, prefixes = HiVAE(matcher, ARCHITECTURES["published"]).eval(), defaultdict(list)
    graph, context = model.graph(), torch.zeros(1, len(CONTEXT))

    def answer(event):
        node = int(matcher.nodes(matcher.site.projection.to_metres(np.array([event["lat"], event["lon"]]))))
        prefix = prefixes[event["agent"], event["trip"]]
        prefix += [node] * (prefix[-1:] != [node])
        trajectory = model.trajectory(torch.tensor([prefix]), torch.tensor([[len(prefix) - 1]]))[0]
        best = model.head(model.infer(trajectory, graph[[node]], context).latents.flatten()).softmax(0).topk(5)
        return posterior(best.values.tolist())

    return answer


async def served(kind, site, port):
    import aiohttp

    from benchmarks.peers.servers import SERVERS

    async def answer(event):
        async with room:
            shares = await ask(http, event)
        await client.publish(f"tomd/goals/{event['agent']}", posterior(shares), retain=True)

    room, connector = asyncio.Semaphore(IN_FLIGHT), aiohttp.TCPConnector(limit=0)
    with SERVERS[kind](site) as ask:
        async with (
            aiohttp.ClientSession(connector=connector) as http,
            connected(port) as client,
            asyncio.TaskGroup() as tasks,
        ):
            async for message in client.messages:
                for event in events_in(message):
                    tasks.create_task(answer(event))


async def link(site, port):
    from tomd.clients import Address
    from tomd.clients.messages import decode_events
    from tomd.daemon.mqtt.broker import MqttSession
    from tomd.daemon.mqtt.external import ExternalBroker

    own, payload = ExternalBroker(Address("127.0.0.1", port)), FIXED.encode()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(own.run(MqttSession("link", ["tomd/events/#"], takes_events=True)))
        while True:
            for message in await own.inbox.take():
                message.acknowledge()
                for event in decode_events(message.topic, message.payload, None):
                    own.publish(f"tomd/goals/{event.agent}", payload)


PEERS = {
    "link": link,
    "echo": echo,
    "torch": lambda site, port: in_turn(port, in_torch(site)),
    "triton": lambda site, port: served("triton", site, port),
    "mosec": lambda site, port: served("mosec", site, port),
}

if __name__ == "__main__":
    name, site, port = sys.argv[1:]
    uvloop.run(PEERS[name](Path(site), int(port)))
