"""Detects goals that are paraphrases of one another, by comparing their stemmed content words."""

import re
from collections.abc import Iterable

import snowballstemmer

_stem = snowballstemmer.stemmer("english").stemWord
# Words that say nothing of which goal it is. "On", "off", "in" and "out" often do, and so are not here.
_STOP_WORDS = {
    *("a", "an", "the", "some", "any", "their", "his", "her", "my", "themselves", "himself", "herself", "up"),
    *("to", "of", "for", "and", "they", "want", "try", "go", "do", "get", "have", "take", "cup", "glass", "piece"),
}
_SYNONYMS = {"prepar": "make", "cook": "make", "brew": "make", "televis": "tv", "refriger": "fridg", "couch": "sofa"}


def content_words(goal: str) -> frozenset[str]:
    words = re.findall(r"\w+", goal.casefold())
    stems = (_stem(word) for word in words if word not in _STOP_WORDS)
    return frozenset(_SYNONYMS.get(stem, stem) for stem in stems if stem not in _STOP_WORDS)


def distinct_goals(proposed: Iterable[str], known: Iterable[str], observations: Iterable[str]) -> list[str]:
    """The first wording of each proposed goal that is not already known.

    A goal that only names something observed, as "have a mug" does after "takes a mug", is dropped. It would explain
    the action perfectly and tell nothing.
    """
    echoes = (frozenset([word]) for observation in observations for word in content_words(observation))
    seen, proposals = {frozenset[str](), *echoes, *map(content_words, known)}, []
    for goal in proposed:
        if content_words(goal) not in seen:
            seen.add(content_words(goal))
            proposals.append(goal)
    return proposals
