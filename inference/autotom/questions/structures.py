"""The space of agent models, and the Bayesian network that each one defines.

A timestep has one of five combinations of belief and observation, and one of three roles for what the agent does, which
is an action or an utterance. These are the paper's 30 configurations.
"""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

Asked = Literal["belief", "goal", "action", "attitude", "preference", "fact"]
Evidence = Literal["perception", "conduct", "honesty"]  # what the first model goes by
Kind = Literal["observation", "belief", "goal", "preference", "attitude", "action", "utterance", "fact"]

ALPHA = 0.02  # the cost of a latent variable
MIN_UTILITY = -0.693  # the utility at which the search stops


class StepStructure(Struct, frozen=True):
    """The variables that an agent model has at one timestep."""

    belief: Literal["none", "state", "interactive"] = "none"  # an interactive one is of another's mind too
    observation: bool = False
    action: Literal["ignored", "evidence", "with goal"] = "ignored"  # if ignored, it only changes the state

    def adjustments(self, asked: Asked, deed: Kind | None) -> Iterator["StepStructure"]:
        """The structures with one more variable, as in the paper's Table 4. `deed` is the kind of the step's action."""
        if deed and self.action != "with goal":
            yield replace(self, action="with goal")
        if self.belief == "none":
            yield replace(self, belief="state", observation=True)
        elif not self.observation:
            yield replace(self, observation=True)
        if deed == "utterance" and asked != "belief" and self.belief != "interactive":
            yield replace(self, belief="interactive", observation=False)


POMDP = StepStructure("state", True, "with goal")

ModelStructure = Mapping[int, StepStructure]  # for each of the last so many steps


class Node(NamedTuple):
    """A variable of the Bayesian network."""

    kind: Kind
    step: int | None = None  # None for what holds throughout
    parents: tuple["Node", ...] = ()

    @property
    def name(self) -> str:
        return self.kind if self.step is None else f"{self.kind} {self.step + 1}"

    @property
    def is_observed(self) -> bool:
        """Whether it is an action or utterance in the story, which has one value. A predicted action has no step."""
        return self.kind in ("action", "utterance") and self.step is not None

    def parent(self, *kinds: Kind) -> "Node | None":
        return next((parent for parent in self.parents if parent.kind in kinds), None)


def network(structure: ModelStructure, asked: Asked, actions: Mapping[int, Kind]) -> list[Node]:
    """The model's variables, with parents before their children.

    Every variable also depends on its timestep's state. That is known, and so has no node.
    """
    goal = Node("preference" if asked in ("attitude", "preference") else "goal")
    has_goal = asked in ("goal", "preference", "attitude") or any(
        each.action == "with goal" for each in structure.values()
    )
    nodes, belief = [goal] * has_goal, None
    for step, variables in sorted(structure.items()):
        if variables.belief != "none":
            observation = [Node("observation", step)] * variables.observation
            belief = Node("belief", step, (*observation, *filter(None, [belief])))
            nodes += [*observation, belief]
        mind = (belief,) if belief and belief.step == step else ()
        if variables.action != "ignored" and step in actions:
            nodes.append(Node(actions[step], step, (*mind, *[goal] * (variables.action == "with goal"))))
    if asked in ("action", "attitude", "fact"):
        nodes.append(Node(asked, None, (*mind, *[goal] * has_goal)))
    return nodes


def target(nodes: list[Node], asked: Asked) -> Node:
    return next(node for node in reversed(nodes) if node.kind == asked)


def cost(nodes: list[Node]) -> float:
    return ALPHA * sum(node.kind not in ("action", "utterance", "fact") for node in nodes)
