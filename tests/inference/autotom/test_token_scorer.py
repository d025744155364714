import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tomd.inference.autotom.questions import prompts
from tomd.inference.autotom.questions.templates import PromptInput
from tomd.inference.autotom.questions.token_scorer import TokenScorer
from tomd.inference.llm.completer import PLAIN_FRAME


class Biased:
    """A completer that knows the answer a little, and likes the first letter a lot."""

    def __init__(self, right):
        self.right, self.endings = right, set()

    async def frame(self):
        return PLAIN_FRAME

    async def score(self, agent, prompt, endings):
        listed = dict(re.findall(r"^(\S+)\) (.*)", "".join(prompt[1:]), re.MULTILINE))
        self.endings |= {ending.strip() for ending in endings}
        return [(listed[ending.strip()] == self.right) + 9.0 * (n == 0) for n, ending in enumerate(endings)]


@given(st.integers(2, 5).flatmap(lambda size: st.permutations([f"spot{n}" for n in range(size)])))
async def test_a_liking_for_one_letter_cancels_whatever_the_order_of_the_choices(options):
    scorer = TokenScorer(Biased("spot1"))
    (scores,) = await scorer.choose("", prompts.BELIEF, ("A story.",), [PromptInput((), "Where?", tuple(options))])
    assert [score - min(scores) for score in scores] == pytest.approx([1.0 * (each == "spot1") for each in options])


async def test_only_labels_are_scored_and_none_that_a_choice_uses_as_a_name():
    options = ("A", "gate B", *(f"spot{n}" for n in range(31)))
    (scores,) = await TokenScorer(model := Biased("A")).choose("", prompts.ANSWER, (), [PromptInput((), "?", options)])
    assert (len(model.endings), model.endings & {"A", "B", *options}) == (33, set())
    assert all(map(math.isfinite, scores))
