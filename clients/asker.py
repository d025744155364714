"""The client that asks tomd what someone believes, wants or will do."""

import asyncio
import secrets

import aiomqtt
import msgspec

from tomd.clients.address import LOCAL, Address
from tomd.clients.connection import Connection
from tomd.clients.errors import TomdError
from tomd.clients.messages import ENCODERS
from tomd.clients.questions import ANSWERS, ASK, Answer, Question


class Asker(Connection):
    """A client that puts questions to the daemon, one at a time."""

    def __init__(self, broker: str | Address = LOCAL) -> None:
        super().__init__(broker)
        self._turn = asyncio.Lock()

    async def ask(self, question: Question, timeout: float = 600) -> Answer:
        """Returns the daemon's answer. Raises TomdError with the cause if there is none."""
        try:
            async with self._turn, asyncio.timeout(timeout):
                reply = msgspec.json.decode(await self._request(ENCODERS["json"](question)))
        except TimeoutError:
            raise TomdError(f"no answer came in {timeout:g} s; is tomd running?") from None
        if "error" in reply:
            raise TomdError(reply["error"])
        return msgspec.convert(reply, Answer)

    async def _request(self, payload: bytes) -> bytes:
        token = secrets.token_hex(8)
        while True:
            client = self.client
            try:
                await client.subscribe(topic := f"{ANSWERS}/{token}")
                await client.publish(f"{ASK}/{token}", payload, qos=1)
                reply = await anext(message async for message in client.messages if message.topic.value == topic)
                await client.unsubscribe(topic)
                return reply.payload
            except aiomqtt.MqttError:
                await self._mend(client)
