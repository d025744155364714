"""People's own places, and places that are listed after people have walked to them."""

import dataclasses
import shutil

import numpy as np
import pytest
from msgspec.structs import replace

from tests.inference.tracking.test_episodes import weigh
from tests.plaza import cross
from tests.support import DAY, HOUR, MONDAY, PLACES, ROOT, fixes, latlon, shares, sit, walk
from tomd.clients.messages import ENCODERS
from tomd.clients.ros2.posteriors import unstamped
from tomd.clients.watch import describe
from tomd.export.maps.editing import with_places
from tomd.inference import GoalTracker
from tomd.inference.hivae.features.population_prior import PopulationPrior
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.site.graph import PRIOR_FILE, Site

HOME, GYM = "0-0 0-2 6-2", "0-0 0-2 0-6 3-6"
EVENING = MONDAY + 7 * DAY + 17 * HOUR


def send(tracker, steps, end=False, agent="ada"):
    events = fixes(steps, agent=agent)
    events[-1]["end"] = end
    return tracker.update(events)[0]


@pytest.fixture(scope="module")
def week(model):
    """The state after seven evening walks home, and four at noon to the gym. Neither is listed."""
    tracker = GoalTracker(model)
    for day in range(7):
        for route, hour in [(GYM, 11), (HOME, 17)][day % 2 :]:
            send(tracker, walk(route, MONDAY + day * DAY + hour * HOUR, every=20, noise=3, seed=day), end=True)
    return tracker.save()


def restored(week, model, **options):
    tracker = GoalTracker(model, **options)
    tracker.restore(week)
    return tracker


def metres(model, point, north, east):
    here, there = model.site.projection.to_metres(np.array([(point.lat, point.lon), latlon(north, east)]))
    return np.hypot(*(here - there))


def test_an_own_place_has_one_id_a_position_an_eta_and_a_path_and_is_arrived_at(week, model):
    tracker, steps = restored(week, model, own_places=True, waypoints=[10, 900]), walk(HOME, EVENING)
    posteriors = [send(tracker, steps[first : first + 5]) for first in range(0, 50, 5)]
    assert [sum(shares(each).values()) + each.other for each in posteriors] == pytest.approx([1] * 10, abs=1e-5)
    assert all(
        each.goals == sorted(each.goals, key=lambda goal: -goal.p) and len(each.goals) == 5 for each in posteriors
    )
    home = posteriors[-1].goals[0]
    assert home.id.startswith("own-")
    assert home.p > 0.7
    assert metres(model, home, 360, 120) < 5
    assert home.eta == pytest.approx(steps[-1].t - steps[49].t, rel=0.15)
    assert metres(model, home.path[-1], 360, 120) < 10
    assert all(goal.path for goal in posteriors[-1].goals)
    assert unstamped(posteriors[-1]).goals[0].id == home.id
    assert home.name in describe(posteriors[-1])
    arrived = send(tracker, steps[50:] + sit(steps[-1], 600, every=20))
    assert (arrived.status, shares(arrived), arrived.other) == ("arrived", {home.id: 1}, 0)


@pytest.mark.parametrize(
    ("hour", "route", "count", "north", "east"),
    [(17, HOME, 8, 360, 120), (11, HOME, 8, 180, 360), (11, HOME, 50, 360, 120), (17, GYM, 60, 180, 360)],
)
def test_the_hour_decides_between_own_places_until_progress_does(week, model, hour, route, count, north, east):
    posterior = send(restored(week, model, own_places=True), walk(route, MONDAY + 7 * DAY + hour * HOUR)[:count])
    assert metres(model, posterior.goals[0], north, east) < 5


def test_a_walk_to_somewhere_new_is_not_given_to_an_own_place(week, model):
    posterior = send(restored(week, model, own_places=True), walk("0-0 8-0 8-7 6-7", EVENING)[:-3])
    assert sum(goal.p for goal in posterior.goals if goal.id not in PLACES) < 0.3


def test_text_is_fused_before_own_places_are_split_off(week, engine):
    (tomd := engine(own_places=True)).tracker.restore(week)
    before = tomd.take([*fixes(steps := walk(HOME, EVENING)[:10]), {"t": steps[-1].t, "utterance": "I need a book"}])
    after = weigh(tomd, Library=12)
    assert (after.engine, after.goals[0].id) == ("fused", "library")
    assert 0 < shares(after)[before.goals[0].id] < before.goals[0].p / 2
    assert sum(shares(after).values()) + after.other == pytest.approx(1, abs=1e-5)


def test_own_places_work_with_the_motion_model():
    tracker = GoalTracker(ROOT / "deploy/hall", own_places=True, waypoints=[1, 2], top=7)
    for day in range(4):
        events = cross("ada", 2 + 7j, 1.3, 10, MONDAY + day * DAY, rate=2)
        (moving,), (arrived,) = tracker.update(events[:-2]), tracker.update([events[-1] | {"end": True}])
    (own,) = arrived.goals
    assert (own.x, own.y, own.lat) == (pytest.approx(15, abs=0.01), pytest.approx(7, abs=0.01), None)
    assert next(goal.path for goal in moving.goals if goal.id == own.id) == moving.waypoints


def test_the_next_trip_names_own_places(week, model):
    resting = send(restored(week, model, own_places=True), walk("2-0 0-0", EVENING - HOUR), end=True)
    assert metres(model, resting.next.goals[0], 360, 120) < 5
    assert resting.next.goals[0].eta == pytest.approx(480 / 1.5, rel=0.15)


def test_nothing_shows_an_own_place_without_the_setting(week, model):
    tracker, steps = restored(week, model, waypoints=[10, 900]), walk(HOME, EVENING)
    posteriors = [send(tracker, steps[:10]), send(tracker, steps[10:30]), send(tracker, steps[30:], end=True)]
    assert not any(b"own" in ENCODERS["json"](each).lower() for each in posteriors)
    assert min(metres(model, each.waypoints[-1], 360, 120) for each in posteriors[:2]) > 50
    assert (posteriors[-1].goals, posteriors[-1].other) == ([], 1)


def test_the_stray_ends_of_a_listed_place_make_no_own_place(model):
    tracker = GoalTracker(model, own_places=True)
    for n in range(12):
        steps = walk("0-0 0-8", MONDAY + n * HOUR, every=30)
        steps[-1].lat, steps[-1].lon = latlon(20 if n % 4 else 55, 480)
        resting = send(tracker, steps, end=True)
    assert {goal.id for goal in resting.next.goals} <= set(PLACES)


@pytest.fixture(scope="module")
def with_home(trained, tmp_path_factory):
    """The town with a population prior of 3,000 trips between its places, and then with a place more."""
    folder = shutil.copytree(trained, tmp_path_factory.mktemp("edited") / "town")
    prior, layout = PopulationPrior.load(folder / PRIOR_FILE)
    prior.by_origin[:, :-1], prior.by_period[:, :-1], prior.by_node[:, :-1] = 500 / 6, 500 / 16, 60
    prior.save(folder / PRIOR_FILE, layout)
    with_places(Site.load(folder), [{"id": "home", "node": "6-2"}]).save(folder)
    return SiteModel(folder)


def test_past_trips_count_for_a_place_that_is_listed_later(week, with_home):
    tracker, steps = restored(week, with_home, own_places=True, waypoints=[900]), walk(HOME, EVENING)
    assert shares(tracker.estimate([tracker.agents["ada"]])[0]) == {"home": 1}
    halfway = send(tracker, steps[:32])
    assert shares(halfway)["home"] > 0.7
    assert metres(with_home, halfway.waypoints[0], 360, 120) < 10
    assert shares(send(tracker, steps[32:]))["home"] > 0.7


def test_a_new_place_is_as_popular_as_the_average_one(with_home):
    prior, home = with_home.prior, with_home.matcher.columns["home"]
    assert (prior.by_period[:, home].sum(), prior.by_origin[:, home].sum()) == pytest.approx((500, 500), rel=0.01)
    assert prior.by_node[with_home.matcher.points["6-2"], home] == pytest.approx(500, rel=0.01)
    assert prior.by_node[with_home.matcher.points["1-7"], home] < 100  # only the station's walkers pass it


def test_trips_to_a_removed_place_count_as_unlisted(with_home):
    prior, matcher = with_home.prior, with_home.matcher
    edited = prior.remapped(matcher, np.arange(len(prior.by_node)), np.arange(1, 8))
    assert edited.by_period.sum(0)[-1] == pytest.approx(500)


def test_nobody_is_at_a_place_of_another_site(week, model, trained, tmp_path):
    folder, site = shutil.copytree(trained, tmp_path / "elsewhere"), model.site
    prior, layout = PopulationPrior.load(folder / PRIOR_FILE)
    about = replace(site.about, places=[replace(place, lat=place.lat + 0.05) for place in site.places])
    north = np.array([0.05, 0])
    dataclasses.replace(site, about=about, latlon=site.latlon + north, footprints=site.footprints + north).save(folder)
    prior.save(folder / PRIOR_FILE, dataclasses.replace(layout, latlon=layout.latlon + north))
    tracker = restored(week, model, own_places=True)
    assert shares(send(tracker, walk("0-0 0-8", EVENING), end=True)) == {"station": 1}
    tracker.agents["ada"].journey.place = "station"
    tracker.use(SiteModel(folder))
    (posterior,) = tracker.estimate([tracker.agents["ada"]])
    assert (posterior.goals, posterior.other) == ([], 1)
    assert {goal.id for goal in posterior.next.goals} <= set(PLACES)
