"""Squares and lawns are walkable inside."""

import math

import numpy as np
import pytest
import shapely

from tests.export.osm_files import Drawing, box, metres_to
from tests.support import CORNER
from tomd.inference.site.graph import Projection

ROUND_THE_RIM, STRAIGHT = 160, 80  # metres from the middle of one side of the block to the middle of the other
INSIDE = box(2, 2, 78, 78)


def block(**rim):
    """Paths round a block, with node 1 in the middle of its west side and a café opposite."""
    drawing = Drawing()
    drawing.way([(40, 0), (0, 0), (0, 80), (40, 80), (80, 80), (80, 0), (40, 0)], **rim or {"highway": "footway"})
    drawing.way([(40, 0), (40, -10)], highway="footway")
    drawing.way([(40, 80), (40, 90)], highway="footway")
    drawing.node((40, 80), amenity="cafe", name="Café")
    return drawing


def across(drawing, folder):
    return metres_to(drawing.build(folder)[0], 1)["Café"]


@pytest.mark.parametrize(
    ("tags", "metres"),
    [
        ({"landuse": "grass"}, STRAIGHT),
        ({"leisure": "park"}, STRAIGHT),
        ({"place": "square"}, STRAIGHT),
        ({"amenity": "parking"}, STRAIGHT),
        ({"highway": "pedestrian", "area": "yes"}, STRAIGHT),
        ({"landuse": "residential"}, ROUND_THE_RIM),
        ({"landuse": "grass", "access": "no"}, ROUND_THE_RIM),
        ({"leisure": "park", "barrier": "fence"}, ROUND_THE_RIM),
        ({"amenity": "parking", "parking": "underground"}, ROUND_THE_RIM),
    ],
)
def test_only_open_ground_is_crossed(tmp_path, tags, metres):
    (drawing := block()).way(INSIDE, **tags)
    assert across(drawing, tmp_path) == pytest.approx(metres, rel=0.13)


@pytest.mark.parametrize(
    ("tags", "metres"),
    [({"area": "yes"}, STRAIGHT), ({"area": "yes", "bridge": "yes", "layer": "1"}, STRAIGHT), ({}, ROUND_THE_RIM)],
)
def test_a_closed_path_is_filled_only_if_it_is_an_area(tmp_path, tags, metres):
    assert across(block(highway="pedestrian", **tags), tmp_path) == pytest.approx(metres, rel=0.13)


@pytest.mark.parametrize(
    ("points", "tags", "is_in_the_way"),
    [
        (box(1, 35, 79, 45), {"building": "yes"}, True),
        (box(1, 35, 79, 45), {"natural": "water"}, True),
        ([(1, 40), (79, 40)], {"barrier": "hedge"}, True),
        ([(1, 40), (79, 40)], {"waterway": "stream"}, True),
        ([(1, 40), (79, 40)], {"waterway": "stream", "tunnel": "culvert"}, False),
        (box(1, 35, 79, 45), {"building": "roof"}, False),
        (box(1, 35, 79, 45), {"building": "parking", "layer": "-1"}, False),
    ],
)
def test_a_crossing_goes_round_what_stands_on_the_lawn(tmp_path, points, tags, is_in_the_way):
    (drawing := block()).way(INSIDE, landuse="grass")
    drawing.way(points, **tags)
    round_it = 2 * math.hypot(40, 40)
    assert across(drawing, tmp_path) == pytest.approx(round_it if is_in_the_way else STRAIGHT, rel=0.13)


def test_a_fence_is_passed_at_its_gate(tmp_path):
    (drawing := block()).way(INSIDE, landuse="grass")
    drawing.way([(1, 44), (47, 44), (79, 44)], barrier="fence")
    drawing.node((47, 44), barrier="gate")
    assert across(drawing, tmp_path) == pytest.approx(STRAIGHT, rel=0.15)


def test_a_lawn_does_not_lead_onto_a_bridge_over_it(tmp_path):
    (drawing := block()).way(INSIDE, landuse="grass")
    drawing.way([(0, 0), (-30, 40), (70, 40)], highway="footway", bridge="yes")
    drawing.node((70, 40), amenity="cafe", name="Lookout")
    assert metres_to(drawing.build(tmp_path)[0], 1)["Lookout"] == pytest.approx(40 + 50 + 100, abs=11)


def test_a_lawn_is_entered_from_the_middle_of_a_street_or_from_a_path_that_is_its_outline(tmp_path):
    (drawing := block(highway="residential")).way(box(5, 5, 75, 75), landuse="grass")
    assert across(drawing, tmp_path) == pytest.approx(STRAIGHT, rel=0.13)
    assert across(block(highway="footway", leisure="park"), tmp_path) == pytest.approx(STRAIGHT, rel=0.13)


def test_a_verge_adds_nothing(tmp_path):
    plain = block().build(tmp_path)[0].site
    (drawing := block()).way(box(2, 2, 78, 7), landuse="grass")
    assert drawing.build(tmp_path)[0].site.lengths.sum() == pytest.approx(plain.lengths.sum())


@pytest.mark.parametrize("seed", range(4))
def test_any_square_is_crossed_nearly_straight_and_never_through_its_pond(tmp_path, seed):
    rng, drawing = np.random.default_rng(seed), Drawing()
    angles = np.linspace(0, 2 * np.pi, 8)[:-1] + rng.uniform(0, 0.6, 7)
    corners = [*map(tuple, rng.uniform(60, 90, (7, 1)) * np.c_[np.sin(angles), np.cos(angles)])]
    pond = box(*rng.uniform(-20, -5, 2), *rng.uniform(5, 20, 2))
    drawing.multipolygon([[*corners, corners[0]]], [pond], highway="pedestrian")
    for n, corner in enumerate(corners):
        drawing.way([corner, tuple(1.1 * np.array(corner))], highway="footway")
        drawing.node(corner, amenity="cafe", name=str(n))
    matcher, square = drawing.build(tmp_path)[0], shapely.Polygon(corners, [pond])
    for corner in corners:
        for n, metres in metres_to(matcher, drawing.node(corner)).items():
            if square.covers(line := shapely.LineString([corner, corners[int(n)]])):
                assert line.length - 0.1 <= metres <= 1.15 * line.length + 4
    xy = Projection(np.array([CORNER])).to_metres(matcher.site.latlon)
    assert not shapely.contains_xy(shapely.Polygon(pond).buffer(-0.3), *xy.T).any()
    spots = rng.uniform(-90, 90, (200, 2))
    spots = spots[shapely.contains_xy(square, *spots.T)]
    assert np.linalg.norm(spots[:, None] - xy, axis=2).min(1).max() < 12
