"""Reads the events that a program gives to the library, and tells it of those that were refused."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable
from datetime import datetime, tzinfo
from typing import Any
from uuid import UUID

import msgspec
import numpy as np

from tomd.clients.messages import Event, Refusal, to_event


class RefusedEventsWarning(UserWarning):
    """Some events were well formed but did not count, or not wholly, for example because they were off the map."""


def warn_of_refusals(refusals: Iterable[Refusal], events: int) -> None:
    """Gives one warning for all the refusals, at the line that called `update` or `track`."""
    if counts := Counter(refusals):
        causes = "; ".join(
            f"{count} {'in part ' * each.partial}as {each.reason}: {each.detail}" for each, count in counts.items()
        )
        warnings.warn(f"of {events} events, {counts.total()} were refused: {causes}", RefusedEventsWarning, 4)


def read_event(given: object, zone: tzinfo | None) -> Event | Refusal:
    """A new event from an `Event`, a map or a frame's row. The values may be NumPy's or pandas'."""
    if isinstance(given, Event):
        given = msgspec.structs.asdict(given)
    if type(given) is dict and "time" not in given and isinstance(event := to_event(given, "", zone), Event):
        return event  # plain values need no conversion
    if not hasattr(given, "items"):
        return Refusal("malformed", f"an event is a map or an Event, not a {type(given).__name__}")
    fields = {name: _as_builtin(value) for name, value in given.items()}
    t = fields.get("t", fields.get("time"))  # a NaN here is an error, and must not come to mean now
    present = {name: value for name, value in fields.items() if not (isinstance(value, float) and math.isnan(value))}
    return to_event(present | {"t": t}, "", zone)


def _as_builtin(value: Any) -> object:
    if isinstance(value, datetime | np.datetime64):
        return str(value)
    if type(value).__name__ == "NAType":  # pandas' missing value, known by name since pandas is optional
        return math.nan
    return value.tolist() if hasattr(value, "tolist") else str(value) if isinstance(value, UUID) else value
