"""Other senders' messages. Each is made up, in the format that the sender documents."""

import json
import random
import re
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzzing import fuzz
from tests.support import MONDAY, ROOT, eventually, failure, latlon, publish, retained
from tomd.clients.messages import Event, Refusal
from tomd.daemon.inbox import Message
from tomd.daemon.mqtt.topics import overlap
from tomd.daemon.settings.file import load_settings
from tomd.daemon.sources.decoder import Decoder
from tomd.daemon.sources.items import Cleared, Ignored
from tomd.daemon.sources.report import listed
from tomd.daemon.sources.source import PRESETS
from tomd.inference.site.graph import Projection

LAT, LON = latlon(60, 120)
ISO, GATEWAY = "2024-12-30T00:00:00Z", {"location": {"latitude": 48.104, "longitude": 11.305}}
MESH = """
[[source]]
name = "mesh"
topic = "mesh/+/json"
only = { kind = ["position", "where"] }
agent = "radio-{from}"
position = "data.fixes.0"
lat = "north"
lon = "east"
scale = 1e-7
t = ["data.at", "received"]
time_unit = "ms"

[[source]]
topic = "mesh/+/json"
agent = "$2"
utterance = "text"
"""
ROOMS = '[[source]]\npreset = "espresense"\nnodes = { hall = "0-1", shop = "bakery" }\n'
EVERYTHING = "".join(f'[[source]]\npreset = "{name}"\n' for name in PRESETS if name != "espresense") + ROOMS + MESH


@pytest.fixture(scope="module")
def read(matcher, tmp_path_factory):
    (config := tmp_path_factory.mktemp("sources") / "tomd.toml").write_text(EVERYTHING)
    decoder = Decoder(load_settings(config), matcher.site)

    def read(topic, body, now=MONDAY):
        message = decoder.decode(Message(topic, body if isinstance(body, bytes) else json.dumps(body).encode()), now)
        return message.items[0] if len(message.items) == 1 else message.items

    return read


def fix(agent, t=MONDAY, accuracy=None):
    return Event(agent, t, lat=LAT, lon=LON, accuracy=accuracy)


def phone(**fields):
    return {"_type": "location", "tid": "xx", "lat": LAT, "lon": LON, "tst": int(MONDAY), "acc": 7} | fields


def traccar(**fields):
    position = {"fixTime": ISO, "serverTime": "2025-01-01T00:00:00Z", "valid": True, "latitude": LAT, "longitude": LON}
    return {"position": position | {"accuracy": 0.0} | fields, "device": {"id": 3, "uniqueId": "0042"}}


def things(decoded):
    uplink = {"decoded_payload": decoded, "rx_metadata": [GATEWAY], "locations": {"user": GATEWAY["location"]}}
    time = "2024-12-30T00:00:00.000000001Z"
    return {"end_device_ids": {"device_id": "tag"}, "received_at": time, "uplink_message": uplink}


def chirp(decoded):
    return {"time": ISO, "deviceInfo": {"devEui": "00ff"}, "rxInfo": [GATEWAY], "object": decoded}


def mesh(**data):
    fixes = [{"north": round(LAT * 1e7), "east": str(round(LON * 1e7))}]
    return {"kind": "where", "from": 17, "received": MONDAY * 1000 + 500, "data": {"fixes": fixes, **data}}


def radio(**fields):
    payload = {"latitude_i": round(LAT * 1e7), "longitude_i": round(LON * 1e7), "time": MONDAY} | fields
    return {"from": 17, "sender": "!00000022", "timestamp": MONDAY + 9, "type": "position", "payload": payload}


RADIO = "msh/EU_868/2/json/Campus/!00000022"
TTS, CHIRP = "v3/app@ttn/devices/tag/up", "application/1/device/00ff/event/up"


@pytest.mark.parametrize(
    ("topic", "body", "event"),
    [
        ("owntracks/ada/pixel", phone(t="u"), fix("ada/pixel", accuracy=7)),
        ("positions", traccar(), fix("0042")),
        (TTS, things({"latitude": LAT, "longitude": LON, "hdop": 0.9}), fix("tag")),
        (TTS, things({"Latitude": LAT, "Longitude": LON, "accuracy": 12}), fix("tag", accuracy=12)),
        (TTS, things({"temperature_1": 20, "gps_2": {"latitude": LAT, "longitude": LON}}), fix("tag")),
        (CHIRP, chirp({"lat": LAT, "lng": LON}), fix("00ff")),
        (CHIRP, chirp({"gpsLocation": {"1": {"latitude": LAT, "longitude": LON}}}), fix("00ff")),
        ("location/bo", {"latitude": str(LAT), "longitude": str(LON), "gps_accuracy": "15"}, fix("bo", None, 15)),
        ("location/bo", {"latitude": LAT, "longitude": LON, "gps_accuracy": "", "x": None}, fix("bo", None)),
        (
            "gpsd/van",
            {"class": "TPV", "mode": 3, "time": ISO, "lat": LAT, "lon": LON, "epx": 4},
            fix("van", accuracy=4),
        ),
        (RADIO, radio(precision_bits=32), fix("17")),
        (RADIO, radio(time=0), fix("17", MONDAY + 9)),
        ("msh/US/CA/2/json/Campus/!00000022", radio(timestamp=MONDAY - 5), fix("17", MONDAY - 5)),
        ("mesh/gate/json", mesh(at=MONDAY * 1000), fix("radio-17")),
        ("mesh/gate/json", mesh(at=0), fix("radio-17", MONDAY + 0.5)),
        ("mesh/cy/json", {"kind": "chat", "text": "Lunch?"}, Event("cy", utterance="Lunch?")),
    ],
)
def test_a_message_becomes_an_event(read, topic, body, event):
    got = read(topic, body)
    assert (got.lat, got.lon) == pytest.approx((event.lat, event.lon), abs=1e-9)
    got.lat, got.lon = event.lat, event.lon
    assert got == event


@pytest.mark.parametrize(
    ("topic", "body"),
    [
        ("owntracks/ada/pixel", phone(t="p")),
        ("owntracks/ada/pixel", {"_type": "lwt", "tst": 5}),
        ("owntracks/ada/pixel/waypoint", phone(_type="waypoint")),
        ("owntracks/ada/pixel/event", phone(_type="transition")),
        ("positions", traccar(valid=False)),
        ("positions", traccar(outdated=True)),
        ("positions", traccar(latitude=0, longitude=0)),
        (TTS, things({"battery": 3.1})),
        (TTS, things({"latitude": 0, "longitude": 0})),
        (CHIRP, chirp(None)),
        (RADIO, radio(name="Camp", expire=0, locked_to=0)),
        (RADIO, radio(latitude_i=0, longitude_i=0)),
        (RADIO, radio() | {"type": "waypoint"}),
        ("location/bo", b"Work"),
        ("location/bo", b'"home"'),
        ("gpsd/van", {"class": "TPV", "mode": 1, "lat": LAT, "lon": LON}),
        ("gpsd/van", {"class": "GST", "lat": 48.1, "lon": 11.3}),
    ],
)
def test_what_is_no_fix_is_neither_an_event_nor_an_error(read, topic, body):
    assert isinstance(read(topic, body), Ignored)


@pytest.mark.parametrize(
    ("topic", "body", "hint"),
    [
        ("owntracks/ada/pixel", {"_type": "encrypted", "data": "secret"}, "encryption is on"),
        ("owntracks/ada/pixel", b'{"_type": "secret', "neither JSON"),
        ("owntracks/ada/pixel", phone(lat="secret"), "lat"),
        ("owntracks/ada/pixel", phone(lon=None), "both `lat` and `lon`"),
        ("owntracks/ada/pixel", phone(lat=True), "lat"),
        ("positions", traccar() | {"device": {"uniqueId": {"a": "secret"}}}, "device.uniqueId does not name an agent"),
        ("positions", traccar() | {"device": {"uniqueId": "secret/#"}}, "an agent id has"),
        ("espresense/devices/secret/attic", {"distance": 1}, "add it to the source's `nodes`"),
        ("espresense/devices/secret/hall", {"irk": "secret"}, "distance is not a distance"),
    ],
)
def test_a_refusal_has_a_hint_and_quotes_nothing(read, topic, body, hint):
    assert hint in read(topic, body).detail
    assert "secret" not in read(topic, body).detail


def test_an_empty_message_clears_the_agent_that_its_topic_names(read):
    assert read("owntracks/ada/pixel", b"") == Cleared("ada/pixel")
    assert isinstance(read("positions", b""), Ignored)
    assert read("nobody/asked/for/this", phone()) == []


def test_a_beacon_moves_only_to_a_receiver_that_is_clearly_nearer(read):
    readings = [
        (0, "hall", 3.0, "0-1"),
        (1, "hall", 3.1, None),
        (2, "shop", 2.8, None),
        (3, "hall", 3.0, None),
        (4, "shop", 1.0, "0-0"),
        (5, "hall", 1.4, None),
        (30, "hall", 9.0, "0-1"),  # the shop no longer hears it
        (40, "hall", 9.0, None),
        (80, "hall", 9.0, "0-1"),
    ]
    for seconds, room, metres, node in readings:
        item = read(f"espresense/devices/badge/{room}", {"id": "badge", "distance": metres}, MONDAY + seconds)
        assert item == Event("badge", node=node) if node else isinstance(item, Ignored)


@pytest.mark.parametrize("bits", range(10, 32, 3))
def test_a_blurred_fix_has_the_accuracy_that_holds_the_true_position(read, bits):
    rng, cell, misses = random.Random(bits), 2 ** (32 - bits), []
    for _ in range(100):
        true = [round(degrees * 1e7) + rng.randrange(cell) for degrees in (LAT, LON)]
        north, east = (each // cell * cell + cell // 2 for each in true)
        event = read(RADIO, radio(latitude_i=north, longitude_i=east, precision_bits=bits))
        offset = Projection(np.array([[event.lat, event.lon]])).to_metres(np.array(true) / 1e7)
        misses.append(np.hypot(*offset.ravel()) / event.accuracy)
    assert 0.8 < max(misses) < 1.01


def test_a_mapping_written_for_meshtastic_believes_no_blurred_fix_either(tmp_path):
    paths = 'agent = "from"\nlat = "payload.latitude_i"\nlon = "payload.longitude_i"\nscale = 1e-7'
    (tmp_path / "tomd.toml").write_text(f'[[source]]\ntopic = "msh/#"\n{paths}')
    decoder = Decoder(settings := load_settings(tmp_path / "tomd.toml"), None)
    (event,) = decoder.decode(Message(RADIO, json.dumps(radio(precision_bits=16)).encode()), MONDAY).items
    assert event.accuracy > settings.ingest.max_accuracy


def visits(read, badge, seconds, **rooms):
    """The time and node of each visit. `rooms` give each receiver's reading at a time, or None."""
    readings = [(t, room, reading(t)) for t in range(0, seconds, 5) for room, reading in rooms.items()]
    items = [(t, read(f"espresense/devices/{badge}/{room}", body, MONDAY + t)) for t, room, body in readings if body]
    return [(t, item.node) for t, item in items if isinstance(item, Event)]


def test_a_frozen_receiver_loses_to_one_whose_readings_vary_until_its_own_change(read):
    def hall(t):
        return {"distance": 0.8 if t < 300 else 0.8 + t / 1e4, "rssi": -60, "int": t}

    def shop(t):
        return {"distance": 4 + t % 3 / 10, "rssi": -80} if 50 <= t < 200 else None

    assert visits(read, "moved", 320, hall=hall, shop=shop) == [
        *((t, "0-1") for t in (0, 45)),
        *((t, "0-0") for t in (55, 100, 145, 190)),
        (300, "0-1"),
    ]


@pytest.mark.parametrize("varying", ["rssi", "nothing"])
def test_a_steady_distance_is_believed_while_its_signal_varies_or_no_other_does(read, varying):
    def reading(metres, key):
        return lambda t: {"distance": metres, "rssi": -70} | {key: -70 - t % 3}

    found = visits(read, varying, 1_000, hall=reading(1, varying), shop=reading(5, varying))
    assert {node for _, node in found} == {"0-1"}
    assert found[-1][0] == (990 if varying == "rssi" else 585)


def test_a_reading_that_waited_at_the_broker_is_not_taken_for_the_present(matcher, tmp_path):
    (tmp_path / "tomd.toml").write_text(ROOMS)
    decoder = Decoder(load_settings(tmp_path / "tomd.toml"), matcher.site)
    messages = [Message("espresense/devices/a/hall", b'{"distance": 1}', queued=each) for each in (True, False)]
    assert [type(decoder.decode(each, MONDAY).items[0]) for each in messages] == [Ignored, Event]


def test_the_shipped_access_rules_let_tomd_read_every_preset():
    rules = (ROOT / "deploy/mosquitto/acl").read_text().split("\nuser ")[1]
    readable = re.findall(r"topic readwrite (.*)", rules)
    for topic in (topic for preset in PRESETS.values() for topic in listed(preset["topic"])):
        assert any(overlap(rule, re.sub("[+#]", "a", topic)) for rule in readable), topic


def test_an_identity_key_is_never_an_agents_name(read):
    assert "00112233" not in read("espresense/devices/irk:00112233445566778899/hall", {"distance": 1}).agent


levels = st.lists(st.sampled_from("ab"), min_size=1, max_size=3)
filters = st.builds(
    lambda a, b: "/".join(a + b), st.lists(st.sampled_from("ab+"), max_size=3), st.sampled_from([["#"], ["a"]])
)


@given(filters, filters, levels.map("/".join))
def test_filters_match_as_paho_says_and_overlap_when_they_share_a_topic(one, other, topic):
    from paho.mqtt.client import topic_matches_sub

    assert overlap(one, topic) == topic_matches_sub(one, topic)
    assert overlap(one, other) or not (overlap(one, topic) and overlap(other, topic))


SAMPLES = {
    "owntracks/a/b": phone(),
    "positions": traccar(),
    TTS: things({"lat": LAT, "lon": LON}),
    "mesh/a/json": mesh(at=5),
    RADIO: radio(precision_bits=20),
    "espresense/devices/a/hall": {"distance": 1},
}
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.just(10**400),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["lat", "0", "*"]), inner, max_size=2),
    max_leaves=4,
)


def spoilt(value):
    if not isinstance(value, dict):
        return st.just(value) | anything
    return st.fixed_dictionaries({key: st.just(child) | spoilt(child) for key, child in value.items()}) | anything


@pytest.mark.parametrize("topic", SAMPLES)
@given(data=st.data())
def test_no_message_breaks_a_mapping(read, topic, data):
    items = read(topic, data.draw(spoilt(SAMPLES[topic]) | st.binary()))
    for item in items if isinstance(items, list) else [items]:
        assert not (isinstance(item, Refusal) and item.reason == "failed"), item
        assert not isinstance(item, Event) or item.node or (abs(item.lat) <= 90 and abs(item.lon) <= 180)


def test_a_phone_is_followed_and_the_reason_for_silence_is_told_three_ways(daemon, mosquitto):
    now, topic = int(time.time()), "owntracks/ada/pixel"
    publish(mosquitto, "owntracks/bo/old", phone(), "-r")
    service = daemon(mosquitto, more='[[source]]\npreset = "owntracks"').start()
    for body in (
        phone(tst=now * 1000),
        phone(tst=now - 9),
        phone(tst=now - 9),
        phone(tst=now, t="p"),
        {"_type": "lwt"},
    ):
        publish(mosquitto, topic, body)
    eventually(lambda: service.metric("tomd_messages_ignored_total", source="owntracks") == 2)
    assert [(each["agent"], each["seq"], each["t"]) for each in service.json("/v1/goals")] == [
        ("ada/pixel", 1, now - 9)
    ]
    for reason in ("future", "late", "retained"):
        assert service.metric("tomd_events_refused_total", source="owntracks", reason=reason) == 1
    for told in (service.log, service.get("/metrics"), service.get("/v1/status")):
        assert "milliseconds" in told
        assert "ada" not in told

    publish(mosquitto, topic, "", "-r")
    eventually(lambda: service.json("/v1/goals") == [])
    service.stop()
    assert (retained(service.start(), "tomd/goals/#"), service.json("/v1/goals")) == ("", [])
    publish(mosquitto, topic, phone(tst=now))
    assert eventually(lambda: service.json("/v1/goals/ada/pixel"))["seq"] == 2


def test_a_source_whose_topic_is_edited_hears_each_message_once(daemon, mosquitto):
    service = daemon(mosquitto, more='[[source]]\npreset = "home-assistant"\n').start()
    service.stop()
    service.config.write_text(service.config.read_text() + 'topic = "location/+"')
    service.start()
    publish(mosquitto, "location/bo", {"latitude": LAT, "longitude": LON})
    publish(mosquitto, "location/bo", "home")
    eventually(lambda: service.metric("tomd_messages_ignored_total"))
    assert service.metric("tomd_events_accepted_total") == 1


def test_a_receiver_mapped_to_nowhere_is_found_by_check(daemon):
    assert "'moon' in `nodes`" in failure("check", "--config", daemon(more=ROOMS.replace("bakery", "moon")).config)


def test_no_mutated_message_makes_anything_throw(model):
    outcomes = fuzz(model, seconds=60, rounds=1_500)
    assert outcomes["accepted"] > 1_000
    assert outcomes["malformed"] > 1_000
    assert outcomes["failed"] == 0


def test_an_ignored_message_says_why_in_words(read):
    ping = read("owntracks/ada/phone", {"_type": "location", "t": "p", "lat": LAT, "lon": LON})
    assert re.fullmatch('a ping, .*; the source skips messages in which `t` is "p"', ping.why)
    sky = read("gpsd/ada", {"class": "SKY"})
    assert sky.why == 'the source takes only messages in which `class` is "TPV" and `mode` is 2 or 3'
