import pytest
from msgspec.structs import replace

from tests.support import HOUR, latlon, sit, walk
from tomd.inference.site.steps import Step
from tomd.inference.tracking.trips import MAX_STEPS, TripRules, TripSegmenter, TripState


@pytest.fixture
def follow(matcher):
    def follow(steps, label=None, journey=None):
        segmenter, journey = TripSegmenter(matcher, matcher.usual_reach, TripRules()), journey or TripState()
        arrivals = [segmenter.observe(journey, step, label) for step in steps]
        return journey, [arrival.place for arrival in arrivals if arrival]

    return follow


@pytest.mark.parametrize("every", [1, 5, 30, 120])
def test_a_dwell_ends_a_trip(follow, every):
    steps = walk("0-0 0-8", every=every, noise=4)
    journey, arrivals = follow(steps + sit(steps[-1], 300, every, noise=4))
    assert arrivals == ["station"]
    assert (list(journey.steps), journey.place) == ([], "station")


@pytest.mark.parametrize("pace", [0.6, 1.4, 6])
def test_walking_past_a_place_is_not_arriving(follow, pace):
    journey, arrivals = follow(walk("8-0 8-7", pace=pace, noise=4))
    assert arrivals == []
    assert journey.steps


def test_a_short_pause_at_a_place_is_not_arriving(follow):
    there = walk("8-0 8-4")
    pause = sit(there[-1], 45)
    assert follow(there + pause + walk("8-4 8-7", pause[-1].t + 5))[1] == []


@pytest.mark.parametrize("seed", range(5))
def test_someone_sitting_still_goes_nowhere_despite_noise_and_outliers(follow, seed):
    steps = sit(walk("4-4 4-5")[0], 2 * HOUR, noise=7, seed=seed)
    steps[100::150] = [replace(step, lat=step.lat + 0.001) for step in steps[100::150]]
    journey, arrivals = follow(steps)
    assert (arrivals, list(journey.steps), journey.place) == ([], [], "clinic")


def test_leaving_begins_a_trip_from_where_the_agent_sat(follow):
    rest = sit(walk("0-0 0-1")[0], 600)
    journey, _ = follow(rest + walk("0-0 0-3", rest[-1].t + 5))
    assert [journey.steps[0].lat, journey.steps[0].lon] == pytest.approx(latlon(0, 0), abs=5e-5)
    assert journey.steps[0].t > rest[-1].t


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
