"""`Forecast`, the part of a posterior that an engine computes."""

from msgspec import Struct
from msgspec.structs import astuple

from tomd.clients.messages import DIGITS, Goal, NextTrip, Position, Waypoint


class Forecast(Struct, frozen=True, gc=False):
    """An agent's likeliest goals, with the rest of what is predicted of it."""

    goals: list[Goal]
    other: float
    waypoints: list[Waypoint] | None = None
    arrived: bool = False
    next: NextTrip | None = None


def goal_at(place: str, name: str, position: Position) -> Goal:
    """A place as the goal of an agent that is certainly there."""
    lat, lon, *in_metres = astuple(position)
    return Goal(place, name, 1.0, lat, lon, 0.0, *in_metres)


def other_than(goals: list[Goal]) -> float:
    """The probability that is left for everything else."""
    return round(max(1 - sum(goal.p for goal in goals), 0.0), DIGITS)
