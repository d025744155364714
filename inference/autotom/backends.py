"""Opens the language model that the settings name, and chooses the best likelihood method that it supports."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count
from typing import TypeVar

from tomd.inference.autotom.chat_likelihood import ChatLikelihood
from tomd.inference.autotom.goal_filter import GoalFilter
from tomd.inference.autotom.likelihood import ActionHistory, LikelihoodModel
from tomd.inference.autotom.online_discovery import reconsider
from tomd.inference.autotom.questions.scorers import LlmScorer, scorer_for
from tomd.inference.autotom.refusals import HARMLESS_ACTION, HARMLESS_GOAL, Report, ScreenedLikelihood
from tomd.inference.autotom.token_likelihood import TokenLikelihood
from tomd.inference.llm.backends import open_client, open_local_model
from tomd.inference.llm.client import OpenAiClient
from tomd.inference.llm.completions import EchoCompleter, ForcedTokenCompleter, GrammarCompleter
from tomd.inference.llm.errors import LlmError, UnsupportedCall
from tomd.inference.llm.progress import Progress
from tomd.inference.llm.settings import LlmSettings
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.episode_state import Episode

Result = TypeVar("Result")


class Backend:
    """An open language model, which runs the goal filter and answers questions by a method that works just now.

    `methods` are the ways in which it might be used, best first. `report` is told of each text that is set aside.
    """

    def __init__(self, methods: list[LikelihoodModel], report: Report) -> None:
        self._methods, self._report, self._probes = methods, report, count(1)
        self.likelihood, self._scorer = methods[0], scorer_for(methods[0])
        self._screened = ScreenedLikelihood(self, report)

    @property
    def method(self) -> str:
        return self.likelihood.method

    async def probe(self) -> None:
        """Makes a harmless call, and changes the method if that is refused. Raises LlmError if no method works.

        Servers ignore options that they lack without saying so, so only a real call can tell.
        """
        current = self.likelihood
        for method in dict.fromkeys([current, *self._methods]):
            if not (refusal := await self._refusal(method)):
                # The server may have recovered meanwhile, and then the current method is kept.
                if method is not current and await self._refusal(current):
                    self.likelihood, self._scorer = method, scorer_for(method)
                return
        assert refusal
        raise LlmError(str(refusal), refusal.state)

    async def advance(self, agent: Agent, goal_filter: GoalFilter, discovery: bool) -> None:
        """Takes one step of the goal filter. Text that the model refuses for good is set aside."""
        if episode := agent.episode:
            await goal_filter.advance(
                agent, self._screened, partial(self._reconsider, agent.name) if discovery else None
            )
            self._screened.redact(episode)

    async def consult(self, work: Callable[[LlmScorer], Awaitable[Result]]) -> Result:
        """Runs `work` with the model. Raises UnsupportedCall only if the model works, and yet twice fails this work."""
        for _ in range(2):
            with suppress(UnsupportedCall):
                return await work(self._scorer)
            await self.probe()
        raise UnsupportedCall("the LLM works, but refuses this text or gives malformed replies to it; is it too long?")

    async def _reconsider(self, agent: str, episode: Episode) -> None:
        self._screened.redact(episode)
        try:
            await self.consult(lambda scorer: reconsider(agent, scorer, episode))
        except UnsupportedCall:
            self._report("request for beliefs")

    async def _refusal(self, method: LikelihoodModel) -> UnsupportedCall | None:
        """Why the method cannot be used, or None if it can."""
        action = f"{HARMLESS_ACTION} for {next(self._probes)} s"  # new each time, so that no cache answers
        try:
            if isinstance(method, TokenLikelihood) and len(self._methods) > 1:
                (score,) = await method.completer.score("", ("They want to",), [" juggle nine purple anvils.\n"])
                if score > -1:  # a server that reports probabilities after forcing the text finds anything certain
                    return UnsupportedCall("the server's probabilities are not the model's own")
            await method.log_ratios(ActionHistory("", "", [action]), {HARMLESS_GOAL: 0})
        except UnsupportedCall as error:
            return error
        return None


@asynccontextmanager
async def open_backend(
    settings: LlmSettings, key: str | None = None, report: Report = lambda kind: None, progress: Progress | None = None
) -> AsyncIterator[Backend]:
    """Opens the server at `settings.url`, or else the local model. Raises LlmError if it cannot be used now."""
    async with open_client(settings, key) if settings.url else open_local_model(settings, progress) as model:
        backend = Backend(_methods(model) if isinstance(model, OpenAiClient) else [TokenLikelihood(model)], report)
        await backend.probe()
        yield backend


@asynccontextmanager
async def open_likelihood_model(settings: LlmSettings, key: str | None = None) -> AsyncIterator[LikelihoodModel]:
    """Opens the model as `open_backend` does, and gives its best method alone, which sets no text aside."""
    async with open_backend(settings, key) as backend:
        yield backend.likelihood


def _methods(client: OpenAiClient) -> list[LikelihoodModel]:
    # A router cannot be held to the providers that echo a prompt.
    completers = () if client.is_router else (ForcedTokenCompleter, EchoCompleter, GrammarCompleter)
    # `max_tokens` is first because the servers that lack it say so, while Ollama ignores the newer name.
    return [
        *(TokenLikelihood(completer(client)) for completer in completers),
        *(ChatLikelihood(client, limit) for limit in ("max_tokens", "max_completion_tokens")),
    ]
