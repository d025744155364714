"""Splits a question's story into events, and shortens one that is too long for the budget of tokens."""

from collections.abc import Sequence

from more_itertools import interleave_longest

from tomd.clients.errors import TomdError
from tomd.inference.autotom.questions.words import most_related, sentences
from tomd.inference.llm.completer import Lines

MAX_EVENTS = 300
READ_EVENTS, READ_LENGTH = 40, 4_000  # the sentences and characters that the language model is shown


def read_story(story: str, live: Sequence[str] = ()) -> Lines:
    if len(events := sentences(story)) > MAX_EVENTS or not (events or live):
        raise TomdError(f"a question needs a story of 1 to {MAX_EVENTS} sentences, or a live agent")
    return (*events, *live)


def abridge(events: Lines, topic: str) -> list[int]:
    """The events that are read: all that fit, taken by turns from those most related to the topic and the latest.

    The sentence after a related one comes with it, since it often tells who saw or missed that one.
    """
    related = [each for n in most_related(events, range(len(events)), topic, len(events)) for each in (n, n + 1)]
    kept, room = list[int](), READ_LENGTH
    for n in dict.fromkeys(interleave_longest(related, reversed(range(len(events))))):
        if n < len(events) and len(kept) < READ_EVENTS and (len(events[n]) <= room or not kept):
            kept.append(n)
            room -= len(events[n])
    return sorted(kept)
