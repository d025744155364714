"""The tree of coordinate frames that a robot publishes on /tf and /tf_static."""

from bisect import bisect_left
from collections import deque
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tomd.clients.ros2.definitions import SECOND, Message, nanoseconds

HISTORY = 1_000  # transforms kept for each frame
TOLERANCE = SECOND // 4  # how far past either end of its history a transform still holds

Array = NDArray[np.float64]


class _Link(NamedTuple):
    stamp: int
    parent: str
    translation: Array
    rotation: Array  # a quaternion: x, y, z, w


class TransformBuffer:
    """The recent transforms between frames. Between two stamps, it interpolates."""

    def __init__(self) -> None:
        self._static, self._moving = dict[str, _Link](), dict[str, deque[_Link]]()

    def add(self, message: Message, static: bool) -> None:
        """Takes in a `tf2_msgs/TFMessage`."""
        for each in message.transforms:
            child, t, q = frame_name(each.child_frame_id), each.transform.translation, each.transform.rotation
            stamp, parent = nanoseconds(each.header.stamp), frame_name(each.header.frame_id)
            link = _Link(stamp, parent, np.array([t.x, t.y, t.z]), np.array([q.x, q.y, q.z, q.w]))
            if not (np.isfinite(link.translation).all() and 0.9 < link.rotation @ link.rotation < 1.1):
                continue
            if static:
                self._static[child] = link
                continue
            history = self._moving.setdefault(child, deque(maxlen=HISTORY))
            if history and stamp < history[-1].stamp - SECOND:
                history.clear()  # a simulation or a recording has started again
            if not history or stamp > history[-1].stamp:
                history.append(link)

    def lookup(self, target: str, source: str, stamp: int) -> Array | None:
        """The 4 by 4 matrix that takes points from `source` to `target`, or None if nothing joins them at `stamp`."""
        from_source, from_target = self._ancestors(source, stamp), self._ancestors(target, stamp)
        shared = next((frame for frame in from_source if frame in from_target), None)
        return None if shared is None else np.linalg.inv(from_target[shared]) @ from_source[shared]

    def _ancestors(self, frame: str, stamp: int) -> dict[str, Array]:
        """The frame and those above it, each with the matrix that takes points there."""
        matrices = {frame: np.eye(4)}
        while (link := self._link(frame, stamp)) and link.parent not in matrices:
            matrices[link.parent] = _matrix(link) @ matrices[frame]
            frame = link.parent
        return matrices

    def _link(self, child: str, stamp: int) -> _Link | None:
        if not (history := self._moving.get(child)):
            return self._static.get(child)
        index = bisect_left(history, stamp, key=attrgetter("stamp"))
        if 0 < index < len(history):
            return _between(history[index - 1], history[index], stamp)
        nearest = history[-1 if index else 0]
        return nearest if abs(nearest.stamp - stamp) <= TOLERANCE else None


def frame_name(frame_id: str) -> str:
    """A frame's name, without the leading slash that ROS 1 allowed."""
    return frame_id.removeprefix("/")


def _between(before: _Link, after: _Link, stamp: int) -> _Link:
    share = (stamp - before.stamp) / (after.stamp - before.stamp)
    # A quaternion and its negative are the same rotation. The nearer of the two turns the short way round.
    rotation = after.rotation if before.rotation @ after.rotation >= 0 else -after.rotation
    return _Link(
        stamp,
        after.parent,
        (1 - share) * before.translation + share * after.translation,
        (1 - share) * before.rotation + share * rotation,
    )


def _matrix(link: _Link) -> Array:
    x, y, z, w = link.rotation / np.linalg.norm(link.rotation)
    cross, matrix = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]), np.eye(4)
    matrix[:3, :3] += 2 * w * cross + 2 * cross @ cross
    matrix[:3, 3] = link.translation
    return matrix
