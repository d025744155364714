"""`tomd forget` on a broker that gives a wildcard no retained message, as AWS IoT and RabbitMQ do."""

import asyncio

import pytest

from tomd.daemon.cli.forget_retained import clear_retained
from tomd.daemon.home_assistant import Device, device_id
from tomd.daemon.settings.sections import MqttSettings, PublishSettings, Settings


@pytest.mark.parametrize("hides", [True, False])
async def test_tomds_own_messages_are_cleared_and_the_user_is_told_what_may_remain(served, monkeypatch, hides):
    retained = served.broker.router.retained
    matching = retained.matching
    monkeypatch.setattr(retained, "matching", lambda each: [] if hides and "#" in each else matching(each))
    topics = {name: [f"tomd/goals/{name}", *Device("ha", device_id(name)).topics()] for name in ("ada", "bo")}
    for topic in topics["ada"] + topics["bo"]:
        served.broker.publish(topic, b"{}")
    settings = Settings(MqttSettings(listen=f"127.0.0.1:{served.port}"), publish=PublishSettings(home_assistant="ha"))
    notes = await asyncio.to_thread(clear_retained, "ada", {"ada"}, settings)
    assert {each.topic for each in matching("#")} == {"tomd/status", *topics["bo"]}
    assert ["no retained message" in note for note in notes] == [True] * hides
