"""Paths on a campus: along the graph and the agent's own routes, with a radius that holds the agent."""

import math
from dataclasses import replace
from itertools import pairwise

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.paths import SECONDS, moments
from tests.support import BLOCK, CORNER, DAY, MONDAY, ROOT, fixes, sit, walk
from tomd.export.simulation.people import community_trips
from tomd.export.simulation.routing import SiteRoutes
from tomd.inference import GoalTracker
from tomd.inference.hivae.gait import measure_gaits
from tomd.inference.hivae.predictor import OpenTrip
from tomd.inference.hivae.route_paths import RoutePathPredictor
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.site.frame import Frame
from tomd.inference.site.graph import Projection
from tomd.inference.site.steps import Track
from tomd.inference.tracking.history import TripHistory


def metres(path):
    """North and east of the town's corner."""
    return Projection(np.array([CORNER])).to_metres(np.array([(each.lat, each.lon) for each in path]))


def path_to(posterior, place):
    return metres(next(goal.path for goal in posterior.goals if goal.id == place))


@pytest.fixture(scope="module")
def campus():
    return SiteModel(ROOT / "deploy/campus")


@pytest.mark.parametrize("pace", [1.2, 4.5])
def test_a_goals_path_keeps_the_agents_pace_and_stops_at_the_goal(engine, pace):
    posterior = engine(waypoints=[20, 3_000]).take(fixes(walk("0-0 0-5", pace=pace)))
    expected = [(0, 5 * BLOCK + 20 * pace), (0, 8 * BLOCK)]
    assert path_to(posterior, "station") == pytest.approx(np.array(expected), abs=3)


def test_a_path_turns_with_the_streets_after_visits_to_nodes(engine):
    visits = [{"t": MONDAY + 40 * n, "node": f"0-{n}"} for n in range(4)]
    path = path_to(engine(waypoints=range(10, 600, 10)).take(visits), "library")
    assert np.abs(path - (path / BLOCK).round() * BLOCK).min(1).max() < 1
    assert np.abs(np.diff(path[:50], axis=0)).sum(1) == pytest.approx(15, abs=0.5)
    assert path[-1] == pytest.approx([8 * BLOCK, 8 * BLOCK], abs=1)


@pytest.mark.parametrize(("habit", "north"), [("0-0 0-4 2-4 2-8 0-8", 2 * BLOCK), ("0-4 0-2 2-2 2-8 0-8", 0)])
def test_a_path_follows_an_own_route_only_if_it_passes_in_this_direction(engine, habit, north):
    tomd = engine(waypoints=[160])
    tomd.take([*fixes(walk(habit), trip="before"), {"end": True, "t": MONDAY + 2_000}])
    posterior = tomd.take(fixes(walk("0-0 0-3", MONDAY + DAY), trip="now"))
    assert path_to(posterior, "station")[0, 0] == pytest.approx(north, abs=10)


def test_someone_who_stands_is_expected_to_wait_the_longer_the_longer_they_have_stood(engine):
    steps = walk("0-0 0-3")
    posteriors = [
        engine(waypoints=[10, 60]).take(fixes(steps + sit(steps[-1], seconds), trip="one")) for seconds in (20, 200)
    ]
    brief, long = (path_to(each, "station")[:, 1] - 3 * BLOCK for each in posteriors)
    assert [brief[0], *long] == pytest.approx([0, 0, 0], abs=2)
    assert 50 < brief[1] < 80
    assert posteriors[1].waypoints[1].radius > 60  # they may yet set out at once


def test_someone_who_cuts_across_a_block_is_expected_to_keep_straight_on(engine):
    steps = walk("0-0 2-2", every=2)[:43]  # the middle of the second block
    (guess,) = metres(engine(waypoints=[5]).take(fixes(steps)).waypoints)
    assert guess == pytest.approx(metres(steps[-1:])[0] + 5 * 1.5 / math.sqrt(2), abs=1.5)


def test_the_pace_on_a_magnified_site_is_not_taken_for_a_burst_of_events(matcher):
    site = replace(matcher.site, about=msgspec.structs.replace(matcher.site.about, frame=Frame(True, zoom=32)))
    steps, history = walk("0-0 0-8", pace=60, every=0.1), TripHistory()
    trip = OpenTrip("ada", history, Track.of(steps), steps[-1])
    (gait,) = measure_gaits([trip], history.trips, np.zeros(1, np.intp), site)
    assert (gait["pace"], gait["stalled"]) == pytest.approx((60, 0), abs=1)


def test_a_released_site_gets_paths():
    tracker = GoalTracker(ROOT / "tests/released/site-1", waypoints=[3_600])
    first, second = tracker.site.places[:2]
    (posterior,) = tracker.update([{"agent": "ada", "t": MONDAY, "lat": first.lat, "lon": first.lon}])
    (end,) = next(goal.path for goal in posterior.goals if goal.id == second.id)
    assert (end.lat, end.lon) == pytest.approx(tuple(tracker.site.latlon[second.doors[0]]), abs=1e-5)


corners = st.lists(st.tuples(st.integers(0, 8), st.integers(0, 8)), min_size=2, max_size=3, unique=True)
walks = st.builds(
    lambda corners, pace, every: walk(" ".join(f"{r}-{c}" for r, c in corners), pace=pace, every=every, noise=4),
    corners,
    st.sampled_from([1, 5]),
    st.sampled_from([3, 60]),
)


@settings(max_examples=20)
@given(walks, walks, st.lists(st.floats(0.1, 3_600), min_size=1, max_size=5, unique=True))
def test_a_waypoint_is_sound_and_depends_on_no_other_horizon_goal_or_agent(model, steps, others, horizons):
    together, alone = GoalTracker(model, waypoints=horizons), GoalTracker(model, top=1, waypoints=[min(horizons)])
    past = [*fixes(others, agent="bob", trip="past"), {"agent": "bob", "t": others[-1].t, "end": True}]
    again = [fix | {"t": fix["t"] + DAY} for fix in fixes(others, agent="bob", trip="now")]
    own = fixes(steps, agent="ada", trip="now")
    (_, posterior), (single,) = together.update(past + again + own), alone.update(own)
    for path in [posterior.waypoints, *(goal.path for goal in posterior.goals)]:
        assert len(path) == len(horizons)
        assert all(a.t <= b.t for a, b in pairwise(path))
        assert all(0 < each.radius < math.inf for each in path)
        assert np.abs(metres(path) - 4 * BLOCK).max() < 6 * BLOCK
    for many, one in [(posterior.waypoints, single.waypoints), (posterior.goals[0].path, single.goals[0].path)]:
        assert metres(many[:1]) == pytest.approx(metres(one), abs=0.1)
        assert many[0].radius == pytest.approx(one[0].radius, abs=0.1)


def test_on_the_campus_the_radius_holds_nine_in_ten_and_the_guess_beats_the_networks(campus):
    past = community_trips(SiteRoutes(campus.site), campus.matcher, [5] * 40, np.random.default_rng(3))
    trips, goals, truth, *_ = map(list, zip(*moments(campus, [], past)))
    prediction = campus.predictor().predict(trips, 5)
    paths = RoutePathPredictor(campus).predict(trips, prediction, prediction.best, SECONDS)
    misses = np.linalg.norm(paths.xy - np.array(truth)[:, None], axis=-1)
    inside = misses <= paths.radius
    for hits in (inside[:, 0], inside[:, 1:][prediction.best == np.c_[goals]]):
        assert hits.mean(0) == pytest.approx(0.9, abs=0.08)
    network = campus.matcher.metres([trip.last for trip in trips])[:, None] + prediction.ahead
    assert (misses[:, 0, 2:5].mean(0) < np.linalg.norm(network - np.array(truth)[:, 2:5], axis=-1).mean(0)).all()
