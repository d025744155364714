"""tomd's core as a library: events in, posteriors over each agent's goals out.

`GoalTracker` follows movement. It needs no broker, settings file, state folder or event loop.
`TextTracker` and `AsyncTextTracker` add a language model, to follow actions and utterances and to answer questions.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tomd.inference.blocking import TextTracker
    from tomd.inference.inputs import RefusedEventsWarning
    from tomd.inference.text_tracker import AsyncTextTracker
    from tomd.inference.tracker import GoalTracker
    from tomd.inference.tracking.admission import IngestRules
    from tomd.inference.tracking.trips import TripRules

__all__ = ["AsyncTextTracker", "GoalTracker", "IngestRules", "RefusedEventsWarning", "TextTracker", "TripRules"]

_MODULES = {
    "AsyncTextTracker": "text_tracker",
    "GoalTracker": "tracker",
    "IngestRules": "tracking.admission",
    "RefusedEventsWarning": "inputs",
    "TextTracker": "blocking",
    "TripRules": "tracking.trips",
}


def __getattr__(name: str) -> object:
    """Imports a name when it is first used, so that a command which needs no model does not wait for ONNX Runtime."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
