"""The client as a package of its own, and what Windows gets."""

import asyncio
import shutil
import subprocess
import sys
import tomllib
from asyncio.proactor_events import BaseProactorEventLoop
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import Mock
from zipfile import ZipFile

import pytest

from tests.support import ROOT
from tomd.clients import Robot, blocking
from tomd.clients.errors import TomdError
from tomd.daemon.cli import main

IMPORTS = """
import sys
from importlib import import_module
sys.path.insert(0, sys.argv[1])
for name in sys.argv[2:]:
    print(import_module(name).__file__)
"""
DEPENDENCIES = ("aiomqtt", "anyio", "idna", "msgpack", "msgspec", "paho", "typing_extensions")


def test_the_wheel_holds_only_the_client_and_imports_only_its_dependencies(tmp_path):
    source = shutil.copytree(ROOT / "clients", tmp_path / "clients")
    build = "import setuptools.build_meta as backend; backend.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    modules = [path.stem for path in (ROOT / "clients").glob("*.py")]
    files = {name for name in ZipFile(wheel).namelist() if ".dist-info/" not in name}
    shipped = [path for pattern in ("*.py", "*.msg", "py.typed") for path in (ROOT / "clients").rglob(pattern)]
    assert files == {f"tomd/{path.relative_to(ROOT)}" for path in shipped}
    assert len(list(source.rglob("*.py"))) == len(list((ROOT / "clients").rglob("*.py"))), "the build left copies"

    ZipFile(wheel).extractall(packages := tmp_path / "packages")
    for name in DEPENDENCIES:
        spec = find_spec(name)
        path = Path((spec.submodule_search_locations or [spec.origin])[0])
        (packages / path.name).symlink_to(path)
    names = [f"tomd.clients.{name}" for name in modules]
    found = subprocess.check_output([sys.executable, "-ISc", IMPORTS, packages, *names], text=True)
    assert found.count(str(packages)) == len(modules)
    bridge = subprocess.run([sys.executable, "-Sm", "tomd.clients.ros2"], cwd=packages, capture_output=True, text=True)
    assert bridge.stderr.endswith("pip install './clients[ros]'\n")


def test_the_client_has_the_daemons_version_and_requirements():
    client, daemon = (
        tomllib.loads((ROOT / each / "pyproject.toml").read_text())["project"] for each in ("clients", "")
    )
    assert (client["version"], client["requires-python"]) == (daemon["version"], daemon["requires-python"])
    assert set(client["dependencies"]) < set(daemon["dependencies"])
    assert client["optional-dependencies"]["ros"] == daemon["optional-dependencies"]["ros"]


def test_an_async_client_on_windows_default_loop_says_what_to_do(mosquitto, monkeypatch):
    monkeypatch.setattr(asyncio, "get_running_loop", lambda: Mock(BaseProactorEventLoop))
    with pytest.raises(TomdError, match="SelectorEventLoop"):
        Robot(mosquitto.url).__aenter__().send(None)


def test_a_blocking_client_does_not_use_the_default_loop(mosquitto, monkeypatch):
    monkeypatch.setattr(asyncio.events, "new_event_loop", Mock(side_effect=NotImplementedError))
    with blocking.Robot(mosquitto.url) as robot:
        assert robot.current() == {}


def test_on_windows_the_command_stops_with_one_line(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["tomd", "pseudonym", "ada"])
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(SystemExit, match=r"^tomd: this command needs Linux, macOS or WSL.*$"):
        main()
