"""The forecast for someone at rest."""

import numpy as np
import pytest

from tests.inference.tracking.test_episodes import weigh
from tests.support import DAY, HOUR, MONDAY, fixes, latlon, shares, sit, walk
from tomd.clients.messages import ENCODERS, decode_posterior
from tomd.clients.watch import describe
from tomd.inference import GoalTracker
from tomd.inference.hivae.arrival import ArrivalEstimator
from tomd.inference.hivae.next_trip import NextTripPredictor
from tomd.inference.site.steps import Step
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.history import TripHistory
from tomd.inference.tracking.stays import Stay
from tomd.inference.tracking.trips import Arrival, TripRules, TripState

BAKERY, PARK = (0, 0), (480, 0)
LATER = MONDAY + 14 * DAY


def remember(model, trips):
    history = TripHistory()
    for corners, t in trips:
        history = history.learn(Arrival(walk(corners, t, every=100), None), model.site.projection)
    return history


@pytest.fixture(scope="module")
def routine(model):
    """Someone who leaves the bakery at 7:00 for the station, and goes back by way of 50 minutes at the park."""
    rng, trips = np.random.default_rng(0), []
    for day in MONDAY + DAY * np.arange(14):
        morning, afternoon = day + 7 * HOUR + rng.normal(0, 200), day + rng.uniform(12, 19) * HOUR
        trips += [
            ("0-0 0-8", morning),
            ("0-8 8-8 8-0", afternoon),
            ("8-0 0-0", afternoon + 640 + rng.normal(3_000, 100)),
        ]
    return remember(model, trips)


def resting(history, where, since, t=None, **stay):
    spot = Step(since, *latlon(*where))
    return Agent("ada", 1, t or since, journey=TripState(last=spot, stay=Stay(spot, **stay)), memory=history)


def posterior(model, agent, **options):
    return GoalTracker(model, **options).estimate([agent])[0]


@pytest.mark.parametrize("hour", [13.5, 17, 22.5])
@pytest.mark.parametrize("waited", [0, 8])
def test_a_night_at_home_ends_by_the_clock(model, routine, hour, waited):
    coming = posterior(model, resting(routine, BAKERY, LATER + hour * HOUR, LATER + (hour + waited) * HOUR)).next
    assert coming.leaves == pytest.approx(LATER + DAY + 7 * HOUR, abs=900)
    assert (coming.goals[0].id, coming.goals[0].eta) == ("station", pytest.approx(320, abs=10))
    assert coming.goals[0].p > 0.85


@pytest.mark.parametrize("hour", [9, 13, 18.5])
def test_a_visit_ends_by_its_length(model, routine, hour):
    coming = posterior(model, resting(routine, PARK, LATER + hour * HOUR)).next
    assert coming.leaves == pytest.approx(LATER + hour * HOUR + 3_000, abs=600)
    assert coming.goals[0].id == "bakery"


def test_the_hour_of_leaving_decides_the_goal_and_moves_on_with_the_stay(model):
    days = [[("4-0 0-0", 7 * HOUR), ("0-0 0-8", 9 * HOUR) if day % 3 else ("0-0 8-0", 16 * HOUR)] for day in range(14)]
    history = remember(model, [(route, MONDAY + n * DAY + at) for n, day in enumerate(days) for route, at in day])
    early, late = (
        posterior(model, resting(history, BAKERY, LATER + 7 * HOUR, LATER + at * HOUR)).next for at in (8, 11)
    )
    assert (early.goals[0].id, early.leaves) == ("station", pytest.approx(LATER + 9 * HOUR, abs=HOUR))
    assert (late.goals[0].id, late.leaves) == ("park", pytest.approx(LATER + 16 * HOUR, abs=HOUR))


def test_someone_who_is_seen_only_on_the_way_there_is_not_expected_to_go_where_they_are(model):
    history = remember(model, [("0-0 8-0", MONDAY + day * DAY) for day in range(14)])
    assert shares(posterior(model, resting(history, PARK, LATER - DAY + 320), top=6).next)["park"] < 0.2


def test_the_local_clock_is_followed_into_summer_time(model, routine):
    saturday = MONDAY + 89 * DAY  # Berlin's clocks go forward that night
    coming = posterior(model, resting(routine, BAKERY, saturday + 17 * HOUR)).next
    assert coming.leaves == pytest.approx(saturday + DAY + 6 * HOUR, abs=900)


def test_a_stranger_who_comes_late_at_night_stays_until_morning(model):
    by_day, by_night = (posterior(model, resting(TripHistory(), PARK, MONDAY + at * HOUR)).next for at in (10, 22))
    assert 11 < (by_day.leaves - MONDAY) / HOUR < 13
    assert 29 < (by_night.leaves - MONDAY) / HOUR < 33
    assert "park" not in [goal.id for goal in by_day.goals]


@pytest.mark.parametrize("seed", range(4))
def test_the_forecast_is_a_distribution_is_never_past_and_does_not_depend_on_the_cache(model, routine, seed):
    rng, tracker = np.random.default_rng(seed), GoalTracker(model, top=3)
    since, history, leaves = LATER + rng.uniform(0, 7 * DAY), [TripHistory(), routine][seed % 2], 0
    where = rng.choice([BAKERY, PARK, (200, 130)])
    for t in since + np.geomspace(1, 1_000 * DAY, 30):
        agent = resting(history, where + rng.normal(0, 3, 2), since, float(t), doubt=float(rng.choice([0, 0.3])))
        (now,) = tracker.estimate([agent])
        assert now == decode_posterior(ENCODERS["json"](posterior(model, agent, top=3)))
        assert now.next.leaves >= max(t, leaves)
        leaves = now.next.leaves
        for each in (now, now.next):
            assert sum(shares(each).values()) + each.other == pytest.approx(1, abs=1e-5)


def test_doubt_goes_to_the_next_goals(model, routine):
    doubted = posterior(model, resting(routine, BAKERY, LATER + 6 * HOUR, doubt=0.25))
    assert (doubted.status, doubted.goals[0].id, doubted.goals[0].eta) == ("arrived", "bakery", 0)
    assert doubted.goals[0].p == pytest.approx(0.75, abs=0.01)
    assert shares(doubted)["station"] == pytest.approx(0.25 * shares(doubted.next)["station"], abs=1e-5)


@pytest.mark.parametrize(
    ("place", "east", "expected"), [("station", 300, {"station": 1}), ("station", 200, {}), ("gone", 20, {"bakery": 1})]
)
def test_a_named_goal_holds_only_while_it_is_listed_and_near(model, place, east, expected):
    agent = resting(TripHistory(), (0, east), MONDAY)
    agent.journey.place = place
    assert shares(posterior(model, agent)) == expected


def test_a_stay_is_forecast_once_however_many_fixes_it_has(model, monkeypatch):
    tracker, steps, calls = GoalTracker(model), walk("0-0 0-8"), []
    predict = NextTripPredictor.predict
    tracker.update(fixes(steps + (rest := sit(steps[-1], 600, every=20)), agent="ada"))
    monkeypatch.setattr(NextTripPredictor, "predict", lambda *given: calls.append(1) or predict(*given))
    for fix in fixes(sit(rest[-1], 2 * HOUR, every=60, noise=5), agent="ada"):
        (last,) = tracker.update([fix])
    assert not calls
    assert " then leaves about " in describe(last)


def test_someone_who_has_stopped_and_is_taken_to_have_arrived_has_a_next_trip(model, monkeypatch):
    tracker, steps = GoalTracker(model), walk("0-0 0-8")
    assert tracker.update(fixes(steps, agent="ada"))[0].next is None
    monkeypatch.setattr("tomd.inference.hivae.destinations.has_stopped", lambda agent: True)
    monkeypatch.setattr(ArrivalEstimator, "weigh", lambda self, agent, p: (p, True))
    (stopped,) = tracker.update(fixes(sit(steps[-1], 10), agent="ada"))
    assert stopped.status == "arrived"
    assert stopped.next.leaves > stopped.t
    assert "station" not in shares(stopped.next)


def test_what_is_said_at_rest_bears_on_the_next_trip(engine):
    tomd, rest = engine(), sit(walk("0-0 0-1")[0], 600)
    before = tomd.take([*fixes(rest), {"t": rest[-1].t, "utterance": "Off to catch my train"}]).next
    after = weigh(tomd, Station=5).next
    assert shares(before)["station"] < 0.25 < 0.7 < shares(after)["station"]
    assert after.leaves == before.leaves


def test_an_anonymous_track_has_no_next_trip(model):
    tracker, events = GoalTracker(model, trips=TripRules(anonymous=True)), fixes(walk("0-7 0-8", every=0.5), agent="7")
    (ended,) = tracker.update([*events[:-1], events[-1] | {"end": True}])
    assert (ended.status, shares(ended), ended.next) == ("arrived", {"station": 1}, None)
