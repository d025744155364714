"""Detects goals that are paraphrases of one another, or that only repeat an action, by their embeddings."""

from collections.abc import Sequence

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.llm.embeddings import Embedder

SAME_MEANING, OPPOSED = 0.78, 0.33  # cosines
ECHO = 0.65

# Opposites have nearly the same embedding. What tells them from paraphrases is the direction in which they differ.
_OPPOSITES = [
    ("turn it on", "turn it off"),
    ("open it", "close it"),
    ("start it", "stop it"),
    ("put it in", "take it out"),
    ("go up", "go down"),
    ("fill it", "empty it"),
    *((f"{verb} it", f"un{verb} it") for verb in ("load", "lock", "pack")),
]


def distinct_goals(proposed: Sequence[str], known: Sequence[str], embedder: Embedder) -> list[str]:
    """The first wording of each proposed goal that is not already known."""
    positive, negative = map(embedder.embed, zip(*_OPPOSITES))
    axes, kept, distinct = _unit(positive - negative), embedder.embed(known), []
    for goal, vector in zip(proposed, embedder.embed(proposed)):
        is_opposed = np.abs(_unit(kept - vector) @ axes.T).max(1) > OPPOSED
        if not ((kept @ vector > SAME_MEANING) & ~is_opposed).any():
            kept = np.vstack([kept, vector])
            distinct.append(goal)
    return distinct


def without_echoes(
    proposed: Sequence[str], observations: Sequence[str], purposes: Sequence[str], embedder: Embedder
) -> list[str]:
    """Drops the goals that are more like something observed than like any known purpose.

    Such a goal, as "have a mug" is after "takes a mug", would explain the action perfectly and tell nothing.
    """
    vectors = embedder.embed(proposed)
    echo, purpose = ((vectors @ embedder.embed(texts).T).max(1, initial=0) for texts in (observations, purposes))
    return [goal for goal, is_echo in zip(proposed, echo > np.maximum(purpose, ECHO)) if not is_echo]


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6))
