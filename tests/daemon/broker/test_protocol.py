"""The embedded broker against the rules of the two MQTT standards. A number in brackets names a rule of MQTT 5.0."""

import asyncio

import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.wire import connect, packet, publish, subscribe, text, wire
from tomd.daemon.mqtt.embedded import sessions

PUBACK, PUBREC, PUBREL, PUBCOMP, DISCONNECT = 0x40, 0x50, 0x62, 0x70, 0xE0


async def test_nothing_is_acknowledged_or_routed_before_the_commit_and_then_in_order(served, version):
    async with wire(served.port, version, filters=["#"]) as robot, wire(served.port, version) as sender:
        await robot.message()  # the status
        served.disk.clear()
        sender.send(*(publish(version, "a", b"%d" % n, qos=n % 2 + 1, number=n) for n in (3, 1, 2)))
        assert await sender.is_quiet()
        assert await robot.is_quiet()
        served.disk.set()
        assert [await sender.ask() for _ in range(3)] == [(PUBREC, b"\0\3"), (PUBREC, b"\0\1"), (PUBACK, b"\0\2")]
        assert [(await robot.message())[1] for _ in range(3)] == served.committed == [b"3", b"1", b"2"]


async def test_a_qos_2_message_counts_once_until_it_is_released_even_across_connections(served, version):
    """[MQTT-4.3.3-10], [MQTT-4.3.3-12]"""
    message, kept = publish(version, "a", b"x", qos=2, number=65_535), {"SessionExpiryInterval": 60}
    for _ in range(2):
        async with wire(served.port, version, name="phone", clean=False, **kept) as sender:
            assert await sender.ask(message) == (PUBREC, b"\xff\xff")
    assert served.committed == [b"x"]
    async with wire(served.port, version, name="phone", clean=False, **kept) as sender:
        assert await sender.ask(packet(PUBREL, b"\xff\xff")) == (PUBCOMP, b"\xff\xff")
        await sender.ask(message)
    assert served.committed == [b"x", b"x"]


async def test_what_a_client_sends_just_before_hanging_up_counts(served, version):
    async with wire(served.port, version) as sender:
        sender.send(*(publish(version, "a", b"x" * 500) for _ in range(5_000)), packet(DISCONNECT))
        assert await sender.ask() is None
    await served.broker.sync()
    assert len(served.committed) == 5_000


@pytest.mark.parametrize(
    ("name", "matches"),
    [
        ("a/#", ["a", "a/", "a/b", "a/b/c"]),
        ("a/+", ["a/", "a/b"]),
        ("+/b", ["/b", "a/b"]),
        ("a/b", ["a/b"]),
        ("+", ["a", "ab"]),
        ("$x/#", ["$x/b"]),
    ],
)
async def test_a_filter_gets_the_same_topics_retained_as_live(served, version, name, matches):
    """[MQTT-3.3.1-9], [MQTT-3.3.1-12], [MQTT-4.7.2-1]"""
    topics = ["$x/b", "/b", "a", "a/", "a/b", "a/b/c", "ab"]
    async with wire(served.port, version, filters=[name]) as early, wire(served.port, version) as sender:
        for topic in topics:
            await sender.ask(publish(version, topic, b"x", qos=1, retain=True))
        async with wire(served.port, version, filters=[name]) as late:
            for client, flag in ((early, False), (late, True)):
                assert [(await client.message())[::2] for _ in matches] == [(topic, flag) for topic in matches]
                assert await client.is_quiet()


async def test_an_empty_retained_message_clears_and_an_unretained_one_does_not(served, version):
    """[MQTT-3.3.1-6], [MQTT-3.3.1-8]"""
    async with wire(served.port, version) as client:
        for topic, payload, retain in [("a/1", b"x", 1), ("a/2", b"y", 1), ("a/1", b"", 1), ("a/2", b"z", 0)]:
            await client.ask(publish(version, topic, payload, qos=1, retain=retain))
        await client.ask(subscribe(version, "a/+"))
        assert (await client.message())[:2] == ("a/2", b"y")
        assert await client.is_quiet()


async def test_each_filter_gets_a_code_and_overlapping_ones_one_copy(served, version):
    """[MQTT-3.8.4-6], [MQTT-3.10.4-5]"""
    filters, v5 = ["a/#", "a/+", "a/#/b", "a+", "", "$share/g/a", "a/" * 99], version == 5
    async with wire(served.port, version) as client:
        codes = [0, 0, 0, 0x8F, 0x8F, 0x8F, 0x9E, 0x8F] if v5 else [0, 0, *[0x80] * 5]
        assert await client.ask(subscribe(version, *filters, options=2)) == (0x90, bytes([0, 7, *codes]))
        client.send(publish(version, "a/b", b"x"))
        assert (await client.message())[1] == b"x"
        leave = packet(0xA2, b"\0\x09", b"\0" * v5, text("a/#"), text("a/+"), text("b"))
        assert await client.ask(leave) == (0xB0, b"\0\x09" + b"\0\0\0\x11" * v5)
        assert await client.ask(publish(version, "a/b", b"x", qos=1)) == (PUBACK, b"\0\1")


async def test_a_resumed_session_gets_what_holds_now_and_nothing_from_meanwhile(served, version):
    """[MQTT-3.2.2-2], [MQTT-3.2.2-3]"""
    robot = {"name": "robot", "SessionExpiryInterval": 60}
    async with wire(served.port, version, clean=False, filters=["goals/#"], **robot) as client:
        assert client.greeted[:2] == b"\0\0"
    await asyncio.sleep(0.05)
    for topic, payload in [("ada", b"1"), ("bo", b"1"), ("bo", b"2"), ("ada", b"")]:
        served.broker.publish(f"goals/{topic}", payload)
    async with wire(served.port, version, clean=False, **robot) as client:
        assert (client.greeted[:2], (await client.message())[:2]) == (b"\1\0", ("goals/bo", b"2"))
        assert await client.is_quiet()
    async with wire(served.port, version, **robot) as client:
        assert client.greeted[:2] == b"\0\0"
        assert await client.is_quiet()


async def test_sessions_expire_and_are_bounded(served, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_OFFLINE", 2)

    async def is_present(name, seconds):
        async with wire(served.port, 5, name=name, clean=False, SessionExpiryInterval=seconds) as client:
            await client.ask(packet(DISCONNECT))
            return client.greeted[0]

    assert [await is_present(name, 60) for name in "abcba"] == [0, 0, 0, 1, 0]
    assert [await is_present("d", seconds) for seconds in (0, 1, 1)] == [0, 0, 1]
    await asyncio.sleep(1.1)
    assert not await is_present("d", 1)


@pytest.mark.parametrize("ending", ["goodbye", "vanishes", "silent", "taken over", "malformed"])
async def test_a_will_is_published_unless_the_client_says_goodbye(served, version, ending):
    """[MQTT-3.1.2-8], [MQTT-3.1.2-10], [MQTT-3.1.2-22], [MQTT-3.1.4-3]"""
    reason = {"silent": 0x8D, "taken over": 0x8E, "malformed": 0x81}.get(ending)
    async with (
        wire(served.port, version, filters=["wills"]) as robot,
        wire(served.port, version, name="a", keep_alive=int(ending == "silent"), will=("wills", "x", {})) as client,
    ):
        client.send({"goodbye": packet(DISCONNECT), "malformed": packet(0xF0)}.get(ending, b""))
        if ending == "vanishes":
            client.writer.close()
        if ending == "taken over":
            async with wire(served.port, version, name="a"):
                pass
        assert await client.ask() == ((DISCONNECT, bytes([reason, 0])) if reason and version == 5 else None)
        await served.broker.sync()
        assert ending == "goodbye" or (await robot.message())[:2] == ("wills", b"x")
        assert await robot.is_quiet()


async def test_a_delayed_will_is_called_off_by_coming_back(served):
    """[MQTT-3.1.3-9]"""
    options = {"name": "a", "clean": False, "SessionExpiryInterval": 60}
    async with wire(served.port, 5, filters=["wills"]) as robot:
        for payload in ("first", "second"):
            async with wire(served.port, 5, will=("wills", payload, {"WillDelayInterval": 1}), **options) as client:
                await client.ask(packet(DISCONNECT, b"\4"))
            assert await robot.is_quiet()
        assert await robot.message() == ("wills", b"second", False, {})


async def test_pings_keep_a_client_alive(served, version):
    async with wire(served.port, version, keep_alive=1) as client:
        for _ in range(2):
            await asyncio.sleep(1)
            assert await client.is_quiet()


async def test_properties_reach_mqtt_5_subscribers_and_a_retained_message_expires(served):
    """[MQTT-3.3.2-4], [MQTT-3.3.2-5], [MQTT-3.3.2-6], [MQTT-3.3.2-15] to [MQTT-3.3.2-20]"""
    values = {"PayloadFormatIndicator": 1, "MessageExpiryInterval": 1, "ContentType": "a/b", "ResponseTopic": "r"}
    values |= {"UserProperty": [("z", "1"), ("a", "2"), ("z", "3")]}
    async with wire(served.port, 5, filters=["a"]) as new, wire(served.port, 4, filters=["a"]) as old:
        new.send(publish(5, "a", b"x", retain=True, CorrelationData=b"\xff", **values))
        assert await new.message() == ("a", b"x", False, values | {"CorrelationData": "ff"})
        assert await old.message() == ("a", b"x", False, {})
        await asyncio.sleep(1.05)
        await old.ask(subscribe(4, "a"))
        assert await old.is_quiet()


async def test_mqtt_5s_subscription_options_and_packet_size(served):
    """[MQTT-3.8.3-3], [MQTT-3.3.1-10], [MQTT-3.3.1-11], [MQTT-3.3.1-13], [MQTT-3.1.2-25]"""
    served.broker.publish("a", b"old")
    async with wire(served.port, 5, MaximumPacketSize=50) as client:
        await client.ask(subscribe(5, "a", options=0x10))
        assert (await client.message())[1] == b"old"
        for options in (0x10, 0x20 | 0x08 | 0x04):
            await client.ask(subscribe(5, "a", options=options))
        assert await client.ask(publish(5, "a", b"own", qos=1)) == (PUBACK, b"\0\1")
        for payload in (b"x" * 50, b"new"):
            served.broker.publish("a", payload)
        assert await client.message() == ("a", b"new", True, {})


async def test_an_mqtt_5_client_is_told_its_id_and_the_brokers_limits(served):
    """[MQTT-3.1.3-7]"""
    async with wire(served.port, 5, SessionExpiryInterval=2**32 - 1) as client:
        told = Properties(PacketTypes.CONNACK).unpack(client.greeted[2:])[0].json()
    assert told.pop("AssignedClientIdentifier")
    unavailable = {"SubscriptionIdentifierAvailable": 0, "SharedSubscriptionAvailable": 0}
    assert told == {"MaximumPacketSize": 2**24, "SessionExpiryInterval": 7 * 86_400, **unavailable}


@pytest.mark.parametrize(
    ("greeting", "answer"),
    [
        (packet(0x10, text("MQIsdp"), b"\3\2\0\0", text("a")), b"\0\1"),
        (packet(0x10, text("MQTT"), b"\6\2\0\0", text("a")), b"\0\1"),
        (connect(4, clean=False), b"\0\2"),
        (packet(0x10, text("MQTT"), b"\4\3\0\0", text("a")), None),
        (packet(0x10, text("MQTT"), b"\4\x42\0\0", text("a"), text("secret")), None),
        (packet(0x10, text("MQTT"), b"\5\x22\0\0\0", text("a")), b"\0\x81\0"),
        (connect(5, AuthenticationMethod="SCRAM-SHA-1"), b"\0\x8c\0"),
        (connect(4, "a" * 20_000), None),
        (publish(4, "a", b"x"), None),
        (b"\x16\3\1\2\0\1", None),
        (b"GET / HTTP/1.1\r\n", None),
    ],
    ids=range(11),
)
async def test_a_bad_greeting_is_refused_at_once_and_nothing_after_it_counts(served, greeting, answer):
    """[MQTT-3.1.0-1], [MQTT-3.1.2-2], [MQTT-3.1.2-3], [MQTT-3.1.4-6]"""
    async with wire(served.port, greeting=greeting + publish(4, "a", b"x")) as client:
        assert (client.greeted, await client.ask()) == (answer, None)
    assert (served.committed, served.metrics.totals["broker_errors"]) == ([], 1)


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (connect(5), 0x82),
        (packet(0x36, text("a"), b"\0\1\0"), 0x81),
        (packet(0x38, text("a"), b"\0"), 0x81),
        (publish(5, "a", qos=1, number=0), 0x82),
        (publish(5, "a/+"), 0x90),
        (publish(5, ""), 0x90),
        (publish(5, "a\n"), 0x90),
        (publish(5, b"\xed\xa0\x80"), 0x81),
        (publish(5, "a\0"), 0x81),
        (publish(5, "a", TopicAlias=1), 0x94),
        (publish(5, "a", ResponseTopic="#"), 0x90),
        (packet(0x30, text("a"), b"\4\1\1\1\1"), 0x82),
        (packet(0x80, b"\0\1\0", text("a"), b"\0"), 0x81),
        (subscribe(5), 0x81),
        (subscribe(5, "a", options=0x30), 0x81),
        (packet(0x82, b"\0\1\2\x0b\1", text("a"), b"\0"), 0xA1),
        (packet(0x60, b"\0\1"), 0x81),
        (packet(0xC0, b"\0"), 0x81),
        (packet(DISCONNECT, b"\0\5\x11\0\0\0\1"), 0x82),
        (b"\x30\xff\xff\xff\xff", 0x81),
        (b"\x30\x80\x80\x80\x40", 0x95),
    ],
    ids=range(21),
)
async def test_a_packet_that_breaks_a_rule_ends_the_connection_with_its_reason(served, bad, reason):
    async with wire(served.port, 5) as client:
        assert await client.ask(publish(5, "a", b"before"), bad) == (DISCONNECT, bytes([reason, 0]))
        assert await client.ask() is None
    await served.broker.sync()
    assert served.committed == [b"before"]
