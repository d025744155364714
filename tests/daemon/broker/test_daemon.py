"""The daemon on its embedded broker, with real clients."""

import asyncio
import json
import resource
import signal
import subprocess
import time

import aiomqtt
import paho.mqtt.publish
import paho.mqtt.subscribe
import pytest
from paho.mqtt.enums import MQTTProtocolVersion

from tests.support import REPLAY, eventually, life, program, tomd
from tests.trials import Phones, deliver, differences, killing
from tests.wire import publish, wire

VISIT = b'{"node": "0-0"}'


async def test_mosquittos_clients_paho_and_aiomqtt_send_at_each_qos_and_subscribe_in_both_versions(daemon):
    service, sent = daemon().start(), 0
    for version, name in [(4, "mqttv311"), (5, "mqttv5")]:
        common, where = ["-p", str(service.port), "-V", name], {"hostname": "127.0.0.1", "port": service.port}
        async with aiomqtt.Client(**where, protocol=aiomqtt.ProtocolVersion(version)) as client:
            await client.subscribe("tomd/goals/+", qos=2)
            where["protocol"] = MQTTProtocolVersion(version)
            for qos in range(3):
                await client.publish("tomd/events/ada", VISIT, qos)
                paho.mqtt.publish.single("tomd/events/ada", VISIT, qos, **where)
                command = [program("mosquitto_pub"), *common, "-q", str(qos), "-t", "tomd/events/ada", "-m", VISIT]
                subprocess.run(command, check=True)
            sent += 9
            async with asyncio.timeout(10):
                await anext(each async for each in client.messages if json.loads(each.payload)["seq"] == sent)
        heard = subprocess.check_output([program("mosquitto_sub"), *common, "-t", "tomd/goals/#", "-C", "1", "-q", "1"])
        assert json.loads(heard)["seq"] == sent
        assert paho.mqtt.subscribe.simple("tomd/goals/ada", clean_session=version == 4 or None, **where).retain
    assert (service.stop(), "warning" in service.log, "Traceback" in service.log) == (0, False, False)


async def test_through_kills_nothing_that_was_acknowledged_is_lost_and_nothing_counts_twice(daemon):
    events = [each for n in range(30) for each in life(f"a-{n}", n)]
    expected, service = await deliver(daemon(**REPLAY).start(), [events]), daemon(**REPLAY).start()
    phones = Phones(service.port, events)
    await asyncio.gather(phones.send(pause=0.01), killing(service, 3, 0.5)())
    assert phones.resent > 0
    assert differences(expected, await deliver(service, [events], send=False)) == []


async def test_senders_share_commits_and_a_stop_keeps_even_what_came_at_qos_0(daemon):
    service = daemon().start()
    async with wire(service.port, 5, filters=["tomd/status"]) as client:
        client.send(*(publish(5, "tomd/events/ada", VISIT) for _ in range(500)))
        assert (await client.message())[1] == b"online"
        assert await client.is_quiet()
        assert service.metric("tomd_batches_total") < 20
        service.process.send_signal(signal.SIGSTOP)
        client.send(*(publish(5, "tomd/events/ada", VISIT) for _ in range(500)))
        for each in (signal.SIGTERM, signal.SIGCONT):
            service.process.send_signal(each)
        assert ((await client.message())[1], await client.ask()) == (b"offline", (0xE0, b"\x8b\0"))
    service.process.wait()
    assert (await service.finish(["ada"]))["ada"].seq == 1_000


async def test_on_a_full_disk_nothing_is_acknowledged_and_the_lag_shows(daemon):
    service = daemon().start()
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (1_000, resource.RLIM_INFINITY))
    async with wire(service.port) as client:
        client.send(publish(4, "tomd/events/ada", VISIT, qos=1))
        await asyncio.to_thread(eventually, lambda: service.metric("tomd_lag_seconds") > 1)
        assert await client.is_quiet()
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert await client.ask() == (0x40, b"\0\1")
    eventually(lambda: service.get("/readyz") and service.metric("tomd_lag_seconds") < 1)


@pytest.mark.parametrize("external", [False, True])
async def test_it_is_not_ready_while_senders_outrun_it(daemon, request, external):
    service = daemon(request.getfixturevalue("broker") if external else None, ingest={"max_rate": 1e9}).start()
    message, deadline = json.dumps([{"agent": f"a-{n}", "node": "0-0"} for n in range(500)]), time.monotonic() + 20
    async with wire(service.port) as client:
        while "s behind" not in str(await asyncio.to_thread(service.get, "/v1/status")):
            assert time.monotonic() < deadline
            client.send(publish(4, "tomd/events", message.encode()) * 60)
        assert (service.get("/readyz"), service.metric("tomd_lag_seconds") > 2) == (None, True)
    service.stop(signal.SIGKILL)


async def test_after_forget_no_robot_gets_a_position_whether_it_was_away_or_not_reading(daemon):
    service, away = daemon(publish={"combined": True}).start(), {"name": "away", "clean": False}
    async with wire(service.port, filters=["tomd/#"], **away):
        pass
    async with wire(service.port, filters=["tomd/posteriors"], small_buffer=True) as stuck:
        for _ in range(8):
            service.post([{"agent": f"a-{n}", "node": "0-0"} for n in range(2_000)])
        service.post({"agent": "secret", "node": "0-0"})
        tomd("forget", "secret", "--config", service.config)
        assert b"secret" not in await stuck.reader.read()
    async with wire(service.port, **away) as robot:
        topics = [(await robot.message())[0] for _ in range(2_001)]
        assert await robot.is_quiet()
    assert "tomd/goals/secret" not in topics
    assert "Traceback" not in service.log
