"""What the speed benchmark runs beside tomd. Both are a loop on aiomqtt.

`echo` answers each event with a fixed posterior and does nothing else, so no service on aiomqtt can cost less.
`torch` is what a user would write from the paper: the published HiVAE on each event's whole prefix, with its graph
encoding computed once. It is untrained, which costs the same. Neither stores anything.
"""

import json
import socket
import sys
from collections import defaultdict
from pathlib import Path

import aiomqtt
import uvloop

GOAL = {"id": "library", "name": "Main Library", "p": 0.2, "lat": 60.17135, "lon": 24.94825, "eta": 143.0}


def echo(site):
    posterior = json.dumps({"v": 1, "seq": 1, "status": "tracking", "goals": [GOAL] * 5, "other": 0})
    return lambda event: posterior


def published(site):
    import numpy as np
    import torch

    from tomd.export.training.hivae import ARCHITECTURES, HiVAE
    from tomd.inference.evidence import CONTEXT
    from tomd.inference.matching import Matcher
    from tomd.inference.site import Site

    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    matcher = Matcher(Site.load(site))
    model, prefixes = HiVAE(matcher, ARCHITECTURES["published"]).eval(), defaultdict(list)
    graph, context = model.graph(), torch.zeros(1, len(CONTEXT))

    def answer(event):
        node = int(matcher.nodes(matcher.site.projection.to_metres(np.array([event["lat"], event["lon"]]))))
        prefix = prefixes[event["agent"], event["trip"]]
        prefix += [node] * (prefix[-1:] != [node])
        trajectory = model.trajectory(torch.tensor([prefix]), torch.tensor([[len(prefix) - 1]]))[0]
        best = model.head(model.infer(trajectory, graph[[node]], context).latents.flatten()).softmax(0).topk(5)
        return json.dumps({"v": 1, "status": "tracking", "goals": [GOAL | {"p": p} for p in best.values.tolist()]})

    return answer


PEERS = {"echo": echo, "torch": published}


async def main(port, answer):
    options = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
    async with aiomqtt.Client("127.0.0.1", port, socket_options=options) as client:
        await client.subscribe("tomd/events/#", qos=1)
        await client.publish("tomd/status", "online", retain=True)
        async for message in client.messages:
            body = json.loads(message.payload)
            for event in body if isinstance(body, list) else [body]:
                await client.publish(f"tomd/goals/{event['agent']}", answer(event), retain=True)


if __name__ == "__main__":
    name, site, port = sys.argv[1:]
    uvloop.run(main(int(port), PEERS[name](Path(site))))
