"""Home Assistant in both directions: what mqtt_statestream publishes, and the announcements that it discovers."""

import asyncio
import json
import random
import re
from datetime import UTC, datetime

import pytest

from tests import wire
from tests.support import MONDAY, latlon, tomd
from tomd.clients import Goal, Posterior, Sensor
from tomd.clients.errors import TomdError
from tomd.clients.messages import Event
from tomd.daemon.home_assistant import State
from tomd.daemon.inbox import Message
from tomd.daemon.privacy.policy import PrivacyPolicy
from tomd.daemon.settings.file import load_settings
from tomd.daemon.sources.decoder import Decoder
from tomd.daemon.sources.items import Cleared, Ignored

PRESET = '[[source]]\npreset = "home-assistant"\n'
LAT, LON = latlon(60, 120)


@pytest.fixture
def settings(tmp_path):
    def settings(text):
        (tmp_path / "tomd.toml").write_text(text)
        return load_settings(tmp_path / "tomd.toml")

    return settings


def update(entity, t=None, base="homeassistant", **attributes):
    """The messages of one change of state, in mqtt_statestream's order."""
    stamps = dict.fromkeys(["last_updated", "last_changed"], datetime.fromtimestamp(t, UTC).isoformat()) if t else {}
    attributes = {"source_type": "gps", **attributes, "friendly_name": "Zoë"}
    fields = {"state": "not_home", **stamps, **{name: json.dumps(value) for name, value in attributes.items()}}
    return [Message(f"{base}/{entity.replace('.', '/')}/{name}", text.encode()) for name, text in fields.items()]


def heard(decoder, messages, now=MONDAY):
    items = [item for message in messages for item in decoder.decode(message, now).items]
    return [item for item in items if not isinstance(item, Ignored)]


@pytest.mark.parametrize(("base", "topic"), [("homeassistant", ""), ("home/stream", 'topic = "home/stream/#"')])
def test_each_update_is_one_fix_however_those_of_several_people_are_interleaved(settings, base, topic):
    rng, streams, sent = random.Random(0), [], []
    for entity in ("person.ada", "device_tracker.pixel", "person.bo"):
        streams.append([])
        for step in range(30):
            (lat, lon), accuracy = latlon(rng.random(), rng.random()), rng.choice([5, 1_500, None])
            fix = {"latitude": lat, "longitude": lon} | ({"gps_accuracy": accuracy} if accuracy else {})
            streams[-1] += update(entity, MONDAY + step, base, **fix, battery=rng.randrange(100))
            streams[-1] += update(entity, MONDAY + step + 0.3, base, **fix, battery=-1) * rng.randrange(2)
            streams[-1] += update(entity, MONDAY + step + 0.6, base) * rng.randrange(2)  # unavailable
            sent.append(Event(entity.split(".")[1], MONDAY + step, lat=lat, lon=lon, accuracy=accuracy))
    streams.append(update("zone.home", MONDAY, base, latitude=LAT, longitude=LON, radius=100))
    turns = rng.sample(order := [n for n, stream in enumerate(streams) for _ in stream], len(order))
    got = heard(Decoder(settings(PRESET + topic), None), [streams[n].pop(0) for n in turns])
    assert sorted(got, key=lambda each: (each.agent, each.t)) == sorted(sent, key=lambda each: (each.agent, each.t))


def test_half_an_update_and_retained_fields_are_never_joined_with_another(settings):
    decoder = Decoder(settings(PRESET), None)
    old = update("person.ada", latitude=1, longitude=2, gps_accuracy=3)
    new = update("person.ada", latitude=LAT, longitude=LON, gps_accuracy=9)
    messages = [*(Message(each.topic, each.payload, retained=True) for each in old), *old[3:], *old[:3], *new]
    assert heard(decoder, messages) == [Event("ada", lat=LAT, lon=LON, accuracy=9)]


def test_a_fix_that_only_the_next_update_ends_keeps_its_own_time(settings):
    decoder, messages = Decoder(settings(PRESET), None), update("person.ada", latitude=LAT, longitude=LON)
    assert heard(decoder, messages[:-1]) == []
    assert heard(decoder, messages[:1], MONDAY + 60) == [Event("ada", MONDAY, lat=LAT, lon=LON)]


def test_forgetting_finds_a_persons_fields_and_no_other_integrations_announcement(settings):
    decoder = Decoder(settings(PRESET + 'topic = "homeassistant/#"'), None)
    assert decoder.agents("homeassistant/person/ada/latitude", b"48.1") == {"ada"}
    assert "ada" not in decoder.agents("homeassistant/device_tracker/ada/config", b"{}")
    assert heard(decoder, [Message("homeassistant/person/ada/latitude", b"")]) == [Cleared("ada")]


def test_whole_messages_are_still_read_on_any_topic(settings):
    decoder = Decoder(settings(PRESET + 'topic = "homeassistant/device_tracker/+/attributes"\nagent = "$-2"'), None)
    message = Message("homeassistant/device_tracker/bo/attributes", b'{"latitude": 48, "longitude": 11}')
    assert heard(decoder, [message]) == [Event("bo", lat=48, lon=11)]


@pytest.mark.parametrize(
    ("status", "goal", "other", "told"),
    [
        ("tracking", Goal("a", "Café", 0.333, eta=71.4), 0.6, ("Café", 0.33, 71)),
        ("tracking", Goal("a", "x" * 300, 0.5), 0.5, ("x" * 255, 0.5, None)),
        ("tracking", None, 1, (None, None, None)),
        ("arrived", Goal("a", "Café", 0.95, eta=4.0), 0.05, ("Café", 0.95, 0)),
        ("arrived", Goal("a", "Café", 0.05, eta=90.0), 0.95, (None, None, None)),
        ("lost", Goal("a", "Café", 0.9, eta=4.0), 0.1, (None, None, None)),
    ],
)
def test_the_state_has_a_goal_only_while_one_is_believed(status, goal, other, told):
    state = State.of(Posterior(1, "ada", 1, 0, 9, status, "hivae", [goal] if goal else [], other))
    assert (state.goal, state.p, state.eta) == told


@pytest.mark.parametrize("text", ["home_assistant = 'a/#'", "home_assistant = true\n[trips]\nanonymous = true"])
def test_announcements_that_could_not_work_are_refused(settings, text):
    with pytest.raises(TomdError, match=r"publish\.home_assistant"):
        settings(f"[publish]\n{text}")


async def kept(broker, count):
    """What the broker retains besides posteriors and the status, once that is so many messages."""
    async with asyncio.timeout(20):
        while True:
            async with wire.wire(broker.port, filters=["+/sensor/#", "tomd/home-assistant/#", "end"]) as client:
                client.send(wire.publish(4, "end"))
                found = {}
                while (message := await client.message())[0] != "end":
                    found |= {message[0]: json.loads(message[1])} if message[2] else {}
            if len(found) == count:
                return found
            await asyncio.sleep(0.05)


def names(found):
    return {each["device"]["name"] for each in found.values() if "device" in each}


async def test_a_person_is_announced_only_as_the_settings_allow_and_until_forgotten(daemon, mosquitto, tmp_path):
    service = daemon(mosquitto, publish={"home_assistant": True, "format": "msgpack"}).start()
    async with Sensor(service.url) as sensor:
        for agent in ("zoë/phone", "bo", "cy"):
            await sensor.visit(agent, "0-1")
    found = await kept(mosquitto, 9)
    assert names(found) == {"zoë/phone", "bo", "cy"}
    for topic, announcement in found.items():
        if "device" in announcement:
            assert re.fullmatch(r"homeassistant/sensor/tomd/[a-z0-9_]+/config", topic)
            field = re.fullmatch(r"{{ value_json\.(\w+) }}", announcement["value_template"])[1]
            best = service.json(f"/v1/goals/{announcement['device']['name'].replace('ë', '%C3%AB')}")["goals"][0]
            assert found[announcement["state_topic"]][field] == {"goal": best["name"], "eta": round(best["eta"])}[field]

    service.stop()
    tomd("forget", "zoë", "--config", service.config)
    assert names(await kept(mosquitto, 6)) == {"bo", "cy"}

    (key := tmp_path / "key").write_text("k" * 32)
    privacy = f'privacy.allow = ["bo"]\nprivacy.pseudonym_key_file = "{key}"\n'
    service.config.write_text(privacy + service.config.read_text().replace("assistant = true", 'assistant = "ha"'))
    service.start()
    pseudonym = PrivacyPolicy(load_settings(service.config).privacy).name("bo")
    async with asyncio.timeout(20):
        while names(found := await kept(mosquitto, 3)) != {pseudonym}:
            await asyncio.sleep(0.05)
    assert {topic.split("/")[0] for topic in found} == {"ha", "tomd"}

    service.stop()
    service.config.write_text(service.config.read_text().replace('publish.home_assistant = "ha"', ""))
    service.start()
    await kept(mosquitto, 0)
