"""Reads a subject's messages in order, through any loss of a server, with nats-py's pull consumer.

A consumer lives in one server's memory and acknowledges nothing. If it skips a message or does not answer, it is left
to expire, and a new one starts after the last message read.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from itertools import chain, repeat
from typing import NamedTuple

import anyio
from more_itertools import constrained_batches
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy

from tomd.daemon.cluster.jetstream import FAILURES, RETRY, TIMEOUT, JetStream, stream_of

QUIET, ABANDONED = 1.0, 30.0  # seconds: that a fetch waits, and that a consumer outlives its last fetch
FETCHED_MESSAGES, FETCHED_BYTES = 256, 2**20  # the bytes are estimated from the first message
AT_ONCE = 2**17  # bytes yielded, unless one message is larger


class Delivery(NamedTuple):
    """A message, and its position in the stream."""

    position: int  # in the stream
    message: Msg


class Deliveries(NamedTuple):
    """The messages that one read brought."""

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


async def listing(jetstream: JetStream, subject: str, headers_only: bool = True) -> AsyncIterator[Delivery]:
    """The messages that there are now."""
    async with aclosing(read(jetstream, subject, headers_only)) as index:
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
    consumer, count = await jetstream.api.pull_subscribe_bind(created.name, stream), 0
    try:
        while True:
            if not (messages := await _fetch(consumer)):
                # A fetch cannot tell a quiet subject from a lost consumer, or from a last message that went astray.
                info = await jetstream.api.consumer_info(stream, created.name, QUIET)
                if not consumer.pending_msgs and info.delivered and info.delivered.consumer_seq > count:
                    return
                yield Deliveries([], not (info.num_pending or consumer.pending_msgs))
            for batch in constrained_batches(messages, AT_ONCE, get_len=lambda each: len(each.data), strict=False):
                numbers = [message.metadata.sequence for message in batch]
                if [each.consumer for each in numbers] != list(range(count + 1, count + len(batch) + 1)):
                    return
                count += len(batch)
                deliveries = [Delivery(each.stream, message) for each, message in zip(numbers, batch)]
                yield Deliveries(deliveries, not batch[-1].metadata.num_pending)
    finally:
        with anyio.move_on_after(1, shield=True), suppress(*FAILURES):
            await consumer.unsubscribe()


async def _fetch(consumer: JetStreamContext.PullSubscription) -> list[Msg]:
    """Waits for one message, and then takes those behind it. A fetch of more than there are may wait for the rest."""
    messages = list[Msg]()
    with suppress(TimeoutError):
        (first,) = messages = await consumer.fetch(1, QUIET)
        if more := min(first.metadata.num_pending, FETCHED_MESSAGES, FETCHED_BYTES // (len(first.data) + 1)):
            messages += await consumer.fetch(more, QUIET)
    return messages
