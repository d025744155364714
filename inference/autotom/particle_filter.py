"""The filter over an episode's goals: Algorithm 2 of the AutoToM paper, mended.

The goal is a hidden state that is drawn again from the prior, with a small chance, before each observation:

    P(g) ← ((1 - SWITCH) · P(g) + SWITCH · prior(g)) · P(observation | g) / P(observation),  normalised

Every goal that has no particle is part of `other`, whose ratio is 1. So an observation that no particle explains moves
mass there, and with a closed list the filter is exact.

A proposal decides only which goals get a particle. A new particle takes its prior share out of `other` and is scored
on every observation still kept, so each counts once, and being proposed counts for nothing. Older observations are
folded into the particles' starting probabilities, which bounds the cost of a long episode.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import accumulate, islice

import numpy as np
from msgspec.structs import replace

from tomd.inference.arrays import Array
from tomd.inference.autotom.likelihood import PROPOSALS, LikelihoodModel, Scene, together
from tomd.inference.autotom.paraphrases import new_ideas
from tomd.inference.tracking.episode_state import Episode, Particle

PARTICLES = 20
SWITCH = 0.02
UNLISTED = 0.1  # the prior probability that a closed list lacks the goal
OPEN_PRIOR = 1 / (PARTICLES + PROPOSALS + 4)  # of any one proposed goal
DOUBT, EARLY = 0.2, 3  # goals are proposed while `other` is likelier than this, and for the first few observations
NEGLIGIBLE, FEWEST = 0.005, 3  # a less likely particle is pruned, unless it is among the few best
WINDOW, WINDOW_BYTES = 16, 4_000  # of observations weighed in one step, and kept before it


def prior(episode: Episode) -> float:
    return (1 - UNLISTED) / len(episode.candidates) if episode.candidates else OPEN_PRIOR


def posterior(particles: Sequence[Particle], each: float, observations: int | None = None) -> Array:
    """The probability of each particle, and last of `other`, after so many `observations`. `each` is the prior."""
    p, priors = _with_other([particle.start for particle in particles]), _with_other([each] * len(particles))
    for scores in islice(zip(*(particle.scores for particle in particles)), observations):
        log_p = np.log((1 - SWITCH) * p + SWITCH * priors) + np.append(scores, 0)
        p = np.exp(log_p - np.logaddexp.reduce(log_p))
    return p


def beliefs(episode: Episode) -> dict[str, float]:
    """Nothing is believed of a closed list until its particles have been weighed."""
    particles = episode.particles  # the filter may replace them meanwhile
    if episode.candidates and episode.candidates != [particle.goal for particle in particles]:
        return {}
    return {particle.goal: share for particle, share in zip(particles, posterior(particles, prior(episode)).tolist())}


async def advance(
    episode: Episode,
    agent: str,
    reasoner: LikelihoodModel,
    second_thoughts: Callable[[Episode], Awaitable[None]] | None = None,
) -> None:
    """Weighs the waiting observations, in at most two rounds of calls. Events may extend the episode meanwhile, and a
    failure leaves it as it was. `second_thoughts` may change the result before it counts."""
    _fold(episode)
    most = 1 if second_thoughts else WINDOW  # each action may need its own
    count = episode.weighed + _fitting(episode.observations[episode.weighed : episode.weighed + most], WINDOW_BYTES)
    scene, each = Scene(agent, episode.context, episode.observations[:count]), prior(episode)
    particles, is_open = episode.particles, not episode.candidates
    if not is_open and episode.candidates != [particle.goal for particle in particles]:
        scores = {particle.goal: particle.scores for particle in particles}
        particles = [Particle(goal, each, scores.get(goal, [])) for goal in episode.candidates]

    goals = [particle.goal for particle in particles]
    in_doubt = is_open and (episode.weighed < EARLY or posterior(particles, each)[-1] > DOUBT)
    particles, proposed = await together(
        _weighed(particles, scene, reasoner), reasoner.propose(scene, goals) if in_doubt else _nothing()
    )
    if is_open:
        share = _with_other([particle.start for particle in particles])[-1] * each / (1 - each * len(particles))
        newcomers = [
            Particle(goal, float(share), []) for goal in new_ideas(proposed, goals, scene.observations)[:PROPOSALS]
        ]
        particles = _pruned(particles + await _weighed(newcomers, scene, reasoner), each)
    draft = replace(episode, particles=particles, weighed=count, beliefs=[])
    if second_thoughts:
        await second_thoughts(draft)
    episode.particles, episode.weighed, episode.beliefs = draft.particles, count, draft.beliefs


async def _weighed(particles: list[Particle], scene: Scene, reasoner: LikelihoodModel) -> list[Particle]:
    wanted = {particle.goal: len(particle.scores) for particle in particles}
    scores = await reasoner.weigh(
        scene, {goal: first for goal, first in wanted.items() if first < len(scene.observations)}
    )
    return [Particle(old.goal, old.start, old.scores + scores.get(old.goal, [])) for old in particles]


async def _nothing() -> list[str]:
    return []


def _pruned(particles: list[Particle], each: float) -> list[Particle]:
    p = posterior(particles, each)[:-1]
    best = np.argsort(-p, kind="stable")[: np.clip((p >= NEGLIGIBLE).sum(), FEWEST, PARTICLES)]
    return [particles[n] for n in best]


def _fold(episode: Episode) -> None:
    """Half a window goes at a time, so that most steps find their prompt's beginning in a cache."""
    weighed = episode.observations[: episode.weighed]
    if len(weighed) < WINDOW and _fitting(weighed, WINDOW_BYTES) == len(weighed):
        return
    dropped = len(weighed) - _fitting(weighed[::-1][: WINDOW // 2], WINDOW_BYTES // 2)
    starts = posterior(episode.particles, prior(episode), dropped).tolist()
    episode.particles = [
        Particle(old.goal, start, old.scores[dropped:]) for old, start in zip(episode.particles, starts)
    ]
    episode.observations, episode.weighed = episode.observations[dropped:], episode.weighed - dropped


def _fitting(observations: Iterable[str], size: int) -> int:
    """How many, from the first, fit in `size` bytes. The first always does."""
    totals = accumulate(len(observation.encode()) for observation in observations)
    return sum(total <= size or n == 0 for n, total in enumerate(totals))


def _with_other(shares: list[float]) -> Array:
    return np.append(shares, max(1 - sum(shares), 1e-12))
