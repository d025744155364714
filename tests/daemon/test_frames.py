"""Messages that hold a whole frame of tracks."""

import dataclasses
import json

import msgpack
import numpy as np
import pytest

from tests.support import MONDAY
from tomd.clients.messages import MAX_BATCH, Event
from tomd.daemon.inbox import Message
from tomd.daemon.settings.file import load_settings
from tomd.daemon.sources.decoder import Decoder
from tomd.daemon.sources.items import Ignored
from tomd.inference.site.graph import Site

SOURCES = """
[[source]]
topic = "plain"
agent = "tracks.*.id"
t = "t"

[[source]]
topic = "lidar/+"
agent = "{$2}/{zones.*.people.*.id}"
skip = { "zones.*.people.*.kind" = "cart" }
position = "zones.*.people.*.position"
vx = "zones.*.people.*.velocity.0"
vy = "zones.*.people.*.velocity.1"
floor = "zones.*.level"
scale = 0.001
t = "stamp"

[[source]]
topic = "door/+"
agent = "badge"
node = "$2"
"""
FRAME = {"t": MONDAY, "floor": 2, "tracks": [{"id": 0, "x": 0, "y": 0}, {"id": "b", "x": 1, "y": 2, "vx": 3, "vy": 4}]}


def events(prefix=""):
    return [
        Event(f"{prefix}0", MONDAY, x=0, y=0, floor="2"),
        Event(f"{prefix}b", MONDAY, x=1, y=2, floor="2", vx=3, vy=4),
    ]


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    (config := tmp_path_factory.mktemp("frames") / "tomd.toml").write_text(SOURCES)
    return load_settings(config)


@pytest.fixture(scope="module")
def read(settings, plaza):
    site = Site.load(plaza)
    decoder = Decoder(settings, dataclasses.replace(site, ids=np.full(len(site.ids), "")))

    def read(topic, body, encode=lambda body: json.dumps(body).encode()):
        return decoder.decode(Message(topic, encode(body)), MONDAY).items

    return read


@pytest.mark.parametrize(("topic", "prefix"), [("tomd/events", ""), ("tomd/events/lidar", "lidar/"), ("plain", "")])
def test_a_frame_gives_an_event_for_each_track(read, topic, prefix):
    assert read(topic, FRAME) == read(topic, FRAME, msgpack.packb) == events(prefix)
    assert read(topic, [FRAME, FRAME]) == 2 * events(prefix)
    assert all(isinstance(item, Ignored) for item in read(topic, {"t": MONDAY, "tracks": []}))


@pytest.mark.parametrize("topic", ["tomd/events", "plain"])
def test_a_bad_track_spoils_no_other_and_a_frame_has_a_limit(read, topic):
    *bad, first, second = read(topic, FRAME | {"tracks": [{"x": 1, "y": 1}, {"id": 3, "x": 1}, *FRAME["tracks"]]})
    assert ([each.reason for each in bad], [first, second]) == (["malformed"] * 2, events())
    assert [each.reason for each in read(topic, {"tracks": [{}] * (MAX_BATCH + 1)})] == ["limit"]


def test_an_event_with_a_field_called_tracks_is_still_an_event(read):
    assert read("tomd/events/ada", {"node": "0-0", "tracks": []}) == [Event("ada", node="0-0")]


def test_paths_through_the_agents_star_stay_with_their_element(read):
    people = [{"id": 1, "position": {"x": 1_000, "y": 0}}, {"id": 2, "kind": "cart", "position": {"x": 1, "y": 1}}]
    upstairs = [{"id": 3, "position": {"x": 0, "y": 2_000}, "velocity": [500, 0]}]
    frame = {"stamp": MONDAY, "zones": {"a": {"level": 0, "people": people}, "b": {"level": 1, "people": upstairs}}}
    first, cart, third = read("lidar/hall", frame)
    assert first == Event("hall/1", MONDAY, x=1, y=0, floor="0")
    assert isinstance(cart, Ignored)
    assert third == Event("hall/3", MONDAY, x=0, y=2, floor="1", vx=0.5, vy=0)


def test_a_frame_is_about_all_of_its_tracks(settings):
    assert Decoder(settings, None).agents("plain", json.dumps(FRAME).encode()) == {"0", "b"}


def test_x_and_y_mean_nothing_to_a_source_on_a_geographic_site(settings, matcher):
    items = Decoder(settings, matcher.site).decode(Message("plain", json.dumps(FRAME).encode()), MONDAY).items
    assert [type(item) for item in items] == [Ignored] * 2


def test_a_receiver_at_a_place_gives_a_position_in_metres(read):
    (event,) = read("door/clinic", {"badge": "ada"})
    assert (event.lat, event.x, event.y) == (None, pytest.approx(30, abs=0.01), pytest.approx(30, abs=0.01))
