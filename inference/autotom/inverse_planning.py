"""Bayesian inverse planning on any model: sample hypotheses, reduce them, estimate each local conditional, marginalise.

P(query | deeds) ∝ Σ P(goal) Π_t P(observation | state) P(belief | observation, last belief) P(deed | belief, goal)
"""

import math
from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

import numpy as np

from tomd.clients.questions import Variable
from tomd.inference.arrays import Array
from tomd.inference.autotom import prompts
from tomd.inference.autotom.call_cache import CallCache
from tomd.inference.autotom.english import sentences
from tomd.inference.autotom.extraction import Query, Timeline
from tomd.inference.autotom.factors import Factor, entropy, marginal, normalised
from tomd.inference.autotom.likelihood import one_line, together
from tomd.inference.autotom.scorers import Case
from tomd.inference.autotom.structures import ModelStructure, Node, cost, network, target
from tomd.inference.autotom.token_likelihood import Lines

DOUBTS = 2  # the least certain events, each of which an observation may hold or lack
BELIEFS, AIMS = 2, 1  # hypotheses proposed for a variable that is not asked about
UNLIKELY = 0.1  # of the best hypothesis's likelihood; anything less is reduced away
SUREST = 1e-3  # of the best; no single estimate may rule anything out

_AIM_CUES = {"goal": "{} wants to", "preference": "{} prefers"}


class Solution(NamedTuple):
    design: ModelStructure
    p: Array
    utility: float
    nodes: list[Node]
    hypotheses: Mapping[Node, Lines]
    factors: list[Factor]

    def described(self) -> list[Variable]:
        return [
            Variable(
                node.name,
                [parent.name for parent in node.parents],
                list(self.hypotheses[node]),
                marginal(self.factors, node.name).round(4).tolist(),
                np.exp(factor.log).reshape(-1, factor.log.shape[-1]).round(4).tolist(),
            )
            for node, factor in zip(self.nodes, self.factors)
        ]


class Planner(NamedTuple):
    query: Query
    timeline: Timeline
    inquiry: CallCache
    corrections: Mapping[str, str] = {}
    reduces: bool = True
    prior: Array | None = None  # of the goals that are asked about; even, if left out

    async def solve(self, design: ModelStructure) -> Solution:
        return await _Plan(self, design).solve()


class _Plan:
    """One model's inference. Whatever it shares with another model is remembered by the inquiry."""

    def __init__(self, planner: Planner, design: ModelStructure) -> None:
        self._planner, self._design = planner, design
        self._query, self._timeline, self._inquiry = planner.query, planner.timeline, planner.inquiry
        self._nodes = network(design, planner.query.asked, planner.timeline.deeds)
        self._observed: dict[Node, list[tuple[Lines, float]]] = {}

    async def solve(self) -> Solution:
        nodes, query = self._nodes, self._query
        self._observed = {node: self._observations(node) for node in nodes if node.kind == "observation"}
        self._values: dict[Node, Lines] = dict(zip(nodes, await together(*map(self._hypotheses, nodes))))
        if self._planner.reduces and query.asked != "belief":
            await self._reduce_beliefs()
        tables = await together(*map(self._table, nodes))
        factors = [Factor((*(each.name for each in node.parents), node.name), log) for node, log in zip(nodes, tables)]
        p = marginal(factors, target(nodes, query.asked).name)
        return Solution(self._design, p, -entropy(p) - cost(nodes), nodes, self._values, factors)

    async def _hypotheses(self, node: Node) -> Lines:
        query, agent = self._query, self._query.agent
        if node.is_deed:
            return (self._timeline.events[self._upto(node.step)],)
        if node.kind == "observation":
            return tuple("\n".join(events) for events, _ in self._observed[node])
        if node == target(self._nodes, query.asked):
            return query.choices
        if node.name in self._planner.corrections:
            return (one_line(self._planner.corrections[node.name]),)
        if node.kind == query.asked:
            return query.choices
        if node.kind in _AIM_CUES:
            return await self._imagine(_AIM_CUES[node.kind].format(agent), AIMS) or (f"{agent} has an everyday aim.",)
        is_of_another = self._design[node.step or 0].belief == "interactive" and len(query.agents) < 2
        ideas = await self._imagine(f"{agent} thinks that{' the other person' * is_of_another}", BELIEFS)
        return (f"{agent} thinks that things are as the story says.", *ideas)

    async def _imagine(self, cue: str, count: int) -> Lines:
        context = self._timeline.events
        ideas = await self._inquiry.write(
            prompts.IMAGINE, context, Case((f"Question: {self._query.question}",), cue), count
        )
        return tuple(f"{cue} {idea.removeprefix(cue).strip()}." for idea in ideas)

    def _observations(self, node: Node) -> list[tuple[Lines, float]]:
        """Which of the step's events the agent may have witnessed, each with its log-probability."""
        if node.name in self._planner.corrections:
            return [(sentences(self._planner.corrections[node.name]), 0.0)]
        (belief,) = (each for each in self._nodes if node in each.parents)
        events, p = self._timeline.events, np.clip(self._timeline.witnessed, SUREST, 1 - SUREST)
        span = self._span(belief)
        doubts, found = sorted(span, key=lambda event: abs(p[event] - 0.5))[:DOUBTS], []
        for flags in product((True, False), repeat=len(doubts)):
            held = {event: p[event] >= 0.5 for event in span} | dict(zip(doubts, flags))
            log_p = sum(math.log(p[event] if flag else 1 - p[event]) for event, flag in zip(doubts, flags))
            found.append((tuple(events[event] for event in span if held[event]), log_p))
        found.sort(key=lambda each: -each[1])
        return [each for each in found if not self._planner.reduces or each[1] > found[0][1] + math.log(UNLIKELY)]

    async def _reduce_beliefs(self) -> None:
        """Drops those that make their step's deed unlikely under every goal."""
        deeds = [node for node in self._nodes if node.is_deed and node.parent("belief")]
        for deed, table in zip(deeds, await together(*map(self._table, deeds))):
            belief, best = deed.parents[0], table.reshape(len(table), -1).max(1)
            self._values[belief] = tuple(np.array(self._values[belief], object)[best > math.log(UNLIKELY)])

    async def _table(self, node: Node) -> Array:
        """log P(node | parents), with an axis for each parent and then its own."""
        values, shape = self._values[node], [len(self._values[each]) for each in (*node.parents, node)]
        if node.kind == "observation":
            return _conditional(np.array([log_p for _, log_p in self._observed[node]]))
        # With no deed to go by, a goal is whatever the story says that it is.
        if node.kind in _AIM_CUES and (node.kind != self._query.asked or self._timeline.deeds):
            prior = self._planner.prior if node.kind == self._query.asked else None
            return _conditional(np.zeros(shape)) if prior is None else np.log(prior / prior.sum())
        if node.kind == "belief":
            return _conditional(np.reshape(await self._beliefs(node), shape)) if len(values) > 1 else np.zeros(shape)
        minds = list(product(*(map(self._supposed, self._values[parent]) for parent in node.parents)))
        step = max(self._design) if node.step is None else node.step
        context = self._known(step)
        if node.is_deed:
            log = np.reshape(
                await self._inquiry.choose(prompts.DEED, context, [Case(m, "Next:", values) for m in minds]), shape
            )
            return np.asarray(np.maximum(log - log.max(), math.log(SUREST)))
        return _conditional(
            np.reshape(await answers(self._inquiry, context, minds, self._query.question, values), shape)
        )

    async def _beliefs(self, node: Node) -> list[Array]:
        values, observation, before = self._values[node], node.parent("observation"), node.parent("belief")
        everything = tuple(self._timeline.events[event] for event in self._span(node))
        question = self._query.plainly if self._query.asked == "belief" else f"What does {self._query.agent} think?"

        async def after(events: Lines, earlier: str | None) -> Array:
            if not events and earlier in values:  # with nothing new, a belief stays
                return np.where(np.array(values) == earlier, 0.0, -np.inf)
            story = (f"At first: {question} {earlier}", *events) if earlier else events
            return (await answers(self._inquiry, story, [()], question, values))[0]

        seen = [events for events, _ in self._observed[observation]] if observation else [everything]
        return await together(*(after(*given) for given in product(seen, self._values[before] if before else [None])))

    def _supposed(self, value: str) -> str:
        """A bare choice, such as "the drawer", means nothing without its question."""
        is_bare = value in self._query.choices and self._query.agent.casefold() not in value.casefold()
        return f"Suppose: {self._query.question} {value}" if is_bare else f"Suppose: {value}"

    def _known(self, step: int) -> Lines:
        """The state at a step; or, where the model has observations, the likeliest account of it that the agent has."""
        events, upto = self._timeline.events, self._upto(step)
        if not self._design[step].observation:
            return events[:upto]
        known, belief = list[str](), next((n for n in self._nodes if n.kind == "belief" and n.step == step), None)
        while belief:
            observation = belief.parent("observation")
            known[:0] = self._observed[observation][0][0] if observation else [events[n] for n in self._span(belief)]
            belief = belief.parent("belief")
        return tuple(known)

    def _span(self, belief: Node) -> range:
        """The events since the belief before it."""
        before = belief.parent("belief")
        return range(self._upto(before.step) if before else 0, self._upto(belief.step))

    def _upto(self, step: int | None) -> int:
        """A deed that is evidence comes after its step's state. Any other is part of it."""
        assert step is not None
        return self._timeline.ends[step] - (step in self._timeline.deeds and self._design[step].deed != "ignored")


async def answers(inquiry: CallCache, story: Lines, minds: list[Lines], question: str, choices: Lines) -> list[Array]:
    """The log-probability of each choice, for each thing that might be in the agent's mind."""
    if {choice.casefold() for choice in choices} == {"yes", "no"}:
        return await inquiry.choose(
            prompts.CONFIRM, story, [Case(mind, f"{question} Answer yes or no.", choices) for mind in minds]
        )
    cases = [Case((*mind, f"Question: {question}"), "Answer:", choices) for mind in minds]
    return await inquiry.choose(prompts.ANSWER, story, cases)


def _conditional(log: Array) -> Array:
    return np.log(normalised(np.maximum(log - log.max(-1, keepdims=True), math.log(SUREST))))
