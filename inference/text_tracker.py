"""`AsyncTextTracker`: goals from actions and utterances, and answers to questions, with no daemon."""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self
from weakref import WeakValueDictionary

import anyio.to_thread
import msgspec
from msgspec.structs import replace

from tomd.clients.errors import TomdError
from tomd.clients.messages import Event, Posterior
from tomd.clients.questions import Answer, Question
from tomd.inference.autotom.backends import Backend
from tomd.inference.autotom.goal_filter import GoalFilter
from tomd.inference.autotom.questions.discovery import answer
from tomd.inference.autotom.questions.live_agent import LiveQuestions, LiveStory
from tomd.inference.autotom.questions.story import read_story
from tomd.inference.background_model import BackgroundModel
from tomd.inference.files.examples import read_examples
from tomd.inference.llm.concurrency import gather_or_cancel
from tomd.inference.llm.settings import LlmSettings, checked_key
from tomd.inference.tracker import GoalTracker
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.episodes import EpisodeDefaults


class AsyncTextTracker:
    """Keeps a posterior over each agent's goals from what it does and says, and answers questions about minds.

    It is a `GoalTracker`, which it keeps as `tracker`, together with a language model. Use it in `async with`, or call
    `close` when done. Calls may run concurrently. `set_aside` counts the texts of each kind that the model has refused.
    """

    def __init__(
        self,
        llm: str | PathLike[str] | LlmSettings = "",
        *,
        model: str | None = None,
        key: str | None = None,
        discovery: bool = False,
        examples: str | PathLike[str] | None = None,
        site: str | PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        """`llm` is a Hugging Face model's name or folder, the URL of an OpenAI-compatible server, or whole settings.

        If it is left out, a small model scores actions, and a larger one is loaded for the first question.
        With a URL, `model` is the server's name for the model, and `key` defaults to TOMD_LLM_KEY. `discovery` and
        `examples` are the settings of those names. With a `site`, text is fused with movement. Other options go to
        `GoalTracker`.
        """
        try:
            settings = _settings(llm, model, key)
            if examples:
                read_examples(Path(examples).expanduser(), None)  # so that a bad file is found now
                settings = replace(settings, examples=os.fspath(examples))
            self._model = BackgroundModel(settings, key := _key(settings, key), self._report)
        except (ValueError, OSError) as error:
            raise TomdError(str(error)) from error
        own = settings.for_questions()
        self._question_model = BackgroundModel(own, key, self._report) if own else self._model
        self._question_model_name, self._live = settings.question_model, LiveQuestions()
        self._discovery, self._locks = discovery or settings.discovery, WeakValueDictionary[str, asyncio.Lock]()
        self.tracker, self.set_aside = (
            GoalTracker(site, text=EpisodeDefaults(list(settings.goals), settings.context), **options),
            Counter[str](),
        )
        self._load_filter = partial(GoalFilter.load, settings, self.tracker.site.zone if self.tracker.site else None)
        self._filter: GoalFilter | None = None
        self._loading = asyncio.Lock()

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def open(self) -> None:
        """Loads the model or tries the server now. Otherwise the first call that needs it does so."""
        try:
            await self._model.use(lambda _: asyncio.sleep(0))
        except BaseException:
            await self.close()  # a cancelled `async with` would leave the model loading
            raise

    async def close(self) -> None:
        """Releases the language models."""
        await self._model.close()
        await self._question_model.close()

    async def update(self, events: Iterable[Event | Mapping[str, Any]]) -> list[Posterior]:
        """Takes events as `GoalTracker.update` does, and returns each agent's posterior once every action is scored.

        If the language model fails, the events are kept. The agent's next `update` or `posterior` scores them.
        """
        return await self._posteriors(self.tracker.admit(events))

    async def posterior(self, agent: str) -> Posterior:
        """The agent's current posterior, after scoring any actions that are still pending."""
        (posterior,) = await self._posteriors([self._agent(agent)])
        return posterior

    async def ask(self, /, question: str | Question, **fields: Any) -> Answer:
        """Answers a question about a `story`, or about what a tracked `agent` has lately done and said.

        `fields` are those of a `Question`: `story`, `agent`, `choices`, `corrections`, `search`, `story_id` and `id`.
        """
        asked = _question(question, fields)
        if asked.agent is None:
            read_story(asked.story)  # before a model is fetched for nothing
            work = partial(answer, asked)
        elif episode := self._agent(asked.agent).episode:
            work = partial(self._live.answer, asked, LiveStory.of(episode))
        else:
            raise TomdError("that agent has done and said nothing lately")
        answered = await self._question_model.use(lambda backend: backend.consult(work))
        return replace(answered, llm=self._question_model_name)

    async def forget(self, agent: str) -> None:
        """Drops all that is known of an agent. The model's caches hold its text too, so the model is opened afresh."""
        self.tracker.forget(agent)
        self._filter = None
        await self.close()

    async def save(self) -> bytes:
        """Everyone's episodes, habits and open trips. These hold what people did and said, so keep them private."""
        return self.tracker.save()

    async def restore(self, state: bytes) -> None:
        """Replaces every agent with those that `save` returned. No action has to be scored again."""
        self.tracker.restore(state)

    def _agent(self, name: str) -> Agent:
        if name not in self.tracker.agents:
            raise TomdError("that agent is not being tracked")
        return self.tracker.agents[name]

    async def _posteriors(self, agents: Sequence[Agent]) -> list[Posterior]:
        if due := [agent for agent in agents if agent.episode and agent.episode.is_due]:
            async with self._loading:
                own = self._filter = self._filter or await anyio.to_thread.run_sync(self._load_filter)
            await self._model.use(lambda backend: gather_or_cancel(*(self._score(each, backend, own) for each in due)))
        return self.tracker.estimate(agents)

    async def _score(self, agent: Agent, backend: Backend, goal_filter: GoalFilter) -> None:
        # Two steps of the filter on one episode would overwrite each other's particles.
        async with self._locks.setdefault(agent.name, asyncio.Lock()):
            while agent.episode and agent.episode.is_due:
                await backend.advance(agent, goal_filter, self._discovery)

    def _report(self, kind: str) -> None:
        self.set_aside[kind] += 1
        logging.getLogger(__name__).warning("the language model refused one %s, which is set aside", kind)


def _settings(llm: str | PathLike[str] | LlmSettings, model: str | None, key: str | None) -> LlmSettings:
    if not isinstance(llm, LlmSettings):
        name = os.fspath(llm)
        if "://" in name:
            llm = LlmSettings(url=name)
        else:
            llm = LlmSettings(str(Path(name).expanduser()) if name.startswith("~") else name)
    if not llm.url and (model or key):
        raise TomdError("`model` and `key` go with a server's URL; give a local model's name as the first argument")
    return replace(llm, model=model or llm.model).with_models()


def _key(settings: LlmSettings, key: str | None) -> str | None:
    if not settings.url:
        return None
    return settings.key() if key is None else checked_key(key)


def _question(question: str | Question, fields: dict[str, Any]) -> Question:
    """Checks the question as the daemon checks one that it is sent."""
    if unknown := fields.keys() - Question.__struct_fields__:
        raise TomdError(f"a question has no field {min(unknown)!r}")
    given = msgspec.structs.asdict(question) if isinstance(question, Question) else {"question": question}
    try:
        return msgspec.convert(msgspec.to_builtins(given | fields), Question)
    except (msgspec.ValidationError, TypeError) as error:
        raise TomdError(f"the question is malformed: {error}") from error
