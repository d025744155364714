"""Bayesian inverse planning: the posterior of the queried variable under one agent model.

With a state s, an observation o, a belief b and an action a at each timestep t, and a goal g, the fullest model is

    P(query | s, a) ∝ Σ P(g) Π_t P(o_t | s_t) P(b_t | o_t, b_t-1) P(a_t | b_t, g)

The sum is over the latent variables other than the query. Each has a few hypotheses in words, of which the unlikely are
dropped. Each conditional is a table with an axis for each parent and a last one for the variable itself. The sum is
computed exactly.

An observation's hypotheses are sets of sentences. A belief's are the question's choices if it is asked about. Otherwise
it is all that was observed, or with no observation, one of the language model's proposals.
"""

import math
from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

import numpy as np

from tomd.clients.questions import Variable
from tomd.inference.arrays import Array
from tomd.inference.autotom.questions import conditionals, prompts
from tomd.inference.autotom.questions.call_cache import CallCache
from tomd.inference.autotom.questions.conditionals import conditional
from tomd.inference.autotom.questions.factors import Factor, entropy, marginal, normalised
from tomd.inference.autotom.questions.perception import read_timeline
from tomd.inference.autotom.questions.query import Query, as_in_story
from tomd.inference.autotom.questions.structures import ModelStructure, Node, StepStructure, cost, network, target
from tomd.inference.autotom.questions.templates import PromptInput
from tomd.inference.autotom.questions.timeline import MIN_P, Timeline
from tomd.inference.autotom.questions.words import mentions, sentences
from tomd.inference.llm.completer import Lines
from tomd.inference.llm.concurrency import gather_or_cancel
from tomd.inference.tracking.episode_state import one_line

BELIEFS, GOALS = 2, 1  # hypotheses proposed for a variable that is not asked about
PRUNE_BELOW = 0.1  # of the best hypothesis's likelihood; anything less is reduced away
STATED = 0.8  # how sure the model must be that the story states the goal; anything less is its own leaning
SEQUEL = 4  # sentences after a claim, which may show whether it was true
FADE = 0.7  # the exponent on an action's evidence for a goal, for each later action; people change their minds

_GOAL_CUES = {"goal": "{} wants to", "preference": "{} prefers"}


class Solution(NamedTuple):
    """The result of inference under one agent model: the query's posterior `p`, the utility, and the whole network."""

    structure: ModelStructure
    p: Array
    utility: float
    nodes: list[Node]
    hypotheses: Mapping[Node, Lines]
    factors: list[Factor]
    spans: Mapping[Node, range]  # the events that each observation covers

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
    prior: Array | None = None  # of the goals that are asked about; the story tells, if left out

    async def solve(self, structure: ModelStructure) -> Solution:
        return await _Inference(self, structure).solve()


class _Inference:
    """The inference under one agent model. Calls that it shares with other models are answered from the cache."""

    def __init__(self, planner: InversePlanner, structure: ModelStructure) -> None:
        self._planner, self._structure = planner, structure
        self._query, self._timeline, self._cache = planner.query, planner.timeline, planner.cache
        self._nodes = network(structure, planner.query.asked, planner.timeline.actions)
        self._values: dict[Node, Lines] = {}
        self._priors: dict[Node, Array] = {}  # of the variables whose hypotheses come with their probabilities
        self._spans = {
            observation: range(self._upto(before) if (before := node.parent("belief")) else 0, self._upto(node))
            for node in self._nodes
            if (observation := node.parent("observation"))
        }

    async def solve(self) -> Solution:
        nodes = self._nodes
        for node in nodes:
            self._values[node] = await self._hypotheses(node)
        tables = await gather_or_cancel(*map(self._table, nodes))
        factors = [Factor((*(each.name for each in node.parents), node.name), log) for node, log in zip(nodes, tables)]
        p = marginal(factors, target(nodes, self._query.asked).name)
        p = normalised(-np.log(p)) if self._query.is_inverted else p
        return Solution(self._structure, p, -entropy(p) - cost(nodes), nodes, self._values, factors, self._spans)

    async def _hypotheses(self, node: Node) -> Lines:
        query, corrected = self._query, self._planner.corrections.get(node.name)
        if node.is_observed:
            return (self._timeline.events[self._timeline.deeds[node.step or 0]],)
        if corrected is not None and node != target(self._nodes, query.asked):
            return ("\n".join(sentences(corrected)) if node.kind == "observation" else one_line(corrected),)
        if node.kind == "observation":
            return self._observations(node)
        if node.kind == query.asked:
            return query.choices
        if node.kind in _GOAL_CUES:
            goals = await self._propose(_GOAL_CUES[node.kind].format(query.agent), GOALS)
            return goals or (f"{query.agent} has an aim.",)
        if self._is_knowledge(node):
            return tuple(dict.fromkeys(map(_joined, self._combinations(node))))
        if self._structure[node.step or 0].belief == "interactive":
            return await self._goals_of_another(node)
        if before := node.parent("belief"):
            return self._values[before]
        proposals = await self._propose(f"{query.agent} thinks that", BELIEFS)
        return (f"{query.agent} knows how things really are.", *proposals)

    def _observations(self, node: Node) -> Lines:
        """What the agent may have perceived since the belief before: sentences of the story, and sights."""
        found = dict[str, float]()
        for witnessed, log_p in self._timeline.subsets():
            text = "\n".join(self._timeline.perceived(self._spans[node], witnessed))
            found[text] = found.get(text, 0) + math.exp(log_p)
        least = max(found.values()) * PRUNE_BELOW * self._planner.reduces
        found = {text: p for text, p in found.items() if p > least}
        self._priors[node] = np.array(list(found.values()))
        return tuple(found)

    async def _goals_of_another(self, node: Node) -> Lines:
        """An interactive belief: the agent's own inverse planning on someone else, from what the agent witnessed."""
        agent, known = self._query.agent, self._known(self._upto(node))
        other = await as_in_story(f"the one whom {agent} deals with", known, self._cache)
        goals = await self._propose(_GOAL_CUES["goal"].format(other), BELIEFS, known) if known else ()
        if len(goals) > 1:
            query = Query("goal", f"What does {other} want?", goals, (other,))
            timeline = await read_timeline(query, known, self._cache)
            structure = {max(timeline.actions, default=0): StepStructure(action="with goal")}
            self._priors[node] = (await InversePlanner(query, timeline, self._cache).solve(structure)).p
        return tuple(f"{agent} thinks that {goal}" for goal in goals) or (f"{agent} does not know what others want.",)

    async def _propose(self, cue: str, count: int, story: Lines = ()) -> Lines:
        item = PromptInput((f"Question: {self._query.question}",), cue)
        (proposals,) = await self._cache.write(prompts.PROPOSE, story or self._timeline.events, [item], count)
        return tuple(f"{cue} {proposal.removeprefix(cue).strip()}." for proposal in proposals)

    async def _table(self, node: Node) -> Array:
        """log P(node | parents), with an axis for each parent and then its own."""
        query, shape = self._query, [len(self._values[each]) for each in (*node.parents, node)]
        if node.is_observed:
            p = np.reshape(await self._likelihood(node), shape)
            later = sum(each.is_observed and (each.step or 0) > (node.step or 0) for each in self._nodes)
            return np.asarray(np.log(np.maximum(p / p.max(), MIN_P)) * (FADE**later if query.asked == "goal" else 1))
        if node in self._priors or shape[-1] == 1:
            return conditional(np.broadcast_to(self._priors.get(node, 1.0), shape))
        if node.kind == "belief":
            return conditional(np.reshape(await self._belief_update(node), shape))
        if node.kind in _GOAL_CUES and (node.kind != query.asked or self._timeline.actions):
            return conditional(await self._goal_prior() if node.kind == query.asked else np.ones(shape))
        return conditional(np.reshape(await self._prediction(node), shape))

    async def _goal_prior(self) -> Array:
        """What the story says of the agent, apart from the actions, may already tell the goal."""
        if self._planner.prior is not None:
            return self._planner.prior
        about = tuple(self._timeline.events[n] for n, role in self._timeline.roles.items() if role == "Description")
        told, untold = await conditionals.told(self._cache, self._query, about, self._planner.reduces)
        return told + untold / len(told) if told.max() > STATED else np.ones(len(told))

    async def _belief_update(self, node: Node) -> list[Array]:
        """P(belief | observation, the belief before). A belief stays as it is until something tells against it."""
        values, has_observation = np.array(self._values[node]), bool(node.parent("observation"))
        if self._is_knowledge(node):
            return [1.0 * (values == _joined(each)) for each in self._combinations(node)]

        async def after(observed: str = "", before: str = "") -> Array:
            known = (*([before] if before and before not in values else []), *observed.splitlines())
            told, untold = np.zeros(len(values)), 1.0
            if self._query.asked == "belief":
                told, untold = await conditionals.told(self._cache, self._query, known, self._planner.reduces)
            return np.asarray(told + untold * (values == before if before in values else 1 / len(values)))

        return await gather_or_cancel(
            *(after(*each) if has_observation else after("", *each) for each in self._combinations(node))
        )

    async def _likelihood(self, node: Node) -> Array:
        """P(the action or utterance | belief, goal)."""
        query, timeline, belief = self._query, self._timeline, node.parent("belief")
        (action,), goals = self._values[node], self._suppositions(node.parent("goal", "preference"))
        step, deeds = node.step or 0, timeline.deeds
        p, size = None, len(self._values[belief]) if belief else 1
        if node.kind == "utterance" and timeline.evidence == "honesty":
            beliefs = self._suppositions(belief) if query.asked == "belief" else [()] * size
            sequel = timeline.events[deeds[step] + 1 :][:SEQUEL]
            p = await conditionals.claim_likelihood(self._cache, query, action, sequel, beliefs, goals)
        elif query.asked == "goal" and deeds[step] in timeline.sights:
            after = tuple(timeline.events[event] for event in deeds[step : step + 2])
            p = await conditionals.search_likelihood(self._cache, query, timeline.sights[deeds[step]], after, goals)
        if p is not None:
            return np.broadcast_to(p, (size, len(goals)))
        # The agent's other actions and sights are evidence of their own, and would count twice if they were shown here.
        own = {timeline.events[event] for event in deeds} | set(timeline.sights.values())
        rows = (
            conditionals.action_likelihood(self._cache, query, tuple(e for e in story if e not in own), action, minds)
            for story, minds in self._cases(node, () if belief else self._known(deeds[step]))
        )
        return np.array(await gather_or_cancel(*rows))

    async def _prediction(self, node: Node) -> Array:
        """P(a choice | belief, goal), for a next action, an attitude, a fact, or a goal that is only told."""
        template = prompts.PREDICTION if node.parent("belief") else prompts.ANSWER
        rows = (
            conditionals.answers(self._cache, template, self._query, story, minds, self._planner.reduces)
            for story, minds in self._cases(node, self._timeline.events)
        )
        return np.array(await gather_or_cancel(*rows))

    def _cases(self, node: Node, story: Lines) -> list[tuple[Lines, list[Lines]]]:
        """The values of a variable's parents, as stories to show, each with what to suppose. Knowledge is a story."""
        belief, goals = node.parent("belief"), self._suppositions(node.parent("goal", "preference"))
        if belief and self._is_knowledge(belief):
            return [(tuple(known.splitlines()), goals) for known in self._values[belief]]
        return [(story, [(*one, *other) for one, other in product(self._suppositions(belief), goals)])]

    def _suppositions(self, node: Node | None) -> list[Lines]:
        """Each hypothesis, as lines of a prompt. A bare choice, such as "the drawer", needs its question."""
        query = self._query

        def line(value: str) -> str:
            is_bare = value in query.choices and not mentions(value, query.agent)
            return f"Suppose: {query.question} {value}" if is_bare else f"Suppose: {value}"

        return [(line(value),) for value in self._values[node]] if node else [()]

    def _is_knowledge(self, belief: Node) -> bool:
        """Whether the belief's hypotheses are what the agent has observed so far."""
        return self._query.asked != "belief" and bool(belief.parent("observation"))

    def _combinations(self, node: Node) -> list[Lines]:
        return list(product(*(self._values[parent] for parent in node.parents)))

    def _known(self, count: int) -> Lines:
        """What the agent most probably perceived of the first events."""
        return self._timeline.perceived(range(count), self._timeline.subsets()[0][0])

    def _upto(self, belief: Node) -> int:
        """How many events come before the belief. Its timestep's action is one of them, unless that is evidence."""
        step = belief.step or 0
        is_evidence = step in self._timeline.actions and self._structure[step].action != "ignored"
        return self._timeline.ends[step] - is_evidence


def _joined(parents: Lines) -> str:
    """What someone knows, given an observation and perhaps what they knew before it."""
    return "\n".join(filter(None, reversed(parents)))
