"""Opens the language model that the settings name, and chooses the best likelihood method that it supports."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from tomd.inference.autotom.chat_likelihood import ChatLikelihood, ChatTokenLikelihood
from tomd.inference.autotom.likelihood import ActionHistory, LikelihoodModel
from tomd.inference.autotom.token_likelihood import TokenLikelihood, ending, prompt
from tomd.inference.llm.backends import open_client, open_local_model
from tomd.inference.llm.client import OpenAiClient
from tomd.inference.llm.completer import Completer
from tomd.inference.llm.completions import EchoCompleter, GrammarCompleter
from tomd.inference.llm.errors import UnsupportedCall
from tomd.inference.llm.settings import LlmSettings

_PROBE = ActionHistory("", "A person is in a kitchen.", ["fills the kettle"])


@asynccontextmanager
async def open_likelihood_model(settings: LlmSettings, key: str | None = None) -> AsyncIterator[LikelihoodModel]:
    """Opens the server at `settings.url`, or else the local model. Raises LlmError if a server cannot be used now."""
    if settings.url:
        async with open_client(settings, key) as client:
            yield await _best_method(client)
    else:
        async with open_local_model(settings) as completer:
            yield TokenLikelihood(completer)


async def _best_method(client: OpenAiClient) -> LikelihoodModel:
    """Servers ignore options that they lack without saying so, so each method is tried with a real call."""
    completers: list[Completer] = [EchoCompleter(client), GrammarCompleter(client)]
    for completer in completers:
        with suppress(UnsupportedCall):
            (score,) = await completer.score("", prompt(*_PROBE[1:]), [ending("juggle nine purple anvils")])
            if score < -1:  # a server that reports probabilities after the grammar finds anything certain
                return TokenLikelihood(completer)
    with suppress(UnsupportedCall):
        return await _tried(ChatTokenLikelihood(client))
    return await _tried(ChatLikelihood(client))


async def _tried(likelihood: ChatLikelihood) -> ChatLikelihood:
    await likelihood.log_ratios(_PROBE, {"make tea": 0})
    return likelihood
