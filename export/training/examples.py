"""Turns trips into training examples, by replaying them through a `GoalTracker` and the feature extractor.

Trips are taken in time order. Each sees the history that its agent had when it began, and a population prior counted
from earlier trips only.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, cast

import numpy as np
import torch
from more_itertools import chunked
from torch import Tensor

from tomd.inference.arrays import Array
from tomd.inference.files.tracks import Trip
from tomd.inference.hivae.features.extractor import FEATURES
from tomd.inference.hivae.features.population_prior import PopulationPrior, period
from tomd.inference.hivae.network import HORIZONS
from tomd.inference.hivae.site_model import UntrainedSite
from tomd.inference.site.matching import MapMatcher
from tomd.inference.site.steps import Step, Track
from tomd.inference.tracker import GoalTracker
from tomd.inference.tracking.history import TripHistory
from tomd.inference.tracking.trips import TripSegmenter

PAST_TRIPS = 64  # earlier trips that a baseline may look at

Moments = Callable[[int], Array]  # from a trip's number of rows, the rows after which to predict


@dataclass(frozen=True)
class Batch:
    """Training examples, as tensors with one row for each trip. A moment is a point of a trip at which to predict."""

    nodes: Tensor  # [trip, visit], padded
    past: Tensor  # [trip, PAST, 2]: the source and goal of earlier trips, or -1
    goal: Tensor  # [trip]
    # For each moment of the trip:
    at: Tensor  # [trip, moment]: the latest visit
    context: Tensor  # [trip, moment, CONTEXT]
    ahead: Tensor  # [trip, moment, horizon, 2]
    candidates: Tensor  # [trip, moment, candidate]: goals
    log_weights: Tensor  # [trip, moment, candidate]: the log of how many goals each represents
    evidence: Tensor  # [trip, moment, candidate, FEATURES]

    def __len__(self) -> int:
        return len(self.goal)

    def select(self, trips: Tensor, moments: Tensor | None = None) -> "Batch":
        """The examples of some trips. `moments`, [trip, moment], picks some of each trip's moments."""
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


class _ReplayedTrip(NamedTuple):
    trip: Trip
    steps: list[Step]
    asked: Array  # indices of steps
    history: TripHistory
    goal: int


class TripReplay:
    """Replays trips in order, and makes examples of them. With `update_prior`, it also counts them into the prior."""

    def __init__(
        self, matcher: MapMatcher, prior: PopulationPrior, rng: np.random.Generator, update_prior: bool = True
    ) -> None:
        self._matcher, self._prior, self._rng, self._update_prior = matcher, prior, rng, update_prior
        site = UntrainedSite(matcher, prior)
        self._tracker, self._extractor = GoalTracker(site), site.features()
        self._segmenter = cast(TripSegmenter, self._tracker.agents.trips)

    def load_history(self, trips: Sequence[Trip]) -> None:
        """Adds trips to their agents' histories, and makes no examples of them."""
        self._tracker.load_history(trips)

    def batches(
        self, trips: Sequence[Trip], moments: Moments, candidates: int | None = None, share: float = 1
    ) -> Iterator[Batch]:
        """Yields examples from a `share` of the trips, a few at a time and in order. Every trip joins the history."""
        size = int(np.clip(len(trips) // 40, 48, max(48, 30_000 // self._extractor.width)))
        for part in chunked(trips, size):
            chunk = [self._replay(trip, moments) for trip in part]
            if sampled := [each for each in chunk if self._rng.random() < share]:
                yield self._to_batch(sampled, candidates)
            for each in chunk if self._update_prior else ():
                xy = self._matcher.metres(each.steps)
                origin = self._matcher.nearest_places(xy[0])[1]
                when = period(each.steps[0].t, self._matcher.site.zone)
                self._prior.count(each.goal, int(origin), when, self._matcher.nodes(xy))

    def _replay(self, trip: Trip, moments: Moments) -> _ReplayedTrip:
        steps, known, arrival = trip.follow(self._segmenter)
        agents = self._tracker.agents
        agent = agents[trip.agent] = agents.find(trip.agent)
        history = agent.memory  # from before this trip
        if arrival:
            agents.teach(agent, [arrival])
        place = arrival.place if arrival else trip.destination(self._segmenter)
        asked = np.array(known)[moments(len(known))] - 1
        return _ReplayedTrip(
            trip, steps, asked, history, self._matcher.columns.get(place or "", self._matcher.unlisted)
        )

    def _to_batch(self, chunk: list[_ReplayedTrip], candidates: int | None) -> Batch:
        asked, goals = np.array([each.asked for each in chunk]), np.array([each.goal for each in chunk])
        slots, tracks, order = np.arange(len(chunk)), [Track.of(each.steps) for each in chunk], asked.argsort(1)
        histories = self._extractor.begin(slots, [each.history for each in chunk], [each.steps[0] for each in chunk])
        nodes, examples, taken = np.full((len(chunk), asked.max() + 1), -1), [], np.zeros_like(slots)
        for ends in np.sort(asked, 1).T + 1:
            steps = Track.joined(zip(tracks, taken.tolist(), ends.tolist()))
            extracted = self._extractor.extract(slots, histories, steps, (ends - taken).cumsum())
            span = np.arange(nodes.shape[1])
            nodes[(taken[:, None] <= span) & (span < ends[:, None])], taken = extracted.nodes, ends
            sample, weights = self._sample(extracted.features, goals, candidates)
            features = extracted.features.swapaxes(1, 2)[slots[:, None], sample]
            examples.append((extracted.context, sample.astype(np.int32), weights, features))
        context, chosen, log_weights, evidence = (
            torch.from_numpy(np.stack(parts, 1)[slots[:, None], order.argsort(1)]) for parts in zip(*examples)
        )
        moved = (np.diff(nodes, axis=1, prepend=-1) != 0) & (nodes >= 0)
        visit = moved.cumsum(1) - 1
        visited = np.zeros((len(chunk), visit.max() + 1), np.int32)
        visited[moved.nonzero()[0], visit[moved]] = nodes[moved]
        return Batch(
            torch.from_numpy(visited),
            torch.from_numpy(np.array([self._past(each.history) for each in chunk])),
            torch.from_numpy(goals),
            torch.from_numpy(np.take_along_axis(visit, asked, 1)),
            context,
            torch.from_numpy(np.array([self._ahead(each) for each in chunk], np.float32)),
            chosen,
            log_weights,
            evidence.half(),
        )

    def _sample(self, features: Array, truth: Array, count: int | None) -> tuple[Array, Array]:
        """Picks `count` candidate goals by priority sampling, so that training costs the same however many there are.

        The true goal and the plausible ones have weight 1. A few of the rest are weighted to stand for all the rest.
        """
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

    def _past(self, history: TripHistory) -> Array:
        goals = history.columns(self._matcher)[-PAST_TRIPS - 1 :]
        pairs = np.column_stack([np.concatenate([[self._matcher.unlisted], goals])[:-1], goals])[-PAST_TRIPS:]
        return np.concatenate([np.full((PAST_TRIPS - len(pairs), 2), -1), pairs]).astype(np.int16)

    def _ahead(self, each: _ReplayedTrip) -> Array:
        now = [each.steps[n] for n in each.asked]
        later, times = np.add.outer([step.t for step in now], HORIZONS), [step.t for step in each.trip.steps]
        there = np.stack([np.interp(later, times, axis) for axis in self._matcher.metres(each.trip.steps).T], -1)
        return np.asarray(there - self._matcher.metres(now)[:, None])


def spread(count: int, rng: np.random.Generator) -> Moments:
    """One random moment from each of `count` equal parts of a trip, so that every trip weighs the same."""
    return lambda rows: ((np.arange(count) + rng.random(count)) / count * rows).astype(np.intp)
