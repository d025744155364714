"""`tomd train`: trains a site's model, on simulated trips and on any real ones.

The model first learns from simulated people, who show it everything that real trips are too few to show. Real trips
then take over. Only real trips are counted into the population prior, since simulated ones would bias real predictions
toward made-up favourites.
"""

import math
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from tomd.export.simulation.people import community_trips
from tomd.export.simulation.routing import SiteRoutes
from tomd.export.training.examples import Batch, TripReplay, spread
from tomd.export.training.hivae import Architecture, HiVAE
from tomd.export.training.loop import MOMENTS_A_TRIP, TRIPS_A_BATCH, Dataset, GoalModel, Schedule, fit
from tomd.export.training.site_files import save_training
from tomd.export.training.streaming import export
from tomd.inference.files.tracks import Trip
from tomd.inference.hivae.features.population_prior import PopulationPrior
from tomd.inference.hivae.network import INTERFACE
from tomd.inference.site.matching import MapMatcher

MINUTES = 8.0
CANDIDATE_GOALS = 24
EXAMPLES = 300_000  # from real trips; this bounds memory
SIMULATED_TRIPS, MANY_TRIPS = 12_000, 10_000
STEPS = 4_000


class TrainingData:
    """A site's simulated and real datasets, the population prior of the real trips, and the schedule that uses them.

    A single real trip cannot be both trained on and held out. It is counted into the prior, and `real` is None.
    """

    def __init__(
        self, matcher: MapMatcher, trips: Sequence[Trip], seed: int = 0, effort: float = 1, reach: float = 0
    ) -> None:
        """`effort` is a share of the full schedule, and `reach` the least distance that counts as being at a place."""
        torch.manual_seed(seed)
        self._matcher, self._rng, self._trips = matcher, np.random.default_rng(seed), len(trips)
        self.prior = PopulationPrior.empty(matcher, max(reach, _reach(matcher, trips)))
        self.effort, self.real = effort, None
        if trips:
            moments = int(np.clip(EXAMPLES // len(trips), MOMENTS_A_TRIP, 32))
            share = min(1, EXAMPLES * min(effort, 1) / (moments * len(trips))) if len(trips) >= MANY_TRIPS else 1
            parts = TripReplay(matcher, self.prior, self._rng).batches(
                trips, spread(moments, self._rng), CANDIDATE_GOALS, share
            )
            examples = _collect(parts, int(share * len(trips)), "replaying")
            if len(examples) > 1:
                self.real = Dataset.split(examples)
            else:
                print("one trip is too few to hold any out, so only simulated trips are trained on", file=sys.stderr)

    @cached_property
    def simulated(self) -> Dataset:
        wanted = math.ceil(SIMULATED_TRIPS * min(self.effort, 1) / (3 if self._trips >= MANY_TRIPS else 1))
        parts = _simulate(self._matcher, wanted, self._trips > 0, self._rng)
        return Dataset.split(_collect(parts, wanted, "simulating"))

    def train_model(self, model: GoalModel, seconds: float, label: str = "training") -> float:
        """Trains a model, and returns its held-out loss. Any simulating that is still to do counts toward `seconds`."""
        began, simulated, steps = time.monotonic(), self.simulated, max(20, int(STEPS * self.effort))
        seconds = max(seconds - (time.monotonic() - began), seconds / 2)
        model.prepare(Batch.join([(self.real or simulated).sample() for _ in range(16)]))
        if self.real is None:
            return fit(model, simulated, Schedule(steps, seconds), label)
        # Few real trips are soon overfitted, so they get a small share of the steps, and simulated ones the rest.
        real_share = float(np.clip(30 * len(self.real.training) / TRIPS_A_BATCH / STEPS, 0.15, 0.85))
        first, second = (
            Schedule(max(1, int(steps * share)), seconds * share) for share in (1 - real_share, real_share)
        )
        fit(model, simulated, first, f"{label} on simulated trips")
        second = replace(second, rate=second.rate * (0.4 + 0.6 * real_share))
        return fit(model, self.real, second, f"{label} on real trips", mix=(simulated, 0.3 * (1 - real_share)))


def train(
    folder: Path,
    matcher: MapMatcher,
    trips: Sequence[Trip],
    shape: Architecture,
    minutes: float = MINUTES,
    seed: int = 0,
    reach: float = 0,
) -> float:
    """Writes the model and the population prior into the site's folder, and returns the held-out loss."""
    deadline = time.monotonic() + 60 * minutes
    data = TrainingData(matcher, trips, seed, minutes / MINUTES, reach)
    model = HiVAE(matcher, shape)
    loss = data.train_model(model, max(deadline - time.monotonic(), 30 * minutes))
    save(folder, model, data.prior, matcher, trips)
    return loss


def save(folder: Path, model: HiVAE, prior: PopulationPrior, matcher: MapMatcher, trips: Sequence[Trip]) -> None:
    """Writes a personal or published model into the site's folder."""
    about = {"inputs": INTERFACE, "waypoints": str(model.shape.grounding_weight > 0)}
    save_training(folder, export(model), about, trips, prior, matcher)


def _simulate(matcher: MapMatcher, wanted: int, update_prior: bool, rng: np.random.Generator) -> Iterator[Batch]:
    """Many small communities, each with its own favourites, in which some people are long known and some new."""
    routes = SiteRoutes(matcher.site)
    while wanted > 0:
        counts = np.clip(rng.lognormal(3.3, 1.2, 12), 2, min(max(wanted / 4, 4), 500)).astype(int).tolist()
        trips = community_trips(routes, matcher, counts, rng)
        replay = TripReplay(matcher, PopulationPrior.empty(matcher), rng, update_prior=update_prior)
        yield from replay.batches(trips, spread(2 * MOMENTS_A_TRIP, rng), CANDIDATE_GOALS)
        wanted -= len(trips)


def _collect(parts: Iterator[Batch], expected: int, label: str) -> Batch:
    collected = []
    with tqdm(total=expected, desc=label, unit=" trips", mininterval=2) as bar:
        for part in parts:
            collected.append(part)
            bar.update(min(len(part), expected - bar.n))
    return Batch.join(collected)


def _reach(matcher: MapMatcher, trips: Sequence[Trip]) -> float:
    """Trips that name their goal show how far from a place people stop."""
    ends = [trip.steps[-1] for trip in trips if trip.goal]
    gaps = matcher.nearest_places(matcher.metres(ends))[0] if ends else np.zeros(1)
    return float(np.clip(1.25 * np.quantile(gaps, 0.98), matcher.usual_reach, 250))
