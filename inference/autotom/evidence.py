"""Combines the language model's likelihoods with those from sentence embeddings and from experience.

Each source gives features of a goal after each observation, and the goal's log likelihood ratio so far is their
weighted sum. The filter gets the increase at each observation. Besides those in experience.py, the features are:

    llm       the language model's own log ratio
    meaning   ten times the cosine between the goal and the observations, joined into one text
    listed    1, which sets the level of every goal against `other`

Each of the last two also comes times the log of the number of observations, since more of them say more.

Every feature has one weight for a novel goal and one for a familiar goal, and moves from the first to the second as
episodes with that goal come in. So the language model is the prior, and experience takes over.
`python -m benchmarks.text_weights` fits the weights.
"""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import cast

import anyio.to_thread
import msgspec
import numpy as np
from msgspec import Struct

from tomd.inference.arrays import Array
from tomd.inference.autotom.experience import ACTION_FEATURES, HABIT_FEATURES, Experience
from tomd.inference.autotom.likelihood import JUDGEMENTS, ActionHistory, LikelihoodModel, ratios_of_kept
from tomd.inference.autotom.paraphrases import distinct_goals, without_echoes
from tomd.inference.autotom.shortlist import abbreviations
from tomd.inference.autotom.small_talk import is_small_talk
from tomd.inference.llm.embeddings import Embedder
from tomd.inference.tracking.episode_state import SET_ASIDE, Episode

MEANING_FEATURES = ("meaning", "meaning_by_count", "listed", "listed_by_count")
RECALLED, RETRIEVED = 3, 4  # proposals from past episodes, and from the everyday goals

EVERYDAY_GOALS = files(__package__).joinpath("everyday_goals.txt").read_text().splitlines()


class Weights(Struct, frozen=True):
    """The fitted weight of each feature, for a goal that no past episode had and for one that many had."""

    novel: dict[str, float]
    familiar: dict[str, float]

    def of(self, features: Sequence[str], novelty: Array) -> Array:
        """[goal, feature], for goals of this `novelty`."""
        novel, familiar = ([each[name] for name in features] for each in (self.novel, self.familiar))
        return np.asarray(np.outer(novelty, novel) + np.outer(1 - novelty, familiar))


WEIGHTS = msgspec.json.decode(
    files(__package__).joinpath("weights.json").read_bytes(), type=dict[str, Weights]
)  # by the kind of embedder


class CombinedLikelihood:
    """The likelihood model for one step of one episode."""

    def __init__(self, llm: LikelihoodModel, embedder: Embedder, experience: Experience, episode: Episode) -> None:
        self.method, self._llm, self._embedder = llm.method, llm, embedder
        self._experience, self._episode, self._weights = experience, episode, WEIGHTS[embedder.kind]

    def habits(self, goals: Sequence[str]) -> Array:
        """The factor by which past episodes favour each goal, before any action."""
        features = self._experience.habits(goals, self._episode.hour, self._episode.after)
        return np.asarray(
            np.exp(np.vecdot(features, self._weights.of(HABIT_FEATURES, self._experience.novelty(goals))))
        )

    async def log_ratios(self, history: ActionHistory, wanted: Mapping[str, int]) -> dict[str, list[float]]:
        kept = await anyio.to_thread.run_sync(self._are_evidence, history.observations)
        return await ratios_of_kept(self._weighted_ratios, history, wanted, kept)

    async def _weighted_ratios(self, history: ActionHistory, wanted: Mapping[str, int]) -> dict[str, list[float]]:
        totals = await anyio.to_thread.run_sync(self._scores, list(wanted), history.observations)
        by_llm = await self._llm.log_ratios(self._abbreviated(history, list(wanted), totals), wanted)
        novelty = self._experience.novelty(list(wanted))
        # The fitted weight allows for the overconfidence of a small model's tokens, which a judgement does not have.
        weights = novelty if self._llm.method in JUDGEMENTS else self._weights.of(["llm"], novelty)[:, 0]
        return {
            goal: (own[first:] + weight * np.array(by_llm[goal])).tolist()
            for (goal, first), weight, own in zip(wanted.items(), weights, np.diff(totals, axis=0, prepend=0).T)
        }

    def _abbreviated(self, history: ActionHistory, goals: list[str], totals: Array) -> ActionHistory:
        """Adds short forms of the listed goals that are behind. Spelling is too poor a guide to choose those."""
        if not self._episode.candidates or self._embedder.kind != "meaning":
            return history
        short = enumerate(abbreviations(goals, totals), 1)
        return history._replace(abbreviations={tuple(history.observations[:count]): own for count, own in short})

    def _are_evidence(self, observations: list[str]) -> list[bool]:
        counts = np.array([each != SET_ASIDE for each in observations])
        if self._episode.is_fused and self._embedder.kind == "meaning":
            counts &= ~is_small_talk(observations, self._episode.places, self._embedder)
        return cast(list[bool], counts.tolist())

    async def propose(self, history: ActionHistory, known: list[str]) -> list[str]:
        """The likeliest goals of past episodes, the likeliest everyday goals, and then the language model's ideas."""
        sampled, seen = (
            await self._llm.propose(history, known),
            [each for each in history.observations if each != SET_ASIDE],
        )
        return await anyio.to_thread.run_sync(self._proposals, seen, sampled, known) if seen else sampled

    def _proposals(self, observations: list[str], sampled: list[str], known: list[str]) -> list[str]:
        past = self._experience.known_goals
        proposals = self._likeliest(past, observations)[:RECALLED]
        if self._llm.method not in JUDGEMENTS:  # a small model often has no idea, or just repeats an action
            proposals += self._likeliest(EVERYDAY_GOALS, observations)[:RETRIEVED]
            sampled = without_echoes(sampled, observations, [*past, *EVERYDAY_GOALS], self._embedder)
        return distinct_goals([*proposals, *sampled], known, self._embedder)

    def _likeliest(self, goals: list[str], observations: list[str]) -> list[str]:
        scores = dict(zip(goals, self._scores(goals, observations)[-1]))
        return sorted(goals, key=scores.__getitem__, reverse=True)

    def _scores(self, goals: Sequence[str], observations: list[str]) -> Array:
        """[observation, goal]: the log ratio after each observation, from every source but the language model."""
        novelty, meaning = self._experience.novelty(goals), meaning_features(self._embedder, goals, observations)
        scores: Array = np.vecdot(meaning, self._weights.of(MEANING_FEATURES, novelty))
        if self._experience.known_goals:
            learned = self._experience.evidence(goals, self._embedder.embed(observations), self._episode.folded)
            scores += np.vecdot(learned, self._weights.of(ACTION_FEATURES, novelty))
        return scores


def meaning_features(embedder: Embedder, goals: Sequence[str], observations: Sequence[str]) -> Array:
    """[observation, goal, feature]: the MEANING_FEATURES after each observation."""
    counts = np.arange(1, len(observations) + 1)
    texts = [", ".join(dict.fromkeys(observations[:count])) for count in counts.tolist()]
    meaning, by_count = 10 * embedder.embed(texts) @ embedder.embed(goals).T, np.log(counts)[:, None]
    return np.stack(np.broadcast_arrays(meaning, meaning * by_count, 1, by_count), 2)
