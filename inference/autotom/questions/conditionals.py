"""The local conditionals of an agent model, as a language model estimates them.

Each is a lettered choice among hypotheses, or the same yes-or-no question under each hypothesis in turn.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from tomd.inference.arrays import Array
from tomd.inference.autotom.questions import prompts
from tomd.inference.autotom.questions.call_cache import CallCache
from tomd.inference.autotom.questions.factors import normalised
from tomd.inference.autotom.questions.query import Query
from tomd.inference.autotom.questions.templates import PromptInput, PromptTemplate
from tomd.inference.autotom.questions.timeline import MIN_P
from tomd.inference.autotom.questions.words import mentions
from tomd.inference.llm.completer import Lines
from tomd.inference.llm.concurrency import gather_or_cancel

MANY_CHOICES = 5  # from which those that the story never mentions are not listed one by one
LAPSE = 0.05  # the chance of an action that makes no sense
MIN_CONTRAST = 0.2  # between goals, in the probability of being honest
UNTOLD, UNLISTED = "The story does not tell.", "None of these."


async def told(cache: CallCache, query: Query, known: Lines, reduces: bool) -> tuple[Array, float]:
    """The probability that these sentences alone tell of each choice, and that they tell of none."""
    if not known:
        return np.zeros(len(query.choices)), 1.0
    template = prompts.BELIEF if query.asked == "belief" else prompts.ANSWER
    (p,) = await _choose(cache, template, known, [()], query, _listed(query.choices, known, reduces), UNTOLD)
    return p[:-1], float(p[-1])


async def answers(
    cache: CallCache, template: PromptTemplate, query: Query, story: Lines, minds: Sequence[Lines], reduces: bool
) -> Array:
    """[mind, choice]: the probability of each choice, for each thing that might be in the agent's mind."""
    is_whole = (listed := _listed(query.choices, story, reduces)).all()
    p = await _choose(cache, template, story, minds, query, listed, None if is_whole else UNLISTED)
    return np.asarray(p[:, :-1] + p[:, -1:] * ~listed / max((~listed).sum(), 1))


async def action_likelihood(cache: CallCache, query: Query, known: Lines, action: str, minds: Sequence[Lines]) -> Array:
    """P(action | mind), for each mind."""
    return LAPSE + (1 - LAPSE) * await _p_yes(
        cache, prompts.ACTION, known, [((*query.given, *mind, f"Action: {action}"), "Sensible:") for mind in minds]
    )


async def claim_likelihood(
    cache: CallCache, query: Query, claim: str, sequel: Lines, beliefs: Sequence[Lines], goals: Sequence[Lines]
) -> Array | None:
    """[belief, goal]: P(claim | belief, goal) = P(it agrees with the belief) P(honest | goal), or the reverse of both.

    An empty belief stands for knowing the truth, which the `sequel` to the claim may show. It is None if there are
    several goals, and they give the agent about the same reason to lie.
    """
    tests = [
        ((f"Claim: {claim}", *belief), "Does the claim match that?")
        if belief
        else ((f"Claim: {claim}", f"Next: {' '.join(sequel)}"), "Does the claim turn out to be true?")
        for belief in beliefs
    ]
    cues = (f"Would {query.agent} tell the truth?", f"Would {query.agent} lie on purpose?")
    agrees, either = await gather_or_cancel(
        _p_yes(cache, prompts.AGREEMENT, (), tests),
        _p_yes(cache, prompts.HONESTY, (), [((*query.given, *goal), cue) for goal in goals for cue in cues]),
    )
    honest = (either[::2] + 1 - either[1::2]) / 2
    if len(goals) > 1 and np.ptp(honest) < MIN_CONTRAST:
        return None
    return np.asarray(np.outer(agrees, honest) + np.outer(1 - agrees, 1 - honest))


async def search_likelihood(
    cache: CallCache, query: Query, sight: str, actions: Lines, goals: Sequence[Lines]
) -> Array | None:
    """P(actions | sight, goal), for each goal. Someone who has found what they want takes it, and does not look on.

    `actions` are the look and the next action, if any. It is None while the agent may still be about to take something.
    """
    agent = query.agent
    endings = ["picks something up", *["closes something"] * (len(actions) == 1)]
    found, (takes, *closes) = await gather_or_cancel(
        _p_yes(
            cache,
            prompts.SEARCH,
            (),
            [((sight, *each), f"Is the thing that {agent} wants among those that {agent} sees?") for each in goals],
        ),
        _p_yes(cache, prompts.SEARCH, (), [(actions, f"Does this say that {agent} {each}?") for each in endings]),
    )
    if closes and max(takes, *closes) < 0.5:
        return None
    return np.asarray(found * takes + (1 - found) * (1 - takes))


def conditional(p: Array) -> Array:
    """Log-probabilities along the last axis. No single estimate may rule anything out."""
    return np.log(normalised(np.log(np.maximum(p, MIN_P * p.max(-1, keepdims=True)))))


def _listed(choices: Lines, story: Lines, reduces: bool) -> Array:
    mentioned = np.array([mentions(" ".join(story), choice) for choice in choices])
    return mentioned if reduces and len(choices) >= MANY_CHOICES and mentioned.any() else np.ones(len(choices), bool)


async def _choose(
    cache: CallCache,
    template: PromptTemplate,
    story: Lines,
    minds: Sequence[Lines],
    query: Query,
    listed: Array,
    extra: str | None,
) -> Array:
    """[mind, choice], with one more column for the `extra` option. A choice that is not listed gets 0."""
    options = (*(choice for choice, flag in zip(query.choices, listed) if flag), *filter(None, [extra]))
    log = np.full((len(minds), len(listed) + 1), -math.inf)
    items = [PromptInput(mind, query.question, options) for mind in minds]
    log[:, np.append(listed, bool(extra))] = await cache.choose(template, story, items)
    return normalised(log)


async def _p_yes(cache: CallCache, template: PromptTemplate, story: Lines, cases: Sequence[tuple[Lines, str]]) -> Array:
    scores = await cache.choose(template, story, [PromptInput(lines, cue, ("yes", "no")) for lines, cue in cases])
    return np.asarray(expit([yes - no for yes, no in scores]))
