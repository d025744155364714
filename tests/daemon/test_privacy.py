import asyncio
import json
import shutil
import subprocess
import time

import onnx
import pytest
import trustme

from tests.scripted import Scripted
from tests.support import (
    Mosquitto,
    eventually,
    failure,
    fixes,
    latlon,
    program,
    publish,
    retained,
    send,
    tomd,
    until,
    until_now,
    walk,
)
from tomd.clients import Address, Robot, Sensor
from tomd.clients.errors import TomdError
from tomd.daemon.storage.sqlite_store import SqliteStore
from tomd.inference.files.tracks import Trip, write_trips

NAME, PHONES = "ada/lovelace", '[[source]]\npreset = "owntracks"'


def traces(service, *needles):
    files = [*service.state.iterdir(), service.config.with_name("log")]
    return [(path.name, each) for path in files for each in needles if each.encode() in path.read_bytes()]


@pytest.mark.parametrize("running", [True, False])
async def test_forget_erases_everywhere_and_old_events_do_not_bring_the_agent_back(
    daemon, mosquitto, tmp_path, running
):
    service, steps = daemon(mosquitto, more=PHONES).start(), until_now(walk("0-0 0-8"))
    events = [*fixes(steps, trip="secret-trip"), {"id": "secret-id", "node": "0-8", "end": True}]
    await send(service, events, agent=NAME)
    await send(service, events[:-1], agent="bo")
    last = {"_type": "location", "tst": time.time(), **dict(zip(("lat", "lon"), latlon(0, 0)))}
    for topic, body in [(f"owntracks/{NAME}", last), (f"tomd/events/{NAME}", {"node": "0-0"}), ("owntracks/b/c", last)]:
        publish(mosquitto, topic, body, "-r")
    if not running:
        service.stop()
        publish(mosquitto, f"tomd/events/{NAME}", {"node": "0-1"})  # it waits at the broker
    assert traces(service, NAME)

    assert tomd("forget", NAME, "--config", service.config).stdout.count("\n") == 2 - running
    assert traces(service, "lovelace", "secret-id") == []
    assert retained(mosquitto, f"+/{NAME}", "-t", f"tomd/+/{NAME}") == ""
    assert retained(mosquitto, "owntracks/b/c")
    if not running:
        service.start()
    write_trips(tmp_path / "past.csv", [Trip(NAME, "1", walk("0-0 0-8"))])
    tomd("history", tmp_path / "past.csv", "--config", service.config)
    again = service.post([{"agent": "bo", "end": True}, *(event | {"agent": NAME} for event in events)])
    assert [each["reason"] for each in again["refused"]] == ["forgotten"] * len(events)
    eventually(lambda: {each["agent"] for each in service.json("/v1/goals")} == {"bo", "b/c"})
    assert (await send(service, [{"node": "0-0"}], agent=NAME)).seq == 1
    service.stop()
    with SqliteStore.open(service.state) as store:
        assert (store.load(NAME).memory.goals, store.load("bo").seq) == ([], len(steps) + 1)


def test_forget_says_when_the_site_needs_retraining_or_the_broker_is_out_of_reach(daemon, mosquitto, trained, tmp_path):
    model = onnx.load((site := shutil.copytree(trained, tmp_path / "site")) / "model.onnx")
    next(entry for entry in model.metadata_props if entry.key == "real_trips").value = "50"
    onnx.save(model, site / "model.onnx")
    told = tomd("forget", "ada", "--config", daemon(site=site).config).stdout
    assert "retrain it" in told
    assert "held nothing under that name" in told

    service = daemon(mosquitto).start()
    service.stop()
    mosquitto.stop()
    assert "retained messages remain" in failure("forget", "ada", "--config", service.config)
    publish(mosquitto.start(), "tomd/goals/ada", "{}", "-r")
    assert retained(service.start(), "tomd/goals/#") == ""


async def test_forget_empties_the_llms_cache_and_stops_its_work(daemon):
    async with Scripted("openai").serving() as server:
        service = await asyncio.to_thread(daemon(site=None, llm={"url": server.url}).start)
        for agent in ("ada", "bo"):
            async with Robot(service.url) as robot, Sensor(service.url) as sensor:
                await sensor.act(agent, "pours secret tea", goals=["brew tea"])
                await until(robot, lambda posterior: not posterior.pending)
            await asyncio.to_thread(tomd, "forget", agent, "--config", service.config)
            assert traces(service, "secret", "brew") == []
    assert sum("secret" in json.dumps(body) for body in server.requests) == 2


async def test_only_the_allowed_are_followed_and_only_under_their_pseudonyms(daemon, tmp_path):
    (tmp_path / "key").write_text("0123456789abcdef\n")
    service = daemon(privacy={"allow": ["ada/*"], "pseudonym_key_file": str(tmp_path / "key")}).start()
    answer = service.post([{"agent": name, "node": "0-0"} for name in ("stranger", NAME)])
    assert [each["reason"] for each in answer["refused"]] == ["not_allowed"]
    write_trips(tmp_path / "past.csv", [Trip(name, "1", walk("0-0 0-8")) for name in (NAME, "stranger")])
    assert "1 trips of 1 agents" in tomd("history", tmp_path / "past.csv", "--config", service.config).stdout
    pseudonym = tomd("pseudonym", NAME, "--config", service.config).stdout.strip()
    assert retained(service, "tomd/goals/#", "-F", "%t") == f"tomd/goals/{pseudonym}"
    assert traces(service, "lovelace", "stranger") == []
    assert traces(service, pseudonym)
    tomd("forget", NAME, "--config", service.config)
    assert (traces(service, pseudonym), service.json("/v1/goals")) == ([], [])


async def test_the_embedded_broker_asks_for_its_password(daemon):
    service = daemon(mqtt={"username": "tomd"}).start(TOMD_MQTT_PASSWORD="open sesame")
    for credentials in ((), ("tomd", "wrong"), ("other", "open sesame")):
        with pytest.raises(TomdError, match="cannot connect"):
            await Sensor(Address.parse(service.url, *credentials)).__aenter__()
    service.url = Address.parse(service.url, "tomd", "open sesame")
    assert (await send(service, [{"node": "0-0"}])).seq == 1


@pytest.fixture
def secured(tmp_path):
    """A mosquitto that wants TLS, a client certificate and a password, and the settings that satisfy it."""
    authority, files = (
        trustme.CA(),
        {name: str(tmp_path / name) for name in ("ca", "broker", "cert", "key", "password")},
    )
    authority.cert_pem.write_to_path(files["ca"])
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(files["broker"])
    (client := authority.issue_cert("tomd.example")).private_key_pem.write_to_path(files["key"])
    client.cert_chain_pems[0].write_to_path(files["cert"])
    (tmp_path / "password").write_text("open sesame\n")
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", tmp_path / "users", "tomd", "open sesame"], check=True)
    tls = [f"cafile {files['ca']}", f"certfile {files['broker']}", f"keyfile {files['broker']}"]
    with Mosquitto(tmp_path).start(*tls, "require_certificate true", f"password_file {tmp_path / 'users'}") as broker:
        settings = {f"{name}_file": path for name, path in files.items() if name != "broker"}
        yield settings | {"url": f"mqtts://127.0.0.1:{broker.port}", "username": "tomd"}


@pytest.mark.parametrize("in_a_file", [True, False])
async def test_tls_with_a_client_certificate_and_a_password(daemon, secured, in_a_file):
    mqtt = {key: value for key, value in secured.items() if in_a_file or key != "password_file"}
    service = daemon(mqtt=mqtt).start(**{} if in_a_file else {"TOMD_MQTT_PASSWORD": "open sesame"})
    files = [secured[f"{name}_file"] for name in ("ca", "cert", "key")]
    service.url = Address.parse(secured["url"], "tomd", "open sesame", *files)
    assert (await send(service, [{"node": "0-0"}])).seq == 1
    assert service.stop() == 0
    assert "sesame" not in service.log


def test_a_broker_that_cannot_be_verified_or_lacks_our_certificate_is_not_used(daemon, secured):
    without_ca = {key: value for key, value in secured.items() if key != "ca_file"}
    for mqtt in (without_ca, secured | {"url": secured["url"].replace("127.0.0.1", "localhost")}):
        result = tomd("--config", daemon(mqtt=mqtt).config, check=False)
        assert (result.returncode, "CERTIFICATE_VERIFY_FAILED" in result.stderr) == (1, True)
    service = daemon(mqtt={key: secured[key] for key in ("url", "ca_file", "username", "password_file")})
    service.start(ready=False)
    eventually(lambda: "client certificate?" in service.log)
    assert service.get("/readyz") is None
