"""Sites in metres: open floors, ROS maps, exits, floor plans, and the simulated people tracker."""

import math
import sys
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from msgspec.structs import replace as changed
from PIL import Image
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist

from tests.support import ROOT
from tomd.clients.errors import TomdError
from tomd.daemon.cli import main
from tomd.export.maps.build import build_site, read_source
from tomd.export.maps.exits import find_exits
from tomd.export.maps.floor_tracks import FloorTrack
from tomd.export.maps.ros_map import read_ros_map
from tomd.export.simulation.demo import demo_people
from tomd.export.simulation.people import community_trips
from tomd.export.simulation.routing import SiteRoutes
from tomd.export.simulation.tracks import RATE, simulate_tracks
from tomd.inference.files.events import read_events
from tomd.inference.files.tracks import load_trips, write_trips
from tomd.inference.hivae.features.extractor import CONTEXT, FeatureExtractor
from tomd.inference.hivae.features.population_prior import PopulationPrior
from tomd.inference.site.frame import Frame
from tomd.inference.site.graph import Site
from tomd.inference.site.matching import MapMatcher
from tomd.inference.site.steps import Step, Track
from tomd.inference.tracking.admission import IngestRules
from tomd.inference.tracking.history import TripHistory

HALL = ROOT / "deploy" / "hall-map"
NODES = "id,x,y,floor,name\na,0,0,G,Door\nb,20,0,G,\nc,20,0,1,\nd,0,0,1,Office\n"


def write(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def build(source, places=None, **options):
    return build_site(read_source(str(source), **options), "test", "UTC", places)[0]


def real(site, latlon):
    return np.array(site.frame.columns(np.array(latlon))[2:4]).T


def walk(start, end, goal=""):
    count = int(math.dist(start, end) / 1.3 * 5) + 2
    return FloorTrack(np.arange(count) / 5, np.linspace(start, end, count), goal)


def tracks_file(folder, tracks):
    rows = [
        f"{n},{1e9 + t},{x},{y},{track.goal}" for n, track in enumerate(tracks) for t, (x, y) in zip(track.t, track.xy)
    ]
    return write(folder / "tracks.csv", "\n".join(["agent,time,x,y,goal", *rows]))


def ros_map(folder, pixels, more="", image="map.pgm", origin="0, 0, 0"):
    """`pixels` is [x, y], at 5 cm."""
    Image.fromarray(pixels.swapaxes(0, 1)[::-1]).save(folder / image)
    return write(folder / "map.yaml", f"image: {image}\nresolution: 5e-2\norigin: [{origin}]\n{more}")


def two_rooms(folder, gap=0):
    """10 by 10 m, with a wall one pixel thick at x = 5. It has a door at the top, and a `gap` in the middle."""
    pixels = np.full((200, 200), 254, np.uint8)
    pixels[100, :185] = 0
    pixels[100, 40 : 40 + gap] = 254
    write(folder / "places.csv", "id,x,y,radius\nwest,3,2,0.5\neast,7,2,0.5\n")
    return ros_map(folder, pixels)


def metres_between(site):
    return MapMatcher(site).distances[site.places[0].doors, 1].min() / site.frame.zoom


@pytest.fixture(scope="module")
def hall():
    return MapMatcher(build(HALL / "map.yaml", HALL / "places.csv"))


def test_an_open_floor_has_straight_distances_and_discs(tmp_path):
    tracks = tracks_file(
        tmp_path,
        [walk((100, -5), (130, 15)), walk((100, 15), (130, -5)), walk((9e4, 0), (9e4, 0))]
        + [walk((100, 0), (130, 0))] * 3,
    )
    places = write(tmp_path / "places.csv", "id,name,x,y,radius\na,A,100.37,2.5,3\nb,B,134,7,0.2\n")
    build(tracks, places).save(tmp_path / "site")
    site = Site.load(tmp_path / "site")
    assert (site.about.format, site.frame.zoom, any(site.ids)) == (2, 16, False)
    assert real(site, [(place.lat, place.lon) for place in site.places]).tolist() == [[100.37, 2.5], [134, 7]]
    assert site.radii.tolist() == [48, 3.2]
    off_centre = np.hypot(*(site.projection.to_metres(site.footprints) - site.centres[site.footprint_of]).T)
    assert (off_centre <= site.radii[site.footprint_of] + 0.02).all()
    lattice = site.xy[: site.node_count - 1]  # the last node leads out to B
    assert (dijkstra(site.graph, indices=[0, 200])[:, :-1] <= 1.03 * cdist(lattice[[0, 200]], lattice)).all()


def test_mapping_again_keeps_a_frame_that_still_fits(tmp_path, monkeypatch):
    def frame_after(end):
        tracks = tracks_file(tmp_path, [walk((0, 0), end, "out")])
        monkeypatch.setattr(sys, "argv", ["tomd", "map", str(tracks), "--out", str(tmp_path / "site")])
        main()
        return Site.load(tmp_path / "site").frame

    first = frame_after((20, 10))
    assert frame_after((30, 14)) == first != first.kept_for(np.array([(0, 0), (300, 140)]))
    assert first.kept_for(np.array([(500, 0), (520, 10)])).origin == (510, 5)


def test_exits_are_where_tracks_end_and_not_where_they_are_lost():
    rng = np.random.default_rng(0)
    to_door = [walk((0, rng.uniform(0, 40)), (40, rng.normal(20, 0.4))) for _ in range(200)]
    to_edge = [walk((40, 20), (0, rng.uniform(0, 40))) for _ in range(200)]
    lost = [track._replace(xy=track.xy[: rng.integers(40, 130)]) for track in to_door[:60]]
    door, *edge = find_exits(to_door + to_edge + lost)
    assert math.dist(door.centre, (40, 20)) < 0.3
    assert 4 <= len(edge) <= 8
    assert all(abs(each.centre[0]) < 1 for each in edge)
    assert np.mean([any(math.dist(t.xy[-1], each.centre) <= each.radius for each in edge) for t in to_edge]) > 0.9
    assert [each.id for each in find_exits([to_door[0]._replace(goal="door"), *to_edge])] == ["door"]


@pytest.mark.parametrize(("gap", "is_open"), [(0, False), (3, False), (10, True)])
def test_a_thin_wall_blocks_and_a_narrow_door_does_not(tmp_path, gap, is_open):
    metres = metres_between(build(two_rooms(tmp_path, gap), tmp_path / "places.csv"))
    assert metres < 5 if is_open else 14 < metres < 18


def test_a_slanting_wall_blocks(tmp_path):
    source, pixels = two_rooms(tmp_path), np.full((200, 200), 254, np.uint8)
    pixels[np.arange(60, 200), np.arange(140)] = 0
    pixels[185:, 120:] = 254
    ros_map(tmp_path, pixels)
    assert metres_between(build(source, tmp_path / "places.csv")) > 10


@pytest.mark.parametrize(("crossings", "is_open"), [(1, False), (5, True)])
def test_several_tracks_open_a_wall_but_one_or_noisy_ones_do_not(tmp_path, crossings, is_open):
    rng, beside = np.random.default_rng(0), walk((4.7, 0.2), (4.7, 9))
    brushing = [beside._replace(xy=beside.xy + rng.normal(0, 0.15, beside.xy.shape)) for _ in range(50)]
    tracks = tracks_file(tmp_path, brushing + [walk((1, 2.2), (9, 2.2))] * crossings)
    assert (metres_between(build(two_rooms(tmp_path), tmp_path / "places.csv", tracks=tracks)) < 5) == is_open


@pytest.mark.parametrize(
    ("more", "free"),
    [
        ("", [254]),
        ("free_thresh: 0.25", [254]),
        ("free_thresh: 0.25\nmode: scale", [205, 254]),
        ("negate: 1", [0, 30]),
        ("negate: true", [0, 30]),
        ("mode: raw", [0]),
    ],
)
def test_a_ros_map_is_free_by_its_mode_and_thresholds(tmp_path, more, free):
    shades = np.array([[0, 30, 100, 205, 254]], np.uint8)
    assert shades[read_ros_map(ros_map(tmp_path, shades, more)).free].tolist() == free


def test_a_ros_map_turns_about_its_lower_left_corner_and_transparency_is_unknown(tmp_path):
    pixels = np.full((40, 20, 4), 255, np.uint8)
    pixels[..., 3] = 0
    pixels[39, 0, 3] = 255
    grid = read_ros_map(ros_map(tmp_path, pixels, image="map.png", origin=f"10, 20, {math.pi / 2}"))
    assert grid.to_metres(np.argwhere(grid.free))[0] == pytest.approx([9.975, 21.975])
    assert grid.to_cells(np.array([9.975, 21.975])) == pytest.approx([39, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("map.yaml", "image: map.pgm\norigin: [0, 0, 0]", "resolution"),
        ("map.yaml", "image: [", "not a ROS map"),
        ("map.yaml", "image: gone.pgm\nresolution: 1\norigin: [0, 0, 0]", "gone.pgm cannot be read"),
        ("map.yaml", "image: map.pgm\nresolution: 0.05\norigin: [50, 0, 0]", "in the map's frame"),
        ("tracks.csv", "agent,time,lat,lon\na,1,2,3", "x and y"),
        ("tracks.csv", "agent,time,x,y\na,1,2,", "line 2: y '' is not a number"),
        ("tracks.csv", "agent,time,x,y,floor\na,1,2,3,0\na,2,2,3,1", "several floors"),
        ("places.csv", "id,lat,lon\na,1,2", "x and y"),
        ("places.csv", "id,x,y,radius\na,1,2,-1", "negative"),
        ("places.csv", "id,x,y,radius\na,100,2,1", "over 16 m from every path"),
    ],
)
def test_bad_input_is_explained(tmp_path, name, text, problem):
    source, tracks = two_rooms(tmp_path), tracks_file(tmp_path, [walk((1, 1), (4, 9))])
    write(tmp_path / name, text)
    with pytest.raises(TomdError, match=problem):
        build(source, tmp_path / "places.csv", tracks=tracks)


def test_floors_stay_apart_unless_the_plan_has_an_origin(tmp_path):
    write(tmp_path / "nodes.csv", NODES)
    write(tmp_path / "edges.csv", "from,to\na,b\nb,c\nc,d\n")
    site = build(tmp_path, write(tmp_path / "places.csv", "id,x,y,floor\nbelow,0,0,G\nabove,0,0,1\n"))
    matcher = MapMatcher(site)
    assert metres_between(site) == pytest.approx(50, abs=0.01)
    assert [matcher.place_at(Step(0, *site.frame.to_latlon(0.2, 0, floor)), 50) for floor in ("G", "1")] == [0, 1]
    trips = simulate_tracks(matcher, 10, rng := np.random.default_rng(0))
    trips += community_trips(SiteRoutes(site), matcher, [2] * 10, rng)
    x = real(site, [(step.lat, step.lon) for trip in trips for step in trip.steps])[:, 0]
    assert np.mean((x > -2) & (x < 22)) > 0.98
    write_trips(tmp_path / "trips.csv", trips, site.frame)
    assert {event.floor for event in read_events(tmp_path / "trips.csv", site)} >= {"G", "1"}
    build(tmp_path, origin=(60, 25)).save(tmp_path)
    about = (tmp_path / "site.json").read_text()
    assert ('"format": 1' in about, "frame" in about, "radius" in about) == (True, False, False)
    write(tmp_path / "edges.csv", "from,to\na,b\nc,d\n")
    with pytest.raises(TomdError, match="from floor G to floor 1"):
        build(tmp_path)


def test_simulated_tracks_go_round_obstacles_at_a_walk_and_read_back(hall, tmp_path):
    trips, grid = simulate_tracks(hall, 100, np.random.default_rng(0)), read_ros_map(HALL / "map.yaml")
    lines = [real(hall.site, [(step.lat, step.lon) for step in trip.steps]) for trip in trips]
    speeds = np.hstack([np.hypot(*np.diff(line, axis=0).T) * RATE for line in lines])
    assert 1.1 < np.median(speeds) < 1.5
    assert speeds.max() < 3
    assert grid.free[*np.rint(grid.to_cells(np.vstack(lines))).astype(int).T].mean() > 0.995
    ends = [hall.place_at(trip.steps[-1], hall.usual_reach) for trip in trips]
    assert ends == [hall.columns.get(trip.goal, hall.unlisted) for trip in trips]
    write_trips(tmp_path / "tracks.csv", [changed(trip, name="") for trip in trips], hall.site.frame)
    assert (tmp_path / "tracks.csv").read_text().startswith("agent,time,x,y,goal\n")
    read = load_trips(tmp_path / "tracks.csv", hall, IngestRules())
    assert {each.agent: (each.goal, len(each.steps)) for each in read} == {
        each.agent: (each.goal, len(each.steps)) for each in trips
    }


def test_the_demo_sends_a_trackers_fixes_in_time_order(hall):
    events = list(islice(demo_people(hall, 1e9)[1], 1_000))
    assert [event.t for event in events] == sorted(event.t for event in events)
    assert all(event.lat is None and -1 < event.x < 25 for event in events)
    assert len({event.agent for event in events}) > 5


def test_features_are_those_of_a_campus_of_the_magnified_size_and_etas_are_real(hall):
    def extract(matcher, steps):
        extractor, slots = FeatureExtractor(matcher, PopulationPrior.empty(matcher)), np.array([0])
        histories = extractor.begin(slots, [TripHistory()], steps[:1])
        return extractor.extract(slots, histories, Track.of(steps), np.array([len(steps)]))

    frame, track = hall.site.frame, walk((1, 3), (11, 3))
    steps = [Step(t, *frame.to_latlon(x, y)) for t, (x, y) in zip(track.t, track.xy)]
    campus = MapMatcher(replace(hall.site, about=changed(hall.site.about, frame=Frame())))
    small, large = extract(hall, steps), extract(campus, [changed(step, t=step.t * frame.zoom) for step in steps])
    assert np.array_equal(small.features, large.features)
    assert np.array_equal(small.context, large.context)
    assert np.expm1(small.context[0, CONTEXT.index("pace")]) == pytest.approx(1.3, abs=0.1)
    assert small.eta[0, hall.columns["lifts"]] == pytest.approx(10, abs=1.5)
