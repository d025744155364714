"""Reads a subject's messages in order, through any loss of a server.

A consumer lives in one server's memory and acknowledges nothing. At any gap or silence it is left to expire, and a new
one starts after the last message read.
"""

import asyncio
import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import NamedTuple

import anyio
import msgspec
import nats.errors
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy

from tomd.daemon.cluster.jetstream import RETRY, JetStream, stream_of

IDLE, SILENCE, ABANDONED = 1.0, 3.0, 30.0  # seconds
PULLED_MESSAGES, PULLED_BYTES = 1_000, 2**21
AT_ONCE = 2**17  # bytes yielded, unless one message is larger

_PULL = msgspec.json.encode({"batch": PULLED_MESSAGES, "max_bytes": PULLED_BYTES, "expires": int(IDLE * 1e9)})


class Delivery(NamedTuple):
    position: int  # in the stream
    message: Msg


class Deliveries(NamedTuple):
    each: list[Delivery]
    is_last: bool  # whether nothing more was waiting


async def read(jetstream: JetStream, subject: str, headers_only: bool = False) -> AsyncGenerator[Deliveries, None]:
    """Whatever has arrived, from the subject's first message on. A quiet second yields nothing new."""
    position = 0
    while True:
        config = ConsumerConfig(
            filter_subject=subject,
            deliver_policy=DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=position + 1,
            ack_policy=AckPolicy.NONE,
            headers_only=headers_only,
            inactive_threshold=ABANDONED,
            num_replicas=1,
            mem_storage=True,
        )
        with suppress(nats.errors.Error, OSError):
            async with aclosing(_consume(jetstream, stream_of(subject), config)) as consumer:
                async for deliveries in consumer:
                    position = deliveries.each[-1].position if deliveries.each else position
                    yield deliveries
        await asyncio.sleep(RETRY)


async def _consume(jetstream: JetStream, stream: str, config: ConsumerConfig) -> AsyncGenerator[Deliveries, None]:
    created = await jetstream.persist(lambda: jetstream.api.add_consumer(stream, config, name=secrets.token_hex(8)))
    client, arrivals, count, pulled = jetstream.nats, asyncio.Queue[Msg](), 0, 0
    subscription = await client.subscribe(inbox := client.new_inbox(), cb=arrivals.put)
    try:
        if not created.num_pending:
            yield Deliveries([], True)
        while True:
            if not pulled:
                await client.publish(f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{created.name}", _PULL, inbox)
                pulled = PULLED_MESSAGES
            each, status, is_last = list[Delivery](), "", False
            for message in await _take(arrivals):
                if not message.reply:
                    pulled, status = 0, (message.headers or {}).get("Status", "")
                    break
                metadata, count, pulled = message.metadata, count + 1, pulled - 1
                if metadata.sequence.consumer != count:
                    return
                each.append(Delivery(metadata.sequence.stream, message))
                is_last = not metadata.num_pending
            yield Deliveries(each, is_last or (status == "408" and not each))
            if status not in ("", "408", "409"):  # those two say that the pull's time or its bytes ran out
                return
    finally:
        with anyio.CancelScope(shield=True), suppress(nats.errors.Error, OSError):
            await subscription.unsubscribe()


async def _take(arrivals: asyncio.Queue[Msg]) -> list[Msg]:
    async with asyncio.timeout(SILENCE):
        messages = [await arrivals.get()]
    size = len(messages[0].data)
    while size < AT_ONCE and not arrivals.empty():
        messages.append(arrivals.get_nowait())
        size += len(messages[-1].data)
    return messages
