"""The errors that a call to a language model raises."""

from tomd.clients.errors import TomdError


class LlmError(TomdError):
    """A call to a language model gave no usable result.

    The message never quotes a prompt, a reply or a key, so it is safe to log.
    """


class UnsupportedCall(LlmError):
    """The server is up, but it refused this kind of call or sent a malformed reply to it."""
