"""Two completers that score text through a server's `/completions` endpoint."""

import math
from typing import Any

import msgspec

from tomd.inference.llm.client import OpenAiClient
from tomd.inference.llm.completer import PLACEHOLDER_CHAT, PLAIN_FRAME, Lines, split_frame
from tomd.inference.llm.concurrency import gather_or_cancel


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


class EchoCompleter(_Completions):
    """A completer for servers that echo the prompt with each token's log-probability, as vLLM does."""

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
        return await self._client.ask(
            "", "../apply-template", lambda reply: split_frame(reply["prompt"]), messages=PLACEHOLDER_CHAT
        )

    async def _force(self, agent: str, prompt: str, ending: str) -> float:
        # A grammar of text could be spelled in odd tokens, whose probability means nothing. So it names the tokens.
        tokens = await self._client.ask(agent, "../tokenize", _tokens, content=ending, parse_special=False)

        def read(reply: Any) -> float:
            chosen = reply["choices"][0]["logprobs"]["content"]
            if [each["id"] for each in chosen] != tokens:
                raise ValueError("the grammar was ignored")
            return math.fsum(log_probability(each["logprob"]) for each in chosen)

        grammar = "root ::= " + " ".join(f"<[{token}]>" for token in tokens)
        body = {"prompt": prompt, "grammar": grammar, "logprobs": 1, "temperature": 0, "max_tokens": len(tokens)}
        return await self._client.ask(agent, "completions", read, **body)


def _tokens(reply: Any) -> list[int]:
    return msgspec.convert(reply["tokens"], list[int])


def log_probability(value: float) -> float:
    if not -math.inf < value <= 1e-3:
        raise ValueError("not a log-probability")
    return value
