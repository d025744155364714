"""Door contacts and motion sensors as actions, with the settings that the manual gives."""

import json
import re

import pytest

from tests.support import MONDAY, ROOT
from tomd.clients.errors import TomdError
from tomd.daemon.inbox import Message
from tomd.daemon.settings.file import load_settings
from tomd.daemon.sources.decoder import Decoder

MANUAL = re.search(r"## Sensors as actions.*?```toml\n(.*?)```", (ROOT / "docs/senders.md").read_text(), re.DOTALL)[1]


@pytest.fixture
def actions(tmp_path):
    def actions(settings, *messages):
        (tmp_path / "tomd.toml").write_text(settings)
        decoder = Decoder(load_settings(tmp_path / "tomd.toml"), None)
        payloads = [(topic, body if isinstance(body, bytes) else json.dumps(body).encode()) for topic, body in messages]
        items = [item for each in payloads for item in decoder.decode(Message(*each), MONDAY).items]
        return [f"{item.agent}: {item.action}" if hasattr(item, "action") else type(item).__name__ for item in items]

    return actions


def test_a_contact_gives_an_action_for_each_change_and_none_for_its_battery(actions):
    states = [(False, 97), (False, 96), (True, 96), (False, 96)]
    messages = [("zigbee2mqtt/0x00158d0001a2b3c4", {"contact": each, "battery": level}) for each, level in states]
    opens, closes = "ada: the fridge door opens", "ada: the fridge door closes"
    assert actions(MANUAL, *messages) == [opens, "Ignored", closes, opens]


def test_motion_counts_again_after_it_has_stopped(actions):
    messages = [("zigbee2mqtt/hall", {"occupancy": each}) for each in (True, True, False, True)]
    assert actions(MANUAL, *messages) == ["ada: motion in the hall", "Ignored", "Ignored", "ada: motion in the hall"]


def test_plain_text_counts_and_an_emptied_topic_clears_nobody(actions):
    messages = [("homeassistant/binary_sensor/kettle/state", each) for each in (b"on", b"off", b"unavailable", b"")]
    assert actions(MANUAL, *messages) == ["ada: kettle turns on", "Ignored", "Ignored", "Ignored"]


@pytest.mark.parametrize(
    ("action", "body", "expected"),
    [
        ('"the bell rings"', {"pressed": 1}, "the bell rings"),
        ('"what now"', {"what now": "rings"}, "rings"),
        ('["{a} and {b}", "only {a}"]', {"a": 2.5}, "only 2.5"),
        ('"says {a}"', {"a": "{b} \\1", "b": "secret"}, "says {b} \\1"),
    ],
)
def test_a_sentence_a_path_and_a_template_are_told_apart_and_values_stay_text(actions, action, body, expected):
    settings = f'[[source]]\ntopic = "door/+"\nagent = "$-1"\naction = {action}'
    assert actions(settings, ("door/bo", body)) == [f"bo: {expected}"]


@pytest.mark.parametrize(("line", "cause"), [('action = "the {$-1 opens"', "brace"), ('node = "at-{$-1}"', "template")])
def test_a_template_that_could_never_work_is_refused(actions, line, cause):
    with pytest.raises(TomdError, match=cause):
        actions(f'[[source]]\ntopic = "door/+"\nagent = "$-1"\n{line}')
