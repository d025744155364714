"""Reads a subject's messages in order, through any loss of a server.

A consumer lives in one server's memory and acknowledges nothing. At any gap or silence it is left to expire, and a new
one starts after the last message read.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from itertools import chain, repeat
from typing import NamedTuple

import msgspec
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy

from tomd.daemon.cluster.jetstream import FAILURES, RETRY, TIMEOUT, JetStream, stream_of

EXPIRY, ABANDONED = 1.0, 30.0  # seconds: of a pull, and of a consumer that is not pulled
OVERLAP, UNANSWERED = 0.7, 5  # the part of its expiry after which a pull is followed by the next; and so many in a row
PULLED_MESSAGES, PULLED_BYTES = 1_000, 2**21
AT_ONCE = 2**17  # bytes yielded, unless one message is larger

_PULL = msgspec.json.encode({"batch": PULLED_MESSAGES, "max_bytes": PULLED_BYTES, "expires": int(EXPIRY * 1e9)})


class Delivery(NamedTuple):
    position: int  # in the stream
    message: Msg


class Deliveries(NamedTuple):
    each: list[Delivery]
    is_last: bool  # whether nothing more was waiting


async def read(jetstream: JetStream, subject: str, headers_only: bool = False) -> AsyncGenerator[Deliveries, None]:
    """Whatever has arrived, from the subject's first message on. A quiet second yields an empty list."""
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
        with suppress(*FAILURES):
            async with aclosing(_consume(jetstream, stream_of(subject), config)) as consumer:
                async for deliveries in consumer:
                    position = deliveries.each[-1].position if deliveries.each else position
                    yield deliveries
        await asyncio.sleep(RETRY)


async def listing(jetstream: JetStream, subject: str) -> AsyncIterator[Delivery]:
    """The messages that there are now, with their headers alone."""
    async with aclosing(read(jetstream, subject, headers_only=True)) as index:
        async for deliveries, is_last in index:
            for delivery in deliveries:
                yield delivery
            if is_last:
                return


async def _consume(jetstream: JetStream, stream: str, config: ConsumerConfig) -> AsyncGenerator[Deliveries, None]:
    # A consumer may be given to a server that is down, so the first attempts are not waited for long.
    timeouts = chain([0.2] * 4, [0.5] * 2, repeat(TIMEOUT))
    created = await jetstream.persist(lambda: jetstream.api.add_consumer(stream, config, next(timeouts)))
    if not created.num_pending:
        yield Deliveries([], True)
    count = 0
    async with aclosing(_pull(jetstream, f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{created.name}")) as pulled:
        async for messages in pulled:
            metadata = [message.metadata for message in messages]
            if [each.sequence.consumer for each in metadata] != list(range(count + 1, count + len(messages) + 1)):
                return
            count += len(messages)
            deliveries = [Delivery(each.sequence.stream, message) for each, message in zip(metadata, messages)]
            yield Deliveries(deliveries, not (metadata and metadata[-1].num_pending))


async def _pull(jetstream: JetStream, subject: str) -> AsyncGenerator[list[Msg], None]:
    """Pulls overlap, since some servers let one that was partly served expire without a word."""
    arrivals, due, spent, unanswered, unserved = asyncio.Queue[Msg](), 0.0, 0.0, 0, 0
    async with jetstream.listening(inbox := jetstream.nats.new_inbox(), arrivals.put):
        while unanswered < UNANSWERED:
            if arrivals.empty() and (spent > 0.5 or time.monotonic() >= due):
                await jetstream.nats.publish(subject, _PULL, inbox)
                due, spent, unanswered, unserved = time.monotonic() + OVERLAP * EXPIRY, 0, unanswered + 1, unserved + 1
            heard = await _take(arrivals, due - time.monotonic())
            if any(message.headers and message.headers.get("Status") == "503" for message in heard):
                return  # the consumer is gone
            unanswered = 0 if heard else unanswered
            if messages := [message for message in heard if message.reply]:
                spent += len(messages) / PULLED_MESSAGES + sum(len(each.data) for each in messages) / PULLED_BYTES
                unserved = 0
            if messages or (heard and unserved > 1):
                yield messages


async def _take(arrivals: asyncio.Queue[Msg], seconds: float) -> list[Msg]:
    messages, size = list[Msg](), 0
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not messages or (size < AT_ONCE and not arrivals.empty()):
                messages.append(await arrivals.get())
                size += len(messages[-1].data)
    return messages
