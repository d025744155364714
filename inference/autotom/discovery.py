"""Answers a question by finding the smallest agent model that is sure enough: Algorithm 1 of the AutoToM paper.

    U(model) = -H(P(query | model)) - ALPHA × its latent variables

The search begins with a minimal model of the last step. While the utility is too low it adds the variable that raises
it most, and when none does, the step before.
"""

import re

import numpy as np
from msgspec.structs import replace

from tomd.clients.errors import TomdError
from tomd.clients.messages import DIGITS
from tomd.clients.questions import Answer, Question, Search, Trial
from tomd.inference.autotom.call_cache import CallCache
from tomd.inference.autotom.extraction import Query, read_query, read_story, read_timeline
from tomd.inference.autotom.inverse_planning import Planner, Solution
from tomd.inference.autotom.likelihood import together
from tomd.inference.autotom.scorers import LlmScorer
from tomd.inference.autotom.structures import GOOD_ENOUGH, POMDP, ModelStructure, StepStructure, target

FURTHEST_BACK = 12  # steps; earlier ones are still part of the state

_LEAST = re.compile(r"\b(least|less) (likely|probable|plausible)\b", re.IGNORECASE)
_CORRECTABLE = re.compile(r"asked|agents|goal|preference|(observation|belief) (?P<step>[1-9][0-9]{0,3})")


async def answer(question: Question, scorer: LlmScorer) -> Answer:
    if unknown := [name for name in question.corrections if not _CORRECTABLE.fullmatch(name)]:
        raise TomdError(f"{unknown[0][:40]!r} cannot be corrected; name a latent variable, `asked` or `agents`")
    inquiry, events = CallCache(scorer), read_story(question.story)
    with inquiry.counting():
        query = await read_query(question, events, inquiry)
        timeline = await read_timeline(query, events, inquiry)
        planner = Planner(query, timeline, inquiry, question.corrections, question.search.reduce_hypotheses)
        best, tried = await discover(planner, _first_shape(query), question.search)
    if unused := question.corrections.keys() - {"asked", "agents", *(node.name for node in best.nodes)}:
        raise TomdError(f"no model of this question has {min(unused)!r}")
    if (name := target(best.nodes, query.asked).name) in question.corrections:
        raise TomdError(f"{name!r} is what the question asks; correct what it depends on")
    p = 1 / best.p if _LEAST.search(query.question) else best.p
    return Answer(
        question.id,
        int(p.argmax()),
        np.round(p / p.sum(), DIGITS).tolist(),
        list(query.choices),
        query.asked,
        list(query.agents),
        timeline.described(),
        best.described(),
        round(best.utility, 4),
        [Trial([node.name for node in each.nodes], round(each.utility, 4)) for each in tried],
        inquiry.cost,
    )


async def discover(planner: Planner, first: StepStructure, search: Search) -> tuple[Solution, list[Solution]]:
    """The model that is chosen, and all that were tried."""
    last, deeds = len(planner.timeline.ends) - 1, planner.timeline.deeds
    first = POMDP if search.model == "pomdp" and planner.query.agents else first
    # Whatever follows the last deed says nothing of a goal.
    step = max(deeds, default=last) if planner.query.asked in ("goal", "preference") else last
    earliest = {"all": 0, "last": step, "discover": max(step + 1 - FURTHEST_BACK, 0)}[search.timesteps]
    design = _corrected(dict.fromkeys(range(earliest if search.timesteps == "all" else step, step + 1), first), planner)
    tried = [best := await planner.solve(design)]
    while best.utility < GOOD_ENOUGH and planner.query.agents:
        step = min(best.design)
        is_social = deeds.get(step) == "utterance"
        shapes = best.design[step].adjustments(step in deeds, is_social) if search.model == "discover" else ()
        tried += (candidates := await together(*(planner.solve({**best.design, step: shape}) for shape in shapes)))
        if better := [each for each in candidates if each.utility > best.utility]:
            best = max(better, key=lambda each: each.utility)
        elif step > earliest:
            tried.append(best := await planner.solve({**best.design, step - 1: first}))
        else:
            break
    return best, tried


def _first_shape(query: Query) -> StepStructure:
    """Only what the question cannot do without."""
    is_of_aims = query.asked in ("goal", "preference")
    shape = StepStructure(deed="with goal" if is_of_aims or query.supposes_goal else "ignored")
    if len(query.agents) > 1:
        return replace(shape, belief="interactive", observation=True)
    return shape if is_of_aims or query.asked == "fact" else replace(shape, belief="state", observation=True)


def _corrected(design: dict[int, StepStructure], planner: Planner) -> ModelStructure:
    """With every variable that the user has corrected."""
    first = design[last := max(design)]
    for name in planner.corrections:
        kind, _, number = name.partition(" ")
        if kind in ("goal", "preference") and planner.query.asked != "attitude":
            step = max((step for step in planner.timeline.deeds if step <= last), default=last)
            design[step] = replace(design.get(step, first), deed="with goal")
        elif number and (step := int(number) - 1) <= last:
            shape = design.get(step, first)
            belief = "state" if shape.belief == "none" else shape.belief
            design[step] = replace(shape, belief=belief, observation=shape.observation or kind == "observation")
    return dict.fromkeys(range(min(design), last), first) | design
