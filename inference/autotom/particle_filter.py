"""The goal filter: sequential Monte Carlo over an episode's goals, after Algorithm 2 of the AutoToM paper.

The goal g is a hidden state. Before each observation o, it is drawn again from the prior with probability SWITCH:

    P(g) ← ((1 - SWITCH) · P(g) + SWITCH · prior(g)) · P(o | g, past) / P(o | past),  then normalised

A particle is one goal, with its log likelihood ratio for each observation. All goals that have no particle are pooled
in `other`, whose ratio is 1. An observation that no particle explains therefore moves probability to `other`. With a
closed list of goals, the filter is exact.

A proposal decides only which goals get a particle. A new particle takes its prior share out of `other`, and is scored
on every observation that is still kept. So each observation counts once, and being proposed is not evidence. Older
observations are folded into the particles' starting probabilities, which bounds the cost of a long episode.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import accumulate, islice

import numpy as np
from msgspec.structs import replace

from tomd.inference.arrays import Array
from tomd.inference.autotom.likelihood import PROPOSALS, ActionHistory, LikelihoodModel
from tomd.inference.llm.concurrency import gather_or_cancel
from tomd.inference.tracking.episode_state import Episode, Particle

PARTICLES = 20
SWITCH = 0.02
UNLISTED = 0.1  # the prior probability that a closed list lacks the goal
OPEN_PRIOR = 1 / (PARTICLES + PROPOSALS + 4)  # of any one proposed goal
PROPOSE_FIRST, PROPOSE_ABOVE = 3, 0.4  # goals are proposed for the first observations, and while `other` is this likely
NEGLIGIBLE, FEWEST = 0.005, 3  # a less likely particle is pruned, unless it is among the few best
WINDOW, WINDOW_BYTES = 16, 4_000  # of observations scored in one step, and kept before it

Habits = Callable[[list[str]], Array]


def prior(episode: Episode) -> float:
    """The prior probability of any one of the episode's goals."""
    return (1 - UNLISTED) / len(episode.candidates) if episode.candidates else OPEN_PRIOR


def posterior(particles: Sequence[Particle], each: float, observations: int | None = None) -> Array:
    """The probability of each particle, and last of `other`, after so many `observations`. `each` is the prior."""
    p, priors = _with_other([particle.start for particle in particles]), _with_other([each] * len(particles))
    for scores in islice(zip(*(particle.scores for particle in particles)), observations):
        log_p = np.log((1 - SWITCH) * p + SWITCH * priors) + np.append(scores, 0)
        p = np.exp(log_p - np.logaddexp.reduce(log_p))
    return p


def goal_probabilities(episode: Episode) -> dict[str, float]:
    """The posterior probability of each goal. It is empty while a new closed list is waiting to be scored."""
    if episode.outcome:
        return {episode.outcome: 1.0}
    particles = episode.particles  # the filter may replace them meanwhile
    if episode.candidates and episode.candidates != [particle.goal for particle in particles]:
        return {}
    return {particle.goal: share for particle, share in zip(particles, posterior(particles, prior(episode)).tolist())}


async def advance(
    episode: Episode,
    agent: str,
    likelihood: LikelihoodModel,
    refine: Callable[[Episode], Awaitable[None]] | None = None,
    habits: Habits = lambda goals: np.ones(len(goals)),
) -> None:
    """Takes one step of the filter: scores up to WINDOW pending observations, in at most two rounds of calls.

    Call it until the episode is no longer due. Events may extend the episode meanwhile, and a failure leaves the
    posterior as it was. `refine`, if given, may change the step's result before it is stored. `habits` gives the
    factors by which goals are likelier than usual at the start of this episode.
    """
    _fold(episode)
    most = 1 if refine else WINDOW  # each action may need its own
    count = episode.weighed + _fitting(episode.observations[episode.weighed : episode.weighed + most], WINDOW_BYTES)
    history, each = ActionHistory(agent, episode.context, episode.observations[:count]), prior(episode)
    particles, is_open = episode.particles, not episode.candidates
    if not is_open and episode.candidates != [particle.goal for particle in particles]:
        particles = _relisted(episode, habits)

    goals = [particle.goal for particle in particles]
    needs_proposals = is_open and (episode.weighed < PROPOSE_FIRST or posterior(particles, each)[-1] > PROPOSE_ABOVE)
    particles, proposed = await gather_or_cancel(
        _scored(particles, history, likelihood), likelihood.propose(history, goals) if needs_proposals else _nothing()
    )
    if is_open:
        particles = _pruned(await _scored(_with_proposals(particles, proposed, habits), history, likelihood), each)
    draft = replace(episode, particles=particles, weighed=count, beliefs=[])
    if refine:
        await refine(draft)
    episode.particles, episode.weighed, episode.beliefs = draft.particles, count, draft.beliefs
    episode.likeliest = next((goal for goal, p in goal_probabilities(episode).items() if p > 0.5), None)


def _relisted(episode: Episode, habits: Habits) -> list[Particle]:
    """The particles for a new closed list. A goal that was there before keeps all of its evidence, folded or not."""
    goals, old = episode.candidates, {particle.goal: particle for particle in episode.particles}
    factors = (usual := habits(goals)) / usual.mean()
    if episode.folded:
        unit = _with_other([each.start for each in old.values()])[-1] * (1 - UNLISTED) / UNLISTED / max(len(old), 1)
        factors = np.array([old[goal].start / unit if goal in old else factor for goal, factor in zip(goals, factors)])
    starts = prior(episode) * factors
    starts /= starts.sum() + UNLISTED
    return [
        Particle(goal, start, old[goal].scores if goal in old else []) for goal, start in zip(goals, starts.tolist())
    ]


def _with_proposals(particles: list[Particle], proposed: list[str], habits: Habits) -> list[Particle]:
    """The particles and some new ones. Those take their prior share out of `other`, and then their habits apply."""
    goals = list(dict.fromkeys(goal for goal in proposed if all(goal != each.goal for each in particles)))[:PROPOSALS]
    other = _with_other([particle.start for particle in particles])[-1]
    share = other * OPEN_PRIOR / (1 - OPEN_PRIOR * len(particles))
    starts = share * habits(goals)
    total = 1 + starts.sum() - share * len(goals)
    particles = [*particles, *(Particle(goal, start, []) for goal, start in zip(goals, starts.tolist()))]
    return [Particle(each.goal, float(each.start / total), each.scores) for each in particles]


async def _scored(particles: list[Particle], history: ActionHistory, likelihood: LikelihoodModel) -> list[Particle]:
    wanted = {particle.goal: len(particle.scores) for particle in particles}
    scores = await likelihood.log_ratios(
        history, {goal: first for goal, first in wanted.items() if first < len(history.observations)}
    )
    return [Particle(old.goal, old.start, old.scores + scores.get(old.goal, [])) for old in particles]


async def _nothing() -> list[str]:
    return []


def _pruned(particles: list[Particle], each: float) -> list[Particle]:
    p = posterior(particles, each)[:-1]
    best = np.argsort(-p, kind="stable")[: np.clip((p >= NEGLIGIBLE).sum(), FEWEST, PARTICLES)]
    return [particles[n] for n in best]


def _fold(episode: Episode) -> None:
    """Folds the oldest scored observations into the particles' starting probabilities.

    Half a window goes at a time, so that most steps find the beginning of their prompt in a cache.
    """
    weighed = episode.observations[: episode.weighed]
    if len(weighed) < WINDOW and _fitting(weighed, WINDOW_BYTES) == len(weighed):
        return
    dropped = len(weighed) - _fitting(weighed[::-1][: WINDOW // 2], WINDOW_BYTES // 2)
    starts = posterior(episode.particles, prior(episode), dropped).tolist()
    episode.particles = [
        Particle(old.goal, start, old.scores[dropped:]) for old, start in zip(episode.particles, starts)
    ]
    episode.fold(dropped)


def _fitting(observations: Iterable[str], size: int) -> int:
    """How many, from the first, fit in `size` bytes. The first always does."""
    totals = accumulate(len(observation.encode()) for observation in observations)
    return sum(total <= size or n == 0 for n, total in enumerate(totals))


def _with_other(shares: list[float]) -> Array:
    return np.append(shares, max(1 - sum(shares), 1e-12))
