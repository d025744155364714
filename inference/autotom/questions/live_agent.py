"""Turns a tracked agent's episode into a story, so that questions can be asked about the agent."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cachetools import LRUCache
from msgspec.structs import replace

from tomd.clients.errors import TomdError
from tomd.clients.questions import Answer, Question
from tomd.inference.autotom.questions.discovery import answer
from tomd.inference.autotom.questions.query import PERSON
from tomd.inference.autotom.questions.scorers import LlmScorer
from tomd.inference.autotom.questions.words import sentences
from tomd.inference.tracking.episode_state import SET_ASIDE, Episode

MAX_OBSERVATIONS = 300  # the latest, of an episode whose pending ones have piled up
REMEMBERED_QUESTIONS = 1_024


class LiveStory(NamedTuple):
    """An episode as sentences, and the number of its actions that they leave out."""

    events: list[str]
    forgotten: int

    @classmethod
    def of(cls, episode: Episode) -> "LiveStory":
        kept = [each for each in episode.earlier + episode.observations if each != SET_ASIDE][-MAX_OBSERVATIONS:]
        forgotten = episode.folded + len(episode.observations) - len(kept)
        return cls([*story(episode.context, kept), *sentences(episode.state)], forgotten)


class LiveQuestions:
    """Answers questions about agents whose stories go on growing.

    A correction is about the story that was answered before, and not about a later one. A story's id is its length and
    a digest, so the later story gives back the earlier, and no text is kept here.
    """

    def __init__(self) -> None:
        self._last_ids = LRUCache[str, str](REMEMBERED_QUESTIONS)

    async def answer(self, question: Question, live: LiveStory, scorer: LlmScorer) -> Answer:
        key, events = _digest([question.agent or "", question.question, question.story]), live.events
        names_a_step = any(name[-1:].isdigit() for name in question.corrections)
        wanted = question.story_id or (self._last_ids.get(key) if names_a_step else None)
        if wanted and _id(events := events[: int(wanted.partition("-")[0])]) != wanted:
            raise TomdError("the story that was asked about is no longer kept; ask again without corrections")
        self._last_ids[key] = story_id = _id(events)
        answered = await answer(
            replace(question, corrections={"agents": PERSON} | question.corrections), scorer, events
        )
        return replace(answered, story_id=story_id, forgotten=live.forgotten)


def story(context: str, observations: Iterable[str]) -> list[str]:
    events = list(sentences(context))
    for observation in observations:
        if observation != SET_ASIDE:
            state, action = _split(observation)
            events += [*sentences(state), f"The person {action}"]
    return events


def _split(observation: str) -> tuple[str, str]:
    """The state and the action of "(state) action". Either may have brackets, so the least nested ") " divides them."""
    ends = [match.start() for match in re.finditer(r"\) ", observation)] if observation.startswith("(") else []
    if not ends:
        return "", observation
    end = min(ends, key=lambda n: observation.count("(", 0, n) - observation.count(")", 0, n))
    return observation[1:end], observation[end + 2 :]


def _id(events: Sequence[str]) -> str:
    return f"{len(events)}-{_digest(events)}"


def _digest(texts: Sequence[str]) -> str:
    return hashlib.sha256(repr(list(texts)).encode()).hexdigest()[:16]
