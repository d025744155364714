"""Turns agents into the posteriors that robots receive."""

from collections.abc import Iterator, Sequence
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
        moving = [agent for agent in agents if agent.journey.steps and not _only_text(agent.episode)]
        on_the_way = self._headings.on_the_way(moving) if self._headings and moving else iter(())
        return [self._posterior(agent, on_the_way, now) for agent in agents]

    def release(self, agent: str) -> None:
        if self._headings:
            self._headings.predictor.release(agent)

    def _posterior(self, agent: Agent, on_the_way: Iterator[Forecast], now: float) -> Posterior:
        episode, last, expires = agent.episode, agent.journey.last, self._expires(agent)
        pending = episode.pending if episode else 0
        engine: Engine = "hivae"
        if not self._headings or _only_text(episode):
            goals, other, waypoints = self._from_text(episode)
            engine, arrived = "autotom", bool(episode and episode.ended and not pending)
        elif agent.journey.steps:
            goals, other, waypoints = next(on_the_way)
            engine, arrived = "fused" if episode and episode.weighed else engine, False
        else:
            goals, other, waypoints = self._headings.at_rest(agent)
            arrived = True
        status: Status = "lost" if now >= expires else "arrived" if arrived else "tracking"
        seq, position = agent.seq - pending, Position(last.lat, last.lon) if last else None
        return Posterior(
            VERSION, agent.name, seq, agent.t, expires, status, engine, goals, other, position, waypoints, pending
        )

    def _from_text(self, episode: Episode | None) -> Forecast:
        best = sorted(beliefs(episode).items() if episode else (), key=itemgetter(1), reverse=True)[: self._top]
        goals = [Goal(goal, goal, round(p, DIGITS)) for goal, p in best]
        return goals, round(max(1 - sum(goal.p for goal in goals), 0.0), DIGITS), None

    def _expires(self, agent: Agent) -> float:
        """A sender that reports rarely is given longer. A gap that ends a trip says nothing of its rate."""
        rules, interval = self._rules, agent.interval if agent.interval <= self._rules.silence else 0
        return agent.t + max(rules.lost_after, min(2.5 * interval, rules.silence))


def _only_text(episode: Episode | None) -> bool:
    """Whether the agent's goals are other than the site's places."""
    return episode is not None and not episode.is_fused
