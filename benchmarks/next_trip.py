"""Scores `next` beside a person's own most frequent next place and median stay.

python -m benchmarks.next_trip [--seed N] [--fit]              on simulated people of the bundled campus
python -m benchmarks.next_trip --site SITE --trips TRIPS.csv   on a trips file

A stay is the gap between two of a person's trips. Each is scored on arrival, and again at a random moment of it. The
forecast and the baselines know only that person's earlier trips. `--fit` searches for the `GoalWeights`.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from time import process_time
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from tomd.clients.messages import NextTrip
from tomd.export.simulation.people import community_trips
from tomd.export.simulation.routing import SiteRoutes
from tomd.inference import GoalTracker
from tomd.inference.arrays import Array
from tomd.inference.files.tracks import Trip, load_trips
from tomd.inference.hivae.next_trip import GoalWeights, NextTripPredictor
from tomd.inference.hivae.own_places import OwnPlaceEstimator
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.site.steps import Step
from tomd.inference.tracker import CAMPUS
from tomd.inference.tracking.admission import IngestRules
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.history import TripHistory
from tomd.inference.tracking.stays import Stay
from tomd.inference.tracking.trips import TripRules, TripState

COMMUNITIES, PEOPLE, TRIPS = 8, 6, 120
FIRST_SCORED = 10  # trips


class ScoredStay(NamedTuple):
    """One stay, with what came before it and the trip that ended it."""

    history: TripHistory
    goals: Array  # of the trips in the history
    spot: Step
    times: tuple[float, float]  # at which it is scored
    left: float
    goal: int


def simulated(model: SiteModel, seed: int) -> Iterator[list[Trip]]:
    """Each simulated person's trips."""
    routes, rng = SiteRoutes(model.site), np.random.default_rng(seed)
    for _ in range(COMMUNITIES):
        yield from by_person(community_trips(routes, model.matcher, [TRIPS] * PEOPLE, rng))


def by_person(trips: Sequence[Trip]) -> list[list[Trip]]:
    people = defaultdict(list)
    for trip in trips:
        people[trip.agent].append(trip)
    return list(people.values())


def stays_of(trips: list[Trip], model: SiteModel, rng: np.random.Generator) -> Iterator[ScoredStay]:
    segmenter, history = model.segmenter(TripRules()), TripHistory()
    arrivals = [arrival for trip in trips if (arrival := trip.follow(segmenter)[2])]
    goals = np.array([model.matcher.columns.get(each.place or "", model.matcher.unlisted) for each in arrivals])
    for n, (arrival, following) in enumerate(pairwise(arrivals), 1):
        history, spot, left = history.learn(arrival, model.site.projection), arrival.steps[-1], following.steps[0].t
        if n >= FIRST_SCORED and left > spot.t and len(history.trips) == n:
            yield ScoredStay(history, goals[:n], spot, (spot.t, rng.uniform(spot.t, left)), left, goals[n])


def forecasts(stay: ScoredStay, t: float, tracker: GoalTracker) -> dict[str, tuple[Array, float]]:
    """Each method's probabilities of the goals, and its time of leaving."""
    assert tracker.model
    matcher, goals, trips = tracker.model.matcher, stay.goals, stay.history.trips
    journey = TripState(last=stay.spot, stay=Stay(stay.spot))
    coming = tracker.estimate([Agent("someone", 1, t, journey=journey, memory=stay.history)])[0].next
    assert isinstance(coming, NextTrip) and coming.leaves >= t
    p = np.zeros(matcher.unlisted + 1)
    p[[*(matcher.columns[goal.id] for goal in coming.goals), -1]] = *(goal.p for goal in coming.goals), coming.other

    lengths, here = trips["began"][1:] - trips["ended"][:-1], goals[:-1] == goals[-1]
    overall = np.bincount(goals, minlength=len(p)) * ((np.arange(len(p)) != goals[-1]) + 1e-6)
    overall /= overall.sum()
    from_here = np.bincount(goals[1:][here], minlength=len(p)) + 1e-3 * overall

    def median(*choices: Array) -> float:
        return max(t, stay.spot.t + next((float(np.median(each)) for each in choices if len(each)), 0.0))

    longer, smoothed = lengths > t - stay.spot.t, from_here + 3 * overall
    return {
        "tomd": (p, coming.leaves),
        "own, overall": (overall, median(lengths)),
        "own, at this place": (from_here / from_here.sum(), median(lengths[here], lengths)),
        "the same, smoothed": (smoothed / smoothed.sum(), median(lengths[here & longer], lengths[longer])),
    }


def report(model: SiteModel, stays: Sequence[ScoredStay]) -> None:
    tracker, scores = GoalTracker(model, top=len(model.site.places)), defaultdict(list)
    for stay in stays:
        for moment, t in zip(("on arrival", "later"), stay.times):
            for method, (p, leaves) in forecasts(stay, t, tracker).items():
                brier = p @ p - 2 * p[stay.goal] + 1
                scores[moment, method].append((brier, p.argmax() == stay.goal, abs(leaves - stay.left) / 60))
    print(f"{len(stays)} stays\n{'':32}{'Brier':>8}{'top-1':>8}{'mean minutes off':>18}{'median':>8}")
    for (moment, method), rows in scores.items():
        (brier, top, mean), median = np.mean(rows, 0), np.median(rows, 0)[2]
        print(f"{moment:12}{method:20}{brier:8.3f}{top:8.1%}{mean:18.0f}{median:8.0f}")


def fit(model: SiteModel, stays: Sequence[ScoredStay]) -> None:
    own, width = OwnPlaceEstimator(model, False), len(model.site.places)
    cases = [(own.past_goals("", stay.history), stay) for stay in stays[::3]]

    def brier(logs: Array) -> float:
        predictor, total = NextTripPredictor(model, own, width, GoalWeights(*np.exp(logs))), 0.0
        for past, stay in cases:
            table = predictor.predict(past, stay.goals[-1], stay.spot)
            p, columns = np.append(table.p[0], 1 - table.p[0].sum()), np.append(table.columns[0], width)
            total += p @ p - 2 * p[columns == stay.goal].sum() + 1
        return total / len(cases)

    found = minimize(brier, np.log(GoalWeights()), method="L-BFGS-B", options={"maxiter": 8, "eps": 1e-2})
    print(f"Brier {found.fun:.4f} with", GoalWeights(*(float(f"{each:.2g}") for each in np.exp(found.x))))


def report_speed(model: SiteModel, stays: Sequence[ScoredStay], count: int = 1_000) -> None:
    """The CPU time of a fix, in batches of one fix for each of many agents with histories."""
    for state, degrees in ("at rest", 1e-7), ("moving", 5e-5):
        tracker, chosen, seconds = GoalTracker(model), stays[:count], []
        for n, stay in enumerate(chosen):
            journey = TripState(last=stay.spot, stay=Stay(stay.spot)) if state == "at rest" else TripState()
            tracker.agents[str(n)] = Agent(str(n), 1, stay.spot.t, journey=journey, memory=stay.history)
        for k in range(1, 13):
            spots = [stay.spot for stay in chosen]
            events = [
                {"agent": n, "t": s.t + 5 * k, "lat": s.lat + degrees * k, "lon": s.lon} for n, s in enumerate(spots)
            ]
            began = process_time()
            tracker.update(events)
            seconds.append((process_time() - began) / len(chosen))
        print(f"{state}: {1e6 * seconds[0]:.0f} µs for the first fix, then {1e6 * np.median(seconds[1:]):.0f} µs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--site", type=Path, default=CAMPUS)
    parser.add_argument("--trips", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fit", action="store_true")
    arguments = parser.parse_args()
    model, rng = SiteModel(arguments.site), np.random.default_rng(arguments.seed)
    if arguments.trips:
        people = by_person(load_trips(arguments.trips, model.matcher, IngestRules(), model.segmenter(TripRules())))
    else:
        people = list(simulated(model, arguments.seed))
    stays = [stay for trips in people for stay in stays_of(trips, model, rng)]
    if arguments.fit:
        fit(model, stays)
    else:
        report(model, stays)
        report_speed(model, stays)


if __name__ == "__main__":
    main()
