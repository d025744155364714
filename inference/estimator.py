"""Turns agents into the posteriors that robots receive."""

from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Self

from tomd.clients.errors import TomdError
from tomd.clients.messages import DIGITS, Engine, Goal, Posterior, Status
from tomd.inference.autotom.particle_filter import goal_probabilities
from tomd.inference.hivae.destinations import DestinationEstimator, open_trip
from tomd.inference.hivae.forecast import Forecast, other_than
from tomd.inference.hivae.paths import horizons_of
from tomd.inference.hivae.predictor import Prediction
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.site.frame import Frame
from tomd.inference.site.steps import Step, Track
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.anonymous import timeout
from tomd.inference.tracking.episode_state import Episode
from tomd.inference.tracking.stays import Stay
from tomd.inference.tracking.trips import TripRules, TripState

VERSION = 1
STEPS_AT_ONCE = 16


class PosteriorEstimator:
    """Computes the posterior of each agent from its stored state. It never changes an agent.

    An agent on a trip gets HiVAE's prediction, fused with anything that it has said or done on the way. One at rest
    gets its place and its next trip. An agent whose goals are not places gets the posterior that the language model
    last left in its episode.
    """

    def __init__(
        self,
        model: SiteModel | None,
        rules: TripRules,
        top: int = 5,
        waypoints: bool | Sequence[float] = False,
        own_places: bool = False,
    ) -> None:
        self._rules, self._top = rules, top
        self._destinations = (
            DestinationEstimator(model, rules, top, horizons_of(waypoints), own_places) if model else None
        )
        self._position = (model.site.frame if model else Frame()).position
        self._somewhere = model.site.latlon[0].tolist() if model else [0.0, 0.0]

    def posteriors(self, agents: Sequence[Agent], now: float) -> list[Posterior]:
        """Returns a posterior for each agent, in order.

        Agents that have expired by `now` are `lost`, and keep the goals that they last had.
        """
        moving = [agent for agent in agents if _is_moving(agent)]
        on_the_way = self._destinations.on_the_way(moving) if self._destinations and moving else iter(())
        resting = [agent for agent in agents if not (agent.journey.steps or _only_text(agent.episode))]
        at_rest = self._destinations.at_rest(resting) if self._destinations and resting else iter(())
        return [self._posterior(agent, on_the_way, at_rest, now) for agent in agents]

    def predict(self, agents: Sequence[Agent]) -> Prediction:
        """The network's unrounded output over every goal, from movement alone. Each agent must be on a trip."""
        if not self._destinations:
            raise TomdError("predictions from movement need a trained site")
        return self._destinations.predictor.predict([open_trip(agent) for agent in agents])

    def is_ready(self, agent: Agent) -> bool:
        """Whether the agent's posterior is quick to compute. If it is not, repeated calls of `prepare` make it so."""
        if len(agent.journey.steps) <= STEPS_AT_ONCE or not (self._destinations and _is_moving(agent)):
            return True
        return self._destinations.predictor.behind(open_trip(agent)) <= STEPS_AT_ONCE

    def prepare(self, agents: Sequence[Agent]) -> None:
        """Feeds the network up to `STEPS_AT_ONCE` more steps of each agent that has a long backlog."""
        if self._destinations and (trips := [open_trip(agent) for agent in agents if not self.is_ready(agent)]):
            self._destinations.predictor.predict(trips, whole=[False] * len(trips), most=STEPS_AT_ONCE)

    def unsure(self, agent: Agent, now: float) -> Posterior:
        """A posterior with all of its probability on `other`, for when the model has failed."""
        return self._assemble(agent, Forecast([], 1.0), "hivae" if self._destinations else "autotom", now)

    def warmed_up(self) -> Self:
        """Estimates a made-up agent, so that the kernels are compiled or loaded before the first event comes."""
        spot = Step(0.0, *self._somewhere)
        for steps in (Track.of([spot]), Track()):  # on a trip, and at rest
            self.posteriors([Agent("", journey=TripState(steps, last=spot, stay=Stay.at(spot)))], 0)
        self.release("")
        return self

    def release(self, agent: str) -> None:
        """Frees all that is cached of an agent."""
        if self._destinations:
            self._destinations.release(agent)

    def _posterior(
        self, agent: Agent, on_the_way: Iterator[Forecast], at_rest: Iterator[Forecast], now: float
    ) -> Posterior:
        episode = agent.episode
        if not self._destinations or _only_text(episode):
            return self._assemble(agent, self._from_text(episode), "autotom", now)
        if agent.journey.steps:
            return self._assemble(agent, next(on_the_way), "fused" if episode and episode.weighed else "hivae", now)
        return self._assemble(agent, next(at_rest), "hivae", now)

    def _assemble(self, agent: Agent, forecast: Forecast, engine: Engine, now: float) -> Posterior:
        last, expires = agent.journey.last, self._expires(agent)
        pending, believed = (agent.episode.pending, agent.episode.beliefs or None) if agent.episode else (0, None)
        status: Status = "lost" if now >= expires else "arrived" if forecast.arrived else "tracking"
        seq, position = agent.seq - pending, self._position(last.lat, last.lon) if last else None
        return Posterior(
            VERSION,
            agent.name,
            seq,
            agent.t,
            expires,
            status,
            engine,
            forecast.goals,
            forecast.other,
            position,
            forecast.waypoints,
            pending,
            believed,
            forecast.next,
        )

    def _from_text(self, episode: Episode | None) -> Forecast:
        best = sorted(goal_probabilities(episode).items() if episode else (), key=itemgetter(1), reverse=True)[
            : self._top
        ]
        goals = [Goal(goal, goal, round(p, DIGITS)) for goal, p in best]
        arrived = bool(episode and episode.ended and not episode.pending)
        return Forecast(goals, other_than(goals), None, arrived)

    def _expires(self, agent: Agent) -> float:
        """The time at which the agent counts as lost.

        A sender that reports rarely is given longer. A gap long enough to end a trip says nothing about its rate.
        """
        if self._rules.anonymous:
            return agent.t + timeout(agent)
        rules, interval = self._rules, agent.interval if agent.interval <= self._rules.silence else 0
        return agent.t + max(rules.lost_after, min(2.5 * interval, rules.silence))


def _is_moving(agent: Agent) -> bool:
    return bool(agent.journey.steps) and not _only_text(agent.episode)


def _only_text(episode: Episode | None) -> bool:
    """Whether the agent's goals are other than the site's places."""
    return episode is not None and not episode.is_fused
