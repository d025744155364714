"""`GoalFilter`, which runs the particle filter with every source of evidence."""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import tzinfo
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Self

import anyio.to_thread
import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.autotom.evidence import CombinedLikelihood
from tomd.inference.autotom.experience import EpisodeTable, Experience
from tomd.inference.autotom.likelihood import LikelihoodModel
from tomd.inference.autotom.particle_filter import advance
from tomd.inference.files.examples import Example, read_examples
from tomd.inference.llm.embeddings import Embedder, SentenceEmbedder, SpellingEmbedder
from tomd.inference.llm.errors import LlmError
from tomd.inference.llm.settings import DEFAULT_EMBEDDINGS, LlmSettings
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.episode_state import Episode, goal_key


class GoalFilter:
    """Weighs agents' observations by a language model, by their embeddings, and by past episodes."""

    def __init__(
        self,
        embedder: Embedder,
        examples: Sequence[Example] = (),
        priors: Mapping[str, float] = {},
    ) -> None:
        """It embeds the `examples`, which may take a while. `priors` are relative weights of goals."""
        self.embedder, self.example_count = embedder, len(examples)
        self._examples = EpisodeTable([example.episode for example in examples], embedder)
        self._owners = np.array([example.agent for example in examples], object)
        self._priors = {goal_key(goal): weight / fmean(priors.values()) for goal, weight in priors.items()}

    @classmethod
    def load(
        cls,
        settings: LlmSettings,
        zone: tzinfo | None,
        rename: Callable[[str], str] = str,
        warn: Callable[[str], object] = logging.getLogger(__name__).warning,
    ) -> Self:
        """The filter that the settings describe. `rename` gives the name under which an example's agent is followed.

        Where the default embedding model cannot be downloaded, it calls `warn` and compares texts by their spelling.
        """
        examples = read_examples(Path(settings.examples).expanduser(), zone) if settings.examples else []
        try:
            embedder: Embedder = SentenceEmbedder(settings.embeddings) if settings.embeddings else SpellingEmbedder()
        except LlmError as error:
            if settings.embeddings != DEFAULT_EMBEDDINGS:
                raise
            warn(f"{error}. Texts are compared by their spelling, which is less accurate")
            embedder = SpellingEmbedder()
        examples = [Example(agent and rename(agent), episode) for agent, episode in examples]
        return cls(embedder, examples, settings.goals if isinstance(settings.goals, dict) else {})

    async def advance(
        self, agent: Agent, llm: LikelihoodModel, refine: Callable[[Episode], Awaitable[None]] | None = None
    ) -> None:
        """Takes one step of the filter on the agent's episode, if it has one."""
        if not (episode := agent.episode):
            return
        experience = await anyio.to_thread.run_sync(self._experience, agent, episode)
        likelihood = CombinedLikelihood(llm, self.embedder, experience, episode)
        await advance(episode, agent.name, likelihood, refine, partial(self._habits, likelihood))

    def _experience(self, agent: Agent, episode: Episode) -> Experience:
        """The past episodes that bear on this one. None do if its goals are places, since trips have their habits."""
        if episode.is_fused:
            return Experience([EpisodeTable([], self.embedder)], np.zeros(0, bool))
        own = EpisodeTable(agent.past_episodes, self.embedder)
        return Experience([self._examples, own], np.append(self._owners == agent.name, np.ones(len(own.goals), bool)))

    def _habits(self, likelihood: CombinedLikelihood, goals: list[str]) -> Array:
        priors = [self._priors.get(goal_key(goal), 1.0) for goal in goals]
        return np.asarray(priors * likelihood.habits(goals)) if goals else np.ones(0)
