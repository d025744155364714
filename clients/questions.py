"""Questions about a mind, and their answers, as they go over MQTT and HTTP."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from tomd.clients.messages import MAX_NAME, MAX_TEXT, Name, Text

ASK, ANSWERS = "tomd/ask", "tomd/answers"
MAX_STORY, MAX_CHOICES = 20_000, 32


class Search(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The options for finding a model of the agent. Each change from the defaults is an ablation of AutoToM."""

    reduce_hypotheses: bool = True
    model: Literal["discover", "initial", "pomdp"] = "discover"
    timesteps: Literal["discover", "last", "all"] = "discover"


class Question(Struct, omit_defaults=True):
    """A question about a `story`, or about what a live `agent` has lately done and said."""

    question: Annotated[str, Meta(min_length=1, max_length=MAX_TEXT)]
    story: Annotated[str, Meta(max_length=MAX_STORY)] = ""
    choices: Annotated[list[Text], Meta(max_length=MAX_CHOICES)] = field(default_factory=list)
    id: Name | None = None
    agent: Annotated[str, Meta(max_length=MAX_NAME)] | None = None
    corrections: Annotated[dict[str, Annotated[str, Meta(max_length=MAX_STORY)]], Meta(max_length=64)] = field(
        default_factory=dict
    )
    search: Search = field(default_factory=Search)
    story_id: Annotated[str, Meta(pattern=r"^[0-9]{1,6}-[0-9a-f]{16}$")] | None = None  # from an answer about `agent`


class Variable(Struct):
    """One variable of the agent's model, such as a belief or a goal, with its hypotheses and their posterior.

    `table` has a row for each combination of the parents' hypotheses, the last parent's changing fastest.
    """

    name: str
    parents: list[str]
    hypotheses: list[str]
    posterior: list[float]
    table: list[list[float]]


class Timestep(Struct):
    """One step of a story: the state of the world, and what the agent did or said in it."""

    state: list[str]
    deed: str | None


class Sentence(Struct, omit_defaults=True):
    """One sentence of a story, and whether the agent knows of it."""

    text: str
    witnessed: float | None  # a probability; None if the story was too long, and this sentence was left out
    sight: str | None = None  # what the action let the agent see, which no sentence tells


class Trial(Struct):
    """A model that the search tried, and its utility."""

    variables: list[str]
    utility: float


class Cost(Struct):
    """The language model's work for one answer."""

    tokens: int = 0
    calls: int = 0
    depth: int = 0  # the most calls that had to wait for one another
    seconds: float = 0.0


class Answer(Struct):
    """The answer to a question, with its reasoning. `answer` indexes `choices`, and `p` is how likely each is."""

    id: Name | None
    answer: int
    p: list[float]
    choices: list[str]
    asked: str
    agents: list[str]  # whose belief of whose, outermost first
    timeline: list[Timestep]
    model: list[Variable]
    utility: float
    tried: list[Trial]
    cost: Cost
    story: list[Sentence] = field(default_factory=list)
    premise: str = ""  # what the question says to suppose
    inverted: bool = False  # whether it asks for the least likely choice
    forgotten: int = 0  # how many of a live agent's actions were no longer kept
    story_id: str | None = None  # of a live agent's story, to ask about the same one again
    llm: str = ""  # the model's name


class Failure(Struct):
    """The reply to a question that could not be answered."""

    id: Name | None
    error: str
