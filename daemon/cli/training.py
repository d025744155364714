"""`tomd train` and `tomd export`. Torch is imported only when training runs, so that serving never loads it."""

import math
import os
import sys
import time
from argparse import Namespace
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from tomd.clients.errors import TomdError
from tomd.daemon.settings.file import BUNDLED, load_settings
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.location import StateLocator
from tomd.inference.files.reading import Reading
from tomd.inference.files.tracks import Trip, ids_return, load_trips, write_trips
from tomd.inference.site.graph import MODEL_FILE, Site
from tomd.inference.site.matching import MapMatcher
from tomd.inference.tracking.admission import IngestRules

USE_ANONYMOUS = "the ids in the training tracks never come back, so set `anonymous = true` under [trips]"
MOST_STEPS = 5_000_000  # of the recorded trips that one training reads; this bounds memory
SAME_TIME, SAME_DEGREES = 0.1, 1e-6  # what writing a trip to a file may change, at the most


def train(arguments: Namespace) -> None:
    if arguments.agent and not arguments.trips:
        raise TomdError("--agent goes with --trips")
    (_train_recorded if arguments.recorded else _train_site)(arguments, reading := Reading(arguments.agent))
    for line in reading.lines():
        print(line)


def _train_site(arguments: Namespace, reading: Reading) -> None:
    if arguments.site is None:
        raise TomdError("name the site to train, as in `tomd train my-site`, or learn from a daemon with --recorded")
    began, matcher = time.monotonic(), MapMatcher(Site.load(arguments.site))
    trips = load_trips(arguments.trips, matcher, IngestRules(), reading=reading) if arguments.trips else []
    kind = _kind(arguments, matcher, trips)
    loss = _train(arguments, kind, arguments.site, matcher, trips)
    seconds = time.monotonic() - began
    print(f"wrote {arguments.site / MODEL_FILE}, a {kind} model, in {seconds:.0f} s; held-out loss {loss:.3f}")
    if not ids_return(trips):
        print(USE_ANONYMOUS)


def export(arguments: Namespace) -> None:
    from tomd.daemon.cli.recorded import recorded_trips
    from tomd.inference.hivae.site_model import SiteModel

    settings, path = _settings(arguments), arguments.file
    if path.suffix.lower() not in ("", ".csv") or not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise TomdError(f"{path}: the trips are written as CSV, so name a .csv file in a folder that exists")
    model = SiteModel(Path(settings.site.path), "cpu")
    trips, segmenter = recorded_trips(settings, model.matcher), model.segmenter(settings.trips)
    # The file appears whole or not at all, and nobody else can open it meanwhile.
    with TemporaryDirectory(dir=path.parent, prefix=".tomd-export-") as scratch:
        (draft := Path(scratch, path.name)).touch(0o600)
        write_trips(draft, (replace(trip, goal=trip.destination(segmenter)) for trip in trips), model.site.frame)
        draft.replace(path)
    print(f"wrote {len(trips)} trips of {len({trip.agent for trip in trips})} agents to {path}")


def _train_recorded(arguments: Namespace, reading: Reading) -> None:
    from tomd.daemon.cli.recorded import recorded_trips, request_reload
    from tomd.inference.hivae.site_model import SiteModel

    settings = _settings(arguments)
    folder = arguments.site or Path(settings.site.path)
    _check_writable(folder)
    serving = SiteModel(folder, "cpu")
    matcher, trips = serving.matcher, _latest(recorded_trips(settings, serving.matcher))
    if arguments.trips:
        more = load_trips(arguments.trips, matcher, settings.ingest, serving.segmenter(settings.trips), reading)
        trips = _merged(trips, more)
    from tomd.export.training.retrain import FEWEST_NEW, claimed, retrain, unseen

    def train_copy(copy: Path, on: Sequence[Trip]) -> None:
        _train(arguments, kind, copy, matcher, on, serving.prior.reach)

    kind = _kind(arguments, matcher, trips)
    with claimed(folder):
        verdict = retrain(folder, serving, trips, train_copy)
    if verdict is None:
        new = len(unseen(trips, serving, folder))
        print(f"kept the serving model: {new} of the {len(trips)} trips are new to it, and a test needs {FEWEST_NEW}")
        return
    print(
        f"Brier score on the latest {verdict.held_out} of {len(trips)} trips, which neither model was trained on:",
        f"serving {verdict.serving:.4f}, new {verdict.candidate:.4f}",
    )
    if not verdict.is_better:
        print("kept the serving model, since the new one is no better")
        return
    print(f"replaced {folder / MODEL_FILE} by the new {kind} model", flush=True)
    if folder.resolve() == Path(settings.site.path).resolve():
        request_reload(settings)
        elsewhere = "; copy the site to the cluster's other machines, and send SIGHUP to any one daemon"
        print(f"a running daemon that reads this folder loads it now{elsewhere if settings.cluster.nats else ''}")


def _kind(arguments: Namespace, matcher: MapMatcher, trips: Sequence[Trip]) -> str:
    from tomd.export.training.motion.train import suits

    return arguments.model or ("motion" if suits(matcher.site, trips) else "personal")


def _train(
    arguments: Namespace, kind: str, folder: Path, matcher: MapMatcher, trips: Sequence[Trip], reach: float = 0
) -> float:
    """Writes a model of that kind into the folder, and returns its held-out loss."""
    from tomd.export.training import hivae, train
    from tomd.export.training.motion import train as motion

    if kind == "motion":
        return motion.train(folder, matcher, trips, arguments.minutes, arguments.seed)
    return train.train(folder, matcher, trips, hivae.ARCHITECTURES[kind], arguments.minutes, arguments.seed, reach)


def _settings(arguments: Namespace) -> Settings:
    settings = load_settings(arguments.config)
    if not settings.site.path:
        raise TomdError("trips need a [site] in the settings")
    settings.state.dir = str(StateLocator(arguments.config, settings).find())
    return settings


def _check_writable(folder: Path) -> None:
    advice = "copy it to a folder of your own, and name that in [site] path"
    if folder.resolve().is_relative_to(BUNDLED.resolve().parent):
        raise TomdError(f"{folder} is bundled with tomd, and an upgrade would overwrite its new model; {advice}")
    if folder.is_dir() and not os.access(folder, os.W_OK):
        raise TomdError(f"{folder} cannot be written, so its model cannot be replaced; {advice}")


def _latest(trips: list[Trip]) -> list[Trip]:
    """As many of the latest recorded trips as have `MOST_STEPS`, with their steps unpacked."""
    count = bisect_right(list(accumulate(len(trip.steps) for trip in reversed(trips))), MOST_STEPS)
    if count < len(trips):
        print(f"using the latest {count} of the {len(trips)} recorded trips, to bound memory", file=sys.stderr)
    return [replace(trip, steps=list(trip.steps)) for trip in trips[-count:]]


def _merged(recorded: list[Trip], more: list[Trip]) -> list[Trip]:
    """Both, in the order in which they began. A trip that is in both counts once, so it cannot leak into the test."""
    began = [trip.steps[0].t for trip in recorded]

    def is_recorded(trip: Trip) -> bool:
        first = trip.steps[0]
        others = recorded[bisect_left(began, first.t - SAME_TIME) : bisect_right(began, first.t + SAME_TIME)]
        starts = (other.steps[0] for other in others)
        return any(math.hypot(start.lat - first.lat, start.lon - first.lon) <= SAME_DEGREES for start in starts)

    return sorted([*recorded, *(trip for trip in more if not is_recorded(trip))], key=lambda trip: trip.steps[0].t)
