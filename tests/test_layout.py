"""Imports run one way, as docs/architecture.md draws them."""

import ast
from graphlib import TopologicalSorter

from tests.support import ROOT

MESSAGES = tuple(f"inference.{name}" for name in ("address", "errors", "messages", "questions"))
MAY_IMPORT = {  # by the first prefix that fits
    **dict.fromkeys(MESSAGES, MESSAGES),
    "inference": ("inference",),
    "clients": ("clients", *MESSAGES),
    "export": ("export", "inference"),
    "daemon.commands": ("daemon", "inference", "clients", "export"),
    "daemon": ("daemon", "inference"),
}
ONLY_FROM = {
    "daemon.commands": ("daemon.commands", "daemon.cli"),
    "daemon.cluster": ("daemon.cluster", "daemon.commands"),
    "daemon.solo": ("daemon.solo", "daemon.commands", "daemon.cluster.founding"),
}


def imports():
    paths = [path for folder in ("clients", "daemon", "export", "inference") for path in (ROOT / folder).rglob("*.py")]
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path for path in paths}

    def named(node):
        module = node.module.removeprefix("tomd.")
        return {f"{module}.{each.name}" if f"{module}.{each.name}" in modules else module for each in node.names}

    def of(path):
        nodes = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        return {name for node in nodes if node.module.startswith("tomd.") for name in named(node)}

    return {module: of(path) for module, path in modules.items()}


def test_each_folder_imports_only_what_it_may():
    for module, imported in imports().items():
        allowed = next(allowed for prefix, allowed in MAY_IMPORT.items() if module.startswith(prefix))
        assert [name for name in imported if not name.startswith(allowed)] == [], module
        for prefix, importers in ONLY_FROM.items():
            assert module.startswith(importers) or not any(name.startswith(prefix) for name in imported), module


def test_no_import_leads_back_to_itself():
    assert len(list(TopologicalSorter(imports()).static_order())) > 100
