"""Mutates sound messages of every source, and sound MQTT conversations, and feeds them to the daemon's parts."""

import asyncio
import json
import math
import random
import time
from collections import Counter
from unittest.mock import Mock

import msgpack
import msgspec

from tests import wire
from tomd.clients.messages import ENCODERS, Event, Refusal, decode_posterior
from tomd.daemon.inbox import Message, acknowledge
from tomd.daemon.mqtt.embedded.connection import Connection
from tomd.daemon.mqtt.embedded.server import EmbeddedBroker
from tomd.daemon.settings.sections import MqttSettings, Settings
from tomd.daemon.sources.decoder import Decoder
from tomd.daemon.sources.source import PRESETS, Source, with_preset
from tomd.inference.estimator import PosteriorEstimator
from tomd.inference.tracking.admission import IngestRules
from tomd.inference.tracking.agents import AgentTable
from tomd.inference.tracking.episodes import EpisodeSegmenter
from tomd.inference.tracking.trips import TripRules

ODD = [None, True, 0, -1, 1e-320, 1e308, 2**63, math.inf, math.nan, "", "nan", "-inf", "1e999", "#", "\0", "é" * 300]
ODD += [[], {}, [[]], "0001-01-01", "9999-12-31T23:59:59-23:59", "1970-01-01T00:00:00Z", 1e-9, 199.9]


def samples(place, node, t):
    fix = {"latitude": place.lat, "longitude": place.lon, "accuracy": 5}
    blurred = {"latitude_i": place.lat * 1e7, "longitude_i": place.lon * 1e7, "precision_bits": 20, "time": t}
    near = {"lat": place.lat, "lon": place.lon}
    return [
        ("tomd/events", near | {"agent": "a", "t": t, "accuracy": 5, "trip": "1", "end": False, "id": t}),
        ("tomd/events/a", [{"node": node, "t": t}, near, {"action": "x", "goals": ["y"], "state": "z", "t": t}]),
        ("owntracks/a/b", near | {"_type": "location", "tst": t, "acc": 5}),
        ("positions", {"position": fix | {"fixTime": t, "valid": True}, "device": {"uniqueId": "c"}}),
        ("v3/a/devices/b/up", {"end_device_ids": {"device_id": "d"}, "uplink_message": {"decoded_payload": fix}}),
        ("application/a/device/b/event/up", {"deviceInfo": {"devEui": "e"}, "time": t, "object": {"gps": fix}}),
        ("location/f", fix),
        *((f"homeassistant/person/i/{name}", value) for name, value in fix.items()),
        ("msh/a/2/json/b/c", {"type": "position", "from": 1, "payload": blurred}),
        ("gpsd/g", near | {"class": "TPV", "mode": 3, "time": t, "eph": 5}),
        (f"espresense/devices/h/{node}", {"distance": 2}),
    ]


def spoil(value, rng):
    if rng.random() < 0.1:
        return rng.choice(ODD)
    if isinstance(value, dict):
        return {key: spoil(child, rng) for key, child in value.items() if rng.random() > 0.03}
    return [spoil(child, rng) for child in value] if isinstance(value, list) else value


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([0, 0, 0, 1, 3])):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.randrange(3)] = rng.randbytes(rng.randrange(3))
    return bytes(data)


def fuzz(model, seconds, rounds=math.inf, seed=0):
    """Counts what became of the items. `failed` is a fault, and so is an exception."""
    site, rng, outcomes, now = model.site, random.Random(seed), Counter(), 1.8e9
    sources = [msgspec.convert(with_preset({"preset": name}), Source) for name in PRESETS]
    decoder, nodes = Decoder(Settings(source=sources), site), list(model.matcher.points)
    tracker = AgentTable(model.segmenter(TripRules()), IngestRules(), EpisodeSegmenter(600, site))
    estimator, deadline = PosteriorEstimator(model, TripRules(), waypoints=True), time.monotonic() + seconds
    while time.monotonic() < deadline and (rounds := rounds - 1) >= 0:
        events, now = [], now + rng.choice([1e-6, 1, 60, 1_000])
        for topic, body in samples(rng.choice(site.places), rng.choice(nodes), now):
            body = spoil(body, rng)
            payload = mutated(rng.choice([json.dumps(body).encode(), msgpack.packb(body)]), rng)
            message = decoder.decode(Message(topic, payload), now)
            events += [item for item in message.items if isinstance(item, Event)]
            outcomes.update(item.reason for item in message.items if isinstance(item, Refusal))
            outcomes["messages"] += 1
        msgspec.msgpack.decode(msgspec.msgpack.encode(events), type=list[Event])  # as a log would be read back
        admission = tracker.admit(events, [False] * len(events), now)
        outcomes.update(refusal.reason for refusal in admission.refusals.values())
        outcomes["accepted"] += len(admission.accepted)
        for posterior in estimator.posteriors(list(admission.agents.values()), now):
            sent = decode_posterior(ENCODERS["json"](posterior))  # a NaN would have become null
            assert abs(sum(goal.p for goal in sent.goals) + sent.other - 1) < 1e-3
            assert sent.engine == "autotom" or all(goal.eta is not None for goal in sent.goals)
        for agent in admission.agents.values():
            agent.episode = None if rng.random() < 0.1 else agent.episode
    return outcomes


def conversation(version, name):
    values = {"MessageExpiryInterval": 5, "ResponseTopic": "r", "UserProperty": [("a", "b")], "CorrelationData": b"c"}
    will = ("a/will", "x", values | {"WillDelayInterval": 1})
    return [
        wire.connect(version, name, name == "a", 60, will, SessionExpiryInterval=9, MaximumPacketSize=99),
        wire.subscribe(version, "a/#", "+/b", options=1),
        *(wire.publish(version, "a/b", b"x" * 99**qos, qos, 7, qos == 1, **values) for qos in range(3)),
        wire.packet(0x62, b"\0\7"),
        wire.packet(0xA2, b"\0\1", b"\0" * (version == 5), wire.text("a/#")),
        wire.packet(0xC0),
        wire.packet(0xE0, b"\4\5\x11\0\0\0\0" * (version == 5)),
    ]


async def fuzz_broker(seconds, rounds=math.inf, seed=0):
    """Three clients at a time send mutated packets, cut at random, through mock sockets. An exception is a fault."""
    rng, outcomes, deadline = random.Random(seed), Counter(), time.monotonic() + seconds
    broker = EmbeddedBroker(MqttSettings(), Mock(failed=lambda *_: outcomes.update(["dropped"])))
    sound, talking = [conversation(version, name) for version in (4, 5) for name in "abc"], {}
    socket = Mock(**{"is_closing.return_value": False, "get_write_buffer_size.return_value": 0})
    while time.monotonic() < deadline and outcomes["conversations"] < rounds:
        if len(talking) < 3:
            socket.reset_mock()
            (client := Connection(broker)).connection_made(socket)
            talking[client] = b"".join(mutated(each, rng) if rng.random() < 0.5 else each for each in rng.choice(sound))
        client, size = rng.choice(list(talking)), rng.choice([1, 9, 200, 20_000])
        client.data_received(talking[client][:size])
        rng.choice([client.pause_writing, client.resume_writing])()
        talking[client] = talking[client][size:]
        if not talking[client]:
            del talking[client]
            client.connection_lost(None)
            broker.echo()
            acknowledge(messages := await broker.inbox.take())
            outcomes.update(conversations=1, messages=len(messages) - 1)
    for client in talking:
        client.connection_lost(None)
    await asyncio.sleep(0)
    assert (broker._sizes, broker._size) == ({}, 0)
    return outcomes
