"""Model discovery in the stream: when goals alone explain an action badly, beliefs are brought in.

The filter assumes that people see everything, so someone who looks in the wrong cupboard seems to want what is in it.
When its posterior is uncertain, or has just turned against its favourite, the newest action is weighed again with an
observation and a belief. That model is adopted if its utility is higher.
"""

import numpy as np

from tomd.clients.messages import DIGITS, Belief
from tomd.inference.autotom.call_cache import CallCache
from tomd.inference.autotom.english import sentences
from tomd.inference.autotom.extraction import PERSON, Query, Timeline, witnessed
from tomd.inference.autotom.factors import entropy, marginal
from tomd.inference.autotom.inverse_planning import Planner
from tomd.inference.autotom.particle_filter import posterior, prior
from tomd.inference.autotom.scorers import LlmScorer
from tomd.inference.autotom.structures import ALPHA, GOOD_ENOUGH, POMDP
from tomd.inference.tracking.episode_state import Episode, Particle

GOALS = 4  # the likeliest, before the action or after it


def story(episode: Episode, count: int | None = None) -> list[str]:
    """The episode as sentences, which end with its last observation's deed."""
    events = list(sentences(episode.context))
    for observation in episode.observations[:count]:
        state, _, deed = observation[1:].partition(") ") if observation.startswith("(") else ("", "", observation)
        events += [*(sentences(state) if deed else ()), f"The person {deed or observation}"]
    return events


async def reconsider(agent: str, scorer: LlmScorer, episode: Episode) -> None:
    """Of the last observation that was weighed."""
    particles, each, count = episode.particles, prior(episode), episode.weighed
    if len(particles) < 2 or count < 1:
        return
    before, after = (posterior(particles, each, n) for n in (count - 1, count))
    plain = -entropy(after) - ALPHA
    has_turned = count > 1 and before.argmax() != after.argmax() and before.max() > 0.5
    if plain >= GOOD_ENOUGH and not has_turned:
        return
    rows = np.argsort(-np.maximum(before, after)[:-1])[:GOALS]
    goals = tuple(f"The person wants to {particles[row].goal}." for row in rows)
    events, inquiry = tuple(story(episode, count)), CallCache(scorer, agent)
    with inquiry.counting():
        timeline = Timeline.of(events, await witnessed(PERSON, events, inquiry), {len(events) - 1: "action"})
        query = Query("goal", "What does the person want?", goals, (PERSON,))
        richer = await Planner(query, timeline, inquiry, prior=before[rows]).solve({0: POMDP})

    # These goals share out anew the mass that they have together, and the rest keep theirs.
    shared = after.copy()
    shared[rows] = richer.p * after[rows].sum()
    if -entropy(shared) - 3 * ALPHA <= (GOOD_ENOUGH if has_turned and plain >= GOOD_ENOUGH else plain):
        return
    shifts = np.log(shared / after).tolist()
    episode.particles = [
        Particle(old.goal, old.start, [*old.scores[:-1], old.scores[-1] + shift])
        for old, shift in zip(particles, shifts)
    ]
    (belief,) = (node for node in richer.nodes if node.kind == "belief")
    ranked = sorted(zip(marginal(richer.factors, belief.name).tolist(), richer.hypotheses[belief]), reverse=True)
    episode.beliefs = [Belief(text, round(p, DIGITS)) for p, text in ranked]
