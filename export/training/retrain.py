"""`tomd train --recorded`: trains a new model beside a site's present one, and replaces that only by a better one.

The latest trips are held out, from among those that the present model has not learned from. A candidate is trained on
the rest, and both are scored on them. If the candidate wins, it is trained again on every trip, so that the held-out
ones are learned too. All of this happens in copies of the site.
"""

import fcntl
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from msgspec.structs import replace

from tomd.clients.errors import TomdError
from tomd.export.evaluation.evaluate import EvaluationOptions, evaluate
from tomd.export.evaluation.evaluator import OURS
from tomd.export.training.site_files import TRAINED_UNTIL, copy_training, handling
from tomd.inference.files.tracks import Trip
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.site.graph import MODEL_FILE
from tomd.inference.tracking.trips import TripRules

FEWEST_HELD_OUT, MOST_HELD_OUT = 10, 2_000  # trips
FEWEST_NEW = 2 * FEWEST_HELD_OUT

Trainer = Callable[[Path, Sequence[Trip]], object]  # trains the site in a folder on some trips


class Verdict(NamedTuple):
    """The mean Brier scores of the two models on the held-out trips."""

    held_out: int
    serving: float
    candidate: float

    @property
    def is_better(self) -> bool:
        return self.candidate < self.serving


def unseen(trips: Sequence[Trip], serving: SiteModel, folder: Path) -> list[Trip]:
    """The trips that began after all those that the model has learned from.

    A model of tomd 0.1 does not say when those ended, but it was before its file was written.
    """
    if not serving.real_trips:
        return list(trips)
    until = float(serving.network.about.get(TRAINED_UNTIL) or (folder / MODEL_FILE).stat().st_mtime)
    return [trip for trip in trips if trip.steps[0].t > until]


def retrain(folder: Path, serving: SiteModel, trips: Sequence[Trip], train: Trainer) -> Verdict | None:
    """Replaces the site's model, `serving`, if a new one is better. None if too few of the trips are new to it.

    The trips are in the order in which they began. Half of the new ones at the most are held out, since a candidate
    that learned from none of them would know no more than the serving model.
    """
    if (new := len(unseen(trips, serving, folder))) < FEWEST_NEW:
        return None
    count = max(min(new // 2, len(trips) // 5, MOST_HELD_OUT), FEWEST_HELD_OUT)
    # The two models may differ on how near counts as being at a place, and must be scored on the same goals.
    segmenter, earlier = serving.segmenter(TripRules()), trips[:-count]
    held_out = [replace(trip, goal=trip.destination(segmenter) or "") for trip in trips[-count:]]

    def brier(model: SiteModel) -> float:
        return evaluate(model, earlier, held_out, EvaluationOptions(baselines=False)).models[OURS].mean_brier

    def trained(copy: Path, on: Sequence[Trip]) -> float:
        serving.site.save(copy)
        train(copy, on)
        return brier(SiteModel(copy, "cpu"))

    # SIGTERM acts like Ctrl-C, so that the copies, which are private, are deleted.
    with handling([signal.SIGTERM], signal.default_int_handler), TemporaryDirectory(prefix="tomd-train-") as scratch:
        candidate, final = Path(scratch, "candidate"), Path(scratch, "final")
        verdict = Verdict(count, brier(serving), trained(candidate, earlier))
        if verdict.is_better:
            # The second training has seen these trips, so if it still loses on them, it has gone wrong.
            best = final if trained(final, trips) < verdict.serving else candidate
            if SiteModel(folder, "cpu").digest != serving.digest:
                raise TomdError(f"{folder} was changed during the training, so it is left as it is; run this again")
            copy_training(best, folder)
    return verdict


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keeps any other retraining away from a site. The lock is on the folder itself, so it leaves no file there."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TomdError(f"another `tomd train --recorded` is working on {folder}") from None
        yield
    finally:
        os.close(descriptor)
