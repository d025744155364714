"""Reads a question and its story: what is asked, of whom, and a timeline of what they did, said and witnessed.

The model labels the story's own sentences and rewrites none, so nothing can be made up or lost. The state at a step is
the story up to there.
"""

from typing import NamedTuple, cast, get_args

from scipy.special import expit

from tomd.clients.errors import TomdError
from tomd.clients.questions import Question, Timestep
from tomd.inference.autotom import english, prompts
from tomd.inference.autotom.call_cache import CallCache
from tomd.inference.autotom.factors import normalised
from tomd.inference.autotom.likelihood import one_line, together
from tomd.inference.autotom.scorers import Case
from tomd.inference.autotom.structures import Asked, Kind
from tomd.inference.autotom.token_likelihood import Lines

MAX_EVENTS = 300
PERSON = "the person"  # someone whom no text names
SURE, SURER = 0.66, 0.85  # that someone has left, and that they missed something
PRESENT, MISSED = 1.5, 4.0  # log-odds of witnessing: for being at the scene, and against being said to have missed it

_ASKED: dict[str, Asked] = {
    "what they think": "belief",
    "where they will look": "belief",
    "what they want": "goal",
    "what they will do": "action",
    "how they feel": "attitude",
    "what they prefer": "preference",
}


class Query(NamedTuple):
    asked: Asked
    question: str
    choices: Lines
    agents: Lines  # whose belief of whose, outermost first
    plainly: str = ""  # for a belief: the question with nobody's mind in it
    supposes_goal: bool = False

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


def read_story(story: str) -> Lines:
    if not 0 < len(events := english.sentences(story)) <= MAX_EVENTS:
        raise TomdError(f"a question needs a story of 1 to {MAX_EVENTS} sentences, or a live agent")
    return events


async def read_query(question: Question, events: Lines, inquiry: CallCache) -> Query:
    text, corrected = one_line(question.question), question.corrections
    choices = tuple(map(one_line, question.choices)) or await _choices(text, events, inquiry)
    lines = (f"Question: {text}", f"One answer: {choices[0]}")
    (scores,), agents, plainly = await together(
        inquiry.choose(prompts.ASKED, (), [Case(lines, "It asks", tuple(_ASKED))]),
        _agents(text, lines, events, inquiry),
        _plainly(text, lines, inquiry),
    )
    agents = _chain(corrected["agents"]) if "agents" in corrected else agents
    asked = cast(Asked, corrected.get("asked", list(_ASKED.values())[scores.argmax()] if agents else "fact"))
    if asked not in get_args(Asked):
        raise TomdError(f"`asked` is one of {', '.join(get_args(Asked))}")
    agents = () if asked == "fact" else agents or (PERSON,)
    return Query(asked, text, choices, agents, plainly, english.supposes_goal(text))


async def read_timeline(query: Query, events: Lines, inquiry: CallCache) -> Timeline:
    """For a belief about a belief, each agent in turn is left with the story that the one before them witnessed."""
    if not query.agents:
        return Timeline.of(events, [1.0] * len(events), {})
    for outer in query.agents[:-1]:
        events = tuple(event for event, p in zip(events, await witnessed(outer, events, inquiry)) if p >= 0.5)
    seen, deeds = await together(witnessed(query.agent, events, inquiry), _deeds(query.agent, events, inquiry))
    return Timeline.of(events, seen, deeds)


async def _choices(text: str, events: Lines, inquiry: CallCache) -> Lines:
    if english.is_yes_or_no(text):
        return ("yes", "no")
    ideas = await inquiry.write(prompts.IMAGINE, events, Case((f"Question: {text}",), "Answer:"), 6)
    if not ideas:
        raise TomdError("the LLM thought of no answer; give the question some choices")
    return tuple(ideas)


async def _agents(text: str, lines: Lines, events: Lines, inquiry: CallCache) -> Lines:
    """Only those whom the story names. The story is read for it only if the question alone does not tell."""
    story = " ".join(events)
    if thinkers := tuple(name for name in english.thinkers(text) if english.names(story, name)):
        return thinkers
    for context in ((), events):
        written = await inquiry.write(prompts.WHOSE, context, Case(lines, "Whose mind:"), 1)
        chain = _chain(written[0]) if written else ()
        if chain == ("nobody",) or (chain and chain[0].islower() and not english.is_of_a_mind(" ".join(lines))):
            return ()
        if known := tuple(name for name in chain if english.names(story, name)):
            return known
    return (PERSON,)


async def _plainly(text: str, lines: Lines, inquiry: CallCache) -> str:
    if claim := english.claim_known(text):
        return f"Does the story say that {claim}?"
    return next(iter(await inquiry.write(prompts.PLAINLY, (), Case(lines, "Rewritten:"), 1)), text)


def _chain(text: str) -> Lines:
    return tuple(filter(None, map(one_line, text.split(">"))))


async def witnessed(agent: str, events: Lines, inquiry: CallCache) -> list[float]:
    """A small model cannot tell from a whole story who was where, but can from each sentence who comes and goes. So
    that is tracked, and moves the odds of its judgement a little. A large model's judgement outweighs it."""
    theirs = [n for n, event in enumerate(events) if english.may_be_about(agent, event)]
    asking = [
        Case((), f'Did {agent} see or hear about this: "{each}" Answer yes or no.', ("yes", "no")) for each in events
    ]
    moving = [Case((f'"{events[n]}"',), f"So {agent}", ("goes away", "comes in", "stays put")) for n in theirs]
    knowing = [
        Case((), f"{events[n]} So {agent}", ("knows what happened.", "has no idea what happened.")) for n in theirs
    ]
    judged, moves, misses = await together(
        inquiry.choose(prompts.WITNESSED, events, asking),
        inquiry.choose(prompts.MOVES, (), moving),
        inquiry.choose(prompts.MISSES, (), knowing),
    )
    odds, is_present = [float(yes - no) for yes, no in judged], True
    went = {event: normalised(scores) for event, scores in zip(theirs, moves)}
    missed = {event for event, scores in zip(theirs, misses) if normalised(scores)[1] > SURER}
    for event in range(len(events)):
        away, back, _ = went.get(event, (0, 0, 1))
        is_present = away < SURE if is_present else back > away and back > 1 / 3
        odds[event] += (PRESENT if is_present else -PRESENT) - MISSED * bool(missed & {event, event + 1})
    return list(expit(odds).tolist())


async def _deeds(agent: str, events: Lines, inquiry: CallCache) -> dict[int, Kind]:
    kinds: dict[str, Kind | None] = {"does": "action", "says": "utterance", "has no part in": None}
    theirs = [n for n, event in enumerate(events) if english.is_subject(agent, event)]
    cases = [Case((f"Sentence: {events[n]}",), f"It tells what {agent}", tuple(kinds)) for n in theirs]
    labels = [list(kinds.values())[scores.argmax()] for scores in await inquiry.choose(prompts.DEEDS, (), cases)]
    return {event: kind for event, kind in zip(theirs, labels) if kind}
