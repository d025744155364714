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

QUOTES = 3.0  # log-odds that quotation marks add to speech

Roles = Mapping[int, Role]  # by event


async def read_roles(agents: Lines, events: Lines, cache: CallCache) -> dict[str, Roles]:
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
    return dict(found)


def role_input(quoted: str, agent: str) -> PromptInput:
    return PromptInput((f"Sentence: {quoted}", f"Person: {agent}"), "Class:", get_args(Role))


def _with_antecedent(events: Lines, n: int, agent: str) -> str:
    """The sentence. If it has only a pronoun, the start of the last one that has none shows whom it may stand for."""
    before = (each for each in reversed(events[:n]) if mentions(each, agent) or not may_be_about(each, agent))
    opening = "" if mentions(events[n], agent) else " ".join(next(before, "").split()[:6])
    return f'({opening} ...) "{events[n]}"' if opening else f'"{events[n]}"'
