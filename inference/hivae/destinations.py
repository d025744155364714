"""Estimates where agents on the map are heading, from how they move and from what they have said or done."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
from msgspec.structs import astuple

from tomd.clients.messages import DIGITS, Goal, Waypoint
from tomd.inference.arrays import Array
from tomd.inference.autotom.particle_filter import UNLISTED, goal_probabilities, prior
from tomd.inference.hivae.arrival import ArrivalEstimator, has_stopped
from tomd.inference.hivae.motion.predictor import DecodedPathPredictor
from tomd.inference.hivae.paths import to_waypoints
from tomd.inference.hivae.predictor import OpenTrip, Prediction
from tomd.inference.hivae.route_paths import RoutePathPredictor
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.site.steps import Step
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.episode_state import Episode
from tomd.inference.tracking.episodes import going_to
from tomd.inference.tracking.trips import TripRules

TEXT_WEIGHT = 0.6  # the power to which text's likelihood is raised: a language model knows a place only by its name

Forecast = tuple[
    list[Goal], float, list[Waypoint] | None, bool
]  # goals, `other`, waypoints, and whether it has arrived


def open_trip(agent: Agent) -> OpenTrip:
    return OpenTrip(agent.name, agent.memory, agent.journey.steps, cast(Step, agent.journey.last))


class DestinationEstimator:
    """Turns the network's predictions into ranked goals, with arrival times and waypoints.

    When an agent also has an episode of text, the two are fused as

        P(goal) ∝ P(goal | movement) · P(text | goal) ^ TEXT_WEIGHT
    """

    def __init__(self, model: SiteModel, rules: TripRules, top: int, horizons: Sequence[float]) -> None:
        """`horizons` are the seconds ahead for which waypoints are wanted, if any."""
        self._model, self._horizons = model, horizons
        self._paths = (
            None if not horizons else DecodedPathPredictor(model.site) if model.past else RoutePathPredictor(model)
        )
        self._top = min(top, len(model.site.places))
        position = model.site.frame.position
        rows = [(each.id, each.name, *astuple(position(each.lat, each.lon))) for each in model.site.places]
        self._places = np.array(rows, object).T
        self._as_goals = [going_to(place) for place in model.site.places]
        self._arrivals = ArrivalEstimator(model, rules)
        self.predictor = model.predictor()

    def at_rest(self, agent: Agent) -> Forecast:
        """The forecast for an agent that has arrived: its place is certain, or else `other` is."""
        self.predictor.release(agent.name)
        column = self._model.matcher.columns.get(agent.journey.place or "")
        if column is None:
            return [], 1.0, None, True
        place, name, lat, lon, *in_metres = self._places[:, column]
        return [Goal(place, name, 1.0, lat, lon, 0.0, *in_metres)], 0.0, None, True

    def on_the_way(self, agents: list[Agent]) -> Iterator[Forecast]:
        """The forecasts for agents that are on a trip, in order."""
        whole = [bool(self._horizons) or agent.episode is not None or has_stopped(agent) for agent in agents]
        prediction = self.predictor.predict(trips := list(map(open_trip, agents)), self._top, whole)
        best, p = prediction.best, prediction.best_p.astype(float)
        arrived = [False] * len(agents)
        for row, every in zip(np.flatnonzero(whole).tolist(), prediction.p):
            agent = agents[row]
            if agent.episode:
                fused = every * self._likelihoods(agent.episode) ** TEXT_WEIGHT
                every[:] = fused / fused.sum()
            if has_stopped(agent):
                every[:], arrived[row] = self._arrivals.weigh(agent, every)
            best[row] = np.argsort(-every[:-1])[: self._top]
            p[row] = every[best[row]]
        if not np.isfinite(p := p.round(DIGITS)).all():
            raise FloatingPointError
        ids, names, lats, lons, *in_metres = self._places[:, best.ravel()].tolist()
        etas = prediction.eta[np.arange(len(agents))[:, None], best].round()
        waypoints, paths = self._waypoints(trips, prediction, best)
        goals = list(map(Goal, ids, names, p.ravel().tolist(), lats, lons, etas.ravel().tolist(), *in_metres, paths))
        lists = [goals[first : first + self._top] for first in range(0, len(goals), self._top)]
        return zip(lists, np.maximum(1 - p.sum(1), 0).round(DIGITS).tolist(), waypoints, arrived)

    def _waypoints(
        self, trips: list[OpenTrip], prediction: Prediction, goals: Array
    ) -> tuple[Sequence[list[Waypoint] | None], Sequence[list[Waypoint] | None]]:
        """The best guess for each trip, and the path for each of its listed `goals`, [trip, rank], end to end."""
        if not self._paths:
            return [None] * len(trips), [None] * goals.size
        paths = self._paths.predict(trips, prediction, goals, self._horizons)
        lists = to_waypoints(paths, np.array([trip.last.t for trip in trips]), self._horizons, self._model.site)
        return [own[0] for own in lists], [path for own in lists for path in own[1:]]

    def _likelihoods(self, episode: Episode) -> Array:
        """The episode's likelihood under each goal, up to a factor. It is the filter's posterior over its prior."""
        believed = goal_probabilities(episode)
        unlisted = max(1 - sum(believed.values()), 1e-12) / UNLISTED
        listed = (believed[goal] / prior(episode) if goal in believed else unlisted for goal in self._as_goals)
        return np.array([*listed, unlisted])
