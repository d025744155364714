import asyncio
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, Daemon
from tomd.clients import Robot
from tomd.inference.hivae.site_model import SiteModel

CAMPUS = ROOT / "deploy/campus"
EXTRAS = ["matplotlib", "nats", "networkx", "onnx", "osmium", "osmnx", "shapely", "torch"]


def test_the_campus_is_small_credited_and_trained_on_nobody():
    model = SiteModel(CAMPUS)
    assert sum(path.stat().st_size for path in CAMPUS.iterdir()) < 5e6
    assert 30 <= len(model.site.places) <= 60
    assert "ODbL" in model.site.about.credit
    assert model.network.about["real_trips"] == "0"


@pytest.fixture
def installed(tmp_path):
    """The `tomd` of a wheel that is installed outside the checkout, where the extras cannot be imported."""
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path / "packages", source], check=True)
    shutil.rmtree(source)
    (tmp_path / "tomd").write_text(
        f"#!{sys.executable}\n"
        "import sys\n"
        f"sys.modules.update(dict.fromkeys({EXTRAS}))\n"
        "sys.meta_path[:] = [finder for finder in sys.meta_path if 'editable' not in repr(finder).lower()]\n"
        f"sys.path[:] = ['{tmp_path}/packages', *(path for path in sys.path if 'editable' not in path)]\n"
        "from tomd.daemon.cli import main\n"
        "main()\n"
    )
    (tmp_path / "tomd").chmod(0o700)
    return tmp_path / "tomd"


async def test_an_installed_wheel_serves_the_demo_without_torch_and_keeps_no_state(installed, tmp_path):
    demo, walkers = Daemon(tmp_path / "demo", None, command=installed).start("--demo"), set()
    try:
        async with asyncio.timeout(40), Robot(demo.url) as robot:
            async for posterior in robot:
                walkers.add(posterior.agent)
                if len(walkers) == 8:
                    break
        modules = (ROOT / "daemon/web").rglob("*.js")
        assert all(demo.get(f"/{path.relative_to(ROOT / 'daemon/web')}") for path in modules)
    finally:
        assert demo.stop() == 0
    assert "University of Helsinki" in demo.log
    assert "refused" not in demo.log
    assert "message old" not in demo.log
    assert demo.log.splitlines()[-1].startswith('{"event": "stopped"')
    assert not (tmp_path / "demo/state").exists()
    train = subprocess.run([installed, "train", CAMPUS], capture_output=True, text=True)
    assert "[train]" in train.stderr
