"""Writes a posterior as ROS messages."""

import math
from itertools import pairwise

from tomd.clients.messages import Goal, NextTrip, Position, Posterior, Waypoint
from tomd.clients.ros2.definitions import (
    NEXT_TRIP,
    PATH,
    POSTERIOR,
    POSTERIOR_STAMPED,
    SECOND,
    TYPES,
    Message,
    new,
    time_message,
)


def unstamped(posterior: Posterior) -> Message:
    """A `tomd_msgs/Posterior`, which has Unix times and degrees, and suits every kind of site."""
    return _copy(
        POSTERIOR,
        posterior,
        goals=[_copy("tomd_msgs/msg/Goal", goal) for goal in posterior.goals],
        position=_copy("tomd_msgs/msg/Position", posterior.position or Position()),
        waypoints=[_copy("tomd_msgs/msg/Waypoint", each) for each in posterior.waypoints or ()],
        beliefs=[_copy("tomd_msgs/msg/Belief", each) for each in posterior.beliefs or ()],
    )


def next_trip(posterior: Posterior, coming: NextTrip) -> Message:
    """A `tomd_msgs/NextTrip`. It is a message of its own, since one more field would change the posterior's type."""
    goals = [_copy("tomd_msgs/msg/Goal", goal) for goal in coming.goals]
    return _copy(NEXT_TRIP, posterior, goals=goals, other=coming.other, leaves=coming.leaves)


def stamped(posterior: Posterior, stamp: int, frame: str) -> Message:
    """A `tomd_msgs/PosteriorStamped`, for a posterior in metres whose `t` is `stamp` on the tracker's clock."""
    here = posterior.position or Position()

    def time(t: float) -> Message:
        return time_message(stamp + round((t - posterior.t) * 1_000) * SECOND // 1_000)

    def points(waypoints: list[Waypoint] | None) -> list[Message]:
        return [
            new("tomd_msgs/msg/PathPoint", stamp=time(each.t), position=_point(each), radius=each.radius or 0.0)
            for each in waypoints or ()
            if each.floor == here.floor
        ]

    return _copy(
        POSTERIOR_STAMPED,
        posterior,
        header=_header(time_message(stamp), frame),
        expires=time(posterior.expires),
        position=_point(here),
        goals=[
            _copy("tomd_msgs/msg/Destination", goal, position=_point(goal), path=points(goal.path))
            for goal in posterior.goals
        ],
        waypoints=points(posterior.waypoints),
    )


def path(posterior: Message) -> Message:
    """A `nav_msgs/Path` from a stamped posterior's position through its waypoints. Each pose faces the way ahead."""
    stamps = [posterior.header.stamp, *(each.stamp for each in posterior.waypoints)]
    points = [posterior.position, *(each.position for each in posterior.waypoints)]
    headings = [math.atan2(b.y - a.y, b.x - a.x) for a, b in pairwise(points)] or [0.0]
    poses = [
        new(
            "geometry_msgs/msg/PoseStamped", header=_header(stamp, posterior.header.frame_id), pose=pose(point, heading)
        )
        for stamp, point, heading in zip(stamps, points, [*headings, headings[-1]])
    ]
    return new(PATH, header=posterior.header, poses=poses)


def pose(point: Message, heading: float = 0.0) -> Message:
    orientation = new("geometry_msgs/msg/Quaternion", z=math.sin(heading / 2), w=math.cos(heading / 2))
    return new("geometry_msgs/msg/Pose", position=point, orientation=orientation)


def _header(stamp: Message, frame: str) -> Message:
    return new("std_msgs/msg/Header", stamp=stamp, frame_id=frame)


def _point(place: Position | Waypoint | Goal) -> Message:
    return new("geometry_msgs/msg/Point", x=place.x or 0.0, y=place.y or 0.0)


def _copy(type_name: str, source: object, **given: object) -> Message:
    """A message with the `given` fields. Each other field is the one of the same name in `source`, if that is set."""
    values = {name: getattr(source, name) for name, _ in TYPES.fielddefs[type_name][1] if name not in given}
    return new(type_name, **{name: value for name, value in values.items() if value is not None}, **given)
