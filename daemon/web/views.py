"""What the page draws, beside the posteriors: one agent's trip or episode."""

import asyncio
from typing import Any

import numpy as np

from tomd.inference.autotom.particle_filter import goal_probabilities, posterior, prior
from tomd.inference.estimator import STEPS_AT_ONCE
from tomd.inference.hivae.predictor import OpenTrip
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.site.frame import Frame
from tomd.inference.site.steps import Track
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.episode_state import Episode

MOMENTS, GOALS_A_MOMENT = 60, 8
WAITING = 50  # the most actions that are listed of those that wait for the language model


def detail(agent: Agent, model: SiteModel | None) -> dict[str, Any]:
    episode, steps = agent.episode or Episode(0), agent.journey.steps if model else ()
    frame = model.site.frame if model else Frame()
    return {
        "began": steps[0].t + agent.offset if steps else None,
        "trail": [frame.position(step.lat, step.lon) for step in steps],
        "context": episode.context,
        "folded": episode.folded,
        "observations": episode.observations[: episode.weighed + WAITING],
        "weighed": episode.weighed,
        "pending": episode.pending,
        "particles": goal_probabilities(episode),
        "by_action": _is_by_action(agent),
    }


async def past(agent: Agent, model: SiteModel | None) -> list[tuple[float, dict[str, float]]]:
    """The likeliest goals so far: by the count of actions in an episode, or by the time on a trip."""
    if (episode := agent.episode) and _is_by_action(agent):
        goals, each = [particle.goal for particle in episode.particles], prior(episode)
        shares = (posterior(episode.particles, each, n) for n in range(episode.weighed + 1))
        return [(n, _likeliest(goals, p)) for n, p in enumerate(shares, episode.folded)]
    if not (model and agent.journey.steps):
        return []
    steps, predictor, moments = list(agent.journey.steps), model.predictor(), []
    goals, seen = [place.id for place in model.site.places], Track()
    stride = min(len(steps) // MOMENTS + 1, STEPS_AT_ONCE)
    for first in range(0, len(steps), stride):
        for step in steps[first : first + stride]:
            seen.append(step)
        p = predictor.predict([OpenTrip(agent.name, agent.memory, seen, step)]).p[0]
        moments.append((step.t + agent.offset, _likeliest(goals, p)))
        await asyncio.sleep(0)
    return moments


def _is_by_action(agent: Agent) -> bool:
    return agent.episode is not None and not agent.episode.is_fused


def _likeliest(goals: list[str], p: Any) -> dict[str, float]:
    return {goals[n]: round(float(p[n]), 4) for n in np.argsort(-p[:-1])[:GOALS_A_MOMENT]}
