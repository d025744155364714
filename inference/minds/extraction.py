"""Reads a question and its story: what is asked, of whom, and a timeline of what they did, said and witnessed.

The model labels the story's own sentences and rewrites none, so nothing can be made up or lost. The state at a step is
the story up to there.
"""

import re
from typing import NamedTuple, cast

from tomd.inference.autotom.reasoner import one_line, together
from tomd.inference.autotom.tokens import Lines
from tomd.inference.errors import TomdError
from tomd.inference.minds import prompts
from tomd.inference.minds.factors import normalised
from tomd.inference.minds.inquiry import Inquiry
from tomd.inference.minds.models import Asked, Kind
from tomd.inference.minds.oracles import Case
from tomd.inference.questions import Question, Timestep

MAX_EVENTS = 300

_ASKED: dict[str, Asked] = {
    "a fact": "fact",
    "a belief": "belief",
    "a goal": "goal",
    "an action": "action",
    "a feeling": "attitude",
    "a preference": "preference",
}
_SENTENCE = re.compile(
    r"""(?:"[^"\n]*"(?![ ]+[A-Z])|\b(?:Mr|Mrs|Ms|Dr|St)\.|[^\n])+?(?:[.!?]["'”’]?(?=\s+[^a-z\s])|$)""", re.MULTILINE
)
_PRONOUN = re.compile(r"\b(he|she|they|i)\b", re.IGNORECASE)
_YES_OR_NO = re.compile(r"(?!.* or )(do|does|did|is|are|was|were|has|have|had|will|would|can|could)\b", re.IGNORECASE)


class Query(NamedTuple):
    asked: Asked
    question: str
    choices: Lines
    agents: Lines  # whose belief of whose, outermost first

    @property
    def agent(self) -> str:
        return self.agents[-1] if self.agents else ""


class Timeline(NamedTuple):
    """A step ends with each of the agent's deeds. Whatever follows the last is one more."""

    events: Lines
    witnessed: list[float]
    deeds: dict[int, Kind]  # by step
    ends: list[int]

    @classmethod
    def of(cls, events: Lines, witnessed: list[float], deeds: dict[int, Kind]) -> "Timeline":
        """Here `deeds` is by event."""
        ends = sorted({event + 1 for event in deeds} | {len(events)})
        sure = [1.0 if event in deeds else p for event, p in enumerate(witnessed)]
        return cls(events, sure, {ends.index(event + 1): kind for event, kind in deeds.items()}, ends)

    def described(self) -> list[Timestep]:
        spans = [list(self.events[start:end]) for start, end in zip([0, *self.ends], self.ends)]
        return [
            Timestep(each[:-1], each[-1]) if n in self.deeds else Timestep(each, None) for n, each in enumerate(spans)
        ]


def sentences(story: str) -> Lines:
    events = tuple(filter(None, map(one_line, _SENTENCE.findall(story))))
    if not 0 < len(events) <= MAX_EVENTS:
        raise TomdError(f"a question needs a story of 1 to {MAX_EVENTS} sentences, or a live agent")
    return events


async def read_query(question: Question, events: Lines, inquiry: Inquiry) -> Query:
    text, corrected = one_line(question.question), question.corrections
    choices = tuple(map(one_line, question.choices)) or await _choices(text, events, inquiry)
    lines = (f"Question: {text}", f"One answer: {choices[0]}")
    (scores,), agents = await together(
        inquiry.choose(prompts.ASKED, (), [Case(lines, "It asks about", tuple(_ASKED))]),
        _agents((), lines, events, inquiry),
    )
    asked = cast(Asked, corrected.get("asked", list(_ASKED.values())[scores.argmax()]))
    if asked not in _ASKED.values():
        raise TomdError(f"`asked` is one of {', '.join(_ASKED.values())}")
    if "agents" in corrected:
        agents = _names(corrected["agents"])
    if asked != "fact" and not agents:
        agents = await _agents((f"Story: {' '.join(events)}",), lines, events, inquiry) or ("the person",)
    return Query(asked, text, choices, () if asked == "fact" else agents)


async def read_timeline(query: Query, events: Lines, inquiry: Inquiry) -> Timeline:
    """For a belief about a belief, each agent in turn is left with the story that the one before them witnessed."""
    if not query.agents:
        return Timeline.of(events, [1.0] * len(events), {})
    for outer in query.agents[:-1]:
        events = tuple(event for event, p in zip(events, await witnessed(outer, events, inquiry)) if p >= 0.5)
    seen, deeds = await together(witnessed(query.agent, events, inquiry), _deeds(query.agent, events, inquiry))
    return Timeline.of(events, seen, deeds)


async def _choices(text: str, events: Lines, inquiry: Inquiry) -> Lines:
    if _YES_OR_NO.match(text):
        return ("yes", "no")
    ideas = await inquiry.write(prompts.IMAGINE, ("Story:", *events), Case((f"Question: {text}",), "Answer:"), 6)
    if not ideas:
        raise TomdError("the LLM thought of no answer; give the question some choices")
    return tuple(ideas)


async def _agents(context: Lines, lines: Lines, events: Lines, inquiry: Inquiry) -> Lines:
    """Only those whom the story names."""
    written, story = await inquiry.write(prompts.WHOSE, context, Case(lines, "Whose mind:"), 1), " ".join(events)
    names = _names(written[0]) if written else ()
    return tuple(name for name in names if not _PRONOUN.fullmatch(name) and _mentions(story, name))


def _names(text: str) -> Lines:
    return tuple(filter(None, map(one_line, text.split(">"))))


def _mentions(text: str, name: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(re.sub('(?i)^(the|an?) ', '', name))}(?!\w)", text, re.IGNORECASE) is not None


async def witnessed(agent: str, events: Lines, inquiry: Inquiry) -> list[float]:
    cases = [Case((f"Event: {event}",), f"Was {agent} there to see it?", ("yes", "no")) for event in events]
    return [
        float(normalised(scores)[0]) for scores in await inquiry.choose(prompts.WITNESSED, ("Story:", *events), cases)
    ]


async def _deeds(agent: str, events: Lines, inquiry: Inquiry) -> dict[int, Kind]:
    kinds: dict[str, Kind | None] = {"does": "action", "says": "utterance", "has no part in": None}
    theirs = [n for n, event in enumerate(events) if _mentions(event, agent) or _PRONOUN.search(event)]
    cases = [Case((f"Sentence: {events[n]}",), f"It tells what {agent}", tuple(kinds)) for n in theirs]
    labels = [list(kinds.values())[scores.argmax()] for scores in await inquiry.choose(prompts.DEEDS, (), cases)]
    return {event: kind for event, kind in zip(theirs, labels) if kind}
