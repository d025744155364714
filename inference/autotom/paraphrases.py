"""Tells whether two goals are the same goal in other words."""

import re
from collections.abc import Iterable

import snowballstemmer

_stem = snowballstemmer.stemmer("english").stemWord
# Words that say nothing of which goal it is. "On", "off", "in" and "out" often do, and so are not here.
_EMPTY = {
    *("a", "an", "the", "some", "any", "their", "his", "her", "my", "themselves", "himself", "herself", "up"),
    *("to", "of", "for", "and", "they", "want", "try", "go", "do", "get", "have", "take", "cup", "glass", "piece"),
}
_ALIKE = {"prepar": "make", "cook": "make", "brew": "make", "televis": "tv", "refriger": "fridg", "couch": "sofa"}


def gist(goal: str) -> frozenset[str]:
    words = re.findall(r"\w+", goal.casefold())
    stems = (_stem(word) for word in words if word not in _EMPTY)
    return frozenset(_ALIKE.get(stem, stem) for stem in stems if stem not in _EMPTY)


def new_ideas(proposed: Iterable[str], known: Iterable[str], observations: Iterable[str]) -> list[str]:
    """The first wording of each proposed goal that is not already known. One that only names something observed, as
    "have a mug" does after "takes a mug", would explain it perfectly and say nothing."""
    echoes = (frozenset([word]) for observation in observations for word in gist(observation))
    seen, ideas = {frozenset[str](), *echoes, *map(gist, known)}, []
    for goal in proposed:
        if gist(goal) not in seen:
            seen.add(gist(goal))
            ideas.append(goal)
    return ideas
