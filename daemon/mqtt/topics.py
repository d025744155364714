"""MQTT's topic filters."""

from itertools import zip_longest


def is_filter(text: str) -> bool:
    """Whether it is a topic filter: `+` is a whole level, and `#` is the whole of the last."""
    levels = text.split("/")
    return (
        bool(text) and "#" not in levels[:-1] and not any(len(each) > 1 and {"+", "#"} & set(each) for each in levels)
    )


def overlap(a: str, b: str) -> bool:
    """Whether some topic matches both filters. A topic is a filter too."""
    for one, other in zip_longest(a.split("/"), b.split("/")):
        if "#" in (one, other):
            return True
        if one != other and (one is None or other is None or "+" not in (one, other)):
            return False
    return True
