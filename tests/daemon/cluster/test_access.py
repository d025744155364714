"""Settings, passwords, TLS and the server's version."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
import trustme

from tests.clusters import Nats
from tests.support import failure, free_port, send, tomd


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("[cluster]", "needs mqtt.url"),
        ('mqtt.url = "mqtt://broker"\ncluster.nats = "localhost:4222"', "cluster.nats is nats://HOST"),
        ('mqtt.url = "mqtt://broker"\ncluster.username = "tomd"', "goes with cluster.password_file"),
        ('mqtt.url = "mqtt://broker"\ncluster.ca_file = "ca.pem"', "only with a tls:// url"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, settings, cause):
    (tmp_path / "tomd.toml").write_text(settings)
    assert cause in failure("check", "--config", tmp_path / "tomd.toml")


def test_a_command_gives_up_on_a_nats_that_is_not_there_and_keeps_its_password_to_itself(daemon, broker):
    service = daemon(broker, cluster={"nats": f"nats://tomd:sesame@127.0.0.1:{free_port()}"})
    line = failure("forget", "ada", "--config", service.config)
    assert "cannot use NATS" in line
    assert "sesame" not in line


@asynccontextmanager
async def old_server(port):
    """Greets each client as NATS 2.9.10 does. Gives the list of all that each one sent before it hung up."""

    async def greet(reader, writer):
        info = {"server_id": "old", "version": "2.9.10", "proto": 1, "headers": True, "max_payload": 2**20}
        writer.write(f"INFO {json.dumps(info)}\r\n".encode())
        received.append(await reader.read())
        writer.close()

    received = []
    async with await asyncio.start_server(greet, "127.0.0.1", port):
        yield received


REFUSAL = "NATS 2.9.10 can lose records in a crash; upgrade every server to 2.10 or later"


async def test_an_old_server_is_refused_before_anything_is_sent_to_it(daemon, broker):
    async with old_server(port := free_port()) as received:
        config = daemon(broker, cluster={"nats": f"nats://127.0.0.1:{port}"}).config
        assert (await asyncio.to_thread(failure, "forget", "ada", "--config", config)).endswith(REFUSAL)
        result = await asyncio.to_thread(tomd, "--config", config, check=False, timeout=30)
    assert (result.returncode, result.stderr.splitlines()[-1].endswith(REFUSAL)) == (1, True)
    assert set(received) == {b""}


async def test_a_daemon_that_reconnects_to_an_old_server_stops(cluster):
    (daemon,), (server,) = await cluster.add(), cluster.servers
    server.stop()
    async with old_server(server.port) as received:
        assert await asyncio.to_thread(daemon.process.wait, 20) == 1
    assert daemon.log.splitlines()[-1].endswith(REFUSAL)
    assert "Traceback" not in daemon.log
    assert all(line.startswith(b"UNSUB") for line in b"".join(received).splitlines())  # the client library's goodbye


async def test_tls_and_a_password(daemon, broker, tmp_path):
    (authority := trustme.CA()).cert_pem.write_to_path(ca := str(tmp_path / "ca"))
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own := str(tmp_path / "own"))
    for name in ("right", "wrong"):
        (tmp_path / name).write_text(f"{name} sesame\n")
    options = ["--tls", "--tlscert", own, "--tlskey", own, "--user", "tomd", "--pass", "right sesame"]
    with Nats(tmp_path / "nats").start(*options) as nats:
        sound = {"nats": f"tls://127.0.0.1:{nats.port}", "username": "tomd", "password_file": str(tmp_path / "right")}
        for cluster, cause in [
            (sound, "CERTIFICATE_VERIFY_FAILED"),
            (sound | {"ca_file": ca, "password_file": str(tmp_path / "wrong")}, "Authorization"),
        ]:
            result = tomd("--config", daemon(broker, cluster=cluster).config, check=False, timeout=30)
            assert (result.returncode, cause in result.stderr.splitlines()[-1]) == (1, True)
        service = daemon(broker, cluster=sound | {"ca_file": ca}).start()
        assert (await send(service, [{"node": "0-0"}])).seq == 1
        nats.stop()
        nats.start(*options[:-1], "another")
        assert (service.process.wait(20), "Authorization" in service.log.splitlines()[-1]) == (1, True)
        assert ("sesame" in service.log, service.state.exists()) == (False, False)
