"""A scorer for models whose token probabilities can be read.

A hypothesis is never scored by its own words, because a model favours words that the story has. The hypotheses are
listed under letters, and the letters are scored. The list is rotated and the log-probabilities are averaged, which
cancels the model's liking for one letter or one place in the list.
"""

import re
from collections.abc import Sequence
from itertools import repeat
from string import ascii_letters

import numpy as np

from tomd.inference.autotom.questions.templates import Field, PromptInput, PromptTemplate
from tomd.inference.llm.completer import Completer, Lines
from tomd.inference.llm.concurrency import gather_or_cancel
from tomd.inference.tracking.episode_state import one_line

MAX_WRITTEN_TOKENS = 64
MAX_ROTATIONS = 5  # evenly spaced; a shorter list gets all of its own


class TokenScorer:
    """A scorer that reads the probabilities of labels and letters from a completer."""

    def __init__(self, completer: Completer) -> None:
        self._completer = completer

    async def choose(
        self, caller: str, template: PromptTemplate, context: Lines, items: Sequence[PromptInput]
    ) -> list[list[float]]:
        score = self._score_letters if template.is_lettered else self._score_labels
        rows = await gather_or_cancel(*(score(caller, template, context, item) for item in items))
        return [[template.weight * each for each in row] for row in rows]

    async def write(
        self, caller: str, template: PromptTemplate, context: Lines, items: Sequence[PromptInput], count: int
    ) -> list[list[str]]:
        prompts = [await self._prompt(template, context, item) for item in items]
        return await gather_or_cancel(
            *(self._completer.sample(caller, prompt, count, MAX_WRITTEN_TOKENS) for prompt in prompts)
        )

    async def fill(self, caller: str, fields: Sequence[Field]) -> list[str]:
        """Each field gets a prompt of its own, since a small model cannot learn several tasks from one."""

        async def value(template: PromptTemplate, item: PromptInput) -> str:
            if item.options:
                return item.options[np.argmax(await self._score_labels(caller, template, (), item))]
            return "".join((await self.write(caller, template, (), [item], 1))[0])

        return await gather_or_cancel(*(value(*field) for field in fields))

    async def _score_labels(
        self, caller: str, template: PromptTemplate, context: Lines, item: PromptInput
    ) -> list[float]:
        endings = [f" {label}" if template.examples else label[0].upper() + label[1:] for label in item.options]
        scores = await self._completer.score(caller, await self._prompt(template, context, item), endings)
        return [score + bias for score, bias in zip(scores, template.bias or repeat(0.0))]

    async def _score_letters(
        self, caller: str, template: PromptTemplate, context: Lines, item: PromptInput
    ) -> list[float]:
        size, letters = len(item.options), _letters(item.options)
        shifts = sorted({n * size // MAX_ROTATIONS for n in range(MAX_ROTATIONS)})

        def rotated(shift: int) -> PromptInput:
            listed = (f"{letter}) {item.options[(n + shift) % size]}" for n, letter in enumerate(letters))
            return PromptInput((*item.lines, item.cue, *listed), "Answer:", letters)

        rows = await gather_or_cancel(*(self._score_labels(caller, template, context, rotated(n)) for n in shifts))
        return list(np.mean([np.roll(row, shift) for row, shift in zip(rows, shifts)], 0).tolist())

    async def _prompt(self, template: PromptTemplate, context: Lines, item: PromptInput) -> Lines:
        context = () if template.hides_story else context
        lines = [f"{_as_text(line)}\n" for line in (*("Story:",) * bool(context), *context, *item.lines)]
        if template.examples:
            return (template.examples, *lines, _as_text(item.cue))
        opening, closing = await self._completer.frame()
        return (opening, f"{template.instruction}\n", *lines, _as_text(item.cue), closing)


def _letters(options: Lines) -> Lines:
    """A label for each option. A letter that an option uses as a name, as in "gate B", would be ambiguous."""
    names = set(re.findall(r"(?m)(?<= )[A-Z]\b|^[A-Z]$", "\n".join(options)))
    labels = [letter for letter in ascii_letters[26:] if letter not in names]
    return tuple([*labels, *(f"({n})" for n in range(len(labels), len(options)))][: len(options)])


def _as_text(line: str) -> str:
    """A server that is sent a chat's control tokens would read a user's as such too."""
    return one_line(line).replace("<|", "< |").replace("[/", "[ /")
