"""Requests from one daemon, or a command, to another. They go over plain NATS, and nothing of them is stored."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal

import anyio
import msgspec
from nats.aio.msg import Msg

from tomd.clients.errors import Unavailable
from tomd.daemon.cluster.jetstream import FAILURES, JetStream
from tomd.daemon.web.queries import Subject

PATIENCE = 5.0  # seconds

Verb = Subject | Literal["status", "grades", "reload", "sync", "empty caches"]


async def ask(
    jetstream: JetStream, daemon: str | None, verb: Verb, agent: str = "", patience: float = PATIENCE
) -> bytes:
    with suppress(*FAILURES):
        if daemon:
            return (
                await jetstream.nats.request(f"tomd.daemon.{daemon}", msgspec.msgpack.encode([verb, agent]), patience)
            ).data
    raise Unavailable("a daemon of the cluster does not answer")


async def serve(jetstream: JetStream, daemon: str, answer: Callable[[Verb, str], Awaitable[bytes | None]]) -> None:
    async def reply(request: Msg) -> None:
        with suppress(*FAILURES, msgspec.DecodeError):
            verb, agent = msgspec.msgpack.decode(request.data, type=tuple[Verb, str])
            await request.respond(await answer(verb, agent) or b"")

    async def receive(request: Msg) -> None:
        tasks.start_soon(reply, request)

    async with anyio.create_task_group() as tasks, jetstream.listening(f"tomd.daemon.{daemon}", receive):
        await anyio.sleep_forever()
