"""Mutates sound messages of every source, and sends them through decoding, mapping, admission and the engines."""

import json
import math
import random
import time
from collections import Counter

import msgpack
import msgspec

from tomd.daemon.inbox import Message
from tomd.daemon.intake import Intake
from tomd.daemon.settings import Settings
from tomd.daemon.sources.source import PRESETS, Source, with_preset
from tomd.inference.autotom.listener import Listener
from tomd.inference.forecaster import Forecaster
from tomd.inference.messages import ENCODERS, Event, Refusal, decode_posterior
from tomd.inference.tracker import IngestRules, Tracker
from tomd.inference.trips import TripRules

ODD = [None, True, 0, -1, 1e-320, 1e308, 2**63, math.inf, math.nan, "", "nan", "-inf", "1e999", "#", "\0", "é" * 300]
ODD += [[], {}, [[]], "0001-01-01", "9999-12-31T23:59:59-23:59", "1970-01-01T00:00:00Z", 1e-9, 199.9]


def samples(place, node, t):
    fix = {"latitude": place.lat, "longitude": place.lon, "accuracy": 5}
    near = {"lat": place.lat, "lon": place.lon}
    return [
        ("tomd/events", near | {"agent": "a", "t": t, "accuracy": 5, "trip": "1", "end": False, "id": t}),
        ("tomd/events/a", [{"node": node, "t": t}, near, {"action": "x", "goals": ["y"], "state": "z", "t": t}]),
        ("owntracks/a/b", near | {"_type": "location", "tst": t, "acc": 5}),
        ("positions", {"position": fix | {"fixTime": t, "valid": True}, "device": {"uniqueId": "c"}}),
        ("v3/a/devices/b/up", {"end_device_ids": {"device_id": "d"}, "uplink_message": {"decoded_payload": fix}}),
        ("application/a/device/b/event/up", {"deviceInfo": {"devEui": "e"}, "time": t, "object": {"gps": fix}}),
        ("location/f", fix),
        ("gpsd/g", near | {"class": "TPV", "mode": 3, "time": t, "eph": 5}),
        (f"espresense/devices/h/{node}", {"distance": 2}),
    ]


def spoil(value, rng):
    if rng.random() < 0.1:
        return rng.choice(ODD)
    if isinstance(value, dict):
        return {key: spoil(child, rng) for key, child in value.items() if rng.random() > 0.03}
    return [spoil(child, rng) for child in value] if isinstance(value, list) else value


def fuzz(model, seconds, rounds=math.inf, seed=0):
    """Counts what became of the items. `failed` is a fault, and so is an exception."""
    site, rng, outcomes, now = model.site, random.Random(seed), Counter(), 1.8e9
    sources = [msgspec.convert(with_preset({"preset": name}), Source) for name in PRESETS]
    intake, nodes = Intake(Settings(source=sources), site), list(model.matcher.points)
    tracker = Tracker(model.cutter(TripRules()), IngestRules(), Listener(600, site))
    forecaster, deadline = Forecaster(model, TripRules(), waypoints=True), time.monotonic() + seconds
    while time.monotonic() < deadline and (rounds := rounds - 1) >= 0:
        events, now = [], now + rng.choice([1e-6, 1, 60, 1_000])
        for topic, body in samples(rng.choice(site.places), rng.choice(nodes), now):
            body = spoil(body, rng)
            payload = bytearray(rng.choice([json.dumps(body).encode(), msgpack.packb(body)]))
            for _ in range(rng.choice([0, 0, 0, 1, 3])):
                at = rng.randrange(len(payload) + 1)
                payload[at : at + rng.randrange(3)] = rng.randbytes(rng.randrange(3))
            intake.read([message := Message(topic, bytes(payload))], now)
            events += [item for item in message.items if isinstance(item, Event)]
            outcomes.update(item.reason for item in message.items if isinstance(item, Refusal))
            outcomes["messages"] += 1
        msgspec.msgpack.decode(msgspec.msgpack.encode(events), type=list[Event])  # as a log would be read back
        admission = tracker.admit(events, [False] * len(events), now)
        outcomes.update(refusal.reason for refusal in admission.refusals.values())
        outcomes["accepted"] += len(admission.accepted)
        for posterior in forecaster.posteriors(list(admission.agents.values()), now):
            sent = decode_posterior(ENCODERS["json"](posterior))  # a NaN would have become null
            assert abs(sum(goal.p for goal in sent.goals) + sent.other - 1) < 1e-3
            assert sent.engine == "autotom" or all(goal.eta is not None for goal in sent.goals)
        for agent in admission.agents.values():
            agent.episode = None if rng.random() < 0.1 else agent.episode
    return outcomes
