"""Patterns that split English into sentences and recognise the commonest wordings of a question.

A small model misreads nested questions, so these wordings are parsed here. Any other is left to the language model.
"""

import re

from tomd.inference.tracking.episode_state import one_line

_UNBROKEN = r""""[^"\n]*"(?![ ]+[A-Z])|\b(?:Mr|Mrs|Ms|Dr|St|e\.g|i\.e)\.|[^\n]"""
_STOP = r"""[.!?](?=\s)|[.!?]["'”’](?=\s+[^a-z\s])|$"""
_SENTENCE = re.compile(f"(?:{_UNBROKEN})+?(?:{_STOP})", re.MULTILINE)
_MIND = r"(?:think|believe|know|expect|suppose|assume|look|search|want|feel)s?\b"
_PRONOUN = "he|she|they|i"


def sentences(story: str) -> tuple[str, ...]:
    return tuple(filter(None, map(one_line, _SENTENCE.findall(story))))


def thinkers(question: str) -> list[str]:
    """Ada and Bo, in "Where does Ada think that Bo will look?"."""
    return re.findall(rf"\b([A-Z][\w-]+) (?:will |would |really )?{_MIND}", question)


def claim_known(question: str) -> str | None:
    """What follows "Does Ada know that", if there is no other mind in it."""
    match = re.fullmatch(r"(?i)(?:does|do|is|are) (?:\w+ ){1,2}(?:think|believe|know|aware) (?:that )?(.*)\?", question)
    return match[1] if match and not re.search(f"{_MIND}|^(?:wh|how)| or ", match[1]) else None


def is_of_a_mind(question: str) -> bool:
    return bool(re.search(f"{_MIND}|will|goal|like|prefer", question))


def supposes_goal(question: str) -> bool:
    return bool(re.search(r"(?i)\b(?:if|assuming)\b[^,]*\b(?:trying|wants?|looking for)\b", question))


def is_yes_or_no(question: str) -> bool:
    return bool(re.match(r"(?i)(?!.* or )(do|does|did|is|are|was|were|has|have|had|will|would|can|could)\b", question))


def names(text: str, name: str) -> bool:
    return not re.fullmatch(_PRONOUN, name.lower()) and bool(re.search(rf"(?i)(?<!\w){_bare(name)}(?!\w)", text))


def may_be_about(name: str, sentence: str) -> bool:
    return bool(re.search(rf"(?i)(?<!\w)(?:{_bare(name)}|{_PRONOUN})(?!\w)", sentence))


def is_subject(name: str, sentence: str) -> bool:
    """Of the main clause, or a pronoun that may stand for them."""
    opening = r"(?:[^,]{1,60}, |(?!while|when|as|after|before)\w+ )?(?:the |an? )?"
    return bool(re.match(rf"(?i){opening}(?:{_bare(name)}|{_PRONOUN})(?![\w'’])", sentence))


def _bare(name: str) -> str:
    """As a pattern, without its article."""
    return re.escape(re.sub("(?i)^(the|an?) ", "", name))
