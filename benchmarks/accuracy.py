"""Trains a site with the default settings, and scores what a robot hears from the daemon through mosquitto.

    python -m benchmarks.accuracy MAP FOLDER

FOLDER holds places.csv, train.csv and test.csv. The site is left in FOLDER/site, and used again if it is there. The
training trips are streamed first, as history. No event carries a goal.
"""

import argparse
import asyncio
import math
import resource
import time
from collections import Counter, defaultdict
from itertools import zip_longest
from pathlib import Path
from subprocess import run
from tempfile import TemporaryDirectory

import numpy as np

from tests.support import TOMD, Daemon, Mosquitto
from tomd.clients import Robot, Sensor
from tomd.inference.files.tracks import read_trips
from tomd.inference.scores import FRACTIONS, at_fractions, outcomes, summarise
from tomd.inference.site.graph import Site


def train(source, folder, zone):
    site = folder / "site"
    run([TOMD, "map", source, "--out", site, "--places", folder / "places.csv", "--timezone", zone], check=True)
    began = time.monotonic()
    run([TOMD, "train", site, "--trips", folder / "train.csv"], check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(f"trained in {time.monotonic() - began:.0f} s and {peak:.1f} GB")


def rounds(trips):
    """One trip of each agent at a time."""
    by_agent = defaultdict(list)
    for trip in trips:
        by_agent[trip.agent].append(trip)
    return ([trip for trip in row if trip] for row in zip_longest(*by_agent.values()))


class DaemonClient:
    def __init__(self, sensor, robot):
        self._sensor, self._posteriors = sensor, aiter(robot)
        self._sent, self.latest = Counter(), {}

    async def send(self, events):
        """Returns when every agent's posterior is up to date."""
        self._sent.update(event.agent for event in events)
        for first in range(0, len(events), 10_000):
            await self._sensor.send(events[first : first + 10_000])
        waiting = {event.agent for event in events}
        async with asyncio.timeout(60):
            while waiting:
                posterior = await anext(self._posteriors)
                if posterior.seq == self._sent[posterior.agent]:
                    self.latest[posterior.agent] = posterior
                    waiting.discard(posterior.agent)


async def score(url, site, history, trips):
    columns, results = {place.id: column for column, place in enumerate(site.places)}, []
    async with Robot(url, expired=True) as robot, Sensor(url) as sensor:
        daemon = DaemonClient(sensor, robot)
        for row in rounds(history):
            await daemon.send([event for trip in row for event in trip.events()])
        for row in rounds(trips):
            events = [list(trip.events()) for trip in row]
            cuts = [[0, *at_fractions(len(own)) + 1, len(own)] for own in events]
            p = np.zeros((len(row), len(FRACTIONS) + 1, len(columns) + 1))
            for part in range(len(FRACTIONS) + 1):
                await daemon.send([event for own, at in zip(events, cuts) for event in own[at[part] : at[part + 1]]])
                for n, posterior in enumerate(daemon.latest[trip.agent] for trip in row):
                    p[n, part, [columns[goal.id] for goal in posterior.goals]] = [goal.p for goal in posterior.goals]
                    p[n, part, -1] = posterior.other
            results.append(outcomes(p[:, :-1], np.array([columns.get(trip.goal, len(columns)) for trip in row])))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("map")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--timezone", default="UTC")
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    if not (folder / "site/model.onnx").exists():
        train(arguments.map, folder, arguments.timezone)
    site = Site.load(folder / "site")
    history, trips = (read_trips(folder / name, site) for name in ("train.csv", "test.csv"))
    with TemporaryDirectory() as scratch, Mosquitto(Path(scratch)).start() as broker:
        settings = {"ingest": {"max_age": math.inf}, "publish": {"top": len(site.places)}}
        with Daemon(Path(scratch), folder / "site", broker, **settings).start():
            results = asyncio.run(score(broker.url, site, history, trips))
    scores = summarise(np.concatenate(results))
    print(f"Brier {scores.brier}, mean {scores.mean_brier}; top-1 {scores.top1}; ECE {scores.overall_ece}")


if __name__ == "__main__":
    main()
