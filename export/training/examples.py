"""Turns trips into training examples, by replaying them through the code that serves them.

Trips are taken in time order. Each sees the memory that its agent had when it began, and a crowd counted from
earlier trips only.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
import torch
from more_itertools import chunked
from torch import Tensor

from tomd.inference.arrays import Array
from tomd.inference.files.tracks import Trip
from tomd.inference.hivae.features.extractor import FEATURES, FeatureExtractor
from tomd.inference.hivae.features.population_prior import PopulationPrior, period
from tomd.inference.hivae.network import HORIZONS
from tomd.inference.site.matching import MapMatcher
from tomd.inference.site.steps import Step, Track
from tomd.inference.tracking.history import TripHistory
from tomd.inference.tracking.trips import TripRules, TripSegmenter

PAST = 64  # earlier trips that a baseline may look at

Moments = Callable[[int], Array]  # from a trip's number of rows, the rows after which to predict


@dataclass(frozen=True)
class Batch:
    """Tensors with one row for each trip."""

    nodes: Tensor  # [trip, visit], padded
    past: Tensor  # [trip, PAST, 2]: the source and goal of earlier trips, or -1
    goal: Tensor  # [trip]
    # For each moment of the trip:
    at: Tensor  # [trip, moment]: the latest visit
    context: Tensor  # [trip, moment, CONTEXT]
    ahead: Tensor  # [trip, moment, horizon, 2]
    candidates: Tensor  # [trip, moment, candidate]: goals
    stands_for: Tensor  # [trip, moment, candidate]: the log of how many goals each represents
    evidence: Tensor  # [trip, moment, candidate, FEATURES]

    def __len__(self) -> int:
        return len(self.goal)

    def select(self, trips: Tensor, moments: Tensor | None = None) -> "Batch":
        """`moments` is [trip, moment]."""
        index = (trips,) if moments is None else (trips[:, None], moments)
        at, *others = (getattr(self, field.name)[index] for field in fields(self)[3:])
        return Batch(self.nodes[trips, : int(at.max()) + 1], self.past[trips], self.goal[trips], at, *others)

    @classmethod
    def join(cls, parts: Sequence["Batch"]) -> "Batch":
        longest = max(part.nodes.shape[1] for part in parts)
        nodes = [torch.nn.functional.pad(part.nodes, (0, longest - part.nodes.shape[1])) for part in parts]
        others = (torch.cat([getattr(part, field.name) for part in parts]) for field in fields(cls)[1:])
        return cls(torch.cat(nodes), *others)

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(getattr(self, field.name).to(device) for field in fields(self)))


class _Walk(NamedTuple):
    trip: Trip
    steps: list[Step]
    asked: Array  # indices of steps
    memory: TripHistory
    goal: int


class Replay:
    def __init__(
        self, matcher: MapMatcher, prior: PopulationPrior, rng: np.random.Generator, count_crowd: bool = True
    ) -> None:
        self._matcher, self._prior, self._rng, self._count_crowd = matcher, prior, rng, count_crowd
        self._evidence = FeatureExtractor(matcher, prior)
        self._segmenter = TripSegmenter(matcher, prior.reach, TripRules())
        self._memories: dict[str, TripHistory] = defaultdict(TripHistory)

    def remember(self, trips: Sequence[Trip]) -> None:
        for trip in trips:
            self._walk(trip, lambda rows: np.zeros(1, np.intp))

    def lessons(
        self, trips: Sequence[Trip], moments: Moments, candidates: int | None = None, share: float = 1
    ) -> Iterator[Batch]:
        """Lessons from a `share` of the trips, a few at a time and in order. Every trip is remembered."""
        size = int(np.clip(len(trips) // 40, 48, max(48, 30_000 // self._evidence.width)))
        for part in chunked(trips, size):
            walks = [self._walk(trip, moments) for trip in part]
            if taught := [walk for walk in walks if self._rng.random() < share]:
                yield self._teach(taught, candidates)
            for walk in walks if self._count_crowd else ():
                xy = self._matcher.metres(walk.steps)
                origin, when = self._matcher.nearest_places(xy[0])[1], period(walk.steps[0].t, self._matcher.site.zone)
                self._prior.count(walk.goal, int(origin), when, self._matcher.nodes(xy))

    def _walk(self, trip: Trip, moments: Moments) -> _Walk:
        steps, known, arrival = trip.follow(self._segmenter)
        memory = self._memories[trip.agent]
        if arrival:
            self._memories[trip.agent] = memory.learn(arrival, self._matcher.site.projection)
        place = arrival.place if arrival else trip.goal or self._segmenter.place_at(steps[-1])
        asked = np.array(known)[moments(len(known))] - 1
        return _Walk(trip, steps, asked, memory, self._matcher.columns.get(place or "", self._matcher.unlisted))

    def _teach(self, walks: list[_Walk], candidates: int | None) -> Batch:
        asked, goals = np.array([walk.asked for walk in walks]), np.array([walk.goal for walk in walks])
        slots, tracks, order = np.arange(len(walks)), [Track.of(walk.steps) for walk in walks], asked.argsort(1)
        pasts = self._evidence.begin(slots, [walk.memory for walk in walks], [walk.steps[0] for walk in walks])
        nodes, examples, taken = np.full((len(walks), asked.max() + 1), -1), [], np.zeros_like(slots)
        for ends in np.sort(asked, 1).T + 1:
            steps = Track.joined(zip(tracks, taken.tolist(), ends.tolist()))
            reading, span = self._evidence.read(slots, pasts, steps, ends - taken), np.arange(nodes.shape[1])
            nodes[(taken[:, None] <= span) & (span < ends[:, None])], taken = reading.nodes, ends
            sample, weights = self._sample(reading.features, goals, candidates)
            features = reading.features.swapaxes(1, 2)[slots[:, None], sample]
            examples.append((reading.context, sample.astype(np.int32), weights, features))
        context, chosen, stands_for, evidence = (
            torch.from_numpy(np.stack(parts, 1)[slots[:, None], order.argsort(1)]) for parts in zip(*examples)
        )
        moved = (np.diff(nodes, axis=1, prepend=-1) != 0) & (nodes >= 0)
        visit = moved.cumsum(1) - 1
        visited = np.zeros((len(walks), visit.max() + 1), np.int32)
        visited[moved.nonzero()[0], visit[moved]] = nodes[moved]
        return Batch(
            torch.from_numpy(visited),
            torch.from_numpy(np.array([self._past(walk.memory) for walk in walks])),
            torch.from_numpy(goals),
            torch.from_numpy(np.take_along_axis(visit, asked, 1)),
            context,
            torch.from_numpy(np.array([self._ahead(walk) for walk in walks], np.float32)),
            chosen,
            stands_for,
            evidence.half(),
        )

    def _sample(self, features: Array, truth: Array, count: int | None) -> tuple[Array, Array]:
        """Priority sampling of the goals, so that training costs the same however many there are. The plausible ones
        and the true one stand for themselves, and a few of the rest for all the rest."""
        examples, _, width = features.shape
        if count is None or count >= width:
            return np.tile(np.arange(width), (examples, 1)), np.zeros((examples, width), np.float32)
        habit, way, regret = (features[:, FEATURES.index(name)] for name in ("from_here", "own_way", "regret"))
        weight = (np.maximum(habit, way) - regret) / 2
        weight[:, -1] = weight[np.arange(examples), truth] = np.inf
        priority = weight - np.log(1 - self._rng.random(weight.shape, np.float32))
        ranked = np.argpartition(-priority, count, axis=1)
        threshold = np.take_along_axis(priority, ranked[:, count : count + 1], 1)
        return ranked[:, :count], np.maximum(threshold - np.take_along_axis(weight, ranked[:, :count], 1), 0)

    def _past(self, memory: TripHistory) -> Array:
        goals = memory.columns(self._matcher)[-PAST - 1 :]
        pairs = np.column_stack([np.concatenate([[self._matcher.unlisted], goals])[:-1], goals])[-PAST:]
        return np.concatenate([np.full((PAST - len(pairs), 2), -1), pairs]).astype(np.int16)

    def _ahead(self, walk: _Walk) -> Array:
        now = [walk.steps[n] for n in walk.asked]
        later, times = np.add.outer([step.t for step in now], HORIZONS), [step.t for step in walk.trip.steps]
        there = np.stack([np.interp(later, times, axis) for axis in self._matcher.metres(walk.trip.steps).T], -1)
        return np.asarray(there - self._matcher.metres(now)[:, None])


def spread(count: int, rng: np.random.Generator) -> Moments:
    """One random moment from each of `count` equal parts of a trip, so that every trip weighs the same."""
    return lambda rows: ((np.arange(count) + rng.random(count)) / count * rows).astype(np.intp)
