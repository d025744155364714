import json
from datetime import UTC
from zoneinfo import ZoneInfo

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tomd.clients.messages import MAX_BATCH, MAX_MESSAGE_BYTES, Event, Refusal, decode_events

FIX = {"t": 1_700_000_000, "lat": 48.1, "lon": 11.3}
both_formats = pytest.mark.parametrize("encode", [lambda body: json.dumps(body).encode(), msgpack.packb])


def decode(body, topic="tomd/events/ada", zone=UTC):
    return decode_events(topic, body if isinstance(body, bytes) else json.dumps(body).encode(), zone)


@both_formats
def test_one_event_and_an_array_of_it_are_the_same(encode):
    assert decode(encode(FIX)) == decode(encode([FIX])) == [Event("ada", **FIX)]


@both_formats
def test_a_bad_event_does_not_spoil_its_neighbours(encode):
    first, bad, last = decode(encode([FIX, {"lat": 91, "lon": 0}, FIX]))
    assert first == last == Event("ada", **FIX)
    assert bad.reason == "malformed"
    assert "lat" in bad.detail


def test_the_topic_names_the_agent_before_the_field_does():
    assert decode(FIX | {"agent": "eve"}, "tomd/events/staff/ada")[0].agent == "staff/ada"
    assert decode(FIX | {"agent": 7}, "tomd/events")[0].agent == "7"


@pytest.mark.parametrize(
    "t", [1_700_000_000, "1700000000", "2023-11-14T22:13:20Z", "2023-11-14t23:13:20+01:00", "2023-11-14 23:13:20"]
)
def test_times_are_read_on_the_sites_clock_unless_they_say_otherwise(t):
    assert decode(FIX | {"t": t}, zone=ZoneInfo("Europe/Berlin"))[0].t == 1_700_000_000


def test_numbers_as_text_and_ids_as_numbers_are_understood():
    assert decode({"lat": "48.1", "lon": "11.3", "trip": 3, "id": 4}) == [
        Event("ada", None, "4", None, 48.1, 11.3, trip="3")
    ]
    assert decode({"node": 12})[0].node == "12"


@pytest.mark.parametrize("field", ["node", "trip", "id"])
def test_a_number_too_long_to_be_read_back_as_a_name_is_refused(field):
    assert [item.reason for item in decode(FIX | {field: 10**200})] == ["limit"]


@pytest.mark.parametrize(
    "body", [b"hello", b"{", b"\xc1", b"null", {}, {"lat": 1}, FIX | {"t": "soon"}, FIX | {"t": -1}]
)
def test_malformed_messages_are_refused(body):
    assert [item.reason for item in decode(body)] == ["malformed"]


@pytest.mark.parametrize("agent", ["", "a+b", "#", "line\nbreak", "\x00", "a" * 201, "a/" * 16])
def test_an_agent_that_cannot_be_a_topic_is_refused(agent):
    assert isinstance(decode(FIX | {"agent": agent}, "tomd/events")[0], Refusal)


@pytest.mark.parametrize(
    "body", [b" " * (MAX_MESSAGE_BYTES + 1), [{}] * (MAX_BATCH + 1), b'{"x":' + b"[" * 100_000], ids=range(3)
)
def test_limits_refuse_the_whole_message(body):
    assert [item.reason for item in decode(body)] == ["limit"]


scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | st.text(max_size=8)
bodies = st.dictionaries(st.sampled_from(Event.__struct_fields__), scalars | st.lists(scalars, max_size=2))


@given(st.binary() | st.lists(bodies).map(msgpack.packb) | bodies.map(lambda body: json.dumps(body).encode()))
def test_any_payload_gives_only_sound_events_and_refusals(payload):
    for item in decode(payload):
        if not isinstance(item, Refusal):
            assert item.agent == "ada"
            assert item.t is None or item.t >= 0
            assert item.lat is None or (abs(item.lat) <= 90 and abs(item.lon) <= 180)


@both_formats
@pytest.mark.parametrize("field", ["t", "lat", "lon", "accuracy", "end"])
def test_a_refusal_never_quotes_the_event(encode, field):
    (refusal,) = decode(encode(FIX | {field: "secret"}))
    assert "secret" not in refusal.detail
