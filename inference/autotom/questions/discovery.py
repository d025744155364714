"""Model discovery: answers a question with the smallest agent model that is confident enough.

This is Algorithm 1 of the AutoToM paper. A model's utility is

    U(model) = -H(P(query | model)) - ALPHA × the number of its latent variables

The search begins with a minimal model of the last timestep. While the utility is under MIN_UTILITY, it adds the
variable that raises the utility most. When no variable does, it adds earlier timesteps one by one.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tomd.clients.errors import TomdError
from tomd.clients.messages import DIGITS
from tomd.clients.questions import Answer, Question, Search, Sentence, Trial, Variable
from tomd.inference.autotom.questions.call_cache import CallCache, OverBudget
from tomd.inference.autotom.questions.initial_model import initial_model, with_corrections
from tomd.inference.autotom.questions.inverse_planning import InversePlanner, Solution
from tomd.inference.autotom.questions.perception import read_timeline
from tomd.inference.autotom.questions.query import read_query
from tomd.inference.autotom.questions.scorers import LlmScorer
from tomd.inference.autotom.questions.story import abridge, read_story
from tomd.inference.autotom.questions.structures import MIN_UTILITY, POMDP, target
from tomd.inference.autotom.questions.timeline import Timeline

MAX_STEPS = 12  # steps; earlier ones are still part of the state
MAX_TOKENS, SEARCH_TOKENS = 10_000, 8_000  # as estimated for a hosted model: for a question, and until the search stops

_CORRECTABLE = re.compile(r"asked|agents|goal|preference|(observation|belief) (?P<step>[1-9][0-9]{0,3})")


async def answer(question: Question, scorer: LlmScorer, live: Sequence[str] = ()) -> Answer:
    """Answers a question about its story, which a live agent's events may follow.

    Raises TomdError if the story or a correction cannot be used.
    """
    if unknown := [name for name in question.corrections if not _CORRECTABLE.fullmatch(name)]:
        raise TomdError(f"{unknown[0][:40]!r} cannot be corrected; name a latent variable, `asked` or `agents`")
    story = read_story(question.story, live)
    cache = CallCache(scorer, budget=MAX_TOKENS if question.search == Search() else math.inf)
    kept = abridge(story, " ".join([question.question, *question.choices]))
    events = tuple(story[n] for n in kept)
    with cache.counting():
        query = await read_query(question, events, cache)
        timeline = await read_timeline(query, events, cache)
        planner = InversePlanner(query, timeline, cache, question.corrections, question.search.reduce_hypotheses)
        best, tried = await discover(planner, question.search)
    if unused := question.corrections.keys() - {"asked", "agents", *(node.name for node in best.nodes)}:
        raise TomdError(f"no model of this question has {min(unused)!r}")
    if (name := target(best.nodes, query.asked).name) in question.corrections:
        raise TomdError(f"{name!r} is what the question asks; correct what it depends on")
    model = best.described()
    read = dict(zip(kept, _sentences(timeline, best, model)))
    return Answer(
        question.id,
        int(best.p.argmax()),
        np.round(best.p, DIGITS).tolist(),
        list(query.choices),
        query.asked,
        list(query.agents),
        timeline.described(),
        model,
        round(best.utility, 4),
        [Trial([node.name for node in each.nodes], round(each.utility, 4)) for each in tried],
        cache.cost,
        [read.get(n, Sentence(text, None)) for n, text in enumerate(story)],
        query.premise,
        query.is_inverted,
    )


async def discover(planner: InversePlanner, search: Search) -> tuple[Solution, list[Solution]]:
    """Searches for an agent model. Returns the solution that is chosen, and all those that were tried."""
    query, actions = planner.query, planner.timeline.actions
    first, steps = initial_model(query, planner.timeline)
    first = POMDP if search.model == "pomdp" and query.agents else first
    steps = steps[-{"all": len(steps), "last": 1, "discover": MAX_STEPS}[search.timesteps] :]
    structure = dict.fromkeys(steps if search.timesteps == "all" else steps[-1:], first)
    tried = [best := await planner.solve(with_corrections(structure, planner))]
    planner.cache.budget, last = min(SEARCH_TOKENS, planner.cache.budget), max(best.structure)
    # A model of honesty lacks no variable, and nor does a belief that is read from conduct towards a given goal.
    is_whole = planner.timeline.evidence == "honesty" or (query.asked == "belief" and not first.observation)
    is_adjustable = search.model == "discover" and query.agents and not is_whole
    deed = actions.get(last) if query.asked != "belief" or first.action != "ignored" else None
    with suppress(OverBudget):
        while is_adjustable and best.utility < MIN_UTILITY:
            adjusted = best.structure[last].adjustments(query.asked, deed)
            tried += (candidates := [await planner.solve({**best.structure, last: each}) for each in adjusted])
            if not (better := [each for each in candidates if each.utility > best.utility]):
                break
            best = max(better, key=lambda each: each.utility)
    with suppress(OverBudget):
        # An earlier timestep adds nothing unless its action is evidence.
        while first.action != "ignored" and best.utility < MIN_UTILITY and steps[0] < min(best.structure):
            step = max(step for step in steps if step < min(best.structure))
            tried.append(best := await planner.solve({**best.structure, step: first}))
    return best, tried


def _sentences(timeline: Timeline, solution: Solution, model: list[Variable]) -> list[Sentence]:
    """Each event, with the probability that the agent witnessed it: the posterior, if an observation covers it."""
    p = list(timeline.witnessed)
    for node, variable in zip(solution.nodes, model):
        if node.kind == "observation":
            held = [text.splitlines() for text in variable.hypotheses]
            for n in solution.spans[node]:
                if timeline.events.count(timeline.events[n]) == 1:
                    p[n] = sum(share for share, own in zip(variable.posterior, held) if timeline.events[n] in own)
    return [Sentence(text, round(p[n], DIGITS), timeline.sights.get(n)) for n, text in enumerate(timeline.events)]
