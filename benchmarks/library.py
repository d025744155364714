"""The CPU time of `GoalTracker.update` and `track` on the bundled campus.

python -m benchmarks.library [TRIPS.csv ...]
"""

import sys
from collections.abc import Callable
from statistics import median
from time import process_time

import pandas as pd

from tomd.inference import GoalTracker


def seconds(call: Callable[..., object], argument: object) -> float:
    began = process_time()
    call(argument)
    return process_time() - began


def main(*files: str) -> None:
    campus = GoalTracker()
    for agents, rounds in [(1, 60), (2_000, 20)]:
        tracker = campus.blank()
        batches = (
            [
                {"agent": n, "t": 1.7e9 + 5 * k, "lat": 60.169 + 5e-5 * k, "lon": 24.9492 + 1e-6 * n}
                for n in range(agents)
            ]
            for k in range(rounds)
        )
        print(f"update, {agents} fixes: {1e3 * median(seconds(tracker.update, each) for each in batches):.2f} ms")
    for fixes in map(pd.read_csv, files):
        print(f"track, {len(fixes)} fixes: {median(seconds(campus.blank().track, fixes) for _ in range(3)):.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
