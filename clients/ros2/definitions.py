"""The ROS message types that tomd reads and writes, in one typestore of the rosbags package."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

Message = Any  # rosbags makes its classes at run time

PEDESTRIANS = "social_nav_msgs/msg/Pedestrians"
PEOPLE = "people_msgs/msg/People"
TRANSFORMS = "tf2_msgs/msg/TFMessage"
POSTERIOR = "tomd_msgs/msg/Posterior"
POSTERIOR_STAMPED = "tomd_msgs/msg/PosteriorStamped"
NEXT_TRIP = "tomd_msgs/msg/NextTrip"
PATH = "nav_msgs/msg/Path"
MARKERS = "visualization_msgs/msg/MarkerArray"

SECOND = 10**9  # nanoseconds

_NOT_IN_CORE_ROS = {
    "nav_2d_msgs/msg/Twist2D": "float64 x\nfloat64 y\nfloat64 theta",
    "social_nav_msgs/msg/Pedestrian": "string identifier\ngeometry_msgs/Pose2D pose\nnav_2d_msgs/Twist2D velocity",
    PEDESTRIANS: "std_msgs/Header header\nPedestrian[] pedestrians",
    "people_msgs/msg/Person": (
        "string name\ngeometry_msgs/Point position\ngeometry_msgs/Point velocity\n"
        "float64 reliability\nstring[] tagnames\nstring[] tags"
    ),
    PEOPLE: "std_msgs/Header header\nPerson[] people",
}
_OWN = {f"tomd_msgs/msg/{path.stem}": path.read_text() for path in Path(__file__).parent.glob("tomd_msgs/msg/*.msg")}

# The core types that the bridge writes have had the same fields since Humble.
TYPES = get_typestore(Stores.ROS2_JAZZY)
for _name, _text in (_NOT_IN_CORE_ROS | _OWN).items():
    TYPES.register(get_types_from_msg(_text, _name))


def new(type_name: str, /, **fields: Any) -> Message:
    """A message of the named type. As in ROS, a field that is left out is zero or empty."""
    return TYPES.types[type_name](**_defaults(type_name) | fields)


def nanoseconds(stamp: Message) -> int:
    return int(stamp.sec * SECOND + stamp.nanosec)


def time_message(stamp: int) -> Message:
    return TYPES.types["builtin_interfaces/msg/Time"](*divmod(max(stamp, 0), SECOND))


@cache
def _defaults(type_name: str) -> dict[str, Any]:
    return {name: _default(field) for name, field in TYPES.fielddefs[type_name][1]}


def _default(field: Any) -> object:
    match field:
        case Nodetype.NAME, type_name:
            return new(type_name)
        case Nodetype.BASE, (primitive, _):
            return "" if primitive == "string" else 0
        case Nodetype.SEQUENCE, ((Nodetype.BASE, (primitive, _)), _) if primitive != "string":
            return np.empty(0, primitive)
        case _:
            return []
