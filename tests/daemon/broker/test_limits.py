"""No client can make the embedded broker hold more than its limits, or keep the others waiting."""

import asyncio
import random

from hypothesis import given
from hypothesis import strategies as st

from tests.fuzzing import fuzz_broker
from tests.wire import packet, publish, subscribe, wire
from tomd.daemon import inbox
from tomd.daemon.mqtt import framing, packets
from tomd.daemon.mqtt.embedded import connection, decoding, encoding, retained, router, server


async def test_senders_are_held_back_while_the_disk_is_stuck_and_then_all_counts(served, version, monkeypatch):
    monkeypatch.setattr(inbox, "MAX_WAITING", 100_000)
    served.disk.clear()
    async with wire(served.port, version) as one, wire(served.port, version, keep_alive=1) as other:
        for client in (one, other):
            client.send(*(publish(version, "a", b"x" * 1_000, 1, n + 1) for n in range(3_000)))
        await asyncio.sleep(1.7)
        assert served.broker.inbox._bytes < 102_000
        served.disk.set()
        for client in (one, other):
            assert [int.from_bytes((await client.ask())[1]) for _ in range(3_000)] == list(range(1, 3_001))


async def test_a_flood_from_one_client_takes_only_its_window_of_the_inbox(served):
    served.disk.clear()
    async with wire(served.port) as noisy, wire(served.port) as quiet:
        noisy.send(publish(4, "a", b"x" * 1_000) * 10_000)
        await asyncio.sleep(0.2)
        quiet.send(publish(4, "a", b"quiet", qos=1))
        await asyncio.sleep(0.05)
        served.disk.set()
        await quiet.ask()
    assert served.committed.index(b"quiet") <= connection.WINDOW / 1_000


async def test_a_robot_that_stops_reading_costs_one_entry_an_agent_and_then_gets_the_newest(served, version):
    async with wire(served.port, version, filters=["goals/#"], small_buffer=True) as robot:
        for n in range(400):
            for agent in range(100):
                served.broker.publish(f"goals/{agent}", b"%01000d" % n)
            await asyncio.sleep(0)
        served.broker.publish("goals/0", b"")
        served.broker.publish("goals/end", b"x", retain=False)
        assert served.broker._size < 400_000
        heard = []
        while (message := await robot.message())[0] != "goals/end":
            heard.append(message[:2])
    assert dict(heard) == {f"goals/{agent}": b"%01000d" % 399 * bool(agent) for agent in range(100)}
    assert served.broker._size == 0


async def test_a_subscriber_whose_backlog_cannot_be_merged_is_dropped(served, monkeypatch):
    monkeypatch.setattr(server, "MAX_CLIENT_BYTES", 2**20)
    async with wire(served.port, filters=["a"], small_buffer=True):
        for _ in range(2_000):
            served.broker.publish("a", b"x" * 10_000, retain=False)
            assert served.broker._size <= 2**20 + 200
    assert served.metrics.totals["broker_errors"] == 1


async def test_when_all_buffers_are_full_the_largest_holder_goes(served, monkeypatch):
    monkeypatch.setattr(server, "MAX_BUFFERED_BYTES", 100_000)
    async with wire(served.port, 5) as large, wire(served.port, 5) as small:
        whole = publish(5, "a", b"x" * 90_000, qos=1)
        large.send(whole[:80_000])
        await asyncio.sleep(0.05)
        small.send(whole[:30_000])
        assert await large.ask() == (0xE0, b"\x97\0")
        assert await small.ask(whole[30_000:]) == (0x40, b"\0\1")


async def test_past_their_limits_messages_still_count_but_are_not_retained_and_filters_are_refused(served, monkeypatch):
    monkeypatch.setattr(retained, "MAX_BYTES", 1_000)
    monkeypatch.setattr(router, "MAX_SUBSCRIPTION_BYTES", 1_000)
    async with wire(served.port, 5) as client:
        for n in (1, 1, 1, 2, 3):
            await client.ask(publish(5, f"a/{n}", b"x", qos=1, retain=True))
        assert (len(served.committed), served.metrics.totals["broker_errors"]) == (5, 1)
        assert await client.ask(subscribe(5, "a/+", "b/+")) == (0x90, b"\0\7\0\0\x97")
        assert [(await client.message())[0] for _ in range(2)] == ["a/1", "a/2"]
        assert await client.is_quiet()


async def test_connections_are_bounded_and_one_that_says_nothing_is_closed(served, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT", 0.1)
    served.broker._max_connections = 1
    async with wire(served.port, greeting=b"") as silent:
        assert silent.greeted is None
    async with wire(served.port) as first, wire(served.port) as second:
        assert (first.greeted, second.greeted) == (b"\0\0", b"\0\3")


@given(st.text("ab/é𝄞", min_size=1), st.binary(), st.sampled_from([4, 5]), st.booleans(), st.integers(0, 3))
def test_what_the_broker_writes_is_what_another_encoder_writes_and_reads_back(topic, payload, version, retain, power):
    message = packets.Publish(topic, payload * 30**power, retain)
    written = encoding.publish(version, message, retain)
    assert written == publish(version, topic, message.payload, retain=retain)
    start, end = framing.frame(written + packet(0xC0), 0, len(written))
    assert decoding.decode(written[0], written[start:end], version) == message
    assert framing.frame(written[: random.Random(0).randrange(len(written))], 0, len(written)) is None


async def test_mutated_conversations_never_raise_and_leave_nothing_behind():
    outcomes = await fuzz_broker(seconds=30, rounds=3_000)
    assert outcomes["dropped"] > 500 < outcomes["messages"]
