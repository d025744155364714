"""Scores a site's model on uncut streams, in which nothing tells tomd where a trip begins or ends.

The trips of the file are only the truth to score against. Every fix outside them is taken to be of someone at rest.
"""

import math
from collections.abc import Generator, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import cast

import numpy as np
from more_itertools import map_reduce, unique_justseen
from msgspec import Struct
from msgspec.structs import replace

from tomd.clients.messages import Event, Posterior
from tomd.inference.arrays import Array
from tomd.inference.files.tracks import Trip
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.scores import FRACTIONS, Scores, at_fractions, outcomes, summarise
from tomd.inference.tracker import GoalTracker
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.trips import TripSegmenter

UNCUT = "tomd, uncut"
LONGEST_GAP = 900.0  # seconds; past this, nothing is known of what a silent phone's owner did


class StreamScores(Struct):
    """How well tomd followed the streams."""

    goals: Scores
    at_rest: list[float]  # at each of FRACTIONS, the share of trips in which it said `arrived`
    moving: float | None  # the share of the time between trips in which it did not; None if the file has no such fixes
    trips_learned: int
    departures: int  # how often an agent that had arrived went back to `tracking`


class _Stream:
    """One agent's fixes, and what tomd said after each."""

    def __init__(self, events: list[Event], trips: list[Trip]) -> None:
        self.events, self.trips = events, trips
        self.times = np.array([event.t for event in events], float)
        firsts = self.times.searchsorted([trip.steps[0].t for trip in trips])
        ends = self.times.searchsorted([trip.steps[-1].t for trip in trips], "right")
        self.is_on_trip = np.zeros(len(events), bool)
        for first, end in zip(firsts, ends):
            self.is_on_trip[first:end] = True
        scored = [np.minimum(first + at_fractions(end - first), max(end - 1, 0)) for first, end in zip(firsts, ends)]
        self.scored = np.array(scored, np.intp).reshape(-1, len(FRACTIONS))  # [trip, fraction]: rows
        self.has_arrived, self.posteriors = np.ones(len(events), bool), dict[int, Posterior]()

    def follow(self, tracker: GoalTracker) -> Generator[Agent, Posterior, None]:
        """Applies the fixes in order. It yields the agent whenever it needs a posterior, and is sent that."""
        scored = set(self.scored.ravel().tolist())
        for row, event in enumerate(self.events):
            agent = tracker.agents.apply(tracker.agents.find(str(event.agent)), event, cast(float, event.t))
            if agent.journey.steps or row in scored:
                posterior = yield agent
                self.has_arrived[row] = posterior.status == "arrived"
                if row in scored:
                    self.posteriors[row] = posterior

    def seconds_at_rest(self) -> Array:
        """For each fix, the seconds between trips for which it was the newest."""
        return np.asarray(np.minimum(np.diff(self.times, append=self.times[-1]), LONGEST_GAP) * ~self.is_on_trip)


def true_trips(trips: Sequence[Trip], tracks: Sequence[Trip]) -> list[Trip]:
    """The trips that the file names. If it names none, those that tomd finds in hindsight have to do."""
    named = {(track.agent, step.t) for track in tracks if track.name for step in track.steps}
    return [trip for trip in trips if not named or (trip.agent, trip.steps[-1].t) in named]


def score_streams(
    model: SiteModel, history: Sequence[Trip], tracks: Sequence[Trip], trips: Sequence[Trip], every: float = 0
) -> StreamScores:
    """Streams the `history`, and then the `tracks`, which hold the `trips`. It sends one fix in `every` seconds."""
    tracker, learned = GoalTracker(model, top=len(model.site.places)), list[str]()
    own_tracks, own_trips = (map_reduce(each, attrgetter("agent")) for each in (tracks, trips))
    streams = {name: _Stream(_uncut(own_tracks[name], tracker, every), own) for name, own in own_trips.items()}
    for name, own in map_reduce(history, attrgetter("agent")).items():
        for event in _uncut(own, tracker, every) if name in streams else ():
            if cast(float, event.t) < streams[name].times[0]:
                tracker.agents.apply(tracker.agents.find(name), event, cast(float, event.t))
    tracker.agents.on_arrival = lambda agent, *_: learned.append(agent.name)
    _follow(tracker, list(streams.values()))
    return _scores(tracker, list(streams.values()), len(learned))


def _uncut(tracks: list[Trip], tracker: GoalTracker, every: float) -> list[Event]:
    """One agent's acceptable fixes in time order, with nothing that marks a trip."""
    frame = cast(SiteModel, tracker.model).site.frame
    events = [replace(event, trip=None, end=None) for track in tracks for event in track.events(frame)]
    refusals = tracker.agents.policy.screen(events, [False] * len(events), math.inf)
    ordered = sorted((event for event, refusal in zip(events, refusals) if not refusal), key=attrgetter("t"))
    return list(unique_justseen(ordered, lambda event: cast(float, event.t) // every if every else event.t))


def _follow(tracker: GoalTracker, streams: list[_Stream]) -> None:
    """Runs the streams side by side, so that they share the network's calls."""
    runs = [stream.follow(tracker) for stream in streams]
    waiting = {run: next(run) for run in runs}
    while waiting:
        answered, waiting = zip(waiting, tracker.estimate(list(waiting.values()))), {}
        for run, posterior in answered:
            with suppress(StopIteration):
                waiting[run] = run.send(posterior)


def _scores(tracker: GoalTracker, streams: list[_Stream], learned: int) -> StreamScores:
    segmenter = cast(TripSegmenter, tracker.agents.trips)
    columns, unlisted = segmenter.matcher.columns, segmenter.matcher.unlisted

    def probabilities(posterior: Posterior) -> Array:
        p = np.zeros(unlisted + 1)
        p[[columns[goal.id] for goal in posterior.goals]] = [goal.p for goal in posterior.goals]
        p[unlisted] = posterior.other
        return p

    p = np.array([[probabilities(each.posteriors[row]) for row in rows] for each in streams for rows in each.scored])
    truth = [columns.get(trip.destination(segmenter) or "", unlisted) for each in streams for trip in each.trips]
    seconds = np.concatenate([each.seconds_at_rest() for each in streams])
    is_moving = ~np.concatenate([each.has_arrived for each in streams])
    return StreamScores(
        summarise(outcomes(p, np.array(truth))),
        np.concatenate([each.has_arrived[each.scored] for each in streams]).mean(0).round(4).tolist(),
        round(float(seconds @ is_moving / seconds.sum()), 4) if seconds.any() else None,
        learned,
        sum(int((each.has_arrived[:-1] & ~each.has_arrived[1:]).sum()) for each in streams),
    )
