"""The files in deploy/, each as far as it can be run without being root on a machine of its own."""

import asyncio
import re
import subprocess
from contextlib import ExitStack
from urllib.parse import urlsplit

import aiomqtt
import pytest
import yaml

from tests.clusters import Nats
from tests.support import ROOT, TOMD, Mosquitto, eventually, failure, program, retained, send, tomd, until
from tomd.clients import Address, Robot, Sensor
from tomd.daemon.settings.file import load_settings

DEPLOY, USERS = ROOT / "deploy", ("tomd", "gateway", "robot", "ada")


@pytest.fixture
def guarded(tmp_path):
    """The shipped mosquitto, but for its port and its paths."""
    (tmp_path / "passwords").write_text("".join(f"{user}:{user}-password\n" for user in USERS))
    subprocess.run([program("mosquitto_passwd"), "-U", tmp_path / "passwords"], check=True)
    (tmp_path / "acl").write_text((DEPLOY / "mosquitto/acl").read_text())
    settings = (DEPLOY / "mosquitto/mosquitto.conf").read_text().replace("\nlistener 1883", "")
    settings = settings.replace("/etc/mosquitto", str(tmp_path)).replace("/var/lib/mosquitto", str(tmp_path))
    with Mosquitto(tmp_path).start(settings) as broker:
        broker.settings, broker.account = settings, lambda user: Address.parse(broker.url, user, f"{user}-password")
        yield broker


async def test_the_broker_keeps_sensors_and_robots_apart(daemon, guarded, monkeypatch):
    monkeypatch.setenv("TOMD_MQTT_PASSWORD", "tomd-password")
    service = daemon(guarded, mqtt={"username": "tomd"}).start()
    for user, agent in [("robot", "forged"), ("ada", "bo"), ("ada", "ada"), ("gateway", "cy")]:
        async with Sensor(guarded.account(user)) as sensor:
            await sensor.visit(agent, "0-0")
            await sensor.client.publish("tomd/goals/forged", "{}", qos=1, retain=True)
    async with Robot(guarded.account("robot")) as robot:
        await until(robot, lambda _: len(robot.current()) == 2)
    assert [each["agent"] for each in service.json("/v1/goals")] == ["ada", "cy"]
    assert retained(guarded, "tomd/goals/forged", "-u", "robot", "-P", "robot-password") == ""
    assert retained(guarded, "#", "-u", "gateway", "-P", "gateway-password") == ""
    with pytest.raises(aiomqtt.MqttError):
        await aiomqtt.Client("127.0.0.1", guarded.port).__aenter__()
    assert "forgotten" in tomd("forget", "ada", "--config", service.config).stdout


async def test_the_broker_keeps_a_long_queue_through_its_own_restart(daemon, guarded):
    service = daemon(guarded, mqtt={"username": "tomd"}).start(TOMD_MQTT_PASSWORD="tomd-password")
    service.stop()
    async with Sensor(guarded.account("gateway")) as sensor:
        for first in range(0, 1_500, 10):
            await asyncio.gather(*(sensor.visit(f"a-{n}", "0-0") for n in range(first, first + 10)))
    guarded.stop()
    guarded.start(guarded.settings)
    service.start(TOMD_MQTT_PASSWORD="tomd-password")
    eventually(lambda: service.metric("tomd_events_accepted_total") == 1_500)


def test_the_units_are_sound_and_hardened(tmp_path):
    analyze = program("systemd-analyze", "systemd")
    units = [tmp_path / name for name in ("tomd.service", "tomd-train.service", "tomd-train.timer")]
    for unit in units:
        unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/tomd/bin/tomd", TOMD))
    complaints = subprocess.run([analyze, "verify", *units], capture_output=True, text=True, check=True).stderr
    assert [unit.name for unit in units if unit.name in complaints] == []
    for unit in units[:2]:
        subprocess.run([analyze, "security", "--offline=true", "--threshold=20", unit], capture_output=True, check=True)


def test_the_settings_load_with_what_the_unit_and_compose_give_them(tmp_path, monkeypatch):
    (tmp_path / "tomd.toml").write_text((DEPLOY / "service.toml").read_text())
    (tmp_path / "mqtt-password").write_text("secret\n")
    assert load_settings(tmp_path / "tomd.toml").broker().password == "secret"
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    for name in services["tomd"]["environment"]:
        monkeypatch.setenv(name, "secret")
    assert load_settings(DEPLOY / "container.toml").broker().host in services
    assert all(port.startswith("127.0.0.1:") for service in services.values() for port in service["ports"])


async def test_the_clusters_nats_servers_want_a_password_and_keep_nothing_in_the_clear(
    daemon, broker, tmp_path, monkeypatch
):
    secret, services = "1e5f", yaml.safe_load((DEPLOY / "compose.cluster.yaml").read_text())["services"]
    for name in services["tomd"]["environment"].keys() - {"TOMD_HTTP_PASSWORD"}:
        monkeypatch.setenv(name, secret)
    servers = [Nats(tmp_path / name) for name in services if name.startswith("nats")]
    with ExitStack() as stack:
        for server in servers:
            settings = (DEPLOY / "nats/nats.conf").read_text().replace("/data", f'"{server.folder}"')
            settings = settings.replace("0.0.0.0:4222", server.url[7:]).replace("0.0.0.0:6222", server.route[7:])
            (file := tmp_path / f"{server.name}.conf").write_text(settings)
            for name, value in services[server.name]["environment"].items():
                for each in servers:
                    value = value.replace(f"{each.name}:6222", each.route[7:])
                monkeypatch.setenv(name, re.sub(r"\$\{.*?\}", secret, value))
            server.process = subprocess.Popen(
                [program("nats-server", "nats-server"), "-c", file], stderr=subprocess.DEVNULL
            )
            stack.enter_context(server)
        service = daemon(broker, cluster={"nats": [server.url for server in servers], "username": "tomd"})
        assert (await send(service.start(seconds=60), [{"node": "0-0"}], agent="lovelace")).seq == 1
        assert service.stop() == 0
        assert "Authorization" in failure("check", "--config", daemon(broker, cluster={"nats": servers[0].url}).config)
    files = [path for server in servers for path in server.folder.rglob("*.blk")]
    assert len(files) >= 9
    assert not any(b"lovelace" in path.read_bytes() for path in files)
    monkeypatch.setenv("TOMD_HTTP_PASSWORD", secret)
    assert [urlsplit(url).hostname for url in load_settings(DEPLOY / "cluster.toml").cluster.servers()] == [
        server.name for server in servers
    ]
