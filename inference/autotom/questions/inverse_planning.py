"""Bayesian inverse planning: the posterior of the queried variable under one agent model.

With a state s, an observation o, a belief b and an action a at each timestep t, and a goal g, the fullest model is

    P(query | s, a) ∝ Σ P(g) Π_t P(o_t | s_t) P(b_t | o_t, b_t-1) P(a_t | b_t, g)

The sum is over the latent variables other than the query. Each has a few hypotheses in words, of which the unlikely are
dropped. A language model estimates each conditional, as a table with an axis for each parent and a last one for the
variable itself. The sum is then computed exactly.
"""

import math
from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

import numpy as np

from tomd.clients.questions import Variable
from tomd.inference.arrays import Array
from tomd.inference.autotom.questions import prompts
from tomd.inference.autotom.questions.call_cache import CallCache
from tomd.inference.autotom.questions.english import sentences
from tomd.inference.autotom.questions.extraction import Query, Timeline
from tomd.inference.autotom.questions.factors import Factor, entropy, marginal, normalised
from tomd.inference.autotom.questions.scorers import PromptInput
from tomd.inference.autotom.questions.structures import ModelStructure, Node, cost, network, target
from tomd.inference.llm.completer import Lines
from tomd.inference.llm.concurrency import gather_or_cancel
from tomd.inference.tracking.episode_state import one_line

UNCERTAIN_EVENTS = 2  # the least certain events, each of which an observation may hold or lack
BELIEFS, GOALS = 2, 1  # hypotheses proposed for a variable that is not asked about
PRUNE_BELOW = 0.1  # of the best hypothesis's likelihood; anything less is reduced away
MIN_RATIO = 1e-3  # of the best; no single estimate may rule anything out

_GOAL_CUES = {"goal": "{} wants to", "preference": "{} prefers"}


class Solution(NamedTuple):
    """The result of inference under one agent model: the query's posterior `p`, the utility, and the whole network."""

    structure: ModelStructure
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


class InversePlanner(NamedTuple):
    """Runs inverse planning for one query and timeline, under any agent model that it is given."""

    query: Query
    timeline: Timeline
    cache: CallCache
    corrections: Mapping[str, str] = {}
    reduces: bool = True
    prior: Array | None = None  # of the goals that are asked about; even, if left out

    async def solve(self, structure: ModelStructure) -> Solution:
        return await _Inference(self, structure).solve()


class _Inference:
    """The inference under one agent model. Calls that it shares with other models are answered from the cache."""

    def __init__(self, planner: InversePlanner, structure: ModelStructure) -> None:
        self._planner, self._structure = planner, structure
        self._query, self._timeline, self._cache = planner.query, planner.timeline, planner.cache
        self._nodes = network(structure, planner.query.asked, planner.timeline.actions)
        self._observed: dict[Node, list[tuple[Lines, float]]] = {}

    async def solve(self) -> Solution:
        nodes, query = self._nodes, self._query
        self._observed = {node: self._observations(node) for node in nodes if node.kind == "observation"}
        self._values: dict[Node, Lines] = dict(zip(nodes, await gather_or_cancel(*map(self._hypotheses, nodes))))
        if self._planner.reduces and query.asked != "belief":
            await self._reduce_beliefs()
        tables = await gather_or_cancel(*map(self._table, nodes))
        factors = [Factor((*(each.name for each in node.parents), node.name), log) for node, log in zip(nodes, tables)]
        p = marginal(factors, target(nodes, query.asked).name)
        return Solution(self._structure, p, -entropy(p) - cost(nodes), nodes, self._values, factors)

    async def _hypotheses(self, node: Node) -> Lines:
        query, agent = self._query, self._query.agent
        if node.is_observed:
            return (self._timeline.events[self._upto(node.step)],)
        if node.kind == "observation":
            return tuple("\n".join(events) for events, _ in self._observed[node])
        if node == target(self._nodes, query.asked):
            return query.choices
        if node.name in self._planner.corrections:
            return (one_line(self._planner.corrections[node.name]),)
        if node.kind == query.asked:
            return query.choices
        if node.kind in _GOAL_CUES:
            return await self._propose(_GOAL_CUES[node.kind].format(agent), GOALS) or (f"{agent} has an everyday aim.",)
        is_of_another = self._structure[node.step or 0].belief == "interactive" and len(query.agents) < 2
        proposals = await self._propose(f"{agent} thinks that{' the other person' * is_of_another}", BELIEFS)
        return (f"{agent} thinks that things are as the story says.", *proposals)

    async def _propose(self, cue: str, count: int) -> Lines:
        context = self._timeline.events
        proposals = await self._cache.write(
            prompts.PROPOSE, context, PromptInput((f"Question: {self._query.question}",), cue), count
        )
        return tuple(f"{cue} {proposal.removeprefix(cue).strip()}." for proposal in proposals)

    def _observations(self, node: Node) -> list[tuple[Lines, float]]:
        """Which of the step's events the agent may have witnessed, each with its log-probability."""
        if node.name in self._planner.corrections:
            return [(sentences(self._planner.corrections[node.name]), 0.0)]
        (belief,) = (each for each in self._nodes if node in each.parents)
        events, p = self._timeline.events, np.clip(self._timeline.witnessed, MIN_RATIO, 1 - MIN_RATIO)
        span = self._span(belief)
        uncertain, found = sorted(span, key=lambda event: abs(p[event] - 0.5))[:UNCERTAIN_EVENTS], []
        for flags in product((True, False), repeat=len(uncertain)):
            held = {event: p[event] >= 0.5 for event in span} | dict(zip(uncertain, flags))
            log_p = sum(math.log(p[event] if flag else 1 - p[event]) for event, flag in zip(uncertain, flags))
            found.append((tuple(events[event] for event in span if held[event]), log_p))
        found.sort(key=lambda each: -each[1])
        return [each for each in found if not self._planner.reduces or each[1] > found[0][1] + math.log(PRUNE_BELOW)]

    async def _reduce_beliefs(self) -> None:
        """Drops the belief hypotheses that make their timestep's action unlikely under every goal."""
        actions = [node for node in self._nodes if node.is_observed and node.parent("belief")]
        for action, table in zip(actions, await gather_or_cancel(*map(self._table, actions))):
            belief, best = action.parents[0], table.reshape(len(table), -1).max(1)
            self._values[belief] = tuple(np.array(self._values[belief], object)[best > math.log(PRUNE_BELOW)])

    async def _table(self, node: Node) -> Array:
        """log P(node | parents), with an axis for each parent and then its own."""
        values, shape = self._values[node], [len(self._values[each]) for each in (*node.parents, node)]
        if node.kind == "observation":
            return _conditional(np.array([log_p for _, log_p in self._observed[node]]))
        # With no action to go by, a goal is whatever the story says that it is.
        if node.kind in _GOAL_CUES and (node.kind != self._query.asked or self._timeline.actions):
            prior = self._planner.prior if node.kind == self._query.asked else None
            return _conditional(np.zeros(shape)) if prior is None else np.log(prior / prior.sum())
        if node.kind == "belief":
            return _conditional(np.reshape(await self._beliefs(node), shape)) if len(values) > 1 else np.zeros(shape)
        minds = list(product(*(map(self._supposed, self._values[parent]) for parent in node.parents)))
        step = max(self._structure) if node.step is None else node.step
        context = self._known(step)
        if node.is_observed:
            log = np.reshape(
                await self._cache.choose(
                    prompts.ACTION_LIKELIHOOD, context, [PromptInput(m, "Next:", values) for m in minds]
                ),
                shape,
            )
            return np.asarray(np.maximum(log - log.max(), math.log(MIN_RATIO)))
        return _conditional(
            np.reshape(await score_choices(self._cache, context, minds, self._query.question, values), shape)
        )

    async def _beliefs(self, node: Node) -> list[Array]:
        values, observation, before = self._values[node], node.parent("observation"), node.parent("belief")
        everything = tuple(self._timeline.events[event] for event in self._span(node))
        question = self._query.factual if self._query.asked == "belief" else f"What does {self._query.agent} think?"

        async def after(events: Lines, earlier: str | None) -> Array:
            if not events and earlier in values:  # with nothing new, a belief stays
                return np.where(np.array(values) == earlier, 0.0, -np.inf)
            story = (f"At first: {question} {earlier}", *events) if earlier else events
            return (await score_choices(self._cache, story, [()], question, values))[0]

        seen = [events for events, _ in self._observed[observation]] if observation else [everything]
        return await gather_or_cancel(
            *(after(*given) for given in product(seen, self._values[before] if before else [None]))
        )

    def _supposed(self, value: str) -> str:
        """A bare choice, such as "the drawer", means nothing without its question."""
        is_bare = value in self._query.choices and self._query.agent.casefold() not in value.casefold()
        return f"Suppose: {self._query.question} {value}" if is_bare else f"Suppose: {value}"

    def _known(self, step: int) -> Lines:
        """The state at a step; or, where the model has observations, the likeliest account of it that the agent has."""
        events, upto = self._timeline.events, self._upto(step)
        if not self._structure[step].observation:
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
        """How many events make up the timestep's state. Its action is one of them, unless the action is evidence."""
        assert step is not None
        return self._timeline.ends[step] - (
            step in self._timeline.actions and self._structure[step].action != "ignored"
        )


async def score_choices(
    cache: CallCache, story: Lines, minds: list[Lines], question: str, choices: Lines
) -> list[Array]:
    """The log-probability of each choice, for each thing that might be in the agent's mind."""
    if {choice.casefold() for choice in choices} == {"yes", "no"}:
        return await cache.choose(
            prompts.CONFIRM, story, [PromptInput(mind, f"{question} Answer yes or no.", choices) for mind in minds]
        )
    items = [PromptInput((*mind, f"Question: {question}"), "Answer:", choices) for mind in minds]
    return await cache.choose(prompts.ANSWER, story, items)


def _conditional(log: Array) -> Array:
    return np.log(normalised(np.maximum(log - log.max(-1, keepdims=True), math.log(MIN_RATIO))))
