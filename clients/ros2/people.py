"""Reads the people in a tracker's message, and places them in the site's frame."""

import math
from typing import NamedTuple

from tomd.clients.messages import is_agent_id
from tomd.clients.ros2.definitions import PEDESTRIANS, PEOPLE, Message, nanoseconds
from tomd.clients.ros2.transforms import TransformBuffer, frame_name

PEOPLE_TYPES = (PEDESTRIANS, PEOPLE)


class Sighting(NamedTuple):
    """One person in a tracker's message, in metres and metres a second."""

    agent: str
    x: float
    y: float
    z: float
    vx: float = 0.0
    vy: float = 0.0

    @property
    def is_usable(self) -> bool:
        return is_agent_id(self.agent) and math.isfinite(self.x + self.y + self.z)

    @property
    def has_velocity(self) -> bool:
        """A tracker that estimates no velocity leaves it at zero."""
        return 0 < math.hypot(self.vx, self.vy) < math.inf


def sightings(message: Message, frame: str, transforms: TransformBuffer) -> list[Sighting] | None:
    """The message's people in `frame`, or None if no transform leads there from the message's own frame."""
    people, source = _as_sent(message), frame_name(message.header.frame_id)
    if source == frame or not people:
        return people
    if (matrix := transforms.lookup(frame, source, nanoseconds(message.header.stamp))) is None:
        return None
    # Velocities are dropped, since the message does not say whether they are relative to a moving frame.
    return [Sighting(each.agent, *(matrix[:3] @ (each.x, each.y, each.z, 1)).tolist()) for each in people]


def _as_sent(message: Message) -> list[Sighting]:
    if message.__msgtype__ == PEDESTRIANS:
        return [
            Sighting(each.identifier, each.pose.x, each.pose.y, 0.0, each.velocity.x, each.velocity.y)
            for each in message.pedestrians
        ]
    return [
        Sighting(each.name, each.position.x, each.position.y, each.position.z, each.velocity.x, each.velocity.y)
        for each in message.people
    ]
