"""The states of a language model, and the errors that a call to one raises."""

from typing import Literal

from tomd.clients.errors import TomdError

LlmState = Literal["loading", "ready", "down", "unauthorised", "out_of_budget", "rate_limited"]


class LlmError(TomdError):
    """A call to a language model gave no usable result. `state` is the model's, if every call fails like this.

    The message never quotes a prompt, a reply or a key, so it is safe to log.
    """

    def __init__(self, message: str = "the language model failed", state: LlmState = "down") -> None:
        super().__init__(message)
        self.state = state


class UnsupportedCall(LlmError):
    """The model is there, but it refused this call or gave a malformed reply.

    The cause may be the kind of call, or the text in it. Only another call can tell which.
    """
