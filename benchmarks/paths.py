"""How far a site's waypoints miss, and how often their radius holds the agent, beside two simpler guesses.

    python -m benchmarks.paths SITE --trips test.csv --history history.csv

Each trip is scored at a few random steps. The truth is the trip's own later positions, interpolated in time. After its
last one, the agent stays where it arrived.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from time import process_time
from typing import NamedTuple

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.files.tracks import Trip, load_trips
from tomd.inference.hivae.network import HORIZONS
from tomd.inference.hivae.predictor import OpenTrip
from tomd.inference.hivae.route_paths import RoutePathPredictor
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.site.steps import Track
from tomd.inference.tracking.admission import IngestRules
from tomd.inference.tracking.history import TripHistory
from tomd.inference.tracking.trips import TripRules, TripState

SECONDS = (1.0, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0)
MOMENTS, TOP = 4, 5
VELOCITY_WINDOW = 20.0  # seconds


class Moment(NamedTuple):
    """A trip as it stood at one step, and what came next."""

    trip: OpenTrip
    goal: int
    truth: Array  # [horizon, 2]
    velocity: Array
    groups: tuple[str, ...]


def moments(model: SiteModel, history: Sequence[Trip], trips: Sequence[Trip]) -> Iterator[Moment]:
    """Each trip joins its agent's history once it has been scored."""
    matcher, segmenter, rng = model.matcher, model.segmenter(TripRules()), np.random.default_rng(0)
    histories: dict[str, TripHistory] = {}
    for number, trip in enumerate([*history, *trips]):
        known, state = histories.get(trip.agent, TripHistory()), TripState()
        if number >= len(history) and len(trip.steps) > 2:
            times, line = np.array([step.t for step in trip.steps]), matcher.metres(trip.steps)
            goal = matcher.columns.get(trip.destination(segmenter) or "", matcher.unlisted)
            chosen, groups = rng.integers(1, len(times) - 1, MOMENTS), groups_of(trip, known, model)
            for n, step in enumerate(trip.steps[: chosen.max() + 1]):
                segmenter.observe(state, step, trip.name)
                if n in chosen and state.last is step:
                    then = max(step.t - VELOCITY_WINDOW, times[0])
                    xy = np.column_stack([np.interp([then, *np.add(step.t, SECONDS)], times, axis) for axis in line.T])
                    so_far = OpenTrip(f"{number}/{n}", known, Track.of(state.steps), step)
                    yield Moment(so_far, goal, xy[1:], (line[n] - xy[0]) / max(step.t - then, 1e-3), groups)
        if arrival := trip.follow(segmenter)[2]:
            histories[trip.agent] = known.learn(arrival, model.site.projection)


def groups_of(trip: Trip, history: TripHistory, model: SiteModel) -> tuple[str, ...]:
    interval = np.median(np.diff([step.t for step in trip.steps]))
    sender = "node visits" if trip.steps[0].node else "fixes under 30 s apart" if interval < 29 else "sparser fixes"
    if not len(history.trips):
        return sender, "strangers"
    return sender, "cyclists" if np.median(history.trips["pace"]) / model.site.frame.zoom > 2.4 else "walkers"


def report(model: SiteModel, scored: Sequence[Moment]) -> None:
    trips, goal, truth, velocity, groups = zip(*scored)
    prediction, predictor = (
        model.predictor().predict(trips, min(TOP, len(model.site.places))),
        RoutePathPredictor(model),
    )
    paths, here = (
        predictor.predict(list(trips), prediction, prediction.best, SECONDS),
        model.matcher.metres([trip.last for trip in trips])[:, None],
    )
    truth, zoom = np.array(truth), model.site.frame.zoom
    network = np.full_like(truth, np.nan)
    if model.network.about.get("waypoints") == "True":
        network[:, np.searchsorted(SECONDS, HORIZONS)] = here + prediction.ahead
    misses = np.linalg.norm(paths.xy - truth[:, None], axis=-1)
    inside = 100.0 * (misses <= paths.radius)
    rows, ranks = np.nonzero(prediction.best == np.array(goal)[:, None])

    print(f"{len(trips)} moments; the true goal is listed at {len(rows)}")
    print(f"{'seconds ahead':42}" + "".join(f"{each:8.0f}" for each in SECONDS))
    show("miss, m", misses[:, 0] / zoom)
    show("  given the true goal", misses[rows, ranks + 1] / zoom)
    show("  the network alone", np.linalg.norm(network - truth, axis=-1) / zoom)
    show(
        "  constant velocity",
        np.linalg.norm(here + np.array(velocity)[:, None] * np.c_[list(SECONDS)] - truth, axis=-1) / zoom,
    )
    show("radius, m", paths.radius[:, 0] / zoom)
    show("  given the true goal", paths.radius[rows, ranks + 1] / zoom)
    for title, hits, among in [
        ("", inside[:, 0], groups),
        (" given the true goal", inside[rows, ranks + 1], [groups[n] for n in rows]),
    ]:
        show(f"inside the radius{title}, %", hits)
        for group in sorted({name for names in among for name in names}):
            members = [group in names for names in among]
            show(f"  {group} ({sum(members)})", hits[members])
    began = process_time()
    predictor.predict(list(trips), prediction, prediction.best, HORIZONS)
    print(f"{1e6 * (process_time() - began) / len(trips):.0f} µs an agent, for {len(HORIZONS)} horizons")


def show(name: str, values: Array) -> None:
    print(f"{name:42}" + "".join(" " * 8 if np.isnan(mean) else f"{mean:8.1f}" for mean in values.mean(0)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("site", type=Path)
    parser.add_argument("--trips", type=Path, required=True)
    parser.add_argument("--history", type=Path)
    arguments = parser.parse_args()
    model = SiteModel(arguments.site)
    history, trips = (
        load_trips(path, model.matcher, IngestRules()) if path else [] for path in (arguments.history, arguments.trips)
    )
    report(model, list(moments(model, history, trips)))


if __name__ == "__main__":
    main()
