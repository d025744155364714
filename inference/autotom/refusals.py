"""Keeps text that a language model refuses for good from blocking the text after it.

A content filter, a prompt that is too long and a wrong model name can all give the same status. So no error is taken at
its word. A text counts as refused only if the model refuses it twice, and answers a harmless probe after each time.
"""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Protocol

from cachetools import TTLCache
from more_itertools import divide

from tomd.inference.autotom.likelihood import ActionHistory, LikelihoodModel, ratios_of_kept
from tomd.inference.llm.concurrency import gather_or_cancel
from tomd.inference.llm.errors import UnsupportedCall
from tomd.inference.tracking.episode_state import SET_ASIDE, Episode

HARMLESS_ACTION, HARMLESS_GOAL = "fills the kettle", "make tea"
REMEMBERED, REMEMBERED_FOR = 10_000, 3_600  # refused texts, and seconds

Report = Callable[[str], None]  # is told the kind of each text that is set aside, and never the text
Ratios = dict[str, list[float]]


class ProbedModel(Protocol):
    """A likelihood model, and a probe that raises an LlmError other than UnsupportedCall if it does not work at all."""

    likelihood: LikelihoodModel

    async def probe(self) -> None: ...


class ScreenedLikelihood:
    """A likelihood model that leaves refused actions, goals and contexts out of another's prompts.

    What is left out is no evidence: its log likelihood ratio is 0.
    """

    def __init__(self, model: ProbedModel, report: Report) -> None:
        self._model, self._report = model, report
        self._refused: TTLCache[str, bool] = TTLCache(REMEMBERED, REMEMBERED_FOR)

    @property
    def method(self) -> str:
        return self._model.likelihood.method

    async def log_ratios(self, history: ActionHistory, wanted: Mapping[str, int]) -> Ratios:
        with suppress(UnsupportedCall):
            return await self._screened_ratios(history, wanted)
        await self._find_refused(history, list(wanted))
        with suppress(UnsupportedCall):
            return await self._screened_ratios(history, wanted)
        # The texts are refused only together, as when they are too long. So each action is scored without its past.
        steps = range(min(wanted.values()), len(history.observations))
        ratios = await gather_or_cancel(
            *(self._alone(history, n, [g for g in wanted if wanted[g] <= n]) for n in steps)
        )
        return {goal: [each[goal][0] for each in ratios if goal in each] for goal in wanted}

    async def propose(self, history: ActionHistory, known: list[str]) -> list[str]:
        with suppress(UnsupportedCall):
            return await self._screened_proposals(history, known)
        await self._find_refused(history, known)
        for each in (history, history._replace(context="", observations=history.observations[-1:])):
            with suppress(UnsupportedCall):
                return await self._screened_proposals(each, known)
            await self._model.probe()
        self._report("request for goals")
        return []

    def redact(self, episode: Episode) -> None:
        """Takes the refused texts out of the episode, so that no question's prompt has them either."""
        if episode.context in self._refused:
            episode.context = ""
        for n, observation in enumerate(episode.observations[: episode.weighed]):
            if observation in self._refused:
                episode.observations[n] = SET_ASIDE
                self._report("action")

    def _is_allowed(self, text: str) -> bool:
        return text != SET_ASIDE and text not in self._refused

    def _screened(self, history: ActionHistory) -> ActionHistory:
        context = history.context if self._is_allowed(history.context) else ""
        return history._replace(context=context, observations=list(filter(self._is_allowed, history.observations)))

    async def _screened_ratios(self, history: ActionHistory, wanted: Mapping[str, int]) -> Ratios:
        kept, allowed = list(map(self._is_allowed, history.observations)), filter(self._is_allowed, wanted)
        history = history._replace(context=self._screened(history).context)
        ratios = await ratios_of_kept(
            self._model.likelihood.log_ratios, history, {goal: wanted[goal] for goal in allowed}, kept
        )
        return {goal: ratios.get(goal, [0.0] * len(kept[first:])) for goal, first in wanted.items()}

    async def _screened_proposals(self, history: ActionHistory, known: list[str]) -> list[str]:
        screened = self._screened(history)
        if history.observations and not screened.observations:
            return []
        return await self._model.likelihood.propose(screened, list(filter(self._is_allowed, known)))

    async def _find_refused(self, history: ActionHistory, goals: list[str]) -> None:
        """Tries the context, each observation and the goals in harmless company, and remembers those refused."""
        await self._model.probe()
        harmless = history._replace(context="", observations=[HARMLESS_ACTION])

        async def find(kind: str, texts: list[str], trial: Callable[[list[str]], Awaitable[Ratios | None]]) -> None:
            if not texts or await trial(texts) is not None:
                return
            if len(texts) > 1:
                await gather_or_cancel(*(find(kind, list(half), trial) for half in divide(2, texts)))
            elif texts[0] not in self._refused:
                self._refused[texts[0]] = True
                if kind != "action":  # which is reported each time that it is redacted
                    self._report(kind)

        async def as_context(texts: list[str]) -> Ratios | None:
            return await self._unless_refused(harmless._replace(context=texts[0]), [HARMLESS_GOAL])

        async def as_action(texts: list[str]) -> Ratios | None:
            return await self._unless_refused(harmless._replace(observations=texts), [HARMLESS_GOAL])

        await gather_or_cancel(
            find("context", [history.context] if history.context else [], as_context),
            find("goal", goals, lambda texts: self._unless_refused(harmless, texts)),
            *(find("action", [observation], as_action) for observation in set(history.observations)),
        )

    async def _alone(self, history: ActionHistory, n: int, goals: list[str]) -> Ratios:
        """The ratios of observation `n` with no past. If need be, the context goes too, and the goals are divided."""
        single = history._replace(observations=[history.observations[n]])
        if (ratios := await self._unless_refused(single, goals)) is not None:
            return ratios
        if history.context:
            return await self._alone(single._replace(context=""), 0, goals)
        if len(goals) == 1:
            self._report("pair of an action and a goal")
            return {goals[0]: [0.0]}
        first, second = await gather_or_cancel(*(self._alone(single, 0, list(half)) for half in divide(2, goals)))
        return {**first, **second}

    async def _unless_refused(self, history: ActionHistory, goals: list[str]) -> Ratios | None:
        for _ in range(2):
            with suppress(UnsupportedCall):
                return await self._screened_ratios(history, dict.fromkeys(goals, 0))
            await self._model.probe()
        return None
