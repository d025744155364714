"""Works out what an agent in a story has perceived, and so builds that agent's timeline.

The language model labels the story's own sentences and rewrites none. A small model cannot tell from a whole story who
was where, but it can tell from one sentence who comes and goes. So the log-odds that someone witnessed an event are

    a prior for being at the scene or not + what the story says that they noticed or missed + the model's own judgement

A chat model's own judgement can outweigh the prior. One that is read from tokens counts for little.
"""

from itertools import compress

import numpy as np
from scipy.special import expit

from tomd.inference.arrays import Array
from tomd.inference.autotom.questions import prompts
from tomd.inference.autotom.questions.call_cache import CallCache
from tomd.inference.autotom.questions.query import Query
from tomd.inference.autotom.questions.roles import Roles, read_roles, with_departures
from tomd.inference.autotom.questions.structures import Evidence
from tomd.inference.autotom.questions.templates import PromptInput
from tomd.inference.autotom.questions.timeline import TELLING, Timeline
from tomd.inference.autotom.questions.words import (
    mentions,
    most_related,
)
from tomd.inference.llm.completer import Lines
from tomd.inference.llm.concurrency import gather_or_cancel

JUDGED_EVENTS = 3  # those that bear most on the question get the model's own judgement
MAX_SIGHTS = 5  # the latest times that the agent looks inside something
TOLD, ASSUMED_PRESENT, IN_DOUBT, HIDDEN = 6.0, 3.0, 0.7, -3.0  # log-odds of witnessing
ARRIVED, DEPARTED, ABSENT = 3.5, -3.5, -0.7  # the same; the first two hold from that sentence onwards


_PASSIVE = (None, "Description", "Absence")  # the roles in an event that someone may or may not have witnessed


async def read_timeline(query: Query, events: Lines, cache: CallCache) -> Timeline:
    """For a belief about a belief, each agent is judged within the story that the one before them witnessed."""
    known = np.ones(len(events))
    if not query.agents:
        return Timeline(events, known.tolist(), {})
    everyone = await read_roles(query.agents, events, cache)
    evidence = _evidence(query, everyone[query.agent], len(events) - 1)
    is_perceptual = evidence == "perception"
    for agent in query.agents:
        roles, shown = everyone[agent], known >= 0.5
        roles = await with_departures(agent, events, roles, cache) if is_perceptual else roles
        passive = [n for n in range(len(events)) if roles.get(n) in _PASSIVE and shown[n]]
        relevant = most_related(events, passive, query.topic, JUDGED_EVENTS)
        presence, judged, told = await gather_or_cancel(
            _presence(agent, events, roles, query.asked == "goal", cache),
            _judged(agent, events, shown, relevant if is_perceptual else [], query.given, cache),
            _told(events, {n: role for n, role in roles.items() if shown[n]}, cache),
        )
        known = known * expit(presence + judged + told)
    roles = {n: role for n, role in roles.items() if shown[n]}
    needs_sights = is_perceptual or (query.asked, evidence) == ("goal", "conduct")
    sights = await _read_sights(query, events, roles, shown, cache) if needs_sights else {}
    return Timeline(events, known.tolist(), roles, sights, tuple(relevant), evidence)


def _evidence(query: Query, roles: Roles, last: int) -> Evidence:
    """The evidence that the question calls for, if the story has any of that kind."""
    if len(query.agents) == 1 and query.evidence == "honesty" and "Speech" in roles.values():
        return "honesty"
    has_acted = len(query.agents) == 1 and query.evidence != "perception" and roles.get(last) in TELLING
    return "conduct" if has_acted or query.asked in ("goal", "preference") else "perception"


async def _judged(agent: str, events: Lines, shown: Array, judged: list[int], given: Lines, cache: CallCache) -> Array:
    """The model's own log-odds that the agent witnessed the `judged` events, going by those that are `shown`."""
    items = [PromptInput(given, f"Is {agent} aware of this? {_quoted(events, n)}", ("yes", "no")) for n in judged]
    odds = np.zeros(len(events))
    odds[judged] = [
        yes - no for yes, no in await cache.choose(prompts.WITNESSED, tuple(compress(events, shown)), items)
    ]
    return odds


async def _told(events: Lines, roles: Roles, cache: CallCache) -> Array:
    """The log-odds that the story itself gives. People know what they do and notice, and not what they miss.

    A sentence such as "Ada does not see it" speaks for the one before it too.
    """
    odds = np.zeros(len(events))
    for n, role in roles.items():
        odds[n] = 0 if role in _PASSIVE else -np.inf if role == "Unawareness" else np.inf
    percepts = [n for n in roles if n and roles[n] in ("Perception", "Unawareness") and roles.get(n - 1) in _PASSIVE]
    items = [PromptInput((f"1. {events[n - 1]}", f"2. {events[n]}"), "It is:", ("first", "another")) for n in percepts]
    for n, (first, another) in zip(percepts, await cache.choose(prompts.REFERENT, (), items)):
        odds[n - 1] = np.sign(odds[n]) * TOLD * (first > another)
    return odds


def _quoted(events: Lines, n: int) -> str:
    """The sentence, told apart from any others with the same words."""
    return f'"{events[n]}"' + f" (occurrence {events[: n + 1].count(events[n])})" * (events.count(events[n]) > 1)


async def _presence(agent: str, events: Lines, roles: Roles, is_searching: bool, cache: CallCache) -> Array:
    """The log-odds that the agent was at the scene of each event.

    Someone is there from the start, unless the story first brings them in. To arrive somewhere else is not to come
    back. Someone who may be searching is not taken to know what the story told before it came to them.
    """
    departures = [n for n, role in roles.items() if role == "Departure"]
    arrivals = [n for n, role in roles.items() if role == "Arrival" and n > min(departures, default=n)]
    pairs = [(events[max(each for each in departures if each < n)], events[n]) for n in arrivals]
    items = [PromptInput((f'"{left}"', f'"{came}"'), f"{agent} is now:", ("back", "elsewhere")) for left, came in pairs]
    scores = await cache.choose(prompts.RETURNED, (), items)
    elsewhere = {n for n, (back, away) in zip(arrivals, scores) if away > back}
    first = min((n for n in roles if mentions(events[n], agent)), default=0)
    odds = np.full(len(events), ASSUMED_PRESENT)
    if is_searching or roles.get(first) == "Arrival":
        odds[:first] = HIDDEN
    if roles.get(len(events) - 1) in TELLING and first < len(events) - 2:
        odds[-2] = IN_DOUBT  # the action may be a reaction to it, and then inverse planning can tell
    for n, role in roles.items():
        if role in ("Arrival", "Departure"):
            odds[n:] = ARRIVED if role == "Arrival" and n not in elsewhere else DEPARTED
        elif role == "Absence":
            odds[n] = min(odds[n], ABSENT)
    return odds


async def _read_sights(query: Query, events: Lines, roles: Roles, shown: Array, cache: CallCache) -> dict[int, str]:
    """What the agent's actions let them see, such as what is in a cupboard that they open.

    The state at that time is told by the earlier sentences about the thing, and about what the question concerns.
    """
    facts = [n for n in range(len(events)) if shown[n] and roles.get(n) in (*_PASSIVE, "Transfer")]
    looks = [n for n, role in roles.items() if role == "Inspection" and n > min(facts, default=n)][-MAX_SIGHTS:]

    def item(n: int) -> PromptInput:
        earlier = [each for each in facts if each < n]
        told = {each for text in (events[n], query.topic) for each in most_related(events, earlier, text, 2)}
        state = " ".join(events[each] for each in sorted(told) or earlier[-1:])
        return PromptInput((f"State: {state}", f"Action: {events[n]}"), f"{query.agent} sees that")

    written = zip(looks, await cache.write(prompts.SIGHT, (), [item(n) for n in looks]))
    return {n: f"{query.agent} sees that {texts[0]}." for n, texts in written if texts and "is told of" not in texts[0]}
