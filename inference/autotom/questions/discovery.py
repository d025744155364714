"""Model discovery: answers a question with the smallest agent model that is confident enough.

This is Algorithm 1 of the AutoToM paper. A model's utility is

    U(model) = -H(P(query | model)) - ALPHA × the number of its latent variables

The search begins with a minimal model of the last timestep. While the utility is under MIN_UTILITY, it adds the
variable that raises the utility most. When no variable does, it adds the timestep before.
"""

import re

import numpy as np
from msgspec.structs import replace

from tomd.clients.errors import TomdError
from tomd.clients.messages import DIGITS
from tomd.clients.questions import Answer, Question, Search, Trial
from tomd.inference.autotom.questions.call_cache import CallCache
from tomd.inference.autotom.questions.extraction import Query, read_query, read_story, read_timeline
from tomd.inference.autotom.questions.inverse_planning import InversePlanner, Solution
from tomd.inference.autotom.questions.scorers import LlmScorer
from tomd.inference.autotom.questions.structures import MIN_UTILITY, POMDP, ModelStructure, StepStructure, target
from tomd.inference.llm.concurrency import gather_or_cancel

MAX_STEPS = 12  # steps; earlier ones are still part of the state

_LEAST = re.compile(r"\b(least|less) (likely|probable|plausible)\b", re.IGNORECASE)
_CORRECTABLE = re.compile(r"asked|agents|goal|preference|(observation|belief) (?P<step>[1-9][0-9]{0,3})")


async def answer(question: Question, scorer: LlmScorer) -> Answer:
    """Answers a question about its story. Raises TomdError if the story or a correction cannot be used."""
    if unknown := [name for name in question.corrections if not _CORRECTABLE.fullmatch(name)]:
        raise TomdError(f"{unknown[0][:40]!r} cannot be corrected; name a latent variable, `asked` or `agents`")
    cache, events = CallCache(scorer), read_story(question.story)
    with cache.counting():
        query = await read_query(question, events, cache)
        timeline = await read_timeline(query, events, cache)
        planner = InversePlanner(query, timeline, cache, question.corrections, question.search.reduce_hypotheses)
        best, tried = await discover(planner, _initial_structure(query), question.search)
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
        cache.cost,
    )


async def discover(planner: InversePlanner, first: StepStructure, search: Search) -> tuple[Solution, list[Solution]]:
    """Searches for an agent model. Returns the solution that is chosen, and all those that were tried."""
    last, actions = len(planner.timeline.ends) - 1, planner.timeline.actions
    first = POMDP if search.model == "pomdp" and planner.query.agents else first
    # Whatever follows the last action says nothing of a goal.
    step = max(actions, default=last) if planner.query.asked in ("goal", "preference") else last
    earliest = {"all": 0, "last": step, "discover": max(step + 1 - MAX_STEPS, 0)}[search.timesteps]
    structure = _corrected(
        dict.fromkeys(range(earliest if search.timesteps == "all" else step, step + 1), first), planner
    )
    tried = [best := await planner.solve(structure)]
    while best.utility < MIN_UTILITY and planner.query.agents:
        step = min(best.structure)
        is_social = actions.get(step) == "utterance"
        adjusted = best.structure[step].adjustments(step in actions, is_social) if search.model == "discover" else ()
        tried += (
            candidates := await gather_or_cancel(
                *(planner.solve({**best.structure, step: variables}) for variables in adjusted)
            )
        )
        if better := [each for each in candidates if each.utility > best.utility]:
            best = max(better, key=lambda each: each.utility)
        elif step > earliest:
            tried.append(best := await planner.solve({**best.structure, step - 1: first}))
        else:
            break
    return best, tried


def _initial_structure(query: Query) -> StepStructure:
    """The fewest variables that can answer this kind of question."""
    is_of_goals = query.asked in ("goal", "preference")
    variables = StepStructure(action="with goal" if is_of_goals or query.supposes_goal else "ignored")
    if len(query.agents) > 1:
        return replace(variables, belief="interactive", observation=True)
    return variables if is_of_goals or query.asked == "fact" else replace(variables, belief="state", observation=True)


def _corrected(structure: dict[int, StepStructure], planner: InversePlanner) -> ModelStructure:
    """The structure, extended with every variable that the user has corrected."""
    first = structure[last := max(structure)]
    for name in planner.corrections:
        kind, _, number = name.partition(" ")
        if kind in ("goal", "preference") and planner.query.asked != "attitude":
            step = max((step for step in planner.timeline.actions if step <= last), default=last)
            structure[step] = replace(structure.get(step, first), action="with goal")
        elif number and (step := int(number) - 1) <= last:
            variables = structure.get(step, first)
            belief = "state" if variables.belief == "none" else variables.belief
            structure[step] = replace(
                variables, belief=belief, observation=variables.observation or kind == "observation"
            )
    return dict.fromkeys(range(min(structure), last), first) | structure
