import cmath
import math
import time
from itertools import groupby, pairwise
from operator import itemgetter

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from more_itertools import chunked, interleave_longest

from tests.plaza import cross
from tests.support import MONDAY, fixes, sit, walk
from tomd.clients.errors import TomdError
from tomd.inference import GoalTracker, RefusedEventsWarning, TripRules
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.tracking.anonymous import LINGER
from tomd.inference.tracking.trips import MAX_STEPS

ANONYMOUS = TripRules(anonymous=True)
RATES = st.sampled_from([1, 2.5, 3, 9, 30])
VELOCITIES = st.builds(cmath.rect, st.floats(0, 8), st.floats(0, math.tau))


@pytest.fixture(scope="module")
def blank(plaza):
    return GoalTracker(SiteModel(plaza), trips=ANONYMOUS).blank


def after(tracker, *batches):
    for batch in batches:
        tracker.admit(batch)
    return tracker.agents


def began(track):
    return track.journey.steps[0].t - MONDAY


def frames(events):
    return [list(frame) for _, frame in groupby(sorted(events, key=itemgetter("t")), itemgetter("t"))]


@settings(max_examples=40)
@given(RATES, VELOCITIES, st.floats(0, math.tau), st.sets(st.integers(2, 40), max_size=3))
def test_one_person_is_one_track_through_missed_frames_and_a_glitch(blank, rate, velocity, angle, missed):
    events = cross("1", 30 + 15j, velocity, 4, rate=rate)
    glitch = cmath.rect(min(20 / rate, 8), angle)
    events[-1] |= {"x": events[-1]["x"] + glitch.real, "y": events[-1]["y"] + glitch.imag}
    events = [event for n, event in enumerate(events) if n not in missed or n >= len(events) - 2]
    tracker = blank()
    if tracker.admit(events[:-1]) and tracker.agents.trips.place_at(tracker.agents["1"].journey.last):
        events.pop()  # a jump from an exit is a reused id
    (posterior,) = blank().update(events)
    assert (posterior.seq, posterior.status) == (len(events), "tracking")
    assert posterior.position.x == pytest.approx(events[-1]["x"], abs=0.01)


@settings(max_examples=40)
@given(RATES, VELOCITIES, st.booleans())
def test_a_reused_id_is_a_new_person(blank, rate, velocity, by_jump):
    first = cross("1", 10 + 20j, 1, 4, rate=rate)
    start, gap = (50 + 45j, 1 / rate) if by_jump else (14 + 20j, 6)
    second = cross("1", start, velocity, 2, first[-1]["t"] + gap, rate)
    assert blank().update(first + second) == blank().update(second)


@settings(max_examples=25)
@given(RATES, st.lists(st.tuples(st.integers(0, 2), VELOCITIES), min_size=1, max_size=4), st.integers(1, 50))
def test_the_batches_make_no_difference(blank, rate, people, size):
    events = []
    for n, (hidden, velocity) in enumerate(people):
        own = cross(f"{n}", 15 + 15j + n, velocity / 4, 6, rate=rate)
        half = len(own) // 2
        events += own[:half] + [event | {"agent": f"{n}b"} for event in own[half + hidden :]]
    in_order = [event for frame in frames(events) for event in frame]

    def journeys(batches):
        return {name: (track.seq, track.journey) for name, track in after(blank(), *batches).items()}

    assert journeys(frames(events)) == journeys([in_order])
    assert after(blank(), *chunked(in_order, size)).keys() == after(blank(), in_order).keys()


def test_tracks_may_be_interleaved_out_of_time_order(blank):
    early, late = cross("1", 10 + 20j, 1, 5), cross("2", 10 + 20j, 1j, 5, MONDAY + 3_600)
    tracker = blank()
    after(tracker, *interleave_longest(chunked(late, 7), chunked(early, 7)))
    assert tracker.estimate([tracker.agents["1"]]) == blank().update(early)
    assert tracker.update([event | {"agent": "2"} for event in early])[0].seq == len(early)


def test_a_report_that_comes_twice_counts_once(blank):
    events = cross("1", 10 + 20j, 1, 5)
    with pytest.warns(RefusedEventsWarning, match="late"):
        assert blank().update(events + events[-20:]) == blank().update(events)


@pytest.mark.parametrize(
    ("start", "then", "gap", "inherits"),
    [
        (10 + 20j, 16 + 20j, 1, True),
        (10 + 20j, 16 + 23j, 1, False),
        (10 + 20j, 18 + 20j, 3, False),
        (25 + 30j, 31 + 30j, 1, False),
        (21.5 + 30j, 27.5 + 30j, 1, False),
    ],
    ids=["as predicted", "elsewhere", "too late", "from an exit", "at an exit"],
)
def test_a_new_id_takes_over_a_track_that_has_just_vanished(blank, start, then, gap, inherits):
    second = cross("2", then, 1, 1, MONDAY + 5 + gap)
    track = after(blank(), cross("1", start, 1, 5), second)["2"]
    assert (track.seq, began(track)) == (len(second), 0 if inherits else 5 + gap)


@pytest.mark.parametrize("size", [1, 100])
def test_someone_who_appears_beside_another_takes_nothing_over(blank, size):
    one, other = cross("1", 10 + 20j, 1, 6), cross("2", 15 + 20.4j, 1, 1, MONDAY + 5)
    events = [event for frame in frames(other + one) for event in frame]
    assert after(blank(), *chunked(events, size))["2"].journey == after(blank(), other)["2"].journey


def test_a_velocity_gives_the_heading_at_once(blank):
    tracker = blank()
    before, first = after(tracker, [{"agent": 1, "t": MONDAY, "x": 9, "y": 0, "vx": 1, "vy": -2}])["1"].journey.steps
    at = tracker.site.frame.position(before.lat, before.lon)
    seconds = first.t - before.t
    assert (at.x, at.y) == pytest.approx((9 - seconds, 2 * seconds), abs=0.01)


def test_steps_are_kept_by_time_and_a_long_track_keeps_its_first(blank):
    events = cross("1", 30 + 30j, 0, MAX_STEPS / 5 + 10)
    track = after(blank(), events)["1"]
    assert (track.seq, began(track), track.journey.last.t) == (len(events), 0, events[-1]["t"])
    assert {round(b.t - a.t, 2) for a, b in pairwise(list(track.journey.steps)[1:])} == {0.2}


def test_a_slow_tracker_on_a_geographic_site_is_followed_and_teaches_nothing(model):
    there = walk("0-0 0-8", every=8)
    tracker, events = GoalTracker(model, trips=ANONYMOUS), fixes(there + sit(there[-1], 200, 8), agent="1")
    (posterior,) = tracker.update(events)
    assert (posterior.status, posterior.seq) == ("tracking", len(events) - 1)
    (posterior,) = tracker.update([{"agent": "1", "t": posterior.t, "end": True}])
    assert (posterior.status, posterior.goals[0].id) == ("arrived", "station")
    assert not tracker.agents["1"].memory.packed_trips
    assert tracker.update([events[-1] | {"t": posterior.t + 8}])[0].seq == 1
    assert tracker.save() == tracker.blank().save()
    with pytest.raises(TomdError, match="no habits"):
        tracker.load_history([])


@pytest.mark.parametrize(("rate", "seconds"), [(30, 0.5), (2, 1.5)])
def test_a_posterior_expires_after_a_few_frames(blank, rate, seconds):
    (posterior,) = blank().update(cross("1", 10 + 20j, 1, 2, rate=rate))
    assert posterior.expires - posterior.t == pytest.approx(seconds)


def test_finished_tracks_do_not_pile_up(blank, monkeypatch):
    tracker, paused = blank(), cross("2", 10 + 40j, 1, 2, MONDAY + 100)
    after(tracker, cross("1", 10 + 20j, 1, 2), paused[:10])
    for clock in ("time", "monotonic"):
        monkeypatch.setattr(time, clock, lambda real=getattr(time, clock): real() + LINGER + 1)
    assert list(after(tracker, cross("3", 40 + 20j, 1, 2, MONDAY + 100))) == ["2", "3"]
    assert tracker.update(paused[10:])[0].seq == len(paused)


def test_an_id_that_left_by_an_exit_and_soon_comes_back_beside_it_is_a_new_person(blank):
    leaving, entering = cross("1", 25 + 30j, 1, 5), cross("1", 30 + 32j, 1j, 1, MONDAY + 5.5)
    assert blank().update(leaving + entering) == blank().update(entering)


def test_a_data_frame_of_tracks_is_cut_in_the_same_way(model):
    first, second = walk("0-0 0-2", every=1), walk("8-8 8-6", MONDAY + 200, every=1)
    result = GoalTracker(model, trips=ANONYMOUS).track(pd.DataFrame(fixes(first + second, agent="1")))
    assert result.seq.groupby(level=0).first().tolist() == [*range(1, len(first) + 1), *range(1, len(second) + 1)]
