"""Hears from tomd where people are heading."""

import time
from collections.abc import AsyncIterator

import aiomqtt
import msgspec

from tomd.clients.broker import LOCAL, Address, Connection
from tomd.inference.messages import AGENT_RULE, GOALS, Posterior, decode_posterior, is_agent_id


class Robot(Connection):
    """Iterates over posteriors: first everyone's latest, then each new one."""

    def __init__(self, broker: str | Address = LOCAL, agent: str | None = None, *, expired: bool = False) -> None:
        """A posterior past its `expires` that does not say `lost` is dropped, unless `expired` asks for it."""
        super().__init__(broker)
        if agent is not None and not is_agent_id(agent):
            raise ValueError(AGENT_RULE)
        self._topic, self._expired = f"{GOALS}/{agent or '#'}", expired

    async def __aiter__(self) -> AsyncIterator[Posterior]:
        while True:
            client = self._client
            try:
                async for message in client.messages:
                    try:
                        posterior = decode_posterior(message.payload)
                    except msgspec.DecodeError:
                        continue  # an empty message clears a retained posterior
                    if self._expired or posterior.status == "lost" or posterior.expires > time.time():
                        yield posterior
            except aiomqtt.MqttError:
                await self._mend(client)

    async def _connect(self) -> None:
        await super()._connect()
        await self._client.subscribe(self._topic)
