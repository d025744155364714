"""Predicts the paths of the agents that someone is looking at on the page."""

import asyncio
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from tomd.clients.messages import Goal, Waypoint
from tomd.daemon.settings.sections import Settings
from tomd.inference.estimator import PosteriorEstimator
from tomd.inference.hivae.motion.state import HORIZONS
from tomd.inference.hivae.paths import MAX_HORIZONS
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.tracking.agent import Agent

STRIDE = 15.0  # seconds between the points of a path on a campus
ARRIVED = 10.0  # site metres from the end of a path
LINGER = 5.0  # seconds for which an agent's trip stays cached after the last look


class PathForecaster:
    """Gives each goal's path at close intervals, whatever `publish.waypoints` asks for.

    It has an estimator of its own, which is made at the first request. So a daemon that nobody looks at pays nothing.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._releases = settings, dict[str, asyncio.TimerHandle]()
        self._made: tuple[SiteModel, asyncio.Future[PosteriorEstimator]] | None = None

    async def paths(self, agent: Agent, model: SiteModel | None) -> dict[str, Any]:
        """The waypoints by the goal's id. Their `t` is in seconds from the agent's last position."""
        if not (model and agent.journey.steps):
            return {}
        estimator = await self._estimator(model)
        try:
            while not estimator.is_ready(agent):
                estimator.prepare([agent])
                await asyncio.sleep(0)
            goals, last = estimator.posteriors([agent], 0)[0].goals, agent.journey.last
        finally:
            self._release_later(estimator, agent.name)
        return {goal.id: _ahead(goal, last.t, model) for goal in goals if goal.path and last}

    async def _estimator(self, model: SiteModel) -> PosteriorEstimator:
        if not self._made or self._made[0] is not model:
            rules, top, own_places = self._settings.trips, self._settings.publish.top, self._settings.privacy.own_places
            make = partial(PosteriorEstimator, model, rules, top, _horizons(model), own_places)
            self._made = model, asyncio.ensure_future(asyncio.to_thread(lambda: make().warmed_up()))
        return await asyncio.shield(self._made[1])

    def _release_later(self, estimator: PosteriorEstimator, name: str) -> None:
        def release() -> None:
            del self._releases[name]
            estimator.release(name)

        if name in self._releases:
            self._releases[name].cancel()
        self._releases[name] = asyncio.get_running_loop().call_later(LINGER, release)


def _horizons(model: SiteModel) -> list[float]:
    """The motion model's own times, or else enough to cross the site."""
    seconds = HORIZONS if model.past else STRIDE / model.site.frame.zoom * np.arange(1, MAX_HORIZONS + 1)
    return list(map(float, seconds))


def _ahead(goal: Goal, start: float, model: SiteModel) -> list[Waypoint]:
    """The goal's path until it arrives, with times from `start`.

    A route waits at the door. The motion model has seen nothing of tracks after their exits, and may run on past one.
    """
    path = goal.path or []
    spots = np.array([(each.lat, each.lon) if each.x is None else (each.x, each.y) for each in path])
    end = (goal.x, goal.y) if model.past else spots[-1]
    site_metres = model.site.frame.zoom if model.site.frame.metric else model.site.projection.scale
    gaps = np.hypot(*((spots - end) * site_metres).T)
    count = int(np.argmax(gaps < gaps.min() + ARRIVED)) + 1
    return [replace(each, t=round(each.t - start, 2)) for each in path[:count]]
