"""Splits a story into sentences, and finds those that share a name or rare words with another text.

Nothing here interprets a sentence or a question. It only narrows down what the language model is shown.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from tomd.inference.tracking.episode_state import one_line

_UNBROKEN = r""""[^"\n]*"(?![ ]+[A-Z])|\b(?:Mr|Mrs|Ms|Dr|St|e\.g|i\.e)\.|[^\n]"""
_STOP = r"""[.!?](?=\s)|[.!?]["'”’](?=\s+[^a-z\s])|$"""
_SENTENCE = re.compile(f"(?:{_UNBROKEN})+?(?:{_STOP})", re.MULTILINE)
PRONOUNS = {"he", "she", "they", "him", "her", "i"}
_SUBJECT = re.compile(r"(?:\w+, )?(\w+)\b(?!,)")
_WORD = re.compile(r"[^\W_]+")


def sentences(story: str) -> tuple[str, ...]:
    return tuple(filter(None, map(one_line, _SENTENCE.findall(story))))


def clauses(question: str) -> list[str]:
    return [clause for clause in re.split(r"[,;:.]\s", question) if clause.strip()]


def words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def mentions(text: str, phrase: str) -> bool:
    """Whether the text has the phrase, with any article. A pronoun does not count as a phrase."""
    bare = re.sub("^(the|an?) ", "", " ".join(words(phrase)))
    return bare not in PRONOUNS and f" {bare} " in f" {' '.join(words(text))} "


def has_quotation(sentence: str) -> bool:
    return bool(re.search(r"""(?:^|\s)["'“‘]\w.*[,.!?]["'”’]""", sentence))


def may_be_about(sentence: str, name: str) -> bool:
    return mentions(sentence, name) or not PRONOUNS.isdisjoint(words(sentence))


def names(events: Sequence[str]) -> set[str]:
    """The people of a story: the words that it has more than once, always with a capital, and first in a sentence."""
    counts = Counter(_WORD.findall(" ".join(events)))
    subjects = {match[1] for event in events if (match := _SUBJECT.match(event))}
    repeated = (word for word in subjects if len(word) > 1 and word.istitle() and counts[word] > 1)
    return {word for word in repeated if not counts[word.lower()] and word.lower() not in PRONOUNS | {"the", "an"}}


def is_about_another(events: Sequence[str], n: int, name: str, everyone: set[str]) -> bool:
    """Whether the sentence is first about someone else. If it begins with a pronoun, the sentences before it decide."""
    own = set(words(name)[-1:])
    for sentence in reversed(events[: n + 1]):
        for word in _WORD.findall(sentence):
            if word.casefold() in own or word in everyone:
                return word.casefold() not in words(name)
            if word.casefold() in PRONOUNS:
                break
    return False


def most_related(texts: Sequence[str], among: Iterable[int], query: str, count: int) -> list[int]:
    """The indices of up to `count` texts that share the most with the query, best first. The later wins a tie.

    Each shared word counts by its inverse document frequency.
    """
    wanted = set(words(query))
    shared = [sorted(wanted.intersection(words(text))) for text in texts]
    counts = Counter(word for each in shared for word in each)
    scores = {n: sum(math.log((len(texts) + 1) / counts[word]) for word in shared[n]) for n in among if shared[n]}
    return sorted(scores, key=lambda n: (scores[n], n), reverse=True)[:count]
