"""Agent models, as data: what each timestep holds, and the network that follows from that.

A step has one of five minds and one of three uses for its deed, and the deed is an action or an utterance: the paper's
30 configurations.
"""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

Asked = Literal["belief", "goal", "action", "attitude", "preference", "fact"]
Kind = Literal["observation", "belief", "goal", "preference", "attitude", "action", "utterance", "fact"]

ALPHA = 0.02  # the cost of a latent variable
GOOD_ENOUGH = -0.693  # the utility at which the search stops


class StepStructure(Struct, frozen=True):
    belief: Literal["none", "state", "interactive"] = "none"  # an interactive one is of another's mind too
    observation: bool = False
    deed: Literal["ignored", "evidence", "with goal"] = "ignored"  # an ignored deed only changes the state

    def adjustments(self, has_deed: bool, is_social: bool) -> Iterator["StepStructure"]:
        """The shapes with one more variable, as in the paper's Table 4."""
        if has_deed and self.deed != "with goal":
            yield replace(self, deed="with goal")
        if self.belief == "none":
            yield replace(self, belief="state")
        elif not self.observation:
            yield replace(self, observation=True)
        if self.belief == "state" and is_social:
            yield replace(self, belief="interactive")


POMDP = StepStructure("state", True, "with goal")

ModelStructure = Mapping[int, StepStructure]  # for each of the last so many steps


class Node(NamedTuple):
    kind: Kind
    step: int | None = None  # None for what holds throughout
    parents: tuple["Node", ...] = ()

    @property
    def name(self) -> str:
        return self.kind if self.step is None else f"{self.kind} {self.step + 1}"

    @property
    def is_deed(self) -> bool:
        """A deed was seen, and so has one value. The next action has no step."""
        return self.kind in ("action", "utterance") and self.step is not None

    def parent(self, *kinds: Kind) -> "Node | None":
        return next((parent for parent in self.parents if parent.kind in kinds), None)


def network(design: ModelStructure, asked: Asked, deeds: Mapping[int, Kind]) -> list[Node]:
    """Parents come before their children.
    Every node also depends on its step's state, which is known."""
    aim = Node("preference" if asked in ("attitude", "preference") else "goal")
    has_aim = asked in ("goal", "preference", "attitude") or any(each.deed == "with goal" for each in design.values())
    nodes, belief = [aim] * has_aim, None
    for step, shape in sorted(design.items()):
        if shape.belief != "none":
            observation = [Node("observation", step)] * shape.observation
            belief = Node("belief", step, (*observation, *filter(None, [belief])))
            nodes += [*observation, belief]
        mind = (belief,) if belief and belief.step == step else ()
        if shape.deed != "ignored" and step in deeds:
            nodes.append(Node(deeds[step], step, (*mind, *[aim] * (shape.deed == "with goal"))))
    if asked in ("action", "attitude", "fact"):
        nodes.append(Node(asked, None, (*mind, *[aim] * has_aim)))
    return nodes


def target(nodes: list[Node], asked: Asked) -> Node:
    return next(node for node in reversed(nodes) if node.kind == asked)


def cost(nodes: list[Node]) -> float:
    return ALPHA * sum(node.kind not in ("action", "utterance", "fact") for node in nodes)
