"""`tomd train`: from a site, and maybe real trips, to the site's model.

The model first learns from simulated people, who show it everything that real trips are too few to show. Real trips
then take over. Only real trips make a crowd: a simulated one would bias real predictions toward made-up favourites.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from tomd.export.simulation.people import community_trips
from tomd.export.simulation.routing import Ground
from tomd.export.training.examples import Batch, Replay, spread
from tomd.export.training.hivae import Architecture, HiVAE
from tomd.export.training.loop import MOMENTS_A_TRIP, TRIPS_A_BATCH, Dataset, Learner, Schedule, fit
from tomd.export.training.streaming import export
from tomd.inference.files.tracks import Trip
from tomd.inference.hivae.features.population_prior import PopulationPrior, TrainedLayout
from tomd.inference.hivae.network import INTERFACE
from tomd.inference.site.graph import CROWD_FILE, MODEL_FILE
from tomd.inference.site.matching import MapMatcher

MINUTES = 8.0
CANDIDATES = 24
EXAMPLES = 300_000  # from real trips; this bounds memory
SIMULATED_TRIPS, PLENTY = 12_000, 10_000
STEPS = 4_000


class Curriculum:
    def __init__(self, matcher: MapMatcher, trips: Sequence[Trip], seed: int = 0, effort: float = 1) -> None:
        """`effort` is a share of the full schedule."""
        torch.manual_seed(seed)
        self._matcher, self._rng, self._trips = matcher, np.random.default_rng(seed), len(trips)
        self.prior, self.effort, self.real = PopulationPrior.empty(matcher, _reach(matcher, trips)), effort, None
        if trips:
            moments = int(np.clip(EXAMPLES // len(trips), MOMENTS_A_TRIP, 32))
            share = min(1, EXAMPLES * min(effort, 1) / (moments * len(trips))) if len(trips) >= PLENTY else 1
            parts = Replay(matcher, self.prior, self._rng).lessons(trips, spread(moments, self._rng), CANDIDATES, share)
            self.real = _collect(parts, int(share * len(trips)), "replaying")

    @cached_property
    def simulated(self) -> Dataset:
        wanted = math.ceil(SIMULATED_TRIPS * min(self.effort, 1) / (3 if self._trips >= PLENTY else 1))
        return _collect(_simulate(self._matcher, wanted, self._trips > 0, self._rng), wanted, "simulating")

    def teach(self, model: Learner, seconds: float, label: str = "training") -> float:
        """Returns the held-out loss. Simulating, when it has yet to be done, counts toward the `seconds`."""
        began, simulated, steps = time.monotonic(), self.simulated, max(20, int(STEPS * self.effort))
        seconds = max(seconds - (time.monotonic() - began), seconds / 2)
        model.prepare(Batch.join([(self.real or simulated).batch() for _ in range(16)]))
        if self.real is None:
            return fit(model, simulated, Schedule(steps, seconds), label)
        # Few real trips are soon learned by heart, so they get a short turn and the simulator a long one.
        turn = float(np.clip(30 * len(self.real.taught) / TRIPS_A_BATCH / STEPS, 0.15, 0.85))
        first, second = (Schedule(max(1, int(steps * share)), seconds * share) for share in (1 - turn, turn))
        fit(model, simulated, first, f"{label} on simulated trips")
        second = replace(second, rate=second.rate * (0.4 + 0.6 * turn))
        return fit(model, self.real, second, f"{label} on real trips", mix=(simulated, 0.3 * (1 - turn)))


def train(
    folder: Path,
    matcher: MapMatcher,
    trips: Sequence[Trip],
    shape: Architecture,
    minutes: float = MINUTES,
    seed: int = 0,
) -> float:
    """Writes the model and the crowd into the site's folder, and returns the held-out loss."""
    deadline = time.monotonic() + 60 * minutes
    curriculum = Curriculum(matcher, trips, seed, minutes / MINUTES)
    model = HiVAE(matcher, shape)
    loss = curriculum.teach(model, max(deadline - time.monotonic(), 30 * minutes))
    save(folder, model, curriculum.prior, matcher, len(trips))
    return loss


def save(folder: Path, model: HiVAE, prior: PopulationPrior, matcher: MapMatcher, real_trips: int) -> None:
    about = {
        "inputs": INTERFACE,
        "site": matcher.site.fingerprint,
        "real_trips": str(real_trips),
        "waypoints": str(model.shape.grounding_weight > 0),
    }
    drafts = {name: folder / f"{name}.new" for name in (CROWD_FILE, MODEL_FILE)}
    for draft in drafts.values():
        draft.unlink(missing_ok=True)
        draft.touch(0o600 if real_trips else 0o666)  # what is learned from real trips is as private as they are
    prior.save(drafts[CROWD_FILE], TrainedLayout.of(matcher.site))
    drafts[MODEL_FILE].write_bytes(export(model, about))
    for name, draft in drafts.items():
        draft.replace(folder / name)


def _simulate(matcher: MapMatcher, wanted: int, with_crowds: bool, rng: np.random.Generator) -> Iterator[Batch]:
    """Many small communities, each with its own favourites, in which some people are long known and some new."""
    ground = Ground(matcher.site)
    while wanted > 0:
        counts = np.clip(rng.lognormal(3.3, 1.2, 12), 2, min(max(wanted / 4, 4), 500)).astype(int).tolist()
        trips = community_trips(ground, matcher, counts, rng)
        replay = Replay(matcher, PopulationPrior.empty(matcher), rng, count_crowd=with_crowds)
        yield from replay.lessons(trips, spread(2 * MOMENTS_A_TRIP, rng), CANDIDATES)
        wanted -= len(trips)


def _collect(parts: Iterator[Batch], expected: int, label: str) -> Dataset:
    collected = []
    with tqdm(total=expected, desc=label, unit=" trips", mininterval=2) as bar:
        for part in parts:
            collected.append(part)
            bar.update(min(len(part), expected - bar.n))
    return Dataset.split(Batch.join(collected))


def _reach(matcher: MapMatcher, trips: Sequence[Trip]) -> float:
    """Trips that name their goal show how far from a place people stop."""
    ends = [trip.steps[-1] for trip in trips if trip.goal]
    gaps = matcher.nearest_places(matcher.metres(ends))[0] if ends else np.zeros(1)
    return float(np.clip(1.25 * np.quantile(gaps, 0.98), matcher.usual_reach, 250))
