"""The types that describe a prompt, whichever kind of language model it goes to."""

from typing import NamedTuple

from tomd.inference.llm.completer import Lines


class PromptTemplate(NamedTuple):
    """The fixed part of a prompt.

    A chat model is given the instruction. A model that scores tokens is given the examples in its place, and if there
    are none, it gets the instruction and the input as a chat turn.
    """

    instruction: str
    examples: str = ""
    is_lettered: bool = False  # the options are hypotheses, which are listed under letters; otherwise they are labels
    hides_story: bool = False  # from a model that scores tokens, where its words would mislead a small one
    weight: float = 1.0  # multiplies the log-probabilities of tokens, to calibrate them
    bias: tuple[float, ...] = ()  # is added to those of the labels, since a small model favours some


class PromptInput(NamedTuple):
    """The varying part of a prompt: some lines, a cue for the model to continue, and the options to choose among."""

    lines: Lines
    cue: str
    options: Lines = ()


Field = tuple[PromptTemplate, PromptInput]  # of a form; its value is one of its options or, with none, a short text
