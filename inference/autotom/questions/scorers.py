"""The interface between question answering and a language model."""

from collections.abc import Sequence
from typing import Protocol

from tomd.inference.autotom.chat_likelihood import ChatLikelihood
from tomd.inference.autotom.likelihood import LikelihoodModel
from tomd.inference.autotom.questions.chat_scorer import ChatScorer
from tomd.inference.autotom.questions.templates import Field, PromptInput, PromptTemplate
from tomd.inference.autotom.questions.token_scorer import TokenScorer
from tomd.inference.autotom.token_likelihood import TokenLikelihood
from tomd.inference.llm.completer import Lines


class LlmScorer(Protocol):
    """A language model that can score given options, write short texts, and fill in a form.

    No free-form reply has to be parsed. `caller` is used only for fair scheduling, and `context` is a story.
    """

    async def choose(
        self, caller: str, template: PromptTemplate, context: Lines, items: Sequence[PromptInput]
    ) -> list[list[float]]:
        """The log-probability of each option of each item, up to a constant."""

    async def write(
        self, caller: str, template: PromptTemplate, context: Lines, items: Sequence[PromptInput], count: int
    ) -> list[list[str]]:
        """For each item, up to `count` short texts that could follow its cue."""

    async def fill(self, caller: str, fields: Sequence[Field]) -> list[str]:
        """The value of each field of a form. The fields are about the same few lines."""


def scorer_for(likelihood: LikelihoodModel) -> LlmScorer:
    """A scorer that uses the same language model as the goal filter's `likelihood`."""
    if isinstance(likelihood, TokenLikelihood):
        return TokenScorer(likelihood.completer)
    assert isinstance(likelihood, ChatLikelihood)
    return ChatScorer(likelihood)
