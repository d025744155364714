"""Detects small talk, so that it does not count as evidence of where someone is going.

A small language model finds some destination in anything that is said. An observation is small talk if its embedding is
nearer to one of a few kinds of small talk than to any place, and than to any kind of errand.
"""

from collections.abc import Sequence

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.llm.embeddings import Embedder

LEAST_RELEVANT = 0.2  # cosine

_SMALL_TALK = [
    *("Hello, how are you?", "Good morning!", "Goodbye, see you later.", "Thank you very much.", "Sorry, excuse me."),
    *("Yes, I agree.", "No, I don't think so.", "I have no idea.", "Really? That is so funny.", "Okay, sure."),
    *("What lovely weather.", "It is cold and rainy today.", "Did you see that on TV?", "Who won the game?"),
    *("How is your family?", "How was your holiday?", "I love your jacket.", "What a cute dog.", "What time is it?"),
    *("Have you heard the news?", "I feel great today.", "I slept badly.", "Can you hear me on the phone?"),
]
_ERRANDS = [
    *("I am going there now.", "Which way is it to the building?", "I have an appointment.", "I am late for class."),
    *("I am hungry, so let's get something to eat.", "I need a drink or a coffee.", "I have to buy something."),
    *("I must catch my train or bus.", "I want to borrow a book.", "I am going to work out.", "I feel ill."),
    *("I am heading home.", "We have tickets for the show.", "I need to study for my exam."),
]


def is_small_talk(observations: Sequence[str], goals: Sequence[str], embedder: Embedder) -> Array:
    """Whether each observation says nothing about any of the goals."""
    said = embedder.embed([each.removeprefix('says "').removesuffix('"') for each in observations])
    chat, relevant = ((said @ embedder.embed(texts).T).max(1) for texts in (_SMALL_TALK, [*goals, *_ERRANDS]))
    return np.asarray(relevant < np.maximum(chat, LEAST_RELEVANT))
