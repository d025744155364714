"""The connection to an external broker: mosquitto under each of its limits, and a scripted broker for the rest."""

import asyncio
import json
import random
from contextlib import asynccontextmanager

import pytest
import trustme
from aiohttp import web
from paho.mqtt.packettypes import PacketTypes
from structlog.testing import capture_logs

from tests import wire
from tests.support import ROOT, Mosquitto, free_port
from tomd.clients import Address, Goal, Posterior, Robot, Sensor
from tomd.clients.errors import TomdError
from tomd.clients.messages import Waypoint
from tomd.daemon.inbox import acknowledge
from tomd.daemon.monitoring.metrics import Metrics
from tomd.daemon.mqtt import client
from tomd.daemon.mqtt.broker import SYNC, MqttSession
from tomd.daemon.mqtt.external import ExternalBroker, filters_for
from tomd.daemon.publisher import Publisher
from tomd.daemon.settings.sections import PublishSettings
from tomd.daemon.system import background

ANYONE = "allow_anonymous true"


@asynccontextmanager
async def linked(url, topics=("tomd/events/#",), former=()):
    """A ready connection in a durable session. It acknowledges every message, and lists them in `heard`."""
    link = ExternalBroker(Address.parse(url) if isinstance(url, str) else url, metrics=(metrics := Metrics([])))
    link.heard, link.metrics = [], metrics

    async def listen():
        while messages := await link.inbox.take():
            link.heard += [each for each in messages if each.topic != SYNC]
            acknowledge(messages)

    async with asyncio.timeout(20), background() as tasks:
        tasks.start_soon(link.run, MqttSession("tömd", topics, former, takes_events=True, is_durable=True))
        tasks.start_soon(listen)
        while not link.is_ready:
            await asyncio.sleep(0.005)
        yield link


async def failure(url, topics=("tomd/events/#",)):
    with pytest.raises(TomdError) as caught:
        await asyncio.wait_for(ExternalBroker(Address.parse(url)).run(MqttSession("tomd", topics)), 20)
    return str(caught.value)


async def send(port, *topics, qos=1):
    async with wire.wire(port) as sender:
        for topic in topics:
            sender.send(wire.publish(4, topic, b"1", qos))
            assert not qos or await sender.ask()
        assert await sender.is_quiet()


def events(logs):
    return [each["event"] for each in logs if each["log_level"] == "warning"]


async def test_topics_in_any_script_are_subscribed_to_and_given_up(mosquitto):
    rng = random.Random(0)
    old, new = ["".join(rng.choices("aß校🚶 ", k=rng.randrange(1, 200))) + "/x" for _ in range(20)], ["büro/x"]
    async with linked(mosquitto.url, old) as link:
        await send(mosquitto.port, *old)
        assert await link.sync()
        assert [each.topic for each in link.heard] == old
    async with linked(mosquitto.url, new, former=old) as link:
        await send(mosquitto.port, *old, *new)
        assert await link.sync()
        assert [each.topic for each in link.heard] == new


@pytest.mark.parametrize("former", ["bell\a/#", "a/" * 300 + "#", "a" * 70_000], ids=["control", "deep", "long"])
async def test_a_former_filter_that_the_broker_hangs_up_on_does_not_lock_the_daemon_out(mosquitto, former):
    for _ in range(2):
        async with linked(mosquitto.url, former=[former]) as link:
            assert await link.sync()


async def test_a_lost_session_is_counted_and_a_kept_or_first_one_is_not(mosquitto):
    for former, lost in [([], 0), (["tomd/events/#"], 0)]:
        async with linked(mosquitto.url, former=former) as link:
            assert link.metrics.totals["sessions_lost"] == lost
    async with linked(mosquitto.url) as link:
        mosquitto.stop()
        mosquitto.start()
        while not (link.metrics.totals["sessions_lost"] and link.is_ready):
            await asyncio.sleep(0.005)
        await send(mosquitto.port, "tomd/events/ada")
        assert await link.sync()
        assert len(link.heard) == 1


async def test_the_shipped_settings_keep_what_is_sent_at_qos_0_while_the_daemon_is_away(tmp_path):
    shipped = (ROOT / "deploy/mosquitto/mosquitto.conf").read_text().splitlines()
    with Mosquitto(tmp_path).start(ANYONE, *(line for line in shipped if "qos" in line)) as broker:
        async with linked(broker.url, ["gpsd/#"]):
            pass
        await send(broker.port, "gpsd/early", qos=0)
        async with linked(broker.url, ["gpsd/#"]) as link:
            await link.sync()
            await send(broker.port, "gpsd/late", qos=0)
            assert await link.sync()
    assert [(each.topic, each.queued) for each in link.heard] == [("gpsd/early", True), ("gpsd/late", False)]


@pytest.mark.parametrize(
    ("limit", "warnings"),
    [
        ("retain_available false", ["the broker retains no messages"]),
        ("max_qos 0", ["the broker grants only QoS 0"]),
        ("max_inflight_messages 1", []),
        ("max_keepalive 10", []),
    ],
)
async def test_a_broker_that_offers_less_is_used_as_far_as_it_goes(tmp_path, limit, warnings):
    with Mosquitto(tmp_path).start(ANYONE, limit) as broker, capture_logs() as logs:
        async with linked(broker.url) as link, wire.wire(broker.port, 5, filters=["tomd/goals/#"]) as robot:
            link.publish("tomd/goals/ada", b"{}")
            assert all(await asyncio.gather(*(link.sync() for _ in range(5))))
            assert (await robot.message())[:2] == ("tomd/goals/ada", b"{}")
    assert events(logs) == warnings


async def test_a_posterior_past_the_brokers_limit_is_shortened_and_the_connection_holds(tmp_path):
    path = [Waypoint(float(t), 48.1, 11.3) for t in range(20)]
    goals = [Goal(f"g{n}", "a long name " * 5, 0.1, path=path) for n in range(8)]
    topics = [f"{n}/{'x' * 100}" for n in range(10)]
    with Mosquitto(tmp_path).start(ANYONE, "max_packet_size 500") as broker, capture_logs() as logs:
        async with linked(broker.url, topics) as link, wire.wire(broker.port, filters=["tomd/goals/#"]) as robot:
            publisher = Publisher(link, PublishSettings(), link.metrics)
            publisher.publish([Posterior(1, "ada", 1, 0, 9, "tracking", "hivae", goals, 0.2, waypoints=path)])
            link.publish("tomd/answers/a", bytes(500))
            got = json.loads((await robot.message())[1])
            assert await link.sync()
        assert "packet too large" in await failure(broker.url, ["x" * 500])
    assert ([goal["id"] for goal in got["goals"]], got["other"]) == (["g0", "g1", "g2", "g3"], 0.6)
    assert events(logs) == ["posterior shortened", "message not sent"]


@asynccontextmanager
async def scripted(versions=(4, 5), code=0, then=b"", **offers):
    """A broker that answers as it is told to, and grants every subscription. Gives its URL and the packets it gets."""
    received = []

    async def serve(reader, writer):
        peer = wire.Wire(reader, writer, None)
        version = (await peer.receive())[1][6]
        connack = bytes([0, code]) + wire.properties(version, PacketTypes.CONNACK, **offers)
        peer.send(wire.packet(0x20, connack if version in versions else b"\0\1"), then)
        while version in versions and not code and (request := await peer.receive()) and request[0] != 0xE0:
            received.append(request)
            if request[0] == 0x82:
                peer.send(wire.packet(0x90, request[1][:2], b"\0" * (version == 5), request[1][-1:]))
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", port := free_port()):
        yield f"mqtt://127.0.0.1:{port}", received


async def test_a_shortened_session_is_told_and_a_broker_without_mqtt_5_is_used():
    with capture_logs() as logs:
        for script in ({"SessionExpiryInterval": 3_600, "UserProperty": ("a", "b")}, {"versions": [4]}):
            async with scripted(**script) as (url, _), linked(url):
                pass
    assert [each.get("seconds") for each in logs if each["log_level"] == "warning"] == [3_600]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ({"WildcardSubscriptionAvailable": 0}, "tomd/events/#: wildcard subscription"),
        ({"code": 0x9D, "ServerReference": "elsewhere"}, "server moved; it names the server elsewhere"),
        ({"code": 0x8A, "ReasonString": "until noon"}, "banned; until noon"),
        ({"code": 5, "versions": [4]}, "not authorized"),
    ],
)
async def test_a_broker_that_can_never_serve_is_an_error_with_its_cause(script, cause):
    async with scripted(**script) as (url, _):
        assert cause in await failure(url)


async def test_the_brokers_keep_alive_is_kept_and_only_as_many_messages_are_in_flight_as_it_allows():
    async with scripted(ServerKeepAlive=1, ReceiveMaximum=2) as (url, received), linked(url) as link:
        for _ in range(5):
            link.echo()
        async with asyncio.timeout(5):  # less than the daemon's own keep-alive would take
            while (0xC0, b"") not in received:
                await asyncio.sleep(0.02)
    assert [header for header, _ in received].count(0x32) == 2


async def test_a_broker_that_falls_silent_or_says_why_it_hangs_up_is_left_with_that_cause(monkeypatch):
    monkeypatch.setattr(client, "SILENT_AFTER", 0.2)
    for then, cause in [(b"", "stopped answering"), (wire.packet(0xE0, b"\x8e\0"), "session taken over")]:
        with capture_logs() as logs:
            async with scripted(then=then, ServerKeepAlive=1) as (url, _), asyncio.timeout(20), background() as tasks:
                tasks.start_soon(ExternalBroker(Address.parse(url)).run, MqttSession("tomd"))
                while not logs:
                    await asyncio.sleep(0.02)
        assert cause in logs[0]["error"]


async def test_a_message_with_properties_or_a_topic_that_is_not_utf_8_is_taken_and_acknowledged():
    messages = wire.publish(5, b"a/\xff", b"1", 1, 7) + wire.publish(5, "a/b", b"2", 1, 8, ContentType="x" * 200)
    async with scripted(then=messages) as (url, received), linked(url) as link:
        assert [(each.topic, each.payload) for each in link.heard] == [("a/\ufffd", b"1"), ("a/b", b"2")]
    assert [body for header, body in received if header == 0x40] == [b"\0\7", b"\0\10"]


def test_on_aws_iot_the_parent_of_a_wildcard_has_a_filter_of_its_own():
    topics = ["tomd/events/#", "positions"]
    assert filters_for(Address("a1-ats.iot.eu-west-1.amazonaws.com", 8883), topics) == [*topics, "tomd/events"]
    assert filters_for(Address("ec2-1.eu-west-1.compute.amazonaws.com", 8883), topics) == topics


@pytest.mark.parametrize("scheme", ["ws", "wss"])
async def test_the_daemon_and_the_clients_speak_over_websockets(tmp_path, scheme):
    (authority := trustme.CA()).cert_pem.write_to_path(ca := str(tmp_path / "ca"))
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own := tmp_path / "own")
    tls = [f"certfile {own}", f"keyfile {own}"] if scheme == "wss" else []
    listener = [f"listener {(port := free_port())} 127.0.0.1", "protocol websockets", "socket_domain ipv4", *tls]
    address = Address.parse(f"{scheme}://127.0.0.1:{port}", ca_file=ca if tls else None)
    with Mosquitto(tmp_path).start(ANYONE, *listener) as broker:
        async with linked(address) as link, Robot(address, expired=True) as robot, Sensor(address) as sensor:
            await sensor.say("ada", "x" * 5_000)
            posterior = Posterior(1, "ada", 1, 0, 9, "tracking", "hivae", [], 1)
            Publisher(link, PublishSettings(), link.metrics).publish([posterior])
            assert await anext(aiter(robot)) == posterior
            assert await link.sync()
            assert [len(json.loads(each.payload)["utterance"]) for each in link.heard] == [5_000]
            async with wire.wire(broker.port, filters=["large"]) as listening:
                link.publish("large", large := random.Random(0).randbytes(200_000))  # in several frames
                assert (await listening.message())[1] == large
        if tls:
            assert "CERTIFICATE_VERIFY_FAILED" in await failure(f"wss://127.0.0.1:{port}")


@pytest.mark.parametrize(("path", "cause"), [("/wrong", "HTTP 404"), ("/moved", "redirects")])
async def test_a_url_that_is_no_websocket_is_told_without_its_secret(path, cause):
    async def moved(request):
        raise web.HTTPFound("/mqtt")

    (site := web.Application()).router.add_get("/moved", moved)
    await (runner := web.AppRunner(site)).setup()
    await web.TCPSite(runner, "127.0.0.1", port := free_port()).start()
    link = ExternalBroker(Address.parse(f"ws://127.0.0.1:{port}{path}?token=secret"))
    with capture_logs() as logs:
        async with asyncio.timeout(20), background() as tasks:
            tasks.start_soon(link.run, MqttSession("tomd"))
            while not logs:
                await asyncio.sleep(0.005)
    await runner.cleanup()
    assert cause in logs[0]["error"]
    assert "secret" not in str(logs)


@pytest.mark.parametrize(
    ("url", "shown", "path"),
    [
        ("ws://here", "ws://here:80", "/mqtt"),
        ("WSS://ada:pw@here/wß?k=%2F", "wss://here:443", "/w%C3%9F?k=%2F"),
        ("ws://[::1]:9001/", "ws://[::1]:9001", "/"),
        ("mqtts://here/", "mqtts://here:8883", None),
    ],
)
def test_an_address_has_the_usual_port_and_path(url, shown, path):
    assert (str(Address.parse(url)), Address.parse(url).websocket_path) == (shown, path)
