"""Says where agents are heading, as the posteriors that robots receive."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tomd.inference.agent import Agent
from tomd.inference.crowd import Crowd
from tomd.inference.evidence import Evidence
from tomd.inference.matching import Matcher
from tomd.inference.messages import Goal, Position, Posterior, Status, Waypoint
from tomd.inference.predictor import OpenTrip, Prediction, Predictor
from tomd.inference.runner import CROWD_FILE, HORIZONS, MODEL_FILE, Device, Runner
from tomd.inference.site import Site
from tomd.inference.trips import TripCutter, TripRules

VERSION = 1
DIGITS = 6  # of a probability
PAUSED = 15.0  # seconds without a step after which the agent is expected to stay put


class Model:
    """A trained site, loaded."""

    def __init__(self, folder: Path, device: Device = "auto") -> None:
        self.site = Site.load(folder)
        self.runner = Runner(folder / MODEL_FILE, self.site, device)
        self.matcher, self.crowd = Matcher(self.site), Crowd.load(folder / CROWD_FILE)

    def cutter(self, rules: TripRules) -> TripCutter:
        return TripCutter(self.matcher, self.crowd.reach, rules)

    def predictor(self) -> Predictor:
        return Predictor(Evidence(self.matcher, self.crowd), self.runner)


class Forecaster:
    def __init__(self, model: Model, rules: TripRules, top: int = 5, waypoints: bool = False) -> None:
        self._model, self._rules, self._waypoints = model, rules, waypoints
        self._top = min(top, len(model.site.places))
        self._places = [(place.id, place.name, place.lat, place.lon) for place in model.site.places]
        self.predictor = model.predictor()

    def expires(self, agent: Agent) -> float:
        """A sender that reports rarely is given longer. A gap that ends a trip says nothing of its rate."""
        rules = self._rules
        return agent.t + max(
            rules.lost_after, min(2.5 * agent.interval, rules.silence) * (agent.interval <= rules.silence)
        )

    def posteriors(self, agents: Sequence[Agent], now: float) -> list[Posterior]:
        """Agents that have expired by `now` are `lost`, and keep the goals that they last had."""
        moving = [agent for agent in agents if agent.journey.steps]
        forecasts = self._forecasts(moving) if moving else iter(())
        posteriors = []
        for agent in agents:
            last, expires = agent.journey.last, self.expires(agent)
            status: Status = "lost" if now >= expires else "tracking" if agent.journey.steps else "arrived"
            goals, other, waypoints = next(forecasts) if agent.journey.steps else self._at_rest(agent)
            position = Position(last.lat, last.lon) if last else None
            posteriors.append(
                Posterior(
                    VERSION, agent.name, agent.seq, agent.t, expires, status, "hivae", goals, other, position, waypoints
                )
            )
        return posteriors

    def _at_rest(self, agent: Agent) -> tuple[list[Goal], float, None]:
        self.predictor.release(agent.name)
        column = self._model.matcher.columns.get(agent.journey.place or "")
        if column is None:
            return [], 1.0, None
        place, name, lat, lon = self._places[column]
        return [Goal(place, name, 1.0, lat, lon, 0.0)], 0.0, None

    def _forecasts(self, agents: list[Agent]) -> Iterator[tuple[list[Goal], float, list[Waypoint] | None]]:
        prediction = self.predictor.predict(
            [OpenTrip(agent.name, agent.memory, agent.journey.steps) for agent in agents]
        )
        rows = np.arange(len(agents))[:, None]
        best = np.argsort(-prediction.p[:, :-1], axis=1)[:, : self._top]
        p = prediction.p[rows, best].astype(float).round(DIGITS)
        other = np.maximum(1 - p.sum(1), 0).round(DIGITS)
        places = self._places
        goals = [
            Goal(place, name, share, lat, lon, eta)
            for (place, name, lat, lon), share, eta in zip(
                map(places.__getitem__, best.ravel().tolist()),
                p.ravel().tolist(),
                prediction.eta[rows, best].round().ravel().tolist(),
            )
        ]
        lists = (goals[first : first + self._top] for first in range(0, len(goals), self._top))
        waypoints = self._ahead(agents, prediction) if self._waypoints else [None] * len(agents)
        return zip(lists, other.tolist(), waypoints)

    def _ahead(self, agents: list[Agent], prediction: Prediction) -> Sequence[list[Waypoint] | None]:
        steps = [agent.journey.steps[-1] for agent in agents]
        walking = np.array([agent.t - step.t < PAUSED for agent, step in zip(agents, steps)])
        xy = self._model.matcher.metres(steps)[:, None] + prediction.ahead * walking[:, None, None]
        return [
            [Waypoint(agent.t + seconds, lat, lon) for seconds, (lat, lon) in zip(HORIZONS, points)]
            for agent, points in zip(agents, self._model.site.projection.to_degrees(xy).round(7).tolist())
        ]
