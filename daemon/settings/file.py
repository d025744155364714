"""Reads the settings file. An unknown key is an error, and relative paths start at the file."""

import difflib
import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import fields

from tomd.clients.errors import TomdError
from tomd.daemon.settings.sections import Settings
from tomd.daemon.sources.source import Source, with_preset

BUNDLED = Path(str(files("tomd.deploy")), "campus.toml")
_SECTIONS: dict[str, Any] = {entry.name: entry.type for entry in fields(Settings)} | {"source": Source}


def load_settings(path: Path | None) -> Settings:
    path = (path or BUNDLED).resolve()
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        _check_keys(table, _SECTIONS)
        if isinstance(table.get("source"), dict):
            raise ValueError("write [[source]], in double brackets")
        sources = [with_preset(source) for source in msgspec.convert(table.get("source", []), list[dict[str, Any]])]
        settings = msgspec.convert(table | {"source": sources}, Settings)
        _turn_on_sections(settings, table)
        _resolve_paths(settings, path)
        settings.check()
    except ValueError as error:
        raise TomdError(f"{path}: {str(error).replace('`$.', '`')}") from error
    return settings


def _check_keys(table: dict[str, Any], known: dict[str, Any], prefix: str = "") -> None:
    for key, value in table.items():
        if key not in known:
            misplaced = [f"{name}.{key}" for name, kind in _SECTIONS.items() if key in kind.__struct_fields__]
            misspelt = [prefix + name for name in difflib.get_close_matches(key.lower(), known, 1)]
            hint = f"did you mean {(misspelt or misplaced)[0]}?" if misspelt or misplaced else f"use {', '.join(known)}"
            raise ValueError(f"unknown setting {prefix}{key}; {hint}")
        for section in value if isinstance(value, list) else [value]:
            if isinstance(section, dict) and not prefix:
                _check_keys(section, dict.fromkeys(known[key].__struct_fields__), f"{key}.")


def _turn_on_sections(settings: Settings, table: dict[str, Any]) -> None:
    if "site" in table or "llm" not in table:
        settings.site.path = settings.site.path or str(BUNDLED.parent / "campus")
    if "llm" in table:
        settings.llm = settings.llm.with_models()
    if "cluster" in table:
        settings.cluster.nats = settings.cluster.servers() or "nats://127.0.0.1:4222"


def _resolve_paths(settings: Settings, path: Path) -> None:
    def beside(name: str) -> str:
        return str(path.parent / Path(name).expanduser())

    settings.state.dir = settings.state.dir and beside(settings.state.dir)
    settings.site.path = settings.site.path and beside(settings.site.path)
    for key in ("embeddings",) if settings.llm.url else ("embeddings", "model", "question_model"):
        if (name := getattr(settings.llm, key)) and Path(beside(name)).is_dir():
            setattr(settings.llm, key, beside(name))
    settings.llm.examples = settings.llm.examples and beside(settings.llm.examples)
    for section in (settings.mqtt, settings.http, settings.llm, settings.privacy, settings.cluster):
        for key in section.__struct_fields__:
            if key.endswith("_file") and (name := getattr(section, key)):
                setattr(section, key, beside(name))
