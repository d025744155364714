"""Turns agents into the posteriors that robots receive."""

from collections.abc import Sequence
from operator import itemgetter

from tomd.inference.agent import Agent
from tomd.inference.autotom.episode import Episode
from tomd.inference.autotom.particles import beliefs
from tomd.inference.headings import Forecast, Headings
from tomd.inference.messages import DIGITS, Engine, Goal, Position, Posterior, Status
from tomd.inference.model import Model
from tomd.inference.trips import TripRules

VERSION = 1


class Forecaster:
    def __init__(self, model: Model | None, rules: TripRules, top: int = 5, waypoints: bool = False) -> None:
        self._rules, self._top = rules, top
        self._headings = Headings(model, top, waypoints) if model else None

    def posteriors(self, agents: Sequence[Agent], now: float) -> list[Posterior]:
        """Agents that have expired by `now` are `lost`, and keep the goals that they last had."""
        headings, posteriors = self._headings, []
        moving = [agent for agent in agents if agent.journey.steps and not self._reads(agent.episode)]
        on_the_way = headings.on_the_way(moving) if headings and moving else iter(())
        for agent in agents:
            episode, last, expires = agent.episode, agent.journey.last, self._expires(agent)
            pending = episode.pending if episode else 0
            engine: Engine
            if not headings or self._reads(episode):
                forecast, engine, arrived = (
                    self._from_text(episode),
                    "autotom",
                    episode and episode.ended and not pending,
                )
            elif agent.journey.steps:
                forecast, engine, arrived = next(on_the_way), "fused" if episode and episode.weighed else "hivae", False
            else:
                forecast, engine, arrived = headings.at_rest(agent), "hivae", True
            status: Status = "lost" if now >= expires else "arrived" if arrived else "tracking"
            (goals, other, waypoints), position = forecast, Position(last.lat, last.lon) if last else None
            head = VERSION, agent.name, agent.seq - pending, agent.t, expires
            posteriors.append(Posterior(*head, status, engine, goals, other, position, waypoints, pending))
        return posteriors

    def release(self, agent: str) -> None:
        if self._headings:
            self._headings.predictor.release(agent)

    def _reads(self, episode: Episode | None) -> bool:
        """Whether text alone speaks for the agent."""
        return episode is not None and not episode.is_fused

    def _from_text(self, episode: Episode | None) -> Forecast:
        best = sorted(beliefs(episode).items() if episode else (), key=itemgetter(1), reverse=True)[: self._top]
        goals = [Goal(goal, goal, round(p, DIGITS)) for goal, p in best]
        return goals, round(max(1 - sum(goal.p for goal in goals), 0.0), DIGITS), None

    def _expires(self, agent: Agent) -> float:
        """A sender that reports rarely is given longer. A gap that ends a trip says nothing of its rate."""
        rules, interval = self._rules, agent.interval if agent.interval <= self._rules.silence else 0
        return agent.t + max(rules.lost_after, min(2.5 * interval, rules.silence))
