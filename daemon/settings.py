"""The settings file. Every key has a default, and relative paths start at the file."""

import difflib
import hashlib
import ipaddress
import os
import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import fields

from tomd.clients.broker import Address
from tomd.inference.autotom.settings import DEFAULT_MODEL, LlmSettings
from tomd.inference.errors import TomdError
from tomd.inference.messages import Format
from tomd.inference.runner import Device
from tomd.inference.tracker import IngestRules, Positive
from tomd.inference.trips import TripRules

BUNDLED = Path(str(files("tomd.deploy")), "campus.toml")


class Mqtt(Struct):
    url: str | None = None
    listen: str = "127.0.0.1:1883"  # of the embedded broker, which runs when there is no url
    username: str | None = None
    password_file: str | None = None
    ca_file: str | None = None


class Http(Struct):
    listen: str = "127.0.0.1:8080"


class State(Struct):
    dir: str = ""
    keep_days: Positive = 365.0


class SiteSettings(Struct):
    path: str = ""  # empty when positions are turned off
    device: Device = "auto"


class Publish(Struct):
    top: Annotated[int, Meta(ge=1)] = 5
    format: Format = "json"
    waypoints: bool = False
    clear_after: Positive = 3_600.0


class Settings(Struct):
    mqtt: Mqtt = field(default_factory=Mqtt)
    http: Http = field(default_factory=Http)
    state: State = field(default_factory=State)
    site: SiteSettings = field(default_factory=SiteSettings)
    llm: LlmSettings = field(default_factory=LlmSettings)
    ingest: IngestRules = field(default_factory=IngestRules)
    trips: TripRules = field(default_factory=TripRules)
    publish: Publish = field(default_factory=Publish)

    def broker(self) -> Address:
        mqtt = self.mqtt
        password = Path(mqtt.password_file).read_text().rstrip("\r\n") if mqtt.password_file else None
        url = mqtt.url or f"mqtt://{mqtt.listen}"
        return Address.parse(url, mqtt.username, password or os.environ.get("TOMD_MQTT_PASSWORD"), mqtt.ca_file)


def load_settings(path: Path | None) -> Settings:
    path = (path or BUNDLED).resolve()
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        _check_keys(table, Settings)
        settings = msgspec.convert(table, Settings)
        loopback(settings.mqtt.listen, "mqtt.listen")
        loopback(settings.http.listen, "http.listen")
        _turn_on_engines(settings, table)
        _resolve_paths(settings, path)
        settings.broker()
        settings.llm.key()
    except ValueError as error:
        raise TomdError(f"{path}: {str(error).replace('`$.', '`')}") from error
    return settings


def loopback(listen: str, key: str) -> tuple[str, int]:
    """Neither listener asks for credentials, so neither may be reachable from another machine."""
    host, _, port = listen.rpartition(":")
    if not (port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(f"{key} must be HOST:PORT, such as 127.0.0.1:8080")
    host = "127.0.0.1" if host == "localhost" else host.strip("[]")
    try:
        if ipaddress.ip_address(host).is_loopback:
            return host, int(port)
    except ValueError:
        pass
    raise ValueError(f"{key} must be a loopback address, since it asks for no credentials")


def _check_keys(table: dict[str, Any], kind: type[Struct], prefix: str = "") -> None:
    known = {entry.name: entry.type for entry in fields(kind)}
    for key, value in table.items():
        if key not in known:
            everything = [f"{part.name}.{entry.name}" for part in fields(Settings) for entry in fields(part.type)]
            misplaced = [name for name in everything if name.endswith(f".{key}")]
            misspelt = [prefix + name for name in difflib.get_close_matches(key.lower(), known, 1)]
            hint = f"did you mean {(misspelt or misplaced)[0]}?" if misspelt or misplaced else f"use {', '.join(known)}"
            raise ValueError(f"unknown setting {prefix}{key}; {hint}")
        if isinstance(value, dict) and not prefix:
            _check_keys(value, known[key], f"{key}.")


def _turn_on_engines(settings: Settings, table: dict[str, Any]) -> None:
    if "site" in table or "llm" not in table:
        settings.site.path = settings.site.path or str(BUNDLED.parent / "campus")
    if "llm" in table:
        settings.llm.model = settings.llm.model or DEFAULT_MODEL


def _resolve_paths(settings: Settings, path: Path) -> None:
    def beside(name: str) -> str:
        return str(path.parent / Path(name).expanduser())

    state_home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    own_folder = state_home / "tomd" / f"{path.stem}-{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    settings.state.dir = beside(settings.state.dir or str(own_folder))
    settings.site.path = settings.site.path and beside(settings.site.path)
    settings.llm.key_file = settings.llm.key_file and beside(settings.llm.key_file)
    if settings.llm.model and not settings.llm.url and Path(beside(settings.llm.model)).is_dir():
        settings.llm.model = beside(settings.llm.model)
    settings.mqtt.password_file = settings.mqtt.password_file and beside(settings.mqtt.password_file)
    settings.mqtt.ca_file = settings.mqtt.ca_file and beside(settings.mqtt.ca_file)
