"""Model discovery for the goal filter: adds beliefs to the model when goals alone explain an action badly.

The filter assumes that people see everything, so someone who looks in the wrong cupboard seems to want what is in it.
When the posterior is uncertain, or its likeliest goal has just changed, the newest action is scored again under a model
with a belief. That model is adopted if its utility is higher.
"""

import numpy as np

from tomd.clients.messages import DIGITS, Belief
from tomd.inference.autotom.particle_filter import posterior, prior
from tomd.inference.autotom.questions.call_cache import CallCache
from tomd.inference.autotom.questions.factors import entropy, marginal
from tomd.inference.autotom.questions.inverse_planning import InversePlanner
from tomd.inference.autotom.questions.live_agent import story
from tomd.inference.autotom.questions.query import PERSON, Query
from tomd.inference.autotom.questions.scorers import LlmScorer
from tomd.inference.autotom.questions.structures import ALPHA, MIN_UTILITY, StepStructure
from tomd.inference.autotom.questions.timeline import Timeline
from tomd.inference.tracking.episode_state import SET_ASIDE, Episode, Particle

GOALS = 4  # the likeliest, before the action or after it
WITH_BELIEF = StepStructure("state", action="with goal")


async def reconsider(agent: str, scorer: LlmScorer, episode: Episode) -> None:
    """Scores the last scored observation again with beliefs, and updates the episode if that explains it better."""
    particles, each, count = episode.particles, prior(episode), episode.weighed
    if len(particles) < 2 or count < 1 or episode.observations[count - 1] == SET_ASIDE:
        return
    before, after = (posterior(particles, each, n) for n in (count - 1, count))
    plain = -entropy(after) - ALPHA
    has_turned = count > 1 and before.argmax() != after.argmax() and before.max() > 0.5
    if plain >= MIN_UTILITY and not has_turned:
        return
    rows = np.argsort(-np.maximum(before, after)[:-1])[:GOALS]
    goals = tuple(f"The person wants to {particles[row].goal}." for row in rows)
    events, cache = tuple(story(episode.context, episode.observations[:count])), CallCache(scorer, agent)
    with cache.counting():
        timeline = Timeline(events, [1.0] * len(events), {len(events) - 1: "Action"})
        query = Query("goal", "What does the person want?", goals, (PERSON,))
        richer = await InversePlanner(query, timeline, cache, prior=before[rows]).solve({0: WITH_BELIEF})

    # These goals share out anew the mass that they have together, and the rest keep theirs.
    shared = after.copy()
    shared[rows] = richer.p * after[rows].sum()
    if -entropy(shared) - 2 * ALPHA <= (MIN_UTILITY if has_turned and plain >= MIN_UTILITY else plain):
        return
    shifts = np.log(shared / after).tolist()
    episode.particles = [
        Particle(old.goal, old.start, [*old.scores[:-1], old.scores[-1] + shift])
        for old, shift in zip(particles, shifts)
    ]
    (belief,) = (node for node in richer.nodes if node.kind == "belief")
    ranked = sorted(zip(marginal(richer.factors, belief.name).tolist(), richer.hypotheses[belief]), reverse=True)
    episode.beliefs = [Belief(text, round(p, DIGITS)) for p, text in ranked]
