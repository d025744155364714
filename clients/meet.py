"""An example robot, which picks where to meet someone.

    python -m tomd.clients.meet AGENT LAT LON [BROKER]

On a site in metres, give the robot's X and Y in place of LAT and LON.

The likeliest goal is no use if the robot would get there too late. So each goal is worth its probability, less as the
person would have to wait, and goals next door to each other lend each other theirs.
"""

import math
import sys

from tomd.clients import Goal, Posterior
from tomd.clients.blocking import Robot
from tomd.clients.plane import Plane, Point, point_of

SPEED = 1.5  # metres a second
WINDING = 1.3  # metres of path for each in a straight line
PATIENCE = 120.0  # seconds of waiting that halve the chance of a meeting
NEXT_DOOR, NEXT_DOOR_INDOORS = 40.0, 3.0  # metres; the second is for a site in x and y
WORTH_GOING, LOYALTY = 0.25, 0.1  # the least chance to set out for, and the lead that it takes to turn the robot round


def choose(posterior: Posterior, robot: Point, plan: str | None = None) -> Goal | None:
    """The goal at which to meet, or None to wait. `plan` is the id of the goal that the robot is making for."""
    places = [goal for goal in posterior.goals if point_of(goal)] if posterior.status != "lost" else []
    worth = {goal.id: chance(goal, places, robot) + LOYALTY * (goal.id == plan) for goal in places}
    return max((goal for goal in places if worth[goal.id] >= WORTH_GOING), key=lambda g: worth[g.id], default=None)


def chance(spot: Goal, goals: list[Goal], robot: Point) -> float:
    arrival = WINDING * metres(robot, spot) / SPEED
    here, reach = point_of(spot) or robot, NEXT_DOOR if spot.x is None else NEXT_DOOR_INDOORS
    nearby = [goal for goal in goals if goal.floor == spot.floor and metres(here, goal) <= reach]
    return sum(goal.p * math.exp2(-max(arrival - (goal.eta or 0), 0) / PATIENCE) for goal in nearby)


def metres(point: Point, goal: Goal) -> float:
    plane = Plane(goal)
    return abs(plane.place(point) - plane.place(point_of(goal) or point))


def main(agent: str, here: Point, broker: str) -> None:
    plan = None
    with Robot(broker, agent) as robot:
        for posterior in robot:
            goal = choose(posterior, here, plan)
            if (goal and goal.id) != plan:
                at = goal and point_of(goal)
                print(f"go to {goal.name!r}, at {at[0]}, {at[1]}" if goal and at else "wait", flush=True)
                plan = goal.id if goal else None


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    main(sys.argv[1], (float(sys.argv[2]), float(sys.argv[3])), [*sys.argv[4:], "mqtt://127.0.0.1:1883"][0])
