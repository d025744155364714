"""Rosbags as tracks files."""

import sqlite3
from contextlib import closing

import pytest
from rosbags import rosbag1
from rosbags.rosbag2 import StoragePlugin, Writer

from tests.ros import pedestrians, people, transform
from tests.support import ROOT
from tomd.clients.errors import TomdError
from tomd.clients.ros2.definitions import SECOND, TYPES
from tomd.export.maps.build import build_site, read_source
from tomd.inference.files.events import read_events
from tomd.inference.files.tables import open_table

COLUMNS = dict.fromkeys(("agent", "time", "x", "y"), ())


def record(path, messages, storage=StoragePlugin.MCAP):
    """Writes pairs of topic and message, a second apart."""
    is_ros1 = path.suffix == ".bag"
    encode = TYPES.serialize_ros1 if is_ros1 else TYPES.serialize_cdr
    with rosbag1.Writer(path) if is_ros1 else Writer(path, version=9, storage_plugin=storage) as bag:
        types = {topic: message.__msgtype__ for topic, message in messages}
        connections = {topic: bag.add_connection(topic, name, typestore=TYPES) for topic, name in types.items()}
        for n, (topic, message) in enumerate(messages):
            bag.write(connections[topic], (100 + n) * SECOND, encode(message, message.__msgtype__))
    return path


def rows(path):
    with open_table(path, COLUMNS) as table:
        return [(agent, *(round(float(cell), 6) for cell in cells)) for agent, *cells in table]


@pytest.mark.parametrize(("make", "storage"), [(pedestrians, StoragePlugin.MCAP), (people, StoragePlugin.SQLITE3)])
def test_a_folder_its_file_and_a_ros_1_bag_give_the_rows_of_a_tracks_file(tmp_path, make, storage):
    frames = [make(7.5, ada=(1, 2, 0, 0), bo=(3, 4, 0, 0)), make(8, **{"#": (0, 0, 0, 0)}), make(0, ada=(5, 6, 0, 0))]
    messages = [("/people", frame) for frame in frames]
    folder = record(tmp_path / "bag", messages, storage)
    for path in (folder, next(folder.glob("bag*")), record(tmp_path / "old.bag", messages)):
        assert rows(path) == [("ada", 7.5, 1, 2), ("bo", 7.5, 3, 4), ("ada", 102, 5, 6)]


def test_a_bag_makes_a_site_and_is_replayed_on_it(tmp_path):
    def walkers(step):
        along = step % 20 / 2
        return {f"east-{step // 20}": (along, 0, 0, 0), f"west-{step // 20}": (9.5 - along, 1, 0, 0)}

    bag = record(tmp_path / "bag", [("/people", pedestrians(1 + n / 2, **walkers(n))) for n in range(400)])
    site, _ = build_site(read_source(str(bag)), "hall", "UTC")
    assert len(site.places) == 2
    events = [event for event in read_events(bag, site) if event.agent == "east-0"]
    assert [(event.t, event.x) for event in events] == [(1 + n / 2, pytest.approx(n / 2, abs=0.01)) for n in range(20)]


def test_a_bag_gives_a_ros_map_its_exits(tmp_path):
    walks = [pedestrians(100 * n + s, **{f"p{n}": (13 + s, 3 + n / 20, 1, 0)}) for n in range(1, 9) for s in range(11)]
    bag = record(tmp_path / "bag", [("/people", frame) for frame in walks])
    site, _ = build_site(read_source(ROOT / "deploy/hall-map/map.yaml", tracks=bag), "hall", "UTC", None)
    ends = [site.frame.position(place.lat, place.lon) for place in site.places]
    assert any(abs(end.x - 23) + abs(end.y - 3.2) < 1 for end in ends)


def test_a_bag_without_definitions_is_read_with_the_usual_ones(tmp_path):
    bag = record(tmp_path / "bag", [("/people", people(1, ada=(1, 2, 0, 0)))], StoragePlugin.SQLITE3)
    with closing(sqlite3.connect(bag / "bag.db3")) as database:
        database.executescript("DROP TABLE message_definitions; UPDATE schema SET schema_version = 3")
    assert rows(bag / "bag.db3") == [("ada", 1, 1, 2)]


def test_people_in_the_robots_frame_are_moved_into_the_map(tmp_path):
    messages = [
        ("/tf_static", transform(0, "base_link", "lidar", x=1)),
        ("/tf", transform(5, "map", "base_link", x=10, degrees=90)),
        ("/people", pedestrians(5, "lidar", ada=(2, 0, 0, 0))),
    ]
    assert rows(record(tmp_path / "bag", messages)) == [("ada", 5, 10, 3)]


@pytest.mark.parametrize(
    ("messages", "error"),
    [
        ([("/tf", transform(1, "map", "odom"))], "it has no people"),
        ([("/a", people(1)), ("/b", pedestrians(1))], "several topics, /a, /b;"),
        ([("/people", people(1, "base_link", ada=(1, 2, 0, 0)))], "frame 'base_link', and no transform"),
    ],
)
def test_a_bag_that_cannot_give_tracks_says_why(tmp_path, messages, error):
    with pytest.raises(TomdError, match=error):
        rows(record(tmp_path / "bag", messages))


@pytest.mark.parametrize("name", ["broken.mcap", "broken.db3", "broken.bag"])
def test_a_file_that_is_no_bag_says_so(tmp_path, name):
    (tmp_path / name).write_text("agent,time,x,y\n")
    with pytest.raises(TomdError, match="cannot be read as a rosbag"):
        rows(tmp_path / name)
