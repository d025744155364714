"""What the page draws, beside the posteriors: the site, and one agent's trip or episode."""

import asyncio
from typing import Any

import numpy as np
from msgspec.structs import asdict

from tomd.inference.autotom.particle_filter import goal_probabilities, posterior, prior
from tomd.inference.estimator import STEPS_AT_ONCE
from tomd.inference.hivae.predictor import OpenTrip
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.site.graph import Site
from tomd.inference.site.steps import Track
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.episode_state import Episode

MOMENTS, GOALS_A_MOMENT = 60, 8


def sketch(site: Site) -> dict[str, Any]:
    """The site, for the page to draw.

    Shapes are flat lists of site metres north and east of `centre`, and `scale` is the site metres in a degree of each.
    Places and trails are at their inside positions, and `frame` is how the page gets those from a posterior's x and y.
    """
    xy, spots = site.xy.round(1), site.projection.to_metres(site.footprints).round(1)
    footprints = np.split(spots, np.searchsorted(site.footprint_of, np.arange(1, len(site.places))))
    return {
        "name": site.about.name,
        "credit": site.about.credit,
        "centre": site.projection.centre.tolist(),
        "scale": site.projection.scale.tolist(),
        "frame": asdict(site.frame),
        "paths": [xy[site.shape(edge)].ravel().tolist() for edge in range(len(site.edges))],
        "places": [asdict(place) | {"spots": own.ravel().tolist()} for place, own in zip(site.places, footprints)],
    }


def detail(agent: Agent) -> dict[str, Any]:
    episode = agent.episode or Episode(0)
    return {
        "trail": [(step.t, step.lat, step.lon) for step in agent.journey.steps],
        "context": episode.context,
        "observations": episode.observations[: episode.weighed + 50],
        "weighed": episode.weighed,
        "particles": goal_probabilities(episode),
    }


async def past(agent: Agent, model: SiteModel | None) -> list[tuple[float, dict[str, float]]]:
    """The likeliest goals so far: by the count of actions in an episode, or by the time on a trip."""
    if (episode := agent.episode) and not episode.is_fused:
        goals, each = [particle.goal for particle in episode.particles], prior(episode)
        return [(n, _likeliest(goals, posterior(episode.particles, each, n))) for n in range(episode.weighed + 1)]
    if not (model and agent.journey.steps):
        return []
    steps, predictor, moments = list(agent.journey.steps), model.predictor(), []
    goals, seen = [place.id for place in model.site.places], Track()
    stride = min(len(steps) // MOMENTS + 1, STEPS_AT_ONCE)
    for first in range(0, len(steps), stride):
        for step in steps[first : first + stride]:
            seen.append(step)
        p = predictor.predict([OpenTrip(agent.name, agent.memory, seen, step)]).p[0]
        moments.append((step.t, _likeliest(goals, p)))
        await asyncio.sleep(0)
    return moments


def _likeliest(goals: list[str], p: Any) -> dict[str, float]:
    return {goals[n]: round(float(p[n]), 4) for n in np.argsort(-p[:-1])[:GOALS_A_MOMENT]}
