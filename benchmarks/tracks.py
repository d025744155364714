"""Goals and paths on a people tracker's real tracks, through MQTT, beside nearest past tracks.

    python -m benchmarks.tracks SCENE [SCENE ...] [--sites FOLDER]
    python -m benchmarks.tracks SCENE --latency

A scene is a folder with places.csv, train.csv and test.csv. Each gets `tomd map` and `tomd train` with their defaults.
The first 25, 50, 75 and 95% of each test track are then sent to a daemon, with no accuracy and no end.
"""

import argparse
import asyncio
import gc
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tests.support import Daemon, tomd
from tests.wire import publish, wire
from tomd.clients import Event, Sensor
from tomd.clients.messages import ENCODERS, decode_posterior
from tomd.export.evaluation.motion_baselines import NearestPastTracks, constant_velocity
from tomd.export.evaluation.motion_scores import HORIZONS, Guesses, ScoredMoments, score
from tomd.export.training.motion.examples import LabelledTrack
from tomd.inference.files.tracks import load_trips
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.scores import at_fractions
from tomd.inference.tracking.admission import IngestRules
from tomd.inference.tracking.trips import TripRules

REPORTED = HORIZONS.tolist().index(4.8)
PEOPLE, RATE = 50, 30


def train(scene, folder):
    tomd("map", scene / "train.csv", "--places", scene / "places.csv", "--out", folder)
    began = time.monotonic()
    tomd("train", folder, "--trips", scene / "train.csv", timeout=900)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    print(f"{scene.name}: trained in {time.monotonic() - began:.0f} s; {peak:.1f} GB at the peak so far")


async def next_posterior(robot):
    while True:
        body = (await robot.receive())[1]
        if payload := body[2 + int.from_bytes(body[:2]) :]:  # an empty one clears a track
            return decode_posterior(payload)


async def served(daemon, model, trips):
    """What the daemon says at each moment."""
    site, columns, rows = model.site, model.matcher.columns, []
    async with Sensor(daemon.url) as sensor, wire(daemon.port, filters=["tomd/goals/#"]) as robot:
        for trip in trips:
            events = list(trip.events(site.frame))
            for row in at_fractions(len(events)):
                name, shift = f"track-{len(rows)}", time.time() - events[row].t
                await sensor.send([Event(name, each.t + shift, x=each.x, y=each.y) for each in events[: row + 1]])
                while (heard := await next_posterior(robot)).agent != name or heard.t < events[row].t + shift - 1e-3:
                    pass
                p = np.append(np.zeros(len(columns)), heard.other)
                p[[columns[goal.id] for goal in heard.goals]] = [goal.p for goal in heard.goals]
                latlon = np.array([site.frame.to_latlon(each.x, each.y, "") for each in heard.waypoints])
                radii = [each.radius * site.frame.zoom for each in heard.waypoints]
                rows.append((p, site.projection.to_metres(latlon), radii))
    return Guesses(*map(np.array, zip(*rows)))


def accuracy(daemon, scene, model):
    """The ratios of Brier score and of the miss to those of nearest past tracks, and the share inside the radius."""
    segmenter = model.segmenter(TripRules())
    past, trips = (load_trips(scene / name, model.matcher, IngestRules()) for name in ("train.csv", "test.csv"))
    moments = ScoredMoments.of([LabelledTrack.of(trip, segmenter) for trip in trips], model.matcher)
    nearest = NearestPastTracks([LabelledTrack.of(trip, segmenter) for trip in past], model.matcher)
    ours, theirs, straight = (
        score(guesses, moments, model.site)
        for guesses in (
            asyncio.run(served(daemon, model, trips)),
            nearest.guess(moments.motion),
            constant_velocity(moments.motion, model.matcher),
        )
    )
    briers = [each.goals.mean_brier for each in (ours, theirs)]
    misses, inside = [each.paths.miss[REPORTED] for each in (ours, theirs, straight)], ours.paths.inside[REPORTED]
    print(
        f"{scene.name}: {len(past)} and {len(trips)} tracks; Brier {briers[0]:.3f} against {briers[1]:.3f};",
        "miss at 4.8 s {:.2f} m against {:.2f}, and {:.2f} at constant velocity;".format(*misses),
        f"{inside:.0%} inside the radius",
    )
    return briers[0] / briers[1], misses[0] / misses[1], inside


async def latency(daemon, scene, model, seconds=20):
    """Sends frames of `PEOPLE` at `RATE`, each walking test tracks in turn, and times each frame's last posterior."""
    trips, walks = load_trips(scene / "test.csv", model.matcher, IngestRules()), []
    for number, trip in enumerate(trips * PEOPLE):
        if len(walks) >= PEOPLE * (frames := seconds * RATE):
            break
        t, x, y = np.array([(each.t, each.x, each.y) for each in trip.events(model.site.frame)]).T
        times = np.arange(t[0], t[-1], 1 / RATE)
        walks += [
            (f"track-{number}", *xy) for xy in zip(np.interp(times, t, x).tolist(), np.interp(times, t, y).tolist())
        ]
    latencies = []
    gc.disable()  # this process's own pauses are not the daemon's
    async with wire(daemon.port) as tracker, wire(daemon.port, filters=["tomd/goals/#"]) as robot:
        began = time.perf_counter()
        for number in range(frames):
            await asyncio.sleep(began + number / RATE - time.perf_counter())
            now, people = (
                time.time(),
                {f"{n}-{name}": xy for n, (name, *xy) in enumerate(walks[number::frames][:PEOPLE])},
            )
            payload = ENCODERS["json"]([Event(name, now, x=x, y=y) for name, (x, y) in people.items()])
            sent = time.perf_counter()
            tracker.send(publish(tracker.version, "tomd/events", payload))
            while people:
                body = (await robot.receive())[1]
                if len(body) > (end := 2 + int.from_bytes(body[:2])):
                    people.pop(body[len("..tomd/goals/") : end].decode(), None)
            latencies.append(time.perf_counter() - sent)
    median, p99 = np.quantile(latencies[RATE:], [0.5, 0.99]) * 1e3
    print(f"{scene.name}: {PEOPLE} people at {RATE} Hz, with paths; median {median:.1f} ms, p99 {p99:.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", type=Path, nargs="+")
    parser.add_argument("--sites", type=Path, help="keeps the trained sites here, and uses those that it has")
    parser.add_argument("--latency", action="store_true", help="time frames instead")
    arguments, ratios = parser.parse_args(), []
    for scene in arguments.scenes:
        with TemporaryDirectory() as scratch:
            folder = (arguments.sites or Path(scratch)) / scene.name
            if not (folder / "model.onnx").exists():
                train(scene, folder)
            model = SiteModel(folder)
            options = {"waypoints": [1, 2, 4.8]} if arguments.latency else {"waypoints": HORIZONS.tolist(), "top": 100}
            with Daemon(Path(scratch, "daemon"), folder, trips={"anonymous": True}, publish=options).start() as daemon:
                if arguments.latency:
                    asyncio.run(latency(daemon, scene, model))
                else:
                    ratios.append(accuracy(daemon, scene, model))
    if ratios:
        print("mean: Brier ratio {:.3f}, miss ratio {:.3f}, {:.1%} inside the radius".format(*np.mean(ratios, 0)))


if __name__ == "__main__":
    main()
