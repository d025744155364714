"""Draws stamped posteriors as markers for RViz."""

import colorsys
from collections import Counter
from collections.abc import Iterable, Iterator
from zlib import crc32

from tomd.clients.ros2.definitions import MARKERS, Message, new
from tomd.clients.ros2.posteriors import pose

MARKER = "visualization_msgs/msg/Marker"
CYLINDER, LINE_STRIP, TEXT_VIEW_FACING = 3, 4, 9
DELETE = 2
LEAST_DRAWN = 0.05  # the probability of a goal

_LIFETIME = new("builtin_interfaces/msg/Duration", sec=1)  # so that a bridge that dies leaves nobody on the screen
_ORIGIN = new("geometry_msgs/msg/Point")


class MarkerScene:
    """The markers that RViz is showing. Each drawing replaces the one before it."""

    def __init__(self) -> None:
        self._shown = dict[tuple[str, int], Message]()

    def draw(self, posteriors: Iterable[Message]) -> Message:
        """A `visualization_msgs/MarkerArray` that shows these people, and deletes whatever else was shown."""
        shown, counts = dict[tuple[str, int], Message](), Counter[str]()
        for posterior in posteriors:
            for marker in _markers(posterior):
                marker.id = counts[marker.ns]
                counts[marker.ns] += 1
                shown[marker.ns, marker.id] = marker
        gone = [marker for key, marker in self._shown.items() if key not in shown]
        deletions = [new(MARKER, header=each.header, ns=each.ns, id=each.id, action=DELETE) for each in gone]
        self._shown = shown
        return new(MARKERS, markers=[*shown.values(), *deletions])


def _markers(posterior: Message) -> Iterator[Message]:
    here = posterior.position
    red, green, blue = colorsys.hsv_to_rgb(crc32(posterior.agent.encode()) % 360 / 360, 0.7, 1)

    # RViz gives each namespace a tick box and never removes it, so a namespace is a kind of marker, not a person.
    def marker(ns: str, shape: int, at: Message, size: tuple[float, ...], opacity: float, **more: object) -> Message:
        scale = new("geometry_msgs/msg/Vector3", **dict(zip("xyz", size)))
        color = new("std_msgs/msg/ColorRGBA", r=red, g=green, b=blue, a=opacity)
        look = {"pose": pose(at), "scale": scale, "color": color, "lifetime": _LIFETIME}
        return new(MARKER, header=posterior.header, ns=ns, type=shape, **look, **more)

    def line(ns: str, waypoints: list[Message], width: float, opacity: float) -> Message:
        return marker(ns, LINE_STRIP, _ORIGIN, (width,), opacity, points=[here, *(each.position for each in waypoints)])

    for goal in posterior.goals:
        if goal.path and goal.p >= LEAST_DRAWN:
            yield line("goal_paths", goal.path, 0.02 + 0.15 * goal.p, 0.15 + 0.65 * goal.p)
    if posterior.waypoints:
        yield line("best_guesses", posterior.waypoints, 0.05, 1.0)
    for each in posterior.waypoints:
        if each.radius > 0:
            yield marker("radii", CYLINDER, each.position, (2 * each.radius, 2 * each.radius, 0.01), 0.15)
    label = "\n".join([posterior.agent, *(f"{goal.name} {goal.p:.0%}" for goal in posterior.goals[:1])])
    overhead = new("geometry_msgs/msg/Point", x=here.x, y=here.y, z=2.0)
    yield marker("labels", TEXT_VIEW_FACING, overhead, (0.0, 0.0, 0.3), 1.0, text=label)
