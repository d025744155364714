import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support import DAY, HOUR, MONDAY, latlon, sit, walk
from tomd.inference.site.steps import Step
from tomd.inference.tracking.trips import MAX_STEPS, TripRules, TripSegmenter, TripState


@pytest.fixture
def follow(matcher):
    def follow(steps, label=None, journey=None, timed=True):
        segmenter, journey = TripSegmenter(matcher, matcher.usual_reach, TripRules()), journey or TripState()
        arrivals = [segmenter.observe(journey, step, label, timed) for step in steps]
        return journey, [arrival.place for arrival in arrivals if arrival]

    return follow


@pytest.mark.parametrize("every", [1, 5, 30, 120])
def test_a_dwell_ends_a_trip(follow, every):
    steps = walk("0-0 0-8", every=every, noise=4)
    journey, arrivals = follow(steps + sit(steps[-1], 480, every, noise=4))
    assert arrivals == ["station"]
    assert not journey.steps


@pytest.mark.parametrize("pace", [0.6, 1.4, 6])
def test_walking_past_a_place_is_not_arriving(follow, pace):
    journey, arrivals = follow(walk("8-0 8-7", pace=pace, noise=4))
    assert arrivals == []
    assert journey.steps


@pytest.mark.parametrize("every", [1, 5, 30])
@pytest.mark.parametrize("seconds", [45, 150, 270])
def test_a_pause_at_a_place_ends_nothing_and_adds_few_steps(follow, seconds, every):
    there = walk("8-0 8-4", every=every, noise=4)
    pause = sit(there[-1], seconds, every, noise=4)
    journey, arrivals = follow(there + pause + walk("8-4 8-7", pause[-1].t + every, every=every, noise=4))
    assert (arrivals, journey.steps[0].t) == ([], there[0].t)
    assert not [step for step in journey.steps if there[-1].t + 60 < step.t < pause[-1].t - 30]


@pytest.mark.parametrize("seed", range(5))
def test_someone_sitting_still_goes_nowhere_despite_noise_and_outliers(follow, seed):
    steps = sit(walk("4-4 4-5")[0], 2 * HOUR, noise=7, seed=seed)
    steps[100::150] = [replace(step, lat=step.lat + 0.001) for step in steps[100::150]]
    journey, arrivals = follow(steps)
    assert (arrivals, list(journey.steps)) == ([], [])


def test_leaving_begins_a_trip_from_where_the_agent_sat(follow):
    rest = sit(walk("0-0 0-1")[0], 600)
    journey, _ = follow(rest + walk("0-0 0-3", rest[-1].t + 5))
    assert [journey.steps[0].lat, journey.steps[0].lon] == pytest.approx(latlon(0, 0), abs=5e-5)
    assert journey.steps[0].t == pytest.approx(rest[-1].t, abs=10)


@pytest.mark.parametrize(("route", "learned"), [("0-0 0-8", ["station"]), ("0-0 0-4", [])])
def test_a_silence_is_an_arrival_only_at_a_place(follow, route, learned):
    steps = walk(route)
    later = Step(steps[-1].t + HOUR, *latlon(300, 60))
    journey, arrivals = follow([*steps, later])
    assert (arrivals, list(journey.steps)) == (learned, [later])


def test_with_labels_only_the_sender_ends_a_trip(follow):
    steps = walk("0-0 0-8")
    journey, arrivals = follow(steps + sit(steps[-1], HOUR), "one")
    assert arrivals == []
    assert follow(walk("0-8 2-8", steps[-1].t + 2 * HOUR), "two", journey)[1] == ["station"]


def test_a_single_jump_is_ignored_and_a_lasting_one_believed(follow):
    steps = walk("0-0 0-4")
    far = [Step(steps[-1].t + seconds, *latlon(400, 400)) for seconds in (5, 10)]
    assert follow([*steps, far[0]])[0].last == steps[-1]
    assert follow(steps + far)[0].last == far[1]


def test_an_endless_trip_stays_bounded(follow):
    assert len(follow(walk("0-0 0-8 8-8 8-0 " * 20))[0].steps) <= MAX_STEPS


def test_an_untimed_jump_is_ignored_but_a_burst_of_long_strides_is_not(follow):
    def burst(steps):
        return [replace(step, t=MONDAY + n * 1e-6) for n, step in enumerate(steps)]

    steps = burst([*walk("0-0 0-4"), Step(0, *latlon(120, 240))])
    assert follow(steps, timed=False)[0].last == steps[-2]
    strides = burst(walk("0-0 0-8", every=75))
    assert len(follow(strides, timed=False)[0].steps) == len(strides)


def test_silence_at_an_unlisted_spot_counts_if_the_next_fix_is_close_by(follow):
    steps = walk("0-0 0-4")
    assert follow([*steps, Step(steps[-1].t + 8 * HOUR, *latlon(90, 240))])[1] == [None]


def test_a_silence_that_leaves_time_for_a_stay_ends_the_trip_and_a_tunnel_does_not(follow):
    steps = walk("0-0 0-8")
    assert follow([*steps, Step(steps[-1].t + 550, *latlon(90, 480))])[1] == ["station"]
    assert follow([*steps, Step(steps[-1].t + 400, *latlon(400, 480))])[1] == []


def test_a_lone_far_fix_of_a_sparse_phone_opens_a_trip_once_and_teaches_nothing(follow):
    steps = sit(walk("4-4 4-5")[0], 2 * HOUR, every=60)
    steps[30::30] = [replace(step, lat=step.lat + 0.001) for step in steps[30::30]]
    assert [bool(follow(steps[:end])[0].steps) for end in (30, 31, 32, 61)] == [False, True, False, False]
    assert follow(steps)[1] == []


def test_a_logger_begins_its_trip_on_waking_and_a_phone_that_pings_stays_at_rest(follow):
    routes = ["0-0 0-8", "0-8 0-0"] * 2
    logged = [step for day, route in enumerate(routes) for step in walk(route, MONDAY + day * DAY / 2)]
    journey, arrivals = follow([*logged, ping := Step(logged[-1].t + HOUR, *latlon(0, 0))])
    assert (arrivals, list(journey.steps)) == (["station", "bakery"] * 2, [ping])
    there = walk("0-0 0-8")
    for pings in range(1, 4):
        assert not follow(there + sit(there[-1], 900 * pings, every=900))[0].steps


@given(st.integers(0, 10_000))
def test_steps_and_trips_are_in_time_order_whatever_the_phone_does(matcher, seed):
    rng, segmenter = np.random.default_rng(seed), TripSegmenter(matcher, matcher.usual_reach, TripRules())
    gaps = rng.choice([1, 10, 60, 400, 900], 120, p=[0.2, 0.45, 0.25, 0.05, 0.05])
    moves = rng.normal(size=(120, 2)) * np.repeat(rng.choice([1, 1, 15, 80], 12), 10)[:, None]
    journey, ended = TripState(), 0
    for t, xy in zip((MONDAY + gaps.cumsum()).tolist(), moves.cumsum(0)):
        arrival = segmenter.observe(journey, Step(t, *latlon(*xy), float(rng.choice([5, 10, 60]))))
        for steps in (list(journey.steps), arrival.steps if arrival else []):
            assert (np.diff([step.t for step in steps]) > 0).all()
        if arrival:
            assert arrival.steps[0].t >= ended
            ended = arrival.steps[-1].t
