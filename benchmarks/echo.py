"""The speed benchmark's peer: an aiomqtt loop that answers each event with a fixed posterior, and does nothing else.

Any service built on aiomqtt costs at least this much.
"""

import asyncio
import json
import socket
import sys

import aiomqtt
import uvloop

GOAL = {"id": "library", "name": "Main Library", "p": 0.2, "lat": 60.17135, "lon": 24.94825, "eta": 143.0}
POSTERIOR = json.dumps({"v": 1, "seq": 1, "status": "tracking", "goals": [GOAL] * 5, "other": 0}).encode()


async def main(port):
    options = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
    async with aiomqtt.Client("127.0.0.1", port, socket_options=options) as client:
        await client.subscribe("tomd/events/#", qos=1)
        await client.publish("tomd/status", "online", retain=True)
        async for message in client.messages:
            body = json.loads(message.payload)
            for event in body if isinstance(body, list) else [body]:
                await client.publish(f"tomd/goals/{event['agent']}", POSTERIOR, retain=True)


if __name__ == "__main__":
    asyncio.Runner(loop_factory=uvloop.new_event_loop).run(main(int(sys.argv[1])))
