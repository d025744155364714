"""Estimates where agents on the map are heading, from how they move and from what they have said or done."""

from collections.abc import Iterator, Sequence
from itertools import compress, count
from operator import attrgetter
from typing import NamedTuple, cast

import numpy as np
from msgspec.structs import astuple, replace

from tomd.clients.messages import DIGITS, Goal, NextTrip, Waypoint
from tomd.inference.arrays import Array
from tomd.inference.autotom.particle_filter import UNLISTED, goal_probabilities, prior
from tomd.inference.hivae.arrival import ArrivalEstimator, has_stopped
from tomd.inference.hivae.forecast import Forecast, other_than
from tomd.inference.hivae.motion.predictor import DecodedPathPredictor
from tomd.inference.hivae.own_places import OwnPlaceEstimator
from tomd.inference.hivae.paths import to_waypoints
from tomd.inference.hivae.predictor import OpenTrip, Prediction
from tomd.inference.hivae.resting import RestEstimator
from tomd.inference.hivae.route_paths import RoutePathPredictor
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.kernels import kernel
from tomd.inference.site.steps import Step
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.episode_state import Episode
from tomd.inference.tracking.episodes import going_to
from tomd.inference.tracking.trips import TripRules

UNIT = 10.0**DIGITS  # a probability is published as a whole number of one over this

Path = list[Waypoint] | None


class _OwnGoal(NamedTuple):
    """An own place that may be among the likeliest goals of the trip in some row of a batch."""

    row: int
    column: int
    goal: Goal


def open_trip(agent: Agent) -> OpenTrip:
    return OpenTrip(agent.name, agent.memory, agent.journey.steps, cast(Step, agent.journey.last))


class DestinationEstimator:
    """Turns the network's predictions into ranked goals, with arrival times and waypoints.

    When an agent also has an episode of text, the two are fused as

        P(goal) ∝ P(goal | movement) · P(text | goal)

    What an agent says at rest is fused with its next trip in the same way.
    """

    def __init__(
        self, model: SiteModel, rules: TripRules, top: int, horizons: Sequence[float], own_places: bool = False
    ) -> None:
        """`horizons` are the seconds ahead for which waypoints are wanted, if any."""
        self._model, self._horizons, self._unlisted = model, horizons, model.matcher.unlisted
        self._own = OwnPlaceEstimator(model, own_places and not rules.anonymous)
        self._rests = RestEstimator(model, self._own, top, rules.anonymous)
        self._paths: DecodedPathPredictor | RoutePathPredictor | None = None
        if horizons:
            self._paths = DecodedPathPredictor(model.site) if model.past else RoutePathPredictor(model, self._own)
        self._top = min(top, len(model.site.places))
        self._most = top  # own places may add to a site that has fewer
        position = model.site.frame.position
        rows = [(each.id, each.name, *astuple(position(each.lat, each.lon))) for each in model.site.places]
        self._places = np.array(rows, object).T
        self._as_goals = [going_to(place) for place in model.site.places]
        self._arrivals = ArrivalEstimator(model, rules)
        self.predictor = model.predictor()

    def release(self, agent: str) -> None:
        """Frees all that is cached of an agent."""
        for cache in (self.predictor, self._own, self._rests):
            cache.release(agent)

    def at_rest(self, agents: list[Agent]) -> Iterator[Forecast]:
        """The forecasts for agents that have no open trip, in order."""
        for agent in agents:
            self.predictor.release(agent.name)
            self._own.end_trip(agent.name)
        said = [self._likelihoods(each.episode) if each.episode else None for each in agents]
        return self._rests.at_rest(agents, said)

    def on_the_way(self, agents: list[Agent]) -> Iterator[Forecast]:
        """The forecasts for agents that are on a trip, in order."""
        always = bool(self._horizons) or self._own.is_enabled
        whole = [always or agent.episode is not None or has_stopped(agent) for agent in agents]
        prediction = self.predictor.predict(trips := list(map(open_trip, agents)), self._top, whole)
        best, p = prediction.best, prediction.best_p.astype(float)
        arrived, coming = [False] * len(agents), dict[int, NextTrip | None]()
        own_goals = list[_OwnGoal]()
        for row, every in zip(compress(count(), whole), prediction.p) if any(whole) else ():
            agent, stopped_at = agents[row], None
            if agent.episode:
                fused = every * self._likelihoods(agent.episode)
                every[:] = fused / fused.sum()
            if has_stopped(agent):
                every[:], arrived[row] = self._arrivals.weigh(agent, every)
                if arrived[row]:
                    stopped_at, coming[row] = self._rests.arrival(agent)
            best[row] = np.argsort(-every[:-1])[: self._top]
            p[row] = every[best[row]]
            if self._own.is_enabled:
                least = p[row, -1] if self._top == self._most else 0
                own_goals += self._own_goals(row, trips[row], float(every[-1]), least, prediction.eta[row], stopped_at)
        shares, rests, etas = _rounded(best, p, prediction.eta, UNIT)
        ids, names, lats, lons, *in_metres = self._places.take(best.ravel(), 1).tolist()
        waypoints, paths, own_paths = self._waypoints(trips, prediction, best, own_goals)
        goals = list(map(Goal, ids, names, (shares / UNIT).tolist(), lats, lons, etas.tolist(), *in_metres, paths))
        lists = [goals[first : first + self._top] for first in range(0, len(goals), self._top)]
        others = (rests / UNIT).tolist()
        for (row, _, goal), path in zip(own_goals, own_paths):
            ranked = sorted([*lists[row], replace(goal, path=path)], key=attrgetter("p"), reverse=True)
            lists[row], others[row] = ranked[: self._most], other_than(ranked[: self._most])
        return map(Forecast, lists, others, waypoints, arrived, map(coming.get, range(len(agents))))

    def _own_goals(
        self, row: int, trip: OpenTrip, unlisted: float, least: float, eta: Array, stopped_at: int | None
    ) -> list[_OwnGoal]:
        """The own places whose share of the `unlisted` probability is above `least`.

        `eta` has the seconds to the site's places, and `stopped_at` is the agent's column if it has arrived.
        """
        if unlisted <= least or not (past := self._own.past_goals(trip.agent, trip.history)).own:
            return []
        shares, left = self._own.shares(trip.agent, past, trip.steps, trip.last)
        if stopped_at is not None and stopped_at >= self._unlisted:
            shares = np.arange(len(shares)) == stopped_at - self._unlisted
        farthest = int(left[: self._unlisted].argmax())  # the predictor's pace is clearest there
        seconds = (left * (eta[farthest] / max(left[farthest], 1.0))).round().tolist()
        return [
            _OwnGoal(row, column, replace(place.goal, p=round(p, DIGITS), eta=seconds[column]))
            for column, (place, p) in enumerate(zip(past.own, (unlisted * shares[1:]).tolist()), self._unlisted + 1)
            if p > least
        ]

    def _waypoints(
        self, trips: list[OpenTrip], prediction: Prediction, goals: Array, own_goals: list[_OwnGoal]
    ) -> tuple[Sequence[Path], Sequence[Path], Sequence[Path]]:
        """The best guess for each trip, the paths for its `goals`, [trip, rank], end to end, and those for own places.

        The motion model knows no way to an own place, so its best guess stands for that path.
        """
        if not self._paths:
            return [None] * len(trips), [None] * goals.size, [None] * len(own_goals)
        listed, ranks = goals.shape[1], [-1] * len(own_goals)
        if own_goals and isinstance(self._paths, RoutePathPredictor):
            rows, columns = np.array([each[:2] for each in own_goals]).T
            ranks = (listed + np.arange(len(rows)) - rows.searchsorted(rows)).tolist()
            goals = np.pad(goals, ((0, 0), (0, max(ranks) + 1 - listed)), "edge")
            goals[rows, ranks] = columns
        paths = self._paths.predict(trips, prediction, goals, self._horizons)
        lists = to_waypoints(paths, np.array([trip.last.t for trip in trips]), self._horizons, self._model.site)
        own_paths = [lists[each.row][rank + 1] for each, rank in zip(own_goals, ranks)]
        return [each[0] for each in lists], [path for each in lists for path in each[1 : listed + 1]], own_paths

    def _likelihoods(self, episode: Episode) -> Array:
        """The episode's likelihood under each goal, up to a factor. It is the filter's posterior over its prior."""
        believed = goal_probabilities(episode)
        unlisted = max(1 - sum(believed.values()), 1e-12) / UNLISTED
        listed = (believed[goal] / prior(episode) if goal in believed else unlisted for goal in self._as_goals)
        return np.array([*listed, unlisted])


@kernel
def _rounded(best: Array, p: Array, eta: Array, unit: float) -> tuple[Array, Array, Array]:
    """The listed goals' probabilities in units, end to end; the units left for each trip; and the goals' seconds."""
    shares, rests, seconds = np.empty(best.size), np.empty(len(best)), np.empty(best.size)
    for trip in range(len(best)):
        rest = unit
        for rank, goal in enumerate(best[trip]):
            if not 0 <= p[trip, rank] < 2:
                raise FloatingPointError
            at = trip * best.shape[1] + rank
            shares[at], seconds[at] = np.rint(p[trip, rank] * unit), np.rint(eta[trip, goal])
            rest -= shares[at]
        rests[trip] = max(rest, 0.0)
    return shares, rests, seconds
