"""Whatever stops the daemon from starting is one clear line."""

import shutil
import socket
import sqlite3

import numpy as np
import pytest

from tests.support import Mosquitto, failure, tomd
from tomd.clients.errors import TomdError
from tomd.daemon.settings.file import load_settings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[publish]\ntpo = 3", "unknown setting publish.tpo; did you mean publish.top?"),
        ("[site]\nmax_age = 3", "did you mean ingest.max_age?"),
        ("[mqqt]", "did you mean mqtt?"),
        ("[publish]\ntop = 0", "publish.top"),
        ("[ingest]\nmax_age = nan", "ingest.max_age"),
        ("[site]\ndevice = 'tpu'", "site.device"),
        ("[mqtt]\nurl = 'http://example'", "mqtt://HOST"),
        ("[http]\nlisten = '8080'", "http.listen must be a loopback|HOST:PORT"),
        ("[mqtt]\nlisten = '0.0.0.0:1883'", "mqtt.listen must be a loopback"),
        ("[http]\nlisten = '0.0.0.0:8080'", "http.listen must be a loopback .* http.password_file"),
        ("[mqtt]\nlisten = '0.0.0.0:1883'\nusername = 'a'", "needs mqtt.password_file"),
        ("[mqtt]\nurl = 'mqtt://here'\nca_file = 'ca.pem'", "only with an mqtts:// url"),
        ("[[source]]\npreset = 'owntrack'", "unknown preset 'owntrack'; use owntracks"),
        ("[source]\npreset = 'gpsd'", "double brackets"),
        ("[[source]]\npreset = 'gpsd'\ntopik = 'a'", "did you mean source.topic?"),
        ("[[source]]\ntopic = 'a'", "missing required field `agent`"),
        ("[[source]]\npreset = 'gpsd'\ntopic = 'a/#/b'", "not an MQTT topic filter"),
        ('[[source]]\npreset = "gpsd"\ntopic = ["a", "b\\t"]', "no control code"),
        ("[[source]]\npreset = 'gpsd'\ntopic = '$share/a/gpsd/#'", "shared subscription"),
        ("[[source]]\npreset = 'gpsd'\ntopic = '#'", "takes in tomd's own topics"),
        ("[[source]]\npreset = 'gpsd'\n[[source]]\npreset = 'traccar'\ntopic = 'gpsd/a'", "can match both"),
        ("top = ", "Invalid value"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, message):
    (tmp_path / "tomd.toml").write_text(text)
    with pytest.raises(TomdError, match=message):
        load_settings(tmp_path / "tomd.toml")


def test_paths_start_at_the_file(tmp_path):
    (tmp_path / "tomd.toml").write_text("site.path = 'here'\nstate.dir = 'there'")
    settings = load_settings(tmp_path / "tomd.toml")
    assert (settings.site.path, settings.state.dir) == (str(tmp_path / "here"), str(tmp_path / "there"))


def test_check_describes_a_sound_setup(daemon):
    assert "81 nodes, 6 places, Europe/Berlin" in tomd("check", "--config", daemon().config).stdout


def test_a_missing_settings_file(tmp_path):
    assert failure("--config", tmp_path / "none.toml").endswith("none.toml: no such file or directory")


def move_the_town(site):
    with np.load(site / "map.npz") as arrays:
        moved = {**arrays, "latlon": arrays["latlon"] + 0.01}
    np.savez(site / "map.npz", **moved)


def mix_two_trainings(site):
    with np.load(site / "crowd.npz") as arrays:
        other = {**arrays, "fingerprint": "another"}
    np.savez(site / "crowd.npz", **other)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda site: (site / "site.json").unlink(), "is not a site"),
        (lambda site: (site / "site.json").write_text('{"format": 99}'), "upgrade tomd"),
        (lambda site: (site / "map.npz").write_text("text"), "map.npz is damaged"),
        (lambda site: (site / "model.onnx").unlink(), "run `tomd train"),
        (lambda site: (site / "model.onnx").write_text("text"), "model.onnx is damaged"),
        (move_the_town, "trained for another map"),
        (mix_two_trainings, "from different trainings"),
    ],
)
def test_a_spoilt_site(daemon, trained, tmp_path, spoil, message):
    spoil(site := shutil.copytree(trained, tmp_path / "site"))
    assert message in failure("check", "--config", daemon(site=site).config)


@pytest.mark.parametrize("port", ["port", "http_port"])
def test_a_port_in_use(daemon, port):
    service = daemon()
    with socket.create_server(("127.0.0.1", getattr(service, port))):
        assert f"{getattr(service, port)}: address already in use" in failure("--config", service.config)


def test_a_second_daemon_on_the_same_state_which_is_its_owners_alone(daemon):
    first = daemon().start()
    state = first.config.with_name("state")
    assert "another tomd is using" in failure("--config", daemon(state={"dir": str(state)}).config)
    assert [path.name for path in (state, *state.iterdir()) if path.stat().st_mode & 0o077] == []


def test_a_damaged_or_newer_store_is_left_as_it_is(daemon):
    service = daemon()
    store = service.config.with_name("state") / "state.db"
    store.parent.mkdir()
    sqlite3.connect(store).execute("PRAGMA user_version = 99").connection.close()
    for content, message in [
        (store.read_bytes(), "upgrade tomd"),
        (b"something else" * 99, "cannot be used"),
        (b"", "it is empty"),
    ]:
        store.write_bytes(content)
        assert message in failure("--config", service.config)
        assert store.read_bytes() == content


def test_a_broker_that_refuses_us(daemon, tmp_path):
    with Mosquitto(tmp_path).start("allow_anonymous false") as broker:
        result = tomd("--config", daemon(broker, mqtt={"username": "tomd"}).config, check=False)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"tomd: cannot connect to {broker.url}")
