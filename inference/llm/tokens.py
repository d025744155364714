"""Tokenises a text as the continuation of another.

A SentencePiece tokenizer, such as Llama 2's, puts a space before whatever it is given. So a text that continues another
is tokenised after ANCHOR, whose tokens are then taken off.
"""

ANCHOR = "\n"


def without_anchor(anchor: list[int], anchored: list[int]) -> list[int] | None:
    """The tokens that follow the anchor's. None if the text merged with it, and so has to be tokenised alone."""
    return anchored[len(anchor) :] if anchored[: len(anchor)] == anchor else None
