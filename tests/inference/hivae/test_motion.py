"""The motion model, as the bundled hall serves it."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.plaza import cross
from tests.support import ROOT
from tomd.clients.errors import TomdError
from tomd.inference import GoalTracker
from tomd.inference.hivae.motion.state import LAGS, Motion
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.tracking.trips import TripRules

HALL = ROOT / "deploy/hall"


@pytest.fixture(scope="module")
def hall():
    return SiteModel(HALL)


def follow(hall, events, **options):
    return GoalTracker(hall, top=6, trips=TripRules(anonymous=True), **options).update(events)


def as_array(posterior):
    return np.array([[goal.p for goal in sorted(posterior.goals, key=lambda goal: goal.id)] + [posterior.other]])


@pytest.mark.parametrize(
    ("start", "velocity", "goal"), [(14 + 3j, 1.2, "lifts"), (8 + 7j, -1.2, "entrance"), (8 + 4j, 0.8 - 0.8j, "street")]
)
def test_someone_who_walks_at_an_exit_is_going_there_and_is_where_the_path_says(hall, start, velocity, goal):
    (posterior,) = follow(hall, cross("7", start, velocity, 2.5), waypoints=[1, 2])
    assert (posterior.goals[0].id, posterior.goals[0].p > 0.5) == (goal, True)
    for waypoint, seconds in zip(posterior.waypoints, (1, 2), strict=True):
        assert waypoint.t == pytest.approx(posterior.t + seconds)
        assert abs(complex(waypoint.x, waypoint.y) - (start + velocity * (2.5 + seconds))) < 0.5 * seconds
        assert 0.05 < waypoint.radius < 1.5 * seconds


def test_each_goal_has_a_path_that_ends_at_it(hall):
    (posterior,) = follow(hall, cross("7", 2 + 7j, 1.2, 2), waypoints=[4, 600])
    for goal in posterior.goals:
        assert (goal.path[1].x, goal.path[1].y) == pytest.approx((goal.x, goal.y), abs=0.02)
    soon = {goal.id: goal.path[0].y for goal in posterior.goals}
    assert soon["stairs"] > soon["street"] + 1


def test_a_track_gets_the_same_answer_alone_in_a_crowd_and_one_report_at_a_time(hall):
    tracks = [cross(str(n), 3 + 2 * n + 9j, 0.5 - 0.1j * n, 1 + 1.5 * n) for n in range(7)]
    together = {each.agent: each for each in follow(hall, [event for track in tracks for event in track])}
    for track in tracks:
        tracker = GoalTracker(hall, top=6, trips=TripRules(anonymous=True))
        last = [tracker.update([event]) for event in track][-1][0]
        assert as_array(last) == pytest.approx(as_array(together[last.agent]), abs=2e-4)


@pytest.mark.parametrize("rate", [2, 30])
def test_the_frame_rate_hardly_matters(hall, rate):
    usual, other = (follow(hall, cross("7", 8 + 3j, 1.1, 5, rate=each))[0] for each in (5, rate))
    assert as_array(other) == pytest.approx(as_array(usual), abs=0.01)


def test_a_single_report_and_a_long_wait_both_get_a_sound_posterior(hall):
    for seconds in (0, 600):
        (posterior,) = follow(hall, cross("7", 9 + 3j, 0, seconds, rate=5), waypoints=[1])
        assert as_array(posterior).sum() == pytest.approx(1, abs=1e-3)
        assert abs(complex(posterior.waypoints[0].x, posterior.waypoints[0].y) - (9 + 3j)) < 1.5


@given(st.integers(0, 2**32), st.integers(2, 40))
def test_a_moment_never_looks_at_later_rows(seed, rows):
    rng = np.random.default_rng(seed)
    t, xy, row = rng.exponential(0.5, rows).cumsum(), rng.normal(size=(rows, 2)).cumsum(0), rng.integers(rows, size=1)
    whole, cut = Motion.of(t, xy, row), Motion.of(t[: row[0] + 1], xy[: row[0] + 1], row)
    assert whole.velocity.shape == (1, len(LAGS), 2)
    assert all(np.allclose(a, b) for a, b in zip(whole, cut))


@pytest.mark.parametrize(("name", "content"), [("tracks.npz", b"PK"), ("model.onnx", b"nothing"), ("tracks.npz", None)])
def test_a_damaged_or_missing_file_is_named(tmp_path, name, content):
    folder = shutil.copytree(HALL, tmp_path / "hall")
    (folder / name).write_bytes(content) if content else (folder / name).unlink()
    with pytest.raises(TomdError, match=name if content else "tomd train"):
        SiteModel(folder)
