"""Turns the lines of a prompt into a local model's tokens, and its tokens into text."""

import math
from functools import lru_cache, partial

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from tomd.inference.llm.completer import ControlText
from tomd.inference.llm.errors import UnsupportedCall
from tomd.inference.llm.tokens import ANCHOR, without_anchor

MAX_LINE = 1_500  # tokens; only text in a script that the model cannot read comes to more
CACHED_LINES = 4_096


class LineTokenizer:
    """Tokenises each line by itself, so that a line has the same tokens in every prompt."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, model: PreTrainedModel) -> None:
        self._tokenizer, self._anchor = tokenizer, tokenizer.encode(ANCHOR, add_special_tokens=False)
        self._context = getattr(model.config.get_text_config(), "max_position_embeddings", None) or math.inf
        self._cached = lru_cache(CACHED_LINES, typed=True)(self._encode)

    def encode(self, line: str, start: int) -> list[int]:
        """The tokens of a line that follows `start` others. Raises UnsupportedCall if the model has no room for it."""
        if start + len(tokens := self._cached(line, not start)) - 1 > self._context:
            raise UnsupportedCall("the prompt is longer than the model's context")
        return tokens

    def decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

    def _encode(self, line: str, is_first: bool) -> list[int]:
        # What a user wrote stays text, even if it spells one of the model's control tokens.
        is_text = not isinstance(line, ControlText)
        encode = partial(self._tokenizer.encode, add_special_tokens=is_text and is_first, split_special_tokens=is_text)
        anchored = None if is_first else without_anchor(self._anchor, encode(ANCHOR + line))
        return (anchored or encode(line))[-MAX_LINE:]


def first_lines(texts: list[str]) -> list[str]:
    """The first line of each text that has a whole one."""
    return [text.partition("\n")[0] for text in texts if "\n" in text]
