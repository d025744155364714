"""Information extraction: finds what a question asks and about whom, and builds that agent's timeline from the story.

The language model labels the story's own sentences and rewrites none, so nothing can be made up or lost. Each sentence
is an event, and the state at a timestep is the story up to there.
"""

from typing import NamedTuple, cast, get_args

from scipy.special import expit

from tomd.clients.errors import TomdError
from tomd.clients.questions import Question, Timestep
from tomd.inference.autotom.questions import english, prompts
from tomd.inference.autotom.questions.call_cache import CallCache
from tomd.inference.autotom.questions.factors import normalised
from tomd.inference.autotom.questions.scorers import PromptInput
from tomd.inference.autotom.questions.structures import Asked, Kind
from tomd.inference.llm.completer import Lines
from tomd.inference.llm.concurrency import gather_or_cancel
from tomd.inference.tracking.episode_state import one_line

MAX_EVENTS = 300
PERSON = "the person"  # someone whom no text names
LEFT_ABOVE, MISSED_ABOVE = 0.66, 0.85  # that someone has left, and that they missed something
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
    """A parsed question: the kind of variable that it asks about, whose it is, and the possible answers."""

    asked: Asked
    question: str
    choices: Lines
    agents: Lines  # whose belief of whose, outermost first
    factual: str = ""  # for a belief: the same question, asked of how things really are
    supposes_goal: bool = False

    @property
    def agent(self) -> str:
        return self.agents[-1] if self.agents else ""


class Timeline(NamedTuple):
    """A story divided into timesteps for one agent.

    A timestep ends with each of the agent's actions or utterances, and whatever follows the last is one more timestep.
    `witnessed` is the probability that the agent saw each event, and `ends` is the index just past each timestep.
    """

    events: Lines
    witnessed: list[float]
    actions: dict[int, Kind]  # by step
    ends: list[int]

    @classmethod
    def of(cls, events: Lines, witnessed: list[float], actions: dict[int, Kind]) -> "Timeline":
        """Builds a timeline. Here `actions` is keyed by event, and not by timestep."""
        ends = sorted({event + 1 for event in actions} | {len(events)})
        sure = [1.0 if event in actions else p for event, p in enumerate(witnessed)]
        return cls(events, sure, {ends.index(event + 1): kind for event, kind in actions.items()}, ends)

    def described(self) -> list[Timestep]:
        spans = [list(self.events[start:end]) for start, end in zip([0, *self.ends], self.ends)]
        return [
            Timestep(each[:-1], each[-1]) if n in self.actions else Timestep(each, None) for n, each in enumerate(spans)
        ]


def read_story(story: str) -> Lines:
    if not 0 < len(events := english.sentences(story)) <= MAX_EVENTS:
        raise TomdError(f"a question needs a story of 1 to {MAX_EVENTS} sentences, or a live agent")
    return events


async def read_query(question: Question, events: Lines, cache: CallCache) -> Query:
    text, corrected = one_line(question.question), question.corrections
    choices = tuple(map(one_line, question.choices)) or await _choices(text, events, cache)
    lines = (f"Question: {text}", f"One answer: {choices[0]}")
    (scores,), agents, factual = await gather_or_cancel(
        cache.choose(prompts.ASKED, (), [PromptInput(lines, "It asks", tuple(_ASKED))]),
        _agents(text, lines, events, cache),
        _factual(text, lines, cache),
    )
    agents = _chain(corrected["agents"]) if "agents" in corrected else agents
    asked = cast(Asked, corrected.get("asked", list(_ASKED.values())[scores.argmax()] if agents else "fact"))
    if asked not in get_args(Asked):
        raise TomdError(f"`asked` is one of {', '.join(get_args(Asked))}")
    agents = () if asked == "fact" else agents or (PERSON,)
    return Query(asked, text, choices, agents, factual, english.supposes_goal(text))


async def read_timeline(query: Query, events: Lines, cache: CallCache) -> Timeline:
    """For a belief about a belief, each agent in turn is left with the story that the one before them witnessed."""
    if not query.agents:
        return Timeline.of(events, [1.0] * len(events), {})
    for outer in query.agents[:-1]:
        events = tuple(event for event, p in zip(events, await witnessed(outer, events, cache)) if p >= 0.5)
    seen, actions = await gather_or_cancel(witnessed(query.agent, events, cache), _actions(query.agent, events, cache))
    return Timeline.of(events, seen, actions)


async def _choices(text: str, events: Lines, cache: CallCache) -> Lines:
    if english.is_yes_or_no(text):
        return ("yes", "no")
    proposals = await cache.write(prompts.PROPOSE, events, PromptInput((f"Question: {text}",), "Answer:"), 6)
    if not proposals:
        raise TomdError("the LLM thought of no answer; give the question some choices")
    return tuple(proposals)


async def _agents(text: str, lines: Lines, events: Lines, cache: CallCache) -> Lines:
    """Only those whom the story names. The story is read for it only if the question alone does not tell."""
    story = " ".join(events)
    if thinkers := tuple(name for name in english.thinkers(text) if english.names(story, name)):
        return thinkers
    for context in ((), events):
        written = await cache.write(prompts.WHOSE, context, PromptInput(lines, "Whose mind:"), 1)
        chain = _chain(written[0]) if written else ()
        if chain == ("nobody",) or (chain and chain[0].islower() and not english.is_of_a_mind(" ".join(lines))):
            return ()
        if known := tuple(name for name in chain if english.names(story, name)):
            return known
    return (PERSON,)


async def _factual(text: str, lines: Lines, cache: CallCache) -> str:
    if claim := english.claim_known(text):
        return f"Does the story say that {claim}?"
    return next(iter(await cache.write(prompts.FACTUAL, (), PromptInput(lines, "Rewritten:"), 1)), text)


def _chain(text: str) -> Lines:
    return tuple(filter(None, map(one_line, text.split(">"))))


async def witnessed(agent: str, events: Lines, cache: CallCache) -> list[float]:
    """The probability that the agent witnessed each event.

    A small model cannot tell from a whole story who was where, but it can tell from one sentence who comes and goes. So
    presence is tracked, and shifts the log-odds of the model's own judgement. A large model's judgement outweighs it.
    """
    theirs = [n for n, event in enumerate(events) if english.may_be_about(agent, event)]
    asking = [
        PromptInput((), f'Did {agent} see or hear about this: "{each}" Answer yes or no.', ("yes", "no"))
        for each in events
    ]
    moving = [PromptInput((f'"{events[n]}"',), f"So {agent}", ("goes away", "comes in", "stays put")) for n in theirs]
    knowing = [
        PromptInput((), f"{events[n]} So {agent}", ("knows what happened.", "has no idea what happened."))
        for n in theirs
    ]
    judged, moves, misses = await gather_or_cancel(
        cache.choose(prompts.WITNESSED, events, asking),
        cache.choose(prompts.MOVES, (), moving),
        cache.choose(prompts.MISSES, (), knowing),
    )
    odds, is_present = [float(yes - no) for yes, no in judged], True
    went = {event: normalised(scores) for event, scores in zip(theirs, moves)}
    missed = {event for event, scores in zip(theirs, misses) if normalised(scores)[1] > MISSED_ABOVE}
    for event in range(len(events)):
        away, back, _ = went.get(event, (0, 0, 1))
        is_present = away < LEFT_ABOVE if is_present else back > away and back > 1 / 3
        odds[event] += (PRESENT if is_present else -PRESENT) - MISSED * bool(missed & {event, event + 1})
    return list(expit(odds).tolist())


async def _actions(agent: str, events: Lines, cache: CallCache) -> dict[int, Kind]:
    kinds: dict[str, Kind | None] = {"does": "action", "says": "utterance", "has no part in": None}
    theirs = [n for n, event in enumerate(events) if english.is_subject(agent, event)]
    items = [PromptInput((f"Sentence: {events[n]}",), f"It tells what {agent}", tuple(kinds)) for n in theirs]
    labels = [list(kinds.values())[scores.argmax()] for scores in await cache.choose(prompts.ACTION_LABELS, (), items)]
    return {event: kind for event, kind in zip(theirs, labels) if kind}
