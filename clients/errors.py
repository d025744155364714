"""tomd's exceptions, and safe descriptions of unexpected ones."""

import traceback
from pathlib import Path


class TomdError(Exception):
    """A fault in the user's input or set-up. Its text is one line that names the cause."""


class Unavailable(TomdError):
    """A passing failure: the request is sound, and may be made again later."""


def first_error(error: BaseException) -> BaseException:
    """The first exception inside any depth of groups, which is how task groups wrap what their tasks raise."""
    return first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def fault(error: BaseException) -> str:
    """Names an unexpected error and where it arose. Its own text is left out, since it may quote an event."""
    error = first_error(error)
    places = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)]
    return f"{type(error).__name__} at {', '.join(places[:-4:-1])}; this is a fault in tomd"
