"""Runs the site's model and the baselines on the same trips."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch

from tomd.export.evaluation.tracker_runner import TrackerRunner
from tomd.export.training.examples import Batch, Moments, TripReplay
from tomd.export.training.loop import GoalModel
from tomd.inference.arrays import Array
from tomd.inference.files.tracks import Trip
from tomd.inference.hivae.features.population_prior import PopulationPrior
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.scores import at_fractions, outcomes

OURS = "tomd"


class Evaluator:
    """Measures several models on the same agents. Each trip that is measured then joins its agent's history."""

    def __init__(
        self, model: SiteModel, history: Sequence[Trip], baselines: Mapping[str, GoalModel], prior: PopulationPrior
    ) -> None:
        """`prior` is the population prior that the baselines were trained with."""
        self.runner, self._baselines = TrackerRunner(model, history), baselines
        self._replay = TripReplay(model.matcher, prior, np.random.default_rng(0), update_prior=False)
        if baselines:
            self._replay.load_history(history)

    def keep(self, baselines: Mapping[str, GoalModel]) -> None:
        """Goes on with only these baselines."""
        self._baselines = baselines

    def outcomes(self, trips: Sequence[Trip]) -> dict[str, Array]:
        """Each model's outcomes on the trips, as [trip, fraction]."""
        truth = self.runner.truth(trips)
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

    def batches(self, trips: Sequence[Trip], moments: Moments) -> Iterator[Batch]:
        return self._replay.batches(trips, moments)

    @torch.no_grad()
    def _posteriors(self, trips: Sequence[Trip], moments: Moments) -> Iterator[tuple[str, list[int], Array]]:
        for indices, prediction in self.runner.predict(trips, moments):
            yield OURS, indices, prediction.p
        first = 0
        for batch in self.batches(trips, moments) if self._baselines else ():
            for name, baseline in self._baselines.items():
                yield name, list(range(first, first + len(batch))), baseline(batch)[0].softmax(-1).numpy()
            first += len(batch)
