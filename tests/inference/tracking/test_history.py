from collections import Counter

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import DAY, HOUR, MONDAY, PLACES, latlon, walk
from tomd.inference.hivae.features.extractor import FeatureExtractor, WeightedHistory
from tomd.inference.hivae.features.habits import HABIT_FEATURES, POPULATION_FEATURES, Habits, compute_habits
from tomd.inference.hivae.features.population_prior import PopulationPrior
from tomd.inference.hivae.features.routes import count_passing
from tomd.inference.tracking.history import MAX_ROUTES, MAX_TRIPS, TripHistory
from tomd.inference.tracking.trips import Arrival


def remember(matcher, trips):
    history = TripHistory()
    for corners, t in trips:
        place = next((place for place, node in PLACES.items() if corners.endswith(node)), None)
        history = history.learn(Arrival(walk(corners, t, every=20), place), matcher.site.projection)
    return history


def metres(matcher, north, east):
    return matcher.site.projection.to_metres(np.array(latlon(north, east)))


def habits(matcher, history, t, north=0, east=0):
    xy = metres(matcher, north, east)[None]
    return Habits(
        *(each[0] for each in compute_habits([history], PopulationPrior.empty(matcher), matcher, np.array([t]), xy))
    )


def share(matcher, habits, feature, place):
    return np.exp(habits.habits[(POPULATION_FEATURES + HABIT_FEATURES).index(feature), matcher.columns[place]])


@given(st.lists(st.integers(0, 5), min_size=6).filter(lambda days: len(set(days)) > 2))
def test_order_and_repeats_do_not_change_what_is_remembered(matcher, days):
    trips = [(f"0-0 {day + 1}-0", MONDAY + day * DAY) for day in days]
    assert remember(matcher, trips) == remember(matcher, sorted(set(trips), key=lambda trip: trip[1]))


@given(st.lists(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), max_size=6), min_size=2, max_size=4))
def test_an_agents_habits_do_not_depend_on_who_else_is_in_the_batch(matcher, lives):
    corners = ["0-0", "0-8", "8-8", "8-0"]
    routes = [
        [(f"{corners[a]} {corners[(a + 1) % 4]}", MONDAY + n * DAY + h * HOUR) for n, (a, h) in enumerate(life)]
        for life in lives
    ]
    histories, times = [remember(matcher, each) for each in routes], MONDAY + 9 * DAY + HOUR * np.arange(len(lives))
    xy = np.array([metres(matcher, 100 * n, 0) for n in range(len(lives))])
    together = compute_habits(histories, PopulationPrior.empty(matcher), matcher, times, xy)
    for n, history in enumerate(histories):
        for ours, alone in zip(together, habits(matcher, history, times[n], 100 * n)):
            assert ours[n] == pytest.approx(alone)


def test_memory_is_bounded_and_keeps_the_newest(matcher):
    history = remember(matcher, [("0-0 0-8", MONDAY + n * HOUR) for n in range(MAX_TRIPS + 50)])
    assert history.trips["began"].tolist() == [MONDAY + n * HOUR for n in range(50, MAX_TRIPS + 50)]
    assert np.count_nonzero(history.trips["strides"]) == MAX_ROUTES
    assert len(history.packed_strides) // 2 == history.trips["strides"].sum()


def test_a_place_that_left_the_map_counts_as_unlisted(matcher):
    history = TripHistory().learn(Arrival(walk("0-0 0-3"), "demolished"), matcher.site.projection)
    assert history.columns(matcher).tolist() == [matcher.unlisted]


def test_ends_are_kept_and_are_recovered_from_a_history_stored_without_them(matcher):
    routes = ["0-0 0-3 2-3", "2-3 2-8 0-8", "0-8 0-0"]
    history = remember(matcher, [(routes[n % 3], MONDAY + n * HOUR) for n in range(MAX_ROUTES + 8)])
    ends = np.array([walk(route)[-1] for route in routes])[np.arange(MAX_ROUTES + 8) % 3]
    assert history.ends == pytest.approx(np.array([(end.lat, end.lon) for end in ends]), abs=1e-6)
    stored = {name: getattr(history, name) for name in ("goals", "packed_trips", "packed_strides")}
    opened = msgspec.msgpack.decode(msgspec.msgpack.encode(stored), type=TripHistory)
    assert opened.ends == pytest.approx(history.ends, abs=3e-6)
    assert opened.columns(matcher).tolist() == history.columns(matcher).tolist()
    assert len(set(opened.spots)) == len(set(zip(opened.spots, history.spots))) == 3
    assert TripHistory().ends.shape == (0, 2)


@pytest.mark.parametrize(
    ("place", "named", "expected"),
    [
        (None, False, "station"),  # the station was added since
        (None, True, "station"),
        ("park", False, "station"),  # the park was the nearest place then
        ("park", True, "park"),
        ("demolished", True, "station"),
    ],
)
def test_a_trip_counts_for_the_place_where_it_ended_unless_a_listed_goal_was_named(matcher, place, named, expected):
    history = TripHistory().learn(Arrival(walk("0-0 0-8"), place, named), matcher.site.projection)
    assert TripHistory().merged(history).columns(matcher).tolist() == [matcher.columns[expected]]


def test_a_visit_to_a_node_goes_by_the_graph_and_not_by_its_coordinates(matcher):
    steps = walk("0-0 0-8")
    upstairs = msgspec.structs.replace(steps[-1], node="3-3")  # above the station
    history = TripHistory().learn(Arrival([*steps[:-1], upstairs], None), matcher.site.projection)
    history = msgspec.msgpack.decode(msgspec.msgpack.encode(TripHistory().merged(history)), type=TripHistory)
    assert history.columns(matcher).tolist() == [matcher.unlisted]


def test_a_trip_with_a_mistyped_year_does_not_block_later_ones(matcher):
    steps, projection = walk("0-0 0-8", MONDAY), matcher.site.projection
    mistyped = Arrival([*steps[:-1], msgspec.structs.replace(steps[-1], t=MONDAY + 365 * DAY)], "station")
    history = TripHistory().learn(mistyped, projection)
    assert history.learn(mistyped, projection) is history
    assert len(history.merged(remember(matcher, [("0-0 0-8", MONDAY + DAY)])).trips) == 2


@pytest.mark.parametrize("seed", range(5))
def test_noisy_ends_at_one_spot_share_one_number_and_a_spot_two_blocks_away_has_another(matcher, seed):
    history = TripHistory()
    for n in range(40):
        steps = walk("0-0 2-2" if n % 2 else "0-0 2-4", MONDAY + n * HOUR, every=60, noise=15, seed=100 * seed + n)
        history = history.learn(Arrival(steps, None), matcher.site.projection)
    (one, ones), (other, others) = (Counter(history.spots[first::2].tolist()).most_common(1)[0] for first in (0, 1))
    assert min(ones, others) >= 18
    assert one not in history.spots[1::2]
    assert other not in history.spots[::2]


def test_a_spot_keeps_its_number_after_its_first_trip_is_dropped(matcher, monkeypatch):
    monkeypatch.setattr("tomd.inference.tracking.history.MAX_TRIPS", 3)
    first, later = (remember(matcher, [("0-0 2-2", MONDAY + n * HOUR) for n in range(count)]) for count in (1, 9))
    assert later.spots.tolist() == 3 * first.spots.tolist()


def test_a_habit_is_counts_shrunk_toward_the_crowd(matcher):
    history = remember(matcher, [("0-0 0-8" if n < 3 else "0-0 8-0", MONDAY + n * DAY) for n in range(4)])
    expected = (3 + 5 * 0.9 / len(PLACES)) / (4 + 5)
    assert share(matcher, habits(matcher, history, MONDAY + 9 * DAY), "current", "station") == pytest.approx(
        expected, rel=0.01
    )


def test_habits_by_hour_follow_the_local_clock_into_summer_time(matcher):
    pair = [("0-0 0-8", 8 * HOUR), ("0-0 8-0", 6 * HOUR)]  # 9:00 and 7:00 in Berlin, in winter
    history = remember(matcher, [(route, MONDAY + day * DAY + at) for day in range(10) for route, at in pair])
    nine_in_summer = habits(matcher, history, MONDAY + 182 * DAY + 7 * HOUR)
    assert share(matcher, nine_in_summer, "at_this_hour", "station") > 2 * share(
        matcher, nine_in_summer, "at_this_hour", "park"
    )


def test_a_new_routine_replaces_the_old_one(matcher):
    history = remember(matcher, [("0-0 0-8" if n < 200 else "0-0 8-0", MONDAY + n * DAY) for n in range(215)])
    now = habits(matcher, history, MONDAY + 215 * DAY)
    assert share(matcher, now, "lifelong", "park") < 0.1
    assert share(matcher, now, "current", "park") > 0.6


@pytest.mark.parametrize(
    ("north", "heading", "expected"),
    [
        (0, (0, 1), {(0, "station"): 3, (1, "station"): 3}),
        (0, (0, -1), {(2, "bakery"): 2}),
        (0, (1, 0), {}),
        (60, (0, 1), {}),
    ],
)
def test_past_routes_are_counted_by_position_and_heading(matcher, north, heading, expected):
    trips = [("0-0 0-8" if n % 2 == 0 else "0-8 8-8 8-0 0-0", MONDAY + n * HOUR) for n in range(5)]
    history, counts = remember(matcher, trips), np.zeros((5, matcher.unlisted + 1), np.float32)
    histories = FeatureExtractor(matcher, PopulationPrior.empty(matcher)).pack(
        [WeightedHistory(history, habits(matcher, history, MONDAY + DAY).trip_weights)] * 2
    )
    count_passing(histories, 1, *metres(matcher, north, 207), np.array(heading, np.float32), counts[4].copy(), counts)
    wanted = np.zeros((4, matcher.unlisted))
    for (kind, place), count in expected.items():
        wanted[kind, matcher.columns[place]] = count
    assert counts[:4, :-1] == pytest.approx(wanted, abs=0.2)
