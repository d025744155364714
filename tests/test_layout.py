"""Imports run one way, as docs/architecture.md draws them, and everything public says what it is."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter

from tests.support import ROOT

WIRE = tuple(f"clients.{name}" for name in ("errors", "messages", "questions"))
SITE = (*WIRE, "inference.arrays", "inference.kernels", "inference.site")
TRACKING = (*SITE, "inference.tracking")
MAY_IMPORT = {  # by the first prefix that fits
    **dict.fromkeys(WIRE, WIRE),
    "clients": ("clients",),
    "inference.site": SITE,
    "inference.tracking": TRACKING,
    "inference.files.rosbag": ("clients.ros2.definitions", "clients.ros2.people", "clients.ros2.transforms"),
    "inference.files": (*TRACKING, "inference.files"),
    "inference.llm": (*WIRE, "inference.arrays", "inference.kernels", "inference.llm"),
    "inference.autotom.goal_filter": (*TRACKING, "inference.llm", "inference.autotom", "inference.files.examples"),
    "inference.autotom": (*TRACKING, "inference.llm", "inference.autotom"),
    "inference.hivae.destinations": (*TRACKING, "inference.hivae", "inference.autotom.particle_filter"),  # fusion
    "inference.hivae": (*TRACKING, "inference.hivae"),
    "inference": (*WIRE, "inference"),
    "export": (*WIRE, "export", "inference"),
    "daemon.cli": ("clients", "daemon", "export", "inference"),
    "daemon": (*WIRE, "clients.address", "clients.schemas", "daemon", "inference"),
}
ONLY_FROM = {
    "daemon.cli": ("daemon.cli",),
    "daemon.cluster": ("daemon.cluster", "daemon.cli"),
    "daemon.standalone": ("daemon.cli",),
    "daemon.mqtt.embedded": ("daemon.mqtt.embedded", "daemon.standalone"),
}
FOLDERS = ("clients", "daemon", "export", "inference")
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text())
    for folder in FOLDERS
    for path in (ROOT / folder).rglob("*.py")
    if "build" not in path.relative_to(ROOT).parent.parts
}


def imports():
    def named(node):
        module = node.module.removeprefix("tomd.")
        return {f"{module}.{each.name}" if f"{module}.{each.name}" in TREES else module for each in node.names}

    def of(tree):
        run = [
            each for each in tree.body if not (isinstance(each, ast.If) and ast.unparse(each.test) == "TYPE_CHECKING")
        ]
        nodes = [node for each in run for node in ast.walk(each) if isinstance(node, ast.ImportFrom)]
        return {name for node in nodes if node.module.startswith("tomd.") for name in named(node)}

    return {module: of(tree) for module, tree in TREES.items()}


def test_each_package_imports_only_what_it_may():
    wrong = []
    for module, imported in imports().items():
        allowed = next(allowed for prefix, allowed in MAY_IMPORT.items() if module.startswith(prefix))
        wrong += [(module, name) for name in imported if not name.startswith(allowed)]
        for prefix, importers in ONLY_FROM.items():
            wrong += [
                (module, name) for name in imported if name.startswith(prefix) and not module.startswith(importers)
            ]
    assert wrong == []


def test_no_import_leads_back_to_itself():
    assert len(list(TopologicalSorter(imports()).static_order())) > 100


def test_tracking_movement_loads_no_server_database_or_training_library():
    code = "import sys; from tomd.inference import GoalTracker; GoalTracker(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"aiohttp", "gmqtt", "pandas", "sqlite3", "torch", "tomd.daemon", "tomd.export"}.isdisjoint(loaded)


def test_every_module_and_public_class_has_a_docstring():
    classes = [node for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef)]
    assert [name for name, tree in TREES.items() if not ast.get_docstring(tree)] == []
    assert [node.name for node in classes if not (node.name.startswith("_") or ast.get_docstring(node))] == []
