"""MQTT's topic filters."""

import re
from itertools import zip_longest

# MQTT's strings may not hold these, and some brokers and clients hang up on a topic that does.
FORBIDDEN = re.compile(
    "[\x00-\x1f\x7f-\x9f\ufdd0-\ufdef"
    + "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
    + "]"
)
MAX_BYTES = 2**16 - 1


def is_filter(text: str) -> bool:
    """Whether it is a topic filter: `+` is a whole level, and `#` is the whole of the last."""
    levels = text.split("/")
    if not 0 < len(text.encode()) <= MAX_BYTES or FORBIDDEN.search(text):
        return False
    return "#" not in levels[:-1] and not any(len(each) > 1 and {"+", "#"} & set(each) for each in levels)


def is_topic(text: str) -> bool:
    """Whether it can be published to."""
    return is_filter(text) and not {"+", "#"} & set(text)


def overlap(a: str, b: str) -> bool:
    """Whether some topic matches both filters. A topic is a filter too."""
    for one, other in zip_longest(a.split("/"), b.split("/")):
        if "#" in (one, other):
            return True
        if one != other and (one is None or other is None or "+" not in (one, other)):
            return False
    return True
