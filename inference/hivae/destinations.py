"""Estimates where agents on the map are heading, from how they move and from what they have said or done."""

from collections.abc import Iterator, Sequence

import numpy as np

from tomd.clients.errors import TomdError
from tomd.clients.messages import DIGITS, Goal, Waypoint
from tomd.inference.arrays import Array
from tomd.inference.autotom.particle_filter import UNLISTED, goal_probabilities, prior
from tomd.inference.hivae.network import HORIZONS
from tomd.inference.hivae.predictor import OpenTrip, Prediction
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.episode_state import Episode
from tomd.inference.tracking.episodes import going_to

PAUSED = 15.0  # seconds without a step after which the agent is expected to stay put
TEXT_WEIGHT = 0.6  # the power to which text's likelihood is raised: a language model knows a place only by its name

Forecast = tuple[list[Goal], float, list[Waypoint] | None]  # the goals, `other` and the waypoints


def open_trip(agent: Agent) -> OpenTrip:
    return agent.name, agent.memory, agent.journey.steps


class DestinationEstimator:
    """Turns the network's predictions into ranked goals, with arrival times and waypoints.

    When an agent also has an episode of text, the two are fused as

        P(goal) ∝ P(goal | movement) · P(text | goal) ^ TEXT_WEIGHT
    """

    def __init__(self, model: SiteModel, top: int, waypoints: bool) -> None:
        if waypoints and model.network.about["waypoints"] != "True":
            raise TomdError("publish.waypoints needs the personal model; this site has the published one")
        self._model, self._waypoints = model, waypoints
        self._top = min(top, len(model.site.places))
        self._places = np.array([(each.id, each.name, each.lat, each.lon) for each in model.site.places], object).T
        self._as_goals = [going_to(place) for place in model.site.places]
        self.predictor = model.predictor()

    def at_rest(self, agent: Agent) -> Forecast:
        """The forecast for an agent that has arrived: its place is certain, or else `other` is."""
        self.predictor.release(agent.name)
        column = self._model.matcher.columns.get(agent.journey.place or "")
        if column is None:
            return [], 1.0, None
        place, name, lat, lon = self._places[:, column]
        return [Goal(place, name, 1.0, lat, lon, 0.0)], 0.0, None

    def on_the_way(self, agents: list[Agent]) -> Iterator[Forecast]:
        """The forecasts for agents that are on a trip, in order."""
        whole = [self._waypoints or agent.episode is not None for agent in agents]
        prediction = self.predictor.predict(list(map(open_trip, agents)), self._top, whole)
        best, p = prediction.best, prediction.best_p.astype(float)
        for row, moving in zip(np.flatnonzero(whole).tolist(), prediction.p):
            if episode := agents[row].episode:
                fused = moving * self._likelihoods(episode) ** TEXT_WEIGHT
                best[row] = np.argsort(-fused[:-1])[: self._top]
                p[row] = fused[best[row]] / fused.sum()
        if not np.isfinite(p := p.round(DIGITS)).all():
            raise FloatingPointError
        ids, names, lats, lons = self._places[:, best.ravel()].tolist()
        etas = prediction.eta[np.arange(len(agents))[:, None], best].round()
        goals = list(map(Goal, ids, names, p.ravel().tolist(), lats, lons, etas.ravel().tolist()))
        lists = [goals[first : first + self._top] for first in range(0, len(goals), self._top)]
        waypoints = self._ahead(agents, prediction) if self._waypoints else [None] * len(agents)
        return zip(lists, np.maximum(1 - p.sum(1), 0).round(DIGITS).tolist(), waypoints)

    def _likelihoods(self, episode: Episode) -> Array:
        """The episode's likelihood under each goal, up to a factor. It is the filter's posterior over its prior."""
        believed = goal_probabilities(episode)
        unlisted = max(1 - sum(believed.values()), 1e-12) / UNLISTED
        listed = (believed[goal] / prior(episode) if goal in believed else unlisted for goal in self._as_goals)
        return np.array([*listed, unlisted])

    def _ahead(self, agents: list[Agent], prediction: Prediction) -> Sequence[list[Waypoint] | None]:
        steps = [agent.journey.steps[-1] for agent in agents]
        walking = np.array([agent.moved - step.t < PAUSED for agent, step in zip(agents, steps)])
        xy = self._model.matcher.metres(steps)[:, None] + prediction.ahead * walking[:, None, None]
        return [
            [Waypoint(agent.moved + seconds, lat, lon) for seconds, (lat, lon) in zip(HORIZONS, points)]
            for agent, points in zip(agents, self._model.site.projection.to_degrees(xy).round(7).tolist())
        ]
