"""Turns a tracked agent's episode into a story, so that questions can be asked about the agent."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from tomd.clients.questions import Question
from tomd.inference.autotom.questions.english import sentences
from tomd.inference.autotom.questions.extraction import PERSON
from tomd.inference.tracking.episode_state import SET_ASIDE, Episode

MAX_UNSCORED = 50  # observations that a story takes from those still waiting for the filter


def story(episode: Episode, count: int | None = None) -> list[str]:
    """The episode as sentences, up to the action of its first `count` observations, or of all of them."""
    events = list(sentences(episode.context))
    for observation in episode.observations[:count]:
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


def recent_story(episode: Episode) -> list[str]:
    """The sentences that a question about the agent is answered from. The last one is the current state, if any."""
    return [*story(episode, episode.weighed + MAX_UNSCORED), episode.state]


def with_agent_story(question: Question, recent: Iterable[str]) -> Question:
    """The question, made to be about the agent whose `recent_story` is given.

    The question's own story is background that the agent's events leave out, so it comes first.
    """
    text = "\n".join([question.story, *recent])
    return replace(question, story=text, corrections={"agents": PERSON} | question.corrections)
