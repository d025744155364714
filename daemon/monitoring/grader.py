"""Grades the daemon's own predictions on the trips that it sees end, within a small share of its time."""

import asyncio
import time
from collections import deque
from collections.abc import Generator, Iterator

import numpy as np
import structlog
from msgspec import Struct
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tomd.clients.errors import fault
from tomd.inference.arrays import Array
from tomd.inference.grading import GRADE, MODELS, grade
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.scores import summarise
from tomd.inference.tracking.history import TripHistory
from tomd.inference.tracking.trips import Arrival

WINDOW, MOST_WAITING = 500, 128  # trips
CPU_SHARE = 0.02  # of one core
BURST = 0.5  # seconds of grading that a quiet spell can save up

_GAUGES = {
    "brier": ("brier", "Mean Brier score"),
    "top1": ("top1", "Share of predictions whose likeliest goal was right"),
    "calibration_error": ("calibration_error", "Expected calibration error"),
    "eta_error": ("eta_error_seconds", "Mean absolute error of the true goal's ETA"),
}

log = structlog.get_logger()


class ModelAccuracy(Struct):
    """One model's means over the graded trips, and over the moments of each."""

    brier: float
    top1: float
    calibration_error: float
    eta_error: float | None  # seconds; None if no trip ended at a place


class Accuracy(Struct):
    """The scores on the latest graded trips. There are none until a trip has been graded."""

    trips: int = 0
    tomd: ModelAccuracy | None = None
    planner: ModelAccuracy | None = None


def accuracy(grades: Array) -> Accuracy:
    """Sums up the latest `WINDOW` of the grades, which may be those of several daemons."""

    def of(model: int) -> ModelAccuracy:
        scores, errors = summarise(latest["outcome"][:, model]), latest["eta_error"][:, model]
        eta_error = round(float(errors[is_timed].mean()), 1) if (is_timed := np.isfinite(errors)).any() else None
        return ModelAccuracy(scores.mean_brier, round(float(np.mean(scores.top1)), 4), scores.overall_ece, eta_error)

    latest = grades[grades["ended"].argsort()[-WINDOW:]]
    return Accuracy(len(latest), *map(of, range(len(MODELS)))) if len(latest) else Accuracy()


class Grader(Collector):
    """Replays finished trips between batches of events, a few steps at a time, and keeps their latest `grades`.

    A token bucket holds it to `CPU_SHARE`. If trips end faster than that allows, those that have waited longest are
    skipped, whatever they are like, so the grades are a fair sample.
    """

    def __init__(self) -> None:
        self.grades: Array = np.empty(0, GRADE)
        self._waiting = deque[Generator[None, None, Array]](maxlen=MOST_WAITING)
        self._current: Generator[None, None, Array] | None = None
        self._has_work = asyncio.Event()
        self._finished = self._graded = 0
        self._seconds = 0.0

    def submit(self, model: SiteModel, history: TripHistory, arrival: Arrival) -> None:
        """Queues a trip. None of the work is done here."""
        self._finished += 1
        self._waiting.append(grade(model, history, arrival))
        self._has_work.set()

    def drop_waiting(self) -> None:
        """Drops every trip that has yet to be graded, and with them the only positions that the grader holds."""
        self._waiting.clear()
        self._current = None

    async def run(self) -> None:
        credit, credited = BURST, time.monotonic()
        while True:
            if not (self._current or self._waiting):
                self._has_work.clear()
            await self._has_work.wait()
            now, began = time.monotonic(), time.thread_time()
            self._advance()
            self._seconds += (spent := time.thread_time() - began)
            credit, credited = min(credit + CPU_SHARE * (now - credited), BURST) - spent, now
            await asyncio.sleep(max(-credit / CPU_SHARE, spent))  # even in a burst, events get the time between

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily("tomd_trips_finished", "Trips and tracks that were seen to end", self._finished)
        yield CounterMetricFamily("tomd_trips_graded", "Finished trips that were graded", self._graded)
        yield CounterMetricFamily("tomd_grading_seconds", "CPU time spent on grading", self._seconds)
        latest = accuracy(self.grades)
        yield GaugeMetricFamily("tomd_accuracy_trips", "The latest graded trips, which the scores are of", latest.trips)
        for field, (name, about) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"tomd_accuracy_{name}", about, labels=["model"])
            for model in MODELS if latest.trips else ():
                if (value := getattr(getattr(latest, model), field)) is not None:
                    gauge.add_metric([model], value)
            yield gauge

    def _advance(self) -> None:
        """Takes the trip that is being graded a little further."""
        try:
            if self._current or self._waiting:
                self._current = self._current or self._waiting.popleft()
                next(self._current)
        except StopIteration as done:
            self._current = None
            if np.isfinite(done.value["outcome"]["brier"]).all():  # or else the engine's own errors tell of it
                self.grades, self._graded = np.concatenate([self.grades[1 - WINDOW :], done.value]), self._graded + 1
        except Exception as error:
            self._current = None
            log.warning("a trip could not be graded", detail=fault(error))
