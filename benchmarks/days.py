"""How well tomd follows whole simulated days, in which nothing marks the trips.

    python -m benchmarks.days [SITE] [--seed 7]

The first table scores walkers and cyclists with a fix every 2 to 5 s, who pause for up to 4.5 minutes, on their trips
of over 300 m. The second is of one person's 21 trips, with a phone that drifts by 20 m while it lies still.
"""

import argparse
import math
from pathlib import Path

import numpy as np
from more_itertools import unique_justseen
from msgspec.structs import replace

from tomd.export.evaluation.evaluator import OURS, Evaluator
from tomd.export.evaluation.streams import score_streams
from tomd.export.simulation.days import Indoors, days_of
from tomd.export.simulation.people import Community
from tomd.export.simulation.routing import SiteRoutes
from tomd.export.simulation.sensors import Phone
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.scores import summarise
from tomd.inference.tracker import CAMPUS

PEOPLE, TRIPS, SHORTEST = 20, 30, 300
SENDERS = {"a logger": Indoors(math.inf, 0, 1), "always on": Indoors(60, 5, 100)}


def thin(trip, every):
    return replace(trip, steps=list(unique_justseen(trip.steps, lambda step: step.t // every)))


def trips_table(model, community):
    rng = community.rng
    print("sender     every  Brier cut  uncut  at rest in the first half")
    for name, indoors in SENDERS.items():
        phones = [Phone(rng.choice([2, 3, 5]), rng.uniform(3, 10), rng.uniform(10, 60), 0.005) for _ in range(PEOPLE)]
        tracks = [each for n, phone in enumerate(phones) for each in days_of(str(n), community, TRIPS, phone, indoors)]
        trips = sorted((track for track in tracks if track.name), key=lambda trip: trip.steps[0].t)
        is_long = [math.dist(*model.matcher.metres([trip.steps[0], trip.steps[-1]])) > SHORTEST for trip in trips]
        for every in (1, 30):
            thinned = [thin(trip, every) for trip in trips]
            cut = summarise(Evaluator(model, [], {}, model.prior).outcomes(thinned)[OURS][is_long])
            uncut = score_streams(model, [], tracks, [trip for trip, long in zip(trips, is_long) if long], every)
            figures = f"{cut.mean_brier:9.3f} {uncut.goals.mean_brier:6.3f} {np.mean(uncut.at_rest[:2]):8.1%}"
            print(f"{name:10} {every:3} s {figures}", flush=True)


def drift_table(model, community):
    print("every  drift persists  moving at rest  departures  trips learned")
    for every, wander in [(5, 30), (10, 100), (30, 300), (60, 600)]:
        tracks = list(days_of("ada", community, 21, Phone(every, 5), Indoors(every, 20, wander)))
        scores = score_streams(model, [], tracks, [track for track in tracks if track.name])
        print(f"{every:3} s {wander:10} s {scores.moving:16.1%} {scores.departures:11} {scores.trips_learned:14}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("site", type=Path, nargs="?", default=CAMPUS)
    parser.add_argument("--seed", type=int, default=7)
    arguments = parser.parse_args()
    model = SiteModel(arguments.site)
    for table in (trips_table, drift_table):
        table(model, Community(SiteRoutes(model.site), model.matcher, np.random.default_rng(arguments.seed)))
