"""An HTTP client for OpenAI-compatible servers."""

import asyncio
import hashlib
import random
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import aiohttp
import msgspec
from cachetools import LRUCache

from tomd.inference.llm.errors import LlmError, UnsupportedCall
from tomd.inference.llm.failures import Failure, failure_in
from tomd.inference.llm.fair_queue import FairQueue, resolve
from tomd.inference.llm.settings import LlmSettings
from tomd.inference.llm.usage import USAGE, Usage, record_usage

ATTEMPTS = 3
LONGEST_WAIT = 60.0  # seconds; asked to wait longer, a call fails now, and its agent tries again later
CACHED_REPLIES = 50_000  # answers

Result = TypeVar("Result")


class _Call(NamedTuple):
    path: str
    body: bytes
    read: Callable[[Any], Any]
    usage: Usage | None
    cost: int | None
    is_routed: bool

    @property
    def key(self) -> bytes:
        return hashlib.sha256(self.body).digest()


class OpenAiClient:
    """A client that queues, retries and caches calls to one server.

    Agents are served in round-robin order. The calls keep to the settings' concurrency and hourly token budget, and to
    the server's `Retry-After`.
    """

    def __init__(self, session: aiohttp.ClientSession, settings: LlmSettings) -> None:
        self._session, self._settings = session, settings
        self._queue, self._answers = FairQueue[_Call, Any](), LRUCache[bytes, Any](CACHED_REPLIES)
        self._not_before = 0.0  # as the server last asked
        self._tokens, self._tokens_at = settings.tokens_an_hour, time.monotonic()
        self.is_router = (urlsplit(settings.url or "").hostname or "").endswith("openrouter.ai")

    async def ask(
        self, agent: str, path: str, read: Callable[[Any], Result], cost: int | None = None, /, **body: object
    ) -> Result:
        """Posts `body` to `path`, and returns what `read` finds in the reply. It may raise on a malformed one.

        `cost` is the number of tokens to count for the call, in place of the server's figure.
        """
        if is_routed := self.is_router and "logprobs" in body:
            body["provider"] = {"require_parameters": True}  # or it may pick a provider that ignores `logprobs`
        encoded = msgspec.json.encode({"model": self._settings.model, **body})
        call = _Call(path, encoded, read, USAGE.get(), cost, is_routed)
        answer: Result = (
            self._answers[key] if (key := call.key) in self._answers else await self._queue.ask(agent, call)
        )
        return answer

    async def work(self) -> None:
        """Makes queued calls one at a time, until cancelled. One worker runs for each call that may be in flight."""
        while True:
            call, answer = await self._queue.next()
            try:
                # Another agent may have asked the same while this call waited.
                if (key := call.key) not in self._answers:
                    self._answers[key] = await self._fetch(call)
                resolve(answer, self._answers[key])
            except LlmError as error:
                resolve(answer, error)

    async def _fetch(self, call: _Call) -> Any:
        reply = await self._post(call)
        try:
            self.is_router |= "provider" in reply  # OpenRouter, behind a proxy
            self._spend(tokens := call.cost or (reply.get("usage") or {}).get("total_tokens") or len(call.body) // 4)
            record_usage(call.usage, tokens)
            return call.read(reply)
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
            raise UnsupportedCall(f"the server's reply from /{call.path} is malformed") from None

    async def _post(self, call: _Call) -> Any:
        """The server's reply, decoded. A passing failure is tried again."""
        for attempt in range(1, ATTEMPTS + 1):
            if not isinstance(outcome := await self._post_once(call), Failure):
                return outcome
            if not outcome.is_passing or attempt == ATTEMPTS:
                break
            await asyncio.sleep(random.uniform(0.05, 0.1) * 3**attempt)
        raise outcome.error

    async def _post_once(self, call: _Call) -> Any | Failure:
        await self._wait_for_rate_limit()
        try:
            url = self._settings.endpoint(call.path)
            async with self._session.post(url, data=call.body, allow_redirects=False) as response:
                reply = _decoded(await response.read())
        except TimeoutError:
            return Failure(LlmError("the server did not answer within llm.timeout"), True)
        except aiohttp.ClientError as error:
            cause = f"the server did not answer ({type(error).__name__}); is it running, and is llm.url right?"
            return Failure(LlmError(cause), True)
        if failure := failure_in(response.status, reply, call.is_routed):
            self._not_before = max(self._not_before, _retry_at(response.headers.get("Retry-After", "0")))
        return failure or reply

    async def _wait_for_rate_limit(self) -> None:
        while (wait := self._not_before - time.monotonic()) > 0:
            if wait > LONGEST_WAIT:
                raise LlmError(f"the server asks for a wait of {wait:.0f} s", "rate_limited")
            await asyncio.sleep(wait)
        if self._spend(0) <= 0:
            raise LlmError("llm.tokens_an_hour is spent", "out_of_budget")

    def _spend(self, tokens: int) -> float:
        """Returns what is left of the budget, which fills evenly, and holds an hour's worth at most."""
        budget, now = self._settings.tokens_an_hour, time.monotonic()
        self._tokens = min(budget, self._tokens + (now - self._tokens_at) * budget / 3_600) - tokens
        self._tokens_at = now
        return self._tokens


def _decoded(body: bytes) -> Any:
    try:
        return msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return None


def _retry_at(header: str) -> float:
    """`Retry-After` is seconds, or a date."""
    try:
        seconds = float(header) if header[:1].isdigit() else parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError:
        seconds = 0
    return time.monotonic() + min(seconds, 3_600)
