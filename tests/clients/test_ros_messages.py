"""The parts of the ROS 2 bridge that need no DDS traffic: definitions, clocks and transforms."""

import argparse
import struct
from itertools import pairwise

import pytest

from tests.ros import pedestrians, transform
from tests.support import ROOT
from tomd.clients.messages import Belief, Goal, NextTrip, Posterior
from tomd.clients.ros2.clock import MAX_LAG, SenderClock
from tomd.clients.ros2.dds import idl_type
from tomd.clients.ros2.definitions import NEXT_TRIP, PEDESTRIANS, PEOPLE, POSTERIOR, SECOND, TYPES
from tomd.clients.ros2.options import add_options
from tomd.clients.ros2.people import Sighting, sightings
from tomd.clients.ros2.posteriors import next_trip, unstamped
from tomd.clients.ros2.transforms import TransformBuffer

NOW = 1_800_000_000.0
# Little-endian XCDR1: a stamp, the frame "map", one person, and the id "ada". The numbers that follow are aligned.
START = b"\0\1\0\0" + struct.pack("<iII4sII4s4x", 7, 0, 4, b"map", 1, 4, b"ada")


@pytest.mark.parametrize(
    ("type_name", "rest"),
    [(PEDESTRIANS, struct.pack("<6d", 1, 2, 9, 3, 4, 9)), (PEOPLE, struct.pack("<7d2I", 1, 2, 0, 3, 4, 9, 9, 0, 0))],
)
def test_people_are_read_from_the_bytes_that_ros_sends(type_name, rest):
    message = TYPES.deserialize_cdr(START + rest, type_name)
    assert sightings(message, "map", TransformBuffer()) == [Sighting("ada", 1, 2, 0, 3, 4)]


def test_types_have_their_dds_names_and_are_all_built_by_colcon():
    assert idl_type(PEOPLE).__idl_typename__ == "people_msgs::msg::dds_::People_"
    package = ROOT / "clients/ros2/tomd_msgs"
    assert all(f"msg/{path.name}" in (package / "CMakeLists.txt").read_text() for path in package.glob("msg/*"))


def test_a_posterior_from_text_has_zeros_for_what_it_lacks():
    goals, beliefs = [Goal("tea", "brew tea", 1.0)], [Belief("the kettle is full", 0.5)]
    sent = unstamped(Posterior(1, "cy", 3, NOW, NOW + 9, "tracking", "autotom", goals, 0, pending=2, beliefs=beliefs))
    heard = idl_type(POSTERIOR).deserialize(bytes(TYPES.serialize_cdr(sent, POSTERIOR)))
    assert (heard.position.lat, heard.goals[0].eta, heard.waypoints) == (0, 0, [])
    assert (heard.t, heard.pending, heard.goals[0].name, heard.beliefs[0].p) == (NOW, 2, "brew tea", 0.5)


def test_a_next_trip_is_a_message_of_its_own():
    coming = NextTrip([Goal("park", "Park", 0.75, 48.1, 11.3, 90)], 0.25, NOW + 600)
    sent = next_trip(Posterior(1, "ada", 3, NOW, NOW + 9, "arrived", "hivae", [], 1, next=coming), coming)
    heard = idl_type(NEXT_TRIP).deserialize(bytes(TYPES.serialize_cdr(sent, NEXT_TRIP)))
    assert (heard.agent, heard.goals[0].eta, heard.other, heard.leaves) == ("ada", 90, 0.25, NOW + 600)


@pytest.mark.parametrize(
    ("start", "rate"), [(NOW - 0.1, 1), (5, 1), (NOW + 999, 1), (5, 0.3), (5, 4), (0, 0), (99, -1)]
)
def test_any_clock_gives_rising_live_times_and_gets_its_stamps_back(start, rate):
    clock, arrivals = SenderClock(), [NOW + n / 10 + n % 3 / 50 for n in range(100)]
    stamps = [round((start + rate * n / 10) * SECOND) for n in range(100)]
    times = [clock.to_unix(stamp, now) for stamp, now in zip(stamps, arrivals)]
    assert all(now - MAX_LAG <= t <= now for t, now in zip(times, arrivals))
    assert all(a < b for a, b in pairwise(times))
    assert [clock.to_stamp(round(t, 3)) for t in times] == stamps
    if rate == 1:
        assert [b - a for a, b in pairwise(times)] == pytest.approx([0.1] * 99, abs=1e-5)


def test_people_seen_from_a_moving_robot_are_placed_as_of_their_stamp():
    transforms = TransformBuffer()
    transforms.add(transform(0, "base_link", "lidar", x=1), static=True)
    transforms.add(transform(0, "earth", "map", y=5), static=True)
    transforms.add(transform(10, "earth", "base_link", degrees=170), static=False)
    transforms.add(transform(11, "earth", "base_link", x=2, degrees=-170), static=False)

    def seen(t):
        return sightings(pedestrians(t, "/lidar", ada=(2, 0, 1, 1)), "map", transforms)

    assert seen(10.5)[0][1:] == pytest.approx((-2, -5, 0, 0, 0))
    assert seen(11.1)
    assert seen(12) is seen(9) is None
    transforms.add(transform(1, "earth", "base_link"), static=False)
    assert seen(1)[0][1:3] == pytest.approx((3, -5))


@pytest.mark.parametrize("arguments", [["--domain", "233"], ["--people", "two words"]])
def test_an_impossible_option_is_refused(arguments, capsys):
    add_options(parser := argparse.ArgumentParser())
    with pytest.raises(SystemExit):
        parser.parse_args(arguments)
    assert "ROS" in capsys.readouterr().err
