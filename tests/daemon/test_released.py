"""A site and a state folder that a released tomd wrote still open whole.

`tests/released` has them as commit 0d08b34 left them, with the posteriors that it last published. Never write them
again with newer code. The site is the tests' town, after a short training. In the run that wrote the state:

- `ada/phone`, `bo` and `gone` were each taught six trips, and `gone` was forgotten after three fixes.
- `ada/phone` sent 8 fixes of an open trip, and `cy` an action that the LLM weighed. Those are in snapshots.
- `ada/phone` sent 4 more, `new` sent 5, and the daemon was killed. Those are only in the log.
- Six trips of `di` are waiting in the history inbox.
"""

import json
import shutil

import pytest

from tests.support import DAY, MONDAY, REPLAY, ROOT, Daemon, eventually, fixes, tomd, walk

RELEASED = ROOT / "tests/released"
SETTINGS = REPLAY | {"state": {"keep_days": 1e5}, "trips": {"expire_after": 1e10}}


@pytest.fixture
def upgraded(tmp_path):
    shutil.copytree(RELEASED / "state-2", tmp_path / "state")
    return lambda **more: Daemon(tmp_path, RELEASED / "site-1", **SETTINGS | more)


async def test_every_agent_habit_episode_and_erasure_is_there_and_the_model_gives_the_same_posteriors(upgraded):
    before = json.loads((RELEASED / "state-2/posteriors.json").read_text())
    with upgraded().start() as daemon:
        after = eventually(lambda: len(goals := daemon.json("/v1/goals")) == len(before) and goals)
        again = daemon.post([fix | {"agent": "gone"} for fix in fixes(walk("0-0 0-4", MONDAY + 4 * DAY))[:3]])
        agents = await daemon.finish(["ada/phone", "bo", "cy", "di", "new", "gone"])
    for old, new in zip(before, sorted(after, key=lambda each: each["agent"])):
        assert new["seq"] == old["seq"]
        if old["engine"] == "hivae":
            assert new["goals"] == [goal | {"p": pytest.approx(goal["p"], abs=1e-4)} for goal in old["goals"]]
    assert [each["reason"] for each in again["refused"]] == ["forgotten"] * 3
    assert {name: (each.seq, len(each.memory.trips), len(each.journey.steps)) for name, each in agents.items()} == {
        "ada/phone": (12, 6, 12),
        "bo": (0, 6, 0),
        "cy": (1, 0, 0),
        "di": (0, 6, 0),
        "new": (5, 0, 5),
        "gone": (0, 0, 0),
    }
    assert [each.goal for each in agents["cy"].episode.particles] == ["brew tea", "wash up"]


async def test_a_key_that_comes_with_the_upgrade_reaches_the_snapshots_the_log_and_the_inbox(upgraded, tmp_path):
    (tmp_path / "key").write_text("0123456789abcdef")
    with upgraded(privacy={"pseudonym_key_file": "key"}).start() as daemon:
        names = [tomd("pseudonym", name, "--config", daemon.config).stdout.strip() for name in ("ada/phone", "di")]
        agents = await daemon.finish(names)
    assert [(each.seq, len(each.memory.trips)) for each in agents.values()] == [(12, 6), (0, 6)]
    assert not any(b"ada/phone" in path.read_bytes() for path in daemon.state.glob("state.db*"))
