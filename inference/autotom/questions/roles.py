"""Labels each person's part in each sentence of a story, such as leaving, speaking or missing something."""

from collections.abc import Mapping
from typing import get_args

import numpy as np

from tomd.inference.autotom.questions import prompts
from tomd.inference.autotom.questions.call_cache import CallCache
from tomd.inference.autotom.questions.templates import PromptInput
from tomd.inference.autotom.questions.timeline import TELLING, Role
from tomd.inference.autotom.questions.words import (
    has_quotation,
    is_about_another,
    may_be_about,
    mentions,
    names,
)
from tomd.inference.llm.completer import Lines
from tomd.inference.llm.concurrency import gather_or_cancel

QUOTES = 3.0  # log-odds that quotation marks add to speech

_WHEREABOUTS = ("stays", "leaves", "away")

Roles = Mapping[int, Role]  # by event


async def read_roles(agents: Lines, events: Lines, cache: CallCache) -> Mapping[str, Roles]:
    """Each agent's part in each sentence that may be about them."""
    pairs = [
        (agent, n) for agent in dict.fromkeys(agents) for n, each in enumerate(events) if may_be_about(each, agent)
    ]
    items = [role_input(_with_antecedent(events, n, agent), agent) for agent, n in pairs]
    found: dict[str, dict[int, Role]] = {agent: {} for agent in agents}
    people = names(events)
    for (agent, n), scores in zip(pairs, await cache.choose(prompts.ROLES, (), items)):
        quotes = QUOTES * has_quotation(events[n]) * (np.array(get_args(Role)) == "Speech")
        role = get_args(Role)[(scores + quotes).argmax()]
        if role not in (*TELLING, "Description") or not is_about_another(events, n, agent, people):
            found[agent][n] = role
    return found


async def with_departures(agent: str, events: Lines, roles: Roles, cache: CallCache) -> Roles:
    """The roles, after a second look at each action.

    One label misses the leaving in "Ada locks up and goes home", and the absence in "While she is out, Bo moves it".
    """
    actions = [n for n, role in roles.items() if role in ("Action", "Transfer") and n < len(events) - 1]
    unnamed = [n for n in actions if not mentions(events[n], agent)]
    cue = f"Does the sentence say that {agent} goes off somewhere else, out of the room or the house?"
    goes, whereabouts = await gather_or_cancel(
        cache.choose(prompts.GOES_OFF, (), [PromptInput((f'"{events[n]}"',), cue, ("yes", "no")) for n in actions]),
        cache.choose(
            prompts.WHEREABOUTS, (), [PromptInput((f'"{events[n]}"',), f"{agent}:", _WHEREABOUTS) for n in unnamed]
        ),
    )
    departures: Roles = {n: "Departure" for n, (yes, no) in zip(actions, goes) if yes > no}
    absences: Roles = {
        n: "Absence" for n, scores in zip(unnamed, whereabouts) if _WHEREABOUTS[scores.argmax()] == "away"
    }
    return {**roles, **departures, **absences}


def role_input(quoted: str, agent: str) -> PromptInput:
    return PromptInput((f"Sentence: {quoted}", f"Person: {agent}"), "Class:", get_args(Role))


def _with_antecedent(events: Lines, n: int, agent: str) -> str:
    """The sentence. If it has only a pronoun, the start of the last one that has none shows whom it may stand for."""
    before = (each for each in reversed(events[:n]) if mentions(each, agent) or not may_be_about(each, agent))
    opening = "" if mentions(events[n], agent) else " ".join(next(before, "").split()[:6])
    return f'({opening} ...) "{events[n]}"' if opening else f'"{events[n]}"'
