"""The one exception that users are meant to read."""


class TomdError(Exception):
    """A fault in the user's input or set-up. Its text is one line that names the cause."""


def first_error(error: BaseException) -> BaseException:
    """Task groups wrap what their tasks raise, at any depth."""
    return first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
