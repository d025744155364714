"""The CPU time of `GoalTracker`: beside the published model in torch, with each of its options, and on files.

    python -m benchmarks.library [TRIPS.csv ...]

Simulated people walk on from trip to trip, so the means include what it costs to begin and to end one.
"""

import sys
from itertools import count, islice
from time import process_time, time

import msgspec
import numpy as np
import pandas as pd
from more_itertools import chunked
from msgspec.structs import replace

from benchmarks.load import Walkers
from benchmarks.peers.__main__ import in_torch
from tomd.export.simulation.demo import demo_people
from tomd.inference import GoalTracker
from tomd.inference.tracker import CAMPUS
from tomd.inference.tracking.trips import TripRules

OPTIONS = {"defaults": {}, "own places": {"own_places": True}, "waypoints": {"waypoints": True}}


def seconds(call, *arguments):
    began = process_time()
    call(*arguments)
    return process_time() - began


def walking(walkers, **options):
    """A tracker that knows the walkers, and endless rounds of their fixes, as maps."""
    tracker, start = GoalTracker(**options), time() - 86_400
    tracker.agents.update((agent.name, agent) for agent in walkers.agents())
    rounds = (msgspec.to_builtins([replace(each, t=start + 5 * n) for each in walkers.step()]) for n in count())
    tracker.update(next(rounds))
    return tracker, rounds


def report(label, tracker, rounds, many=20):
    """One fix to a call for a round, and then a round to a call."""
    alone = 1e6 * np.array([seconds(tracker.update, [fix]) for fix in next(rounds)])
    together = 1e6 * np.mean([seconds(tracker.update, fixes) / len(fixes) for fixes in islice(rounds, many)])
    print(f"{label:40}{np.median(alone):9.0f}{np.quantile(alone, 0.99):9.0f}{together:12.0f}", flush=True)


def beside_torch(site):
    """Twenty people's fixes go one at a time to each in turn, a few hundred at a stretch."""
    (tracker, rounds), theirs = walking(Walkers(site, 20, history=50, seed=2)), in_torch(CAMPUS)
    times = {"tomd": [], "torch": []}
    for fixes in chunked((fix for each in islice(rounds, 200) for fix in each), 400):
        times["tomd"] += [seconds(tracker.update, [fix]) for fix in fixes]
        times["torch"] += [seconds(theirs, fix) for fix in fixes]
    for name, own in times.items():
        print(f"one fix in {name}: median {1e6 * np.median(own):.0f} µs, mean {1e6 * np.mean(own):.0f}")


def in_the_hall(**options):
    """A tracker of anonymous tracks, and rounds in which each of 50 copies of a crowd sends a fix."""
    tracker = GoalTracker(CAMPUS.with_name("hall"), trips=TripRules(anonymous=True), **options)
    events = demo_people(tracker.model.matcher, time() - 86_400)[1]
    return tracker, ([replace(event, agent=f"{event.agent}-{n}") for n in range(50)] for event in events)


def main(*files):
    campus = GoalTracker()
    beside_torch(campus.site)
    print(f"{'µs a fix':40}{'alone':>9}{'p99':>9}{'in a batch':>12}")
    for history, people in ((50, 50), (500, 5)):
        walkers = Walkers(campus.site, 2_000, history, seed=2, people=people)
        for label, options in OPTIONS.items():
            report(f"{label}, {history} past trips", *(tracker_and_rounds := walking(walkers, **options)), many=10)
        tracker = tracker_and_rounds[0]
        print(f"save: {seconds(tracker.save):.3f} s; restore: {seconds(campus.blank().restore, tracker.save()):.3f} s")
    for label in ("defaults", "waypoints"):
        tracker, rounds = in_the_hall(**OPTIONS[label])
        for fixes in islice(rounds, 100):
            tracker.update(fixes)
        report(f"{label}, anonymous tracks in the hall", tracker, rounds, many=200)
    for path, fixes in zip(files, map(pd.read_csv, files)):
        track, load = seconds(campus.blank().track, fixes), seconds(campus.blank().load_history, path)
        print(f"{len(fixes)} fixes: track {track:.2f} s, load_history {load:.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
