"""The site's model and its rivals, following the same agents from trip to trip."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch

from tomd.export.evaluation.scores import at_fractions, outcomes
from tomd.export.evaluation.served import Served
from tomd.export.training.examples import Batch, Moments, Replay
from tomd.export.training.loop import Learner
from tomd.inference.arrays import Array
from tomd.inference.files.tracks import Trip
from tomd.inference.hivae.features.population_prior import PopulationPrior
from tomd.inference.hivae.site_model import SiteModel

OURS = "tomd"


class Evaluator:
    def __init__(
        self, model: SiteModel, history: Sequence[Trip], rivals: Mapping[str, Learner], prior: PopulationPrior
    ) -> None:
        """`prior` is the one that the rivals were trained with."""
        self.served, self._rivals = Served(model, history), rivals
        self._replay = Replay(model.matcher, prior, np.random.default_rng(0), count_crowd=False)
        if rivals:
            self._replay.remember(history)

    def keep(self, rivals: Mapping[str, Learner]) -> None:
        """Goes on with only these of the rivals."""
        self._rivals = rivals

    def outcomes(self, trips: Sequence[Trip]) -> dict[str, Array]:
        truth = self.served.truth(trips)
        return self.measure(trips, at_fractions, lambda p, indices: outcomes(p, truth[indices]))

    def measure(
        self, trips: Sequence[Trip], moments: Moments, measure: Callable[[Array, list[int]], Array]
    ) -> dict[str, Array]:
        """Applies `measure` to each model's posteriors, [trip, moment, goal], a few trips at a time."""
        order, parts = defaultdict[str, list[int]](list), defaultdict[str, list[Array]](list)
        for name, indices, p in self._posteriors(trips, moments):
            order[name] += indices
            parts[name].append(measure(p, indices))
        return {name: np.concatenate(parts[name])[np.argsort(order[name])] for name in parts}

    def lessons(self, trips: Sequence[Trip], moments: Moments) -> Iterator[Batch]:
        return self._replay.lessons(trips, moments)

    @torch.no_grad()
    def _posteriors(self, trips: Sequence[Trip], moments: Moments) -> Iterator[tuple[str, list[int], Array]]:
        for indices, prediction in self.served.predict(trips, moments):
            yield OURS, indices, prediction.p
        first = 0
        for lessons in self.lessons(trips, moments) if self._rivals else ():
            for name, rival in self._rivals.items():
                yield name, list(range(first, first + len(lessons))), rival(lessons)[0].softmax(-1).numpy()
            first += len(lessons)
