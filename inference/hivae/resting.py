"""The forecast for agents that are at rest: the place where each is, and the trip that it will make next.

The place is found from where the agent is now, so it is right whenever the places are edited. The next trip is worked
out once for each stay, and most fixes only look it up.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from tomd.clients.messages import DIGITS, Goal, NextTrip
from tomd.inference.arrays import Array
from tomd.inference.hivae.features.clock import DAY
from tomd.inference.hivae.forecast import Forecast, goal_at, other_than
from tomd.inference.hivae.next_trip import NextTripPredictor, NextTripTable
from tomd.inference.hivae.own_places import OwnPlaceEstimator, PastGoals
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.site.steps import Step
from tomd.inference.tracking.agent import Agent

NAMED_REACH = 250.0  # site metres from a goal that its sender named, past which the name is stale
SAME_SPOT = 60.0  # site metres from the end of the last trip, within which the stay is taken to be there
CELL = 25.0  # site metres; any other stay is taken to be at the middle of a cell of this size

Point = tuple[float, float]  # site metres north and east

_NOWHERE = Forecast([], 1.0, arrived=True)


@dataclass(slots=True)
class _Stay:
    """What is cached of one agent's stay."""

    past: PastGoals
    last_end: Point  # where its last trip ended
    key: object = None  # what `table` was computed from
    table: NextTripTable | None = None
    since: float = math.inf  # `next` holds from this time
    until: float = -math.inf
    next: NextTrip | None = None


class RestEstimator:
    """Computes the forecasts of agents at rest. Whatever it keeps is only a cache."""

    def __init__(self, model: SiteModel, own: OwnPlaceEstimator, top: int, is_anonymous: bool) -> None:
        self._matcher, self._site, self._reach = model.matcher, model.site, model.prior.reach
        self._own, self._top, self._is_anonymous = own, top, is_anonymous
        self._next_trips, self._stays = NextTripPredictor(model, own, top), dict[str, _Stay]()
        position = model.site.frame.position
        self._places = [goal_at(each.id, each.name, position(each.lat, each.lon)) for each in model.site.places]

    def at_rest(self, agents: Sequence[Agent], said: Sequence[Array | None]) -> Iterator[Forecast]:
        """The forecasts for agents that have no open trip, in order. `said` has the evidence of each one's text."""
        located = iter(self._locate([agent for agent in agents if agent.journey.last]))
        for agent, text in zip(agents, said):
            yield self._forecast(agent, *next(located), text) if agent.journey.last else _NOWHERE

    def arrival(self, agent: Agent) -> tuple[int, NextTrip | None]:
        """The column of the place where an agent on a trip has stopped, and the trip that it would make from there."""
        ((column, xy),) = self._locate([agent])
        return (column, None) if self._is_anonymous else self._next_trip(agent, column, xy, None)

    def release(self, agent: str) -> None:
        self._stays.pop(agent, None)

    def _locate(self, agents: Sequence[Agent]) -> list[tuple[int, Point]]:
        """The site's column for the place where each agent is, and the agent's position in site metres."""
        if not agents:
            return []
        matcher, spots = self._matcher, list(map(_spot, agents))
        xy = matcher.metres(spots)
        columns = matcher.places_at(xy, self._reach, [spot.node for spot in spots]).tolist()
        for row, agent in enumerate(agents):
            named = matcher.columns.get(agent.journey.place or "", columns[row])
            if named != columns[row] and matcher.metres_from(named, xy[row]) <= NAMED_REACH:
                columns[row] = named
        return list(zip(columns, map(tuple, xy.tolist())))

    def _forecast(self, agent: Agent, column: int, xy: Point, said: Array | None) -> Forecast:
        unlisted, coming = self._matcher.unlisted, None
        if not self._is_anonymous:
            column, coming = self._next_trip(agent, column, xy, said)
        goals = [] if column == unlisted else [self._goal(self._stays.get(agent.name), column, 1.0, 0.0)]
        if coming and agent.journey.stay and (doubt := agent.journey.stay.doubt):
            goals = self._doubted(goals, coming, doubt)
            return Forecast(goals, other_than(goals), None, True, coming)
        return Forecast(goals, 1.0 - len(goals), None, True, coming)

    def _doubted(self, here: list[Goal], coming: NextTrip, doubt: float) -> list[Goal]:
        """The likeliest goals of an agent that has set out on its next trip with probability `doubt`."""
        shares = {goal.id: doubt * goal.p for goal in coming.goals}
        goals = [replace(goal, p=round(1 - doubt + shares.pop(goal.id, 0), DIGITS)) for goal in here]
        goals += [replace(goal, p=round(shares[goal.id], DIGITS)) for goal in coming.goals if goal.id in shares]
        return goals[: self._top]

    def _next_trip(self, agent: Agent, column: int, xy: Point, said: Array | None) -> tuple[int, NextTrip]:
        """The column of the agent's place, own places included, and its next trip."""
        stay, spot, t = self._stays.get(agent.name), _spot(agent), agent.t
        if stay is None or stay.past.history is not agent.memory:
            ends = self._site.projection.to_metres(agent.memory.ends[-1:]).tolist() or [(math.inf, math.inf)]
            stay = self._stays[agent.name] = _Stay(self._own.past_goals(agent.name, agent.memory), tuple(ends[0]))
        if column == self._matcher.unlisted and stay.past.own:
            column = self._own.column_at(stay.past, xy)
        # The stay's centre moves with each fix. What is cached rests on a point that does not, so that it is the same
        # whenever it is computed.
        if spot.node is None:
            is_at_end = math.dist(xy, stay.last_end) <= SAME_SPOT
            xy = stay.last_end if is_at_end else (CELL * round(xy[0] / CELL), CELL * round(xy[1] / CELL))
        key = spot.t, spot.node, column, xy, None if said is None else said.tobytes()
        if stay.table is None or key != stay.key:
            lat, lon = self._site.projection.to_degrees(np.array(xy)).tolist()
            stay.table = self._next_trips.predict(stay.past, column, replace(spot, lat=lat, lon=lon), said)
            stay.key, stay.next = key, None
        if stay.next is None or not stay.since <= t < stay.until:
            stay.next = self._look_up(stay, stay.table, t)
        return column, stay.next

    def _look_up(self, stay: _Stay, table: NextTripTable, t: float) -> NextTrip:
        """The next trip of an agent that has stayed until `t`. It notes in `stay` for how long that holds."""
        if (row := int(table.until.searchsorted(t, "right"))) < len(table.until):
            stay.since, stay.until, leaves = t, float(table.until[row]), float(table.leaves[row])
        else:  # the stay has outlasted every expectation, so it is given one more day, every day
            row, overdue = -1, (t - float(table.until[-1])) // DAY + 1
            stay.since, stay.until = t, float(table.until[-1]) + overdue * DAY
            leaves = stay.until + DAY
        ranked = zip(table.columns[row].tolist(), table.p[row].tolist(), table.eta[row].tolist())
        goals = [self._goal(stay, column, round(p, DIGITS), eta) for column, p, eta in ranked]
        return NextTrip(goals, other_than(goals), leaves)

    def _goal(self, stay: _Stay | None, column: int, p: float, eta: float) -> Goal:
        own = column - self._matcher.unlisted - 1
        return replace(stay.past.own[own].goal if stay and own >= 0 else self._places[column], p=p, eta=eta)


def _spot(agent: Agent) -> Step:
    """Where the agent is, with the time at which it came there."""
    spot = agent.journey.stay.centre if agent.journey.stay else agent.journey.last
    assert spot
    return spot
