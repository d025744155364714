"""Reads a question: what it asks, about whom, what it supposes, and which agent model to start from.

The language model does all the reading, by labelling its clauses and filling in one form.
"""

from typing import NamedTuple, cast, get_args

from tomd.clients.errors import TomdError
from tomd.clients.questions import Question
from tomd.inference.autotom.questions import prompts
from tomd.inference.autotom.questions.call_cache import CallCache
from tomd.inference.autotom.questions.structures import Asked, Evidence
from tomd.inference.autotom.questions.templates import Field, PromptInput, PromptTemplate
from tomd.inference.autotom.questions.words import PRONOUNS, clauses, may_be_about, mentions, names, words
from tomd.inference.llm.completer import Lines
from tomd.inference.llm.concurrency import gather_or_cancel
from tomd.inference.tracking.episode_state import one_line

PERSON = "the person"  # someone whom no text names
PROPOSED_CHOICES = 6
MAX_CLAUSES = 6  # before the last, that are read one by one
MAX_ORDER = 8  # of a belief about beliefs

_ASKED = tuple(each.capitalize() for each in get_args(Asked) if each != "fact")


class Query(NamedTuple):
    """A question as it was read."""

    asked: Asked
    question: str  # about the innermost agent alone, and for the likeliest choice
    choices: Lines
    agents: Lines  # whose belief of whose, outermost first
    evidence: Evidence = "conduct"
    premise: str = ""
    is_inverted: bool = False  # it asks for the least likely choice

    @property
    def agent(self) -> str:
        return self.agents[-1] if self.agents else ""

    @property
    def given(self) -> Lines:
        """The premise, as lines of a prompt."""
        return (f"Given: {self.premise}.",) * bool(self.premise)

    @property
    def topic(self) -> str:
        """The text that a sentence must have something in common with, to bear on the answer."""
        return " ".join([self.question, self.premise, *self.choices])


async def read_query(question: Question, events: Lines, cache: CallCache) -> Query:
    text, corrected = one_line(question.question), question.corrections
    choices = tuple(map(one_line, question.choices)) or await _propose_choices(text, events, cache)
    premise, aim, core = await _split_premise(text, cache)
    whose, about, polarity = await cache.fill(_form(core, choices[0]))
    named, about = _named(whose, core, f"{text} {choices[0]}"), about.lower()
    if (asked := corrected.get("asked", about if named or "agents" in corrected else "fact")) not in get_args(Asked):
        raise TomdError(f"`asked` is one of {', '.join(get_args(Asked))}")
    agents = () if asked == "fact" else _chain(corrected.get("agents", "")) or named or (PERSON,)
    if "agents" not in corrected:
        agents = tuple(await gather_or_cancel(*(as_in_story(name, events, cache, text) for name in agents)))
    # What someone does towards a known aim shows what they believe.
    is_telling = asked in ("goal", "preference") or (asked == "belief" and aim and may_be_about(aim, agents[-1]))
    aims = " ".join(choices) if asked == "goal" else aim
    is_social = is_telling and any(mentions(aims, name) for name in names(events) if not mentions(agents[-1], name))
    evidence: Evidence = "honesty" if is_social else "conduct" if is_telling else "perception"
    # To invert an answer wrongly is the worst of mistakes, so the model must also find a word to change.
    positive = await _reworded(prompts.POSITIVE, text, "Reworded:", cache) if polarity == "least" else text
    is_inverted = not set(words(text)) <= set(words(positive))
    text = positive if is_inverted else text
    if len(agents) > 1 or (agents[-1:] != named[-1:] and corrected.keys() & {"asked", "agents"}):
        text = await _reworded(prompts.ONE_MIND, text, f"For {agents[-1] if agents else 'nobody'}:", cache)
    return Query(cast(Asked, asked), text, choices, agents, evidence, premise, is_inverted)


def asked_input(question: str, choice: str) -> PromptInput:
    return PromptInput((f"Question: {question}", f"One choice: {choice}"), "Class:", _ASKED)


def _form(question: str, choice: str) -> list[Field]:
    asked = asked_input(question, choice)
    return [
        (prompts.WHOSE, PromptInput(asked.lines, "People:")),
        (prompts.ASKED, asked),
        (prompts.POLARITY, PromptInput(asked.lines[:1], "It asks for the", ("most", "least"))),
    ]


async def _split_premise(question: str, cache: CallCache) -> tuple[str, str, str]:
    """All that the question supposes before it asks, the part of that which tells of an aim, and the rest of it."""

    async def those(template: PromptTemplate, cue: str, parts: list[str]) -> list[str]:
        scores = await cache.choose(template, (), [PromptInput((f'"{part}"',), cue, ("yes", "no")) for part in parts])
        return [part for part, (yes, no) in zip(parts, scores) if yes > no]

    parts = clauses(question)
    premises = await those(prompts.IS_PREMISE, "Fact:", parts[:-1][:MAX_CLAUSES])
    aims = await those(prompts.IS_AIM, "Wants or tries:", premises)
    return ", ".join(premises), ", ".join(aims), ", ".join(part for part in parts if part not in premises)


def _named(whose: str, core: str, whole: str) -> Lines:
    """Those of the listed people who are in the question. Only people in its core can make a nested belief."""
    listed = _chain(whose.replace(",", ">"))
    elsewhere = [name for name in listed if mentions(whole, name) or name.casefold() in PRONOUNS]
    pronouns = [word for word in words(core) if word in ("he", "she")]  # a small model takes these for nobody
    return tuple([name for name in listed if mentions(core, name)] or (elsewhere + pronouns)[:1])


async def _propose_choices(text: str, events: Lines, cache: CallCache) -> Lines:
    ((yes, no),) = await cache.choose(
        prompts.IS_CLOSED, (), [PromptInput((f"Question: {text}",), "Kind:", ("closed", "open"))]
    )
    if yes > no:
        return ("yes", "no")
    (proposals,) = await cache.write(
        prompts.PROPOSE, events, [PromptInput((f"Question: {text}",), "Answer:")], PROPOSED_CHOICES
    )
    if not proposals:
        raise TomdError("the LLM thought of no answer; give the question some choices")
    return (*proposals, *["something else"] * (len(proposals) == 1))


async def as_in_story(name: str, events: Lines, cache: CallCache, question: str = "") -> str:
    """The story's own name for someone whom the question calls by another, such as "she"."""
    if mentions(story := " ".join(events), name):
        return name
    lines = (*(f"Question: {question}",) * bool(question), f"Who is meant by: {name}")
    (written,) = await cache.write(prompts.WHO, events, [PromptInput(lines, "Answer:")])
    return next((each for each in written if mentions(story, each)), name)


async def _reworded(template: PromptTemplate, question: str, cue: str, cache: CallCache) -> str:
    (written,) = await cache.write(template, (), [PromptInput((f"Question: {question}",), cue)])
    return next(iter(written), question)


def _chain(text: str) -> Lines:
    return tuple(filter(None, map(one_line, text.split(">"))))[:MAX_ORDER]
