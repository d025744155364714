"""Counts the tokens and calls that a piece of work spends."""

from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Usage:
    """A running total of the tokens that a model has processed, and of the calls made to it."""

    tokens: int = 0
    calls: int = 0


# Calls made in this context are added to it, unless a cache answers them.
USAGE = ContextVar[Usage | None]("usage", default=None)


def record_usage(usage: Usage | None, tokens: int, calls: int = 1) -> None:
    if usage:
        usage.tokens, usage.calls = usage.tokens + tokens, usage.calls + calls
