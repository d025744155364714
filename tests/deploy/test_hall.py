import asyncio
import tomllib

from tests.support import ROOT
from tomd.clients import Robot
from tomd.inference.hivae.site_model import SiteModel

HALL = ROOT / "deploy/hall"


def test_the_hall_is_small_and_trained_on_nobody():
    assert sum(path.stat().st_size for path in HALL.iterdir()) < 3e6
    assert SiteModel(HALL).real_trips == 0


async def test_the_hall_demo_gives_goals_and_paths_in_metres(daemon):
    settings = tomllib.loads(HALL.with_suffix(".toml").read_text())
    demo = daemon(site=HALL, trips=settings["trips"], publish=settings["publish"]).start("--demo")
    async with asyncio.timeout(30), Robot(demo.url) as robot:
        posterior = await anext(each async for each in robot if each.seq > 5)
    assert len(posterior.waypoints) == len(posterior.goals[0].path) == len(settings["publish"]["waypoints"])
    assert -1 < posterior.position.x < 25
    assert demo.stop() == 0
    assert "refused" not in demo.log
