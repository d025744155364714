"""The embedded broker, so that nothing else has to be installed. It keeps nothing across a restart."""

import hmac
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
from amqtt.broker import Broker
from amqtt.errors import BrokerError

from tomd.daemon.settings import Mqtt, joined
from tomd.inference.errors import TomdError


class _Broker(Broker):  # type: ignore[misc]
    credentials: tuple[str, str | None] | None

    async def _authenticate(self, session: Any, _listener: object) -> bool:
        given = (session.username, session.password)
        return not self.credentials or hmac.compare_digest(repr(given).encode(), repr(self.credentials).encode())

    async def _publish_retained_messages_for_subscription(self, subscription: tuple[str, int], session: Any) -> None:
        # amqtt greets each new client with the retained messages of every other client's subscriptions.
        if any(subscriber is session for subscriber, _ in self._subscriptions.get(subscription[0], ())):
            await super()._publish_retained_messages_for_subscription(subscription, session)


@asynccontextmanager
async def embedded_broker(settings: Mqtt) -> AsyncIterator[None]:
    bind = joined(*settings.address())
    broker = _Broker({"listeners": {"default": {"type": "tcp", "bind": bind}}, "plugins": {}})
    broker.credentials = (settings.username, settings.password()) if settings.username else None
    try:
        await broker.start()
    except BrokerError as error:
        cause = os.strerror(getattr(error.__cause__, "errno", None) or 0).lower()
        hint = f'to use a broker that is already there, set [mqtt] url = "mqtt://{bind}"'
        raise TomdError(f"the embedded broker cannot listen on {bind}: {cause}; {hint}") from error
    try:
        yield
    finally:
        with anyio.move_on_after(2, shield=True):
            await broker.shutdown()
