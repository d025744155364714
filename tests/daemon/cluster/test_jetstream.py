"""What the cluster relies on, tried on real servers."""

import asyncio
import random
import signal
from contextlib import AsyncExitStack, aclosing
from itertools import count

import pytest
from anyio.lowlevel import checkpoint

from tests.clusters import Cluster
from tomd.daemon.cluster.chunked_record import ChunkedRecord
from tomd.daemon.cluster.jetstream import MAX_BYTES
from tomd.daemon.cluster.reader import read


@pytest.fixture
async def servers(broker, tmp_path, request):
    """A task of its own holds the connection, since a fixture is not ended in the task that began it."""
    connected = asyncio.Future()

    async def hold():
        async with cluster.jetstream() as jetstream:
            await jetstream.create_streams()
            connected.set_result(jetstream)
            await asyncio.Future()

    async with Cluster(tmp_path, None, broker, getattr(request, "param", 1)) as cluster:
        holding = asyncio.create_task(hold())
        yield cluster, await connected
        holding.cancel()
        await asyncio.wait([holding])


@pytest.mark.parametrize("servers", [3], indirect=True)
async def test_of_swaps_at_one_moment_exactly_one_succeeds(servers):
    async with AsyncExitStack() as stack:
        rivals, revision = [await stack.enter_async_context(servers[0].jetstream()) for _ in range(4)], 0
        for _ in range(100):
            results = await asyncio.gather(*(each.swap("tomd.shared.x", b"x", revision) for each in rivals))
            (revision,) = filter(None, results)
    assert (await servers[1].api.stream_info("TOMD_STATE")).config.num_replicas == 3


async def test_a_lagging_reader_misses_and_repeats_nothing_through_trims_and_its_servers_restart(servers):
    (cluster, jetstream), rng, heard = servers, random.Random(0), []
    sent = [rng.randbytes(rng.choice([1, 1, 1, 1, 50_000])) for _ in range(1_500)]
    for data in sent:
        await jetstream.append("tomd.log.1", data)
        await jetstream.append("tomd.log.2", b"another partition's")
    async with asyncio.timeout(30), aclosing(read(jetstream, "tomd.log.1")) as stream:
        for turn in count():
            heard += (await anext(stream)).each
            if len(heard) >= len(sent):
                break
            if turn % 10 == 0:
                await jetstream.purge("tomd.log.1", heard[-1].position)
            if turn == 45:
                cluster.servers[0].stop(signal.SIGINT)
                cluster.servers[0].start()
    assert turn > 45
    assert [message.data for _, message in heard] == sent


@pytest.mark.parametrize("servers", [3], indirect=True)
async def test_what_was_not_deleted_is_there_after_every_server_has_been_killed(servers):
    cluster, jetstream = servers
    positions = [await jetstream.append(f"tomd.log.{n % 2}", b"%d" % n) for n in range(6)]
    await jetstream.purge("tomd.log.1", 0)
    await jetstream.purge("tomd.log.0", positions[2])
    for server in cluster.servers:
        server.stop(signal.SIGKILL)
    for server in cluster.servers:
        cluster.revive(server)
    await jetstream.append("tomd.log.0", b"6")
    await jetstream.purge("tomd.log.0", positions[2])
    await asyncio.sleep(0.5)  # for whichever replica is then read
    assert [data for _, data in await cluster.contents()] == [b"1", b"3", b"4", b"5", b"6"]


async def test_a_steady_trickle_needs_only_one_consumer(servers):
    jetstream = servers[1]
    async with asyncio.timeout(30), aclosing(read(jetstream, "tomd.log.1")) as stream:
        for _ in range(8):
            await asyncio.sleep(0.3)
            await jetstream.append("tomd.log.1", b"x")
            while not (await anext(stream)).each:
                pass
    assert (await jetstream.api.stream_info("TOMD_LOG")).state.consumer_count == 1


async def test_a_record_of_any_size_replaces_the_last_and_leaves_no_part_of_it(servers):
    (cluster, jetstream), rng = servers, random.Random(0)
    await ChunkedRecord(jetstream, "tomd.state.neighbour").write(neighbour := rng.randbytes(MAX_BYTES + 1), checkpoint)
    slot = ChunkedRecord(jetstream, "tomd.state.x")
    for size, messages in [(5 * MAX_BYTES + 1, 7), (2 * MAX_BYTES, 3), (MAX_BYTES, 1), (MAX_BYTES + 1, 3)]:
        await slot.write(data := rng.randbytes(size), checkpoint)
        assert await ChunkedRecord(jetstream, "tomd.state.x").read() == data
        assert len(await cluster.contents()) == 3 + messages
    await slot.delete(checkpoint)
    assert (await slot.read(), len(await cluster.contents())) == (None, 3)
    assert await ChunkedRecord(jetstream, "tomd.state.neighbour").read() == neighbour


async def test_a_writer_that_is_frozen_after_its_check_cannot_overwrite_its_successor(servers):
    old, new, checks = ChunkedRecord(servers[1], "tomd.state.x"), ChunkedRecord(servers[1], "tomd.state.x"), []

    async def passes_once():
        if checks:
            raise PermissionError
        checks.append(await new.write(b"new", checkpoint))

    await old.write(b"first", checkpoint)
    with pytest.raises(PermissionError):
        await old.write(b"stale", passes_once)
    assert await old.read() == b"new"
