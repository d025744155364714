import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import BLOCK, PLACES, SIZE, latlon
from tomd.inference.site.steps import Step, Track
from tomd.inference.site.vicinity import Vicinity

metres = st.floats(0, (SIZE - 1) * BLOCK)


def left(matcher, north, east):
    return matcher.match(Track.of([Step(0, *latlon(north, east))])).left[0]


def test_a_visit_is_as_far_from_each_place_as_the_streets_make_it(matcher):
    blocks = [abs(2 - int(node[0])) + abs(5 - int(node[2])) for node in PLACES.values()]
    assert matcher.match(Track.of([matcher.visit(0, "2-5")])).left[0, :-1] == pytest.approx(
        [n * BLOCK for n in blocks], abs=0.2
    )


def test_a_fix_between_two_corners_may_go_either_way(matcher):
    distances = left(matcher, 0, 25)
    assert distances[matcher.columns["bakery"]] == pytest.approx(25, abs=0.2)
    assert distances[matcher.columns["station"]] == pytest.approx(8 * BLOCK - 25, abs=0.2)


@given(metres, metres)
def test_distance_lies_between_the_beeline_and_the_streets_plus_the_hop(matcher, north, east):
    to_bakery = left(matcher, north, east)[matcher.columns["bakery"]]
    assert (north**2 + east**2) ** 0.5 - 0.2 <= to_bakery <= north + east + BLOCK + 1


@pytest.mark.parametrize(("north", "place"), [(0, "bakery"), (40, "bakery"), (120, None)])
def test_a_place_is_reached_from_nearby_only(matcher, north, place):
    assert matcher.place_at(Step(0, *latlon(north, 0)), 50) == matcher.columns.get(place, matcher.unlisted)


@pytest.mark.parametrize("metres", [3, 40, 500, np.inf])
def test_the_grid_of_a_vicinity_gives_the_answers_of_a_search(matcher, metres):
    fixes = [latlon(*each) for each in np.random.default_rng(0).uniform(-900, 1_700, (3_000, 2)).tolist()]
    expected = matcher.off_map(np.array(fixes), metres).tolist()
    assert Vicinity(matcher, metres).excludes([None, *fixes]) == [None, *expected]
