"""ROS messages for tests, as a people tracker and a robot would publish them."""

import math

from tomd.clients.ros2.definitions import PEDESTRIANS, PEOPLE, SECOND, TRANSFORMS, new, time_message


def header(t, frame):
    return new("std_msgs/msg/Header", stamp=time_message(round(t * SECOND)), frame_id=frame)


def pedestrians(t, frame="map", **people):
    """Each person is x, y, vx and vy."""
    listed = [
        new(
            "social_nav_msgs/msg/Pedestrian",
            identifier=name,
            pose=new("geometry_msgs/msg/Pose2D", x=x, y=y),
            velocity=new("nav_2d_msgs/msg/Twist2D", x=vx, y=vy),
        )
        for name, (x, y, vx, vy) in people.items()
    ]
    return new(PEDESTRIANS, header=header(t, frame), pedestrians=listed)


def people(t, frame="map", **people):
    listed = [
        new(
            "people_msgs/msg/Person",
            name=name,
            position=new("geometry_msgs/msg/Point", x=x, y=y),
            velocity=new("geometry_msgs/msg/Point", x=vx, y=vy),
            tagnames=["group"],
            tags=["1"],
        )
        for name, (x, y, vx, vy) in people.items()
    ]
    return new(PEOPLE, header=header(t, frame), people=listed)


def transform(t, parent, child, x=0.0, y=0.0, degrees=0.0):
    half = math.radians(degrees) / 2
    moved = new(
        "geometry_msgs/msg/Transform",
        translation=new("geometry_msgs/msg/Vector3", x=x, y=y),
        rotation=new("geometry_msgs/msg/Quaternion", z=math.sin(half), w=math.cos(half)),
    )
    link = new("geometry_msgs/msg/TransformStamped", header=header(t, parent), child_frame_id=child, transform=moved)
    return new(TRANSFORMS, transforms=[link])
