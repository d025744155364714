"""Reads the people in a rosbag as the rows of a tracks file: agent, time, x and y."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rosbags.highlevel import AnyReader, AnyReaderError
from rosbags.interfaces import Connection
from rosbags.rosbag1 import ReaderError as Ros1Error
from rosbags.rosbag2 import ReaderError as Ros2Error

from tomd.clients.ros2.definitions import SECOND, TRANSFORMS, TYPES, nanoseconds
from tomd.clients.ros2.people import PEOPLE_TYPES, sightings
from tomd.clients.ros2.transforms import TransformBuffer, frame_name

FIXED_FRAMES = ("map", "world")  # by convention; `odom` drifts, and the rest ride on the robot
MAX_UNPLACED = 0.1  # the share of messages that may lack a transform, as those do that come before the first one


def read_bag(path: Path) -> Iterator[dict[str, Any]]:
    """Each sighting of a person, in a fixed frame. Raises ValueError if the bag cannot give them."""
    try:
        # Bags from before Iron do not hold their messages' definitions.
        with AnyReader([path], default_typestore=TYPES) as bag:
            yield from _rows(bag)
    except (AnyReaderError, Ros1Error, Ros2Error) as error:
        raise ValueError(f"it cannot be read as a rosbag: {error}") from error


def _rows(bag: AnyReader) -> Iterator[dict[str, Any]]:
    tf = [each for each in bag.connections if each.msgtype == TRANSFORMS]
    transforms, frame, placed, unplaced = TransformBuffer(), "", 0, Counter[str]()
    for connection, received, data in bag.messages([*_people_connections(bag), *tf]):
        message: Any = bag.deserialize(data, connection.msgtype)
        if connection.msgtype == TRANSFORMS:
            transforms.add(message, static=connection.topic.endswith("tf_static"))
            continue
        source = frame_name(message.header.frame_id)
        frame = frame or (source if source.rpartition("/")[2] in FIXED_FRAMES else "map")
        if (people := sightings(message, frame, transforms)) is None:
            unplaced[source] += 1
            continue
        placed += bool(people)
        t = (nanoseconds(message.header.stamp) or received) / SECOND
        yield from ({"agent": each.agent, "time": t, "x": each.x, "y": each.y} for each in people if each.is_usable)
    if unplaced.total() > MAX_UNPLACED * (placed + unplaced.total()):
        raise ValueError(
            f"{unplaced.total()} messages have people in frame {unplaced.most_common(1)[0][0]!r}, and no transform to "
            f"the fixed frame {frame!r}; record /tf and /tf_static too, or have the tracker publish in {frame!r}"
        )


def _people_connections(bag: AnyReader) -> list[Connection]:
    connections = [each for each in bag.connections if each.msgtype in PEOPLE_TYPES and each.msgcount]
    if not connections:
        raise ValueError(f"it has no people: no topic holds {' or '.join(PEOPLE_TYPES)}")
    if len(topics := sorted({each.topic for each in connections})) > 1:
        raise ValueError(
            f"it has people on several topics, {', '.join(topics)}; copy it without all but one, as in: "
            f"rosbags-convert --src BAG --dst COPY --exclude-topic {' '.join(topics[1:])}"
        )
    return connections
