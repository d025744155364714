"""Works out what a server's error means. Its words may quote a prompt or a key, so none of them is passed on."""

from contextlib import suppress
from typing import Any, NamedTuple

from tomd.inference.llm.errors import LlmError, UnsupportedCall


class Failure(NamedTuple):
    """A failed call: the error to raise, and whether it is worth making the call again at once."""

    error: LlmError
    is_passing: bool = False


def failure_in(status: int, reply: Any, is_routed: bool) -> Failure | None:
    """The failure that a reply reports, if any. `is_routed` says that the call limited OpenRouter's providers."""
    code, message = _error_in(reply)
    if status == 200 and isinstance(code, int):  # OpenRouter sends its status before the provider has answered
        status = code
    if status == 200:
        return None
    answered = f"the server answered {status}"
    if status == 401 or message.startswith("API key not valid"):  # Gemini's is a 400
        return Failure(LlmError(f"{answered}; is the key right?", "unauthorised"))
    # OpenRouter's is a 402, OpenAI's a 429 and Anthropic's a 400.
    if status == 402 or code == "insufficient_quota" or message.startswith("Your credit balance is too low"):
        return Failure(LlmError(f"{answered}: the account has no credit left", "out_of_budget"))
    if status == 403:  # also OpenAI's answer to `logprobs` on a reasoning model, and OpenRouter's to flagged text
        return Failure(UnsupportedCall(f"{answered}; is the key right, and may it use llm.model?", "unauthorised"))
    if status == 429:
        return Failure(LlmError(f"{answered}: its rate limit is reached", "rate_limited"), True)
    if status == 503 and message.startswith("Loading model"):  # llama.cpp
        return Failure(LlmError(f"{answered}: it is loading its model", "loading"), True)
    if status in (408, 409) or (status > 501 and not (status == 503 and is_routed)):
        return Failure(LlmError(answered), True)
    return Failure(UnsupportedCall(f"{answered}; are llm.url and llm.model right?"), status >= 500)


def _error_in(reply: Any) -> tuple[object, str]:
    """The error's code and message. Gemini wraps its reply in a list."""
    with suppress(LookupError, TypeError, AttributeError):
        error = (reply[0] if isinstance(reply, list) else reply)["error"]
        return error.get("code"), str(error.get("message"))
    return None, ""
