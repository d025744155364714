"""Completers that score text through a server's `/completions` endpoint."""

import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec

from tomd.inference.llm.client import OpenAiClient
from tomd.inference.llm.completer import NO_THINKING, PLACEHOLDER_CHAT, PLAIN_FRAME, Lines, split_frame
from tomd.inference.llm.concurrency import gather_or_cancel
from tomd.inference.llm.tokens import ANCHOR, without_anchor


class _Completions:
    def __init__(self, client: OpenAiClient) -> None:
        self._client = client

    async def frame(self) -> tuple[str, str]:
        return PLAIN_FRAME

    async def sample(self, agent: str, prompt: Lines, count: int, max_tokens: int) -> list[str]:
        def read(reply: Any) -> str:
            choice = reply["choices"][0]
            return str(choice["text"].partition("\n")[0]) if choice["finish_reason"] != "length" else ""

        body = {"prompt": "".join(prompt), "max_tokens": max_tokens, "temperature": 0.8 * (count > 1), "stop": ["\n"]}
        return await gather_or_cancel(
            *(self._client.ask(agent, "completions", read, seed=n, **body) for n in range(count))
        )


class ForcedTokenCompleter(_Completions):
    """A completer for vLLM, which computes an echoed prompt afresh, but otherwise reads it from its prefix cache.

    Each call allows one next token, whose probability the server reports as it was before that restriction. Endings
    that begin alike share their calls.
    """

    method = "prompt scoring by forced tokens"

    async def score(self, agent: str, prompt: Lines, endings: list[str]) -> list[float]:
        tokenize = partial(self._tokenize, agent)
        start = await tokenize("".join(prompt), add_special_tokens=True)
        tails = await gather_or_cancel(*(_continuation(tokenize, ending) for ending in endings))
        paths = [[tuple(tail[: n + 1]) for n in range(len(tail))] for tail in tails]
        steps = dict.fromkeys(step for path in paths for step in path)
        scores = dict(zip(steps, await gather_or_cancel(*(self._force(agent, [*start, *step]) for step in steps))))
        return [math.fsum(scores[step] for step in path) for path in paths]

    async def _tokenize(self, agent: str, text: str, add_special_tokens: bool = False) -> list[int]:
        return await self._client.ask(agent, "../tokenize", _tokens, prompt=text, add_special_tokens=add_special_tokens)

    async def _force(self, agent: str, tokens: list[int]) -> float:
        """The log-probability of the last token. It counts as one, since tokenising the prompt counted the rest."""

        def read(reply: Any) -> float:
            chosen = reply["choices"][0]["logprobs"]
            if chosen["tokens"] != [f"token_id:{tokens[-1]}"]:
                raise ValueError("the token was not forced")
            return log_probability(chosen["token_logprobs"][0])

        body = {"prompt": tokens[:-1], "allowed_token_ids": tokens[-1:], "max_tokens": 1, "temperature": 0}
        return await self._client.ask(
            agent, "completions", read, 1, logprobs=1, return_tokens_as_token_ids=True, **body
        )


class EchoCompleter(_Completions):
    """A completer for servers that echo the prompt with each token's log-probability."""

    method = "prompt scoring"

    async def score(self, agent: str, prompt: Lines, endings: list[str]) -> list[float]:
        # Servers disagree about offsets into the text, so the prompt alone is sent too, to count its tokens.
        (shared, _), *texts = await gather_or_cancel(*(self._tail(agent, prompt, ending) for ending in ["", *endings]))
        return [math.fsum(tail[shared - size :]) for size, tail in texts]

    async def _tail(self, agent: str, prompt: Lines, ending: str) -> tuple[int, list[float]]:
        """How many tokens the text has, and the log-probabilities of enough of the last to cover the ending."""

        def read(reply: Any) -> tuple[int, list[float]]:
            size, scores = reply["usage"]["prompt_tokens"], reply["choices"][0]["logprobs"]["token_logprobs"]
            if not 1 < size <= len(scores):
                raise ValueError("the prompt was not scored")
            return size, [log_probability(score) for score in scores[max(1, size - len(ending.encode())) : size]]

        text = "".join(prompt) + ending
        return await self._client.ask(agent, "completions", read, prompt=text, echo=True, logprobs=1, max_tokens=1)


class GrammarCompleter(_Completions):
    """A completer for llama.cpp. A grammar forces the server to generate the ending, and it reports the probability."""

    method = "prompt scoring by grammar"

    async def score(self, agent: str, prompt: Lines, endings: list[str]) -> list[float]:
        return await gather_or_cancel(*(self._force(agent, "".join(prompt), ending) for ending in endings))

    async def frame(self) -> tuple[str, str]:
        body = {"messages": PLACEHOLDER_CHAT, "chat_template_kwargs": NO_THINKING}
        return await self._client.ask("", "../apply-template", lambda reply: split_frame(reply["prompt"]), **body)

    async def _tokenize(self, agent: str, text: str) -> list[int]:
        return await self._client.ask(agent, "../tokenize", _tokens, content=text, parse_special=False)

    async def _force(self, agent: str, prompt: str, ending: str) -> float:
        # A grammar of text could be spelled in odd tokens, whose probability means nothing. So it names the tokens.
        tokens = await _continuation(partial(self._tokenize, agent), ending)

        def read(reply: Any) -> float:
            chosen = reply["choices"][0]["logprobs"]["content"]
            if [each["id"] for each in chosen] != tokens:
                raise ValueError("the grammar was ignored")
            return math.fsum(log_probability(each["logprob"]) for each in chosen)

        grammar = "root ::= " + " ".join(f"<[{token}]>" for token in tokens)
        body = {"prompt": prompt, "grammar": grammar, "logprobs": 1, "temperature": 0, "max_tokens": len(tokens)}
        return await self._client.ask(agent, "completions", read, **body)


async def _continuation(tokenize: Callable[[str], Awaitable[list[int]]], text: str) -> list[int]:
    return without_anchor(await tokenize(ANCHOR), await tokenize(ANCHOR + text)) or await tokenize(text)


def _tokens(reply: Any) -> list[int]:
    if not reply["tokens"]:
        raise ValueError("the text was ignored")
    return msgspec.convert(reply["tokens"], list[int])


def log_probability(value: float) -> float:
    if not -math.inf < value <= 1e-3:
        raise ValueError("not a log-probability")
    return value
