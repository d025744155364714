"""Where a person's paths cross a robot's route, and the meeting example in metres."""

import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support import ROOT, latlon
from tomd.clients import Goal, Posterior, crossing
from tomd.clients.errors import TomdError
from tomd.clients.meet import choose
from tomd.clients.messages import Position, Waypoint

ACROSS = [(5, -5), (5, 5)]


def ray(vx, vy, floor=None):
    return [Waypoint(100 + t, x=vx * t, y=vy * t, floor=floor, radius=t / 10) for t in (2, 4, 10)]


def person(*paths, other=0.0):
    """Someone at the origin at time 100. The first path is also the overall one."""
    goals = [Goal(str(n), str(n), p, path=path) for n, (p, path) in enumerate(paths)]
    here = Position(x=0, y=0, floor=paths[0][1][0].floor)
    return Posterior(1, "ada", 1, 100, 200, "tracking", "hivae", goals, other, here, paths[0][1])


def test_the_likeliest_crossing_comes_with_the_sum_over_all_paths_that_cross():
    found = crossing(person((0.5, ray(-1, 0)), (0.1, ray(1, 0.8)), (0.3, ray(1, 0)), other=0.1), ACROSS, speed=1)
    assert (found.goal, found.position, found.t, found.robot_t) == ("2", Position(x=5, y=0), 105, 105)
    assert (found.p, found.p_conflict, found.distance, found.radius) == pytest.approx((0.4, 0.3, 0, 0.5))
    assert found.margin == pytest.approx(-0.5)


def test_a_robot_that_comes_later_crosses_without_a_conflict():
    ada = person((0.8, ray(1, 0)), other=0.2)
    found = crossing(ada, ACROSS, speed=1, start=120)
    assert found == crossing(ada, [(120, 5, -5), (130, 5, 5)])
    assert (found.p, found.p_conflict, found.robot_t) == (1, 0, 125)
    assert found.margin == pytest.approx(4.475, abs=1e-3)


def test_without_a_crossing_it_gives_the_closest_approach():
    found = crossing(person((0.7, ray(-1, 0)), (0.3, ray(1, 0))), [(0, 6, 3)])
    assert (found.goal, found.p, found.distance, found.t) == ("1", 0, 3, pytest.approx(106))


def test_degrees_are_measured_in_metres():
    path = [Waypoint(120, *latlon(0, 40), radius=8)]
    ada = replace(person((1, path)), position=Position(*latlon(0, 0)))
    found = crossing(ada, [latlon(-30, 10), latlon(30, 10)], speed=2)
    assert (found.t, found.robot_t, found.radius) == pytest.approx((105, 115, 2), abs=0.02)
    assert [found.position.lat, found.position.lon] == pytest.approx(latlon(0, 10), abs=1e-7)


def test_nothing_is_found_on_another_floor_or_without_a_live_path():
    ada = person((1, ray(1, 0, "2")))
    assert crossing(ada, ACROSS, speed=1, floor="2").position.floor == "2"
    assert crossing(ada, ACROSS, speed=1, floor="1") is None
    assert crossing(replace(ada, status="lost"), ACROSS, speed=1) is None
    assert crossing(replace(ada, waypoints=None), ACROSS, speed=1) is None


@pytest.mark.parametrize(
    ("route", "speed"), [([], 1), (ACROSS, None), (ACROSS, 0), ([(2, 0, 0), (1, 1, 1)], None), ([(0, math.nan)], 1)]
)
def test_a_bad_route_is_refused(route, speed):
    with pytest.raises(TomdError):
        crossing(person((1, ray(1, 0))), route, speed=speed)


points = st.lists(st.tuples(st.integers(-9, 9), st.integers(-9, 9)), min_size=1, max_size=4)


@given(points, points)
def test_the_distance_and_the_margin_agree_with_dense_sampling(walked, driven):
    path = [Waypoint(103 + 3 * n, x=x, y=y, radius=n + 1) for n, (x, y) in enumerate(walked)]
    route = [(101 + 2 * n, x, y) for n, (x, y) in enumerate(driven)]
    found, t = crossing(person((1, path)), route), np.linspace(100, 112, 601)
    times, *columns = zip((100, 0, 0), *((each.t, complex(each.x, each.y), each.radius) for each in path))
    at, radius = (np.interp(t, times, column) for column in columns)
    robot = np.interp(t, [point[0] for point in route], [complex(*point[1:]) for point in route])
    assert found.distance == pytest.approx(np.abs(at[:, None] - robot).min(), abs=0.2)
    assert found.margin == pytest.approx((np.abs(at - robot) - radius)[t <= times[-1] + 1e-9].min(), abs=0.2)


def test_the_example_in_the_docs_prints_what_it_shows(capsys):
    code, shown = re.findall(r"```(?:python|text)\n(.*?)```", (ROOT / "docs/paths.md").read_text(), re.DOTALL)[:2]
    exec(code, {})
    numbers = [list(map(float, re.findall(r"\d+", text))) for text in (capsys.readouterr().out, shown)]
    assert numbers[0] == pytest.approx(numbers[1], rel=0.25, abs=3)


def test_a_meeting_place_is_chosen_in_metres_too():
    goals = [Goal("far", "Far", 0.55, eta=5, x=400, y=0), Goal("near", "Near", 0.4, eta=20, x=10, y=0)]
    ada = replace(person((1, ray(1, 0))), goals=goals)
    assert (choose(ada, (0, 0)).id, choose(ada, (395, 0)).id) == ("near", "far")
