"""The daemon's grades of its own predictions."""

import asyncio
import gc
import time
import weakref

import numpy as np
import pytest

from tests.support import HOUR, MONDAY, eventually, fixes, until_now, walk
from tomd.daemon.monitoring import grader
from tomd.daemon.monitoring.grader import MOST_WAITING, WINDOW, Grader, accuracy
from tomd.daemon.system import background
from tomd.export.evaluation.evaluate import EvaluationOptions, evaluate
from tomd.inference import GoalTracker
from tomd.inference.files.tracks import Trip
from tomd.inference.grading import GRADE, WALKING_PACE, plan
from tomd.inference.tracking.history import TripHistory
from tomd.inference.tracking.trips import Arrival

WAYS = ["0-0 0-8", "0-8 8-8", "0-0 0-8", "0-0 8-0", "0-0 0-8", "0-0 2-2"]


async def graded(grading, count):
    async with background() as tasks, asyncio.timeout(20):
        tasks.start_soon(grading.run)
        while len(grading.grades) < count:
            await asyncio.sleep(0.01)
    return accuracy(grading.grades)


async def test_live_grades_are_those_of_tomd_eval(model):
    trips = [Trip("ada", str(n), walk(way, MONDAY + n * HOUR, pace=1.0, every=10)) for n, way in enumerate(WAYS)]
    tracker, grading = GoalTracker(model), Grader()
    tracker.agents.on_arrival = lambda _, arrival, history: grading.submit(model, history, arrival)
    tracker.update([event for trip in trips for event in trip.events()])
    live, offline = (
        await graded(grading, len(trips)),
        evaluate(model, [], trips, EvaluationOptions(False)).models["tomd"],
    )
    expected = offline.mean_brier, np.mean(offline.top1), offline.overall_ece
    assert (live.tomd.brier, live.tomd.top1, live.tomd.calibration_error) == pytest.approx(expected, abs=1e-3)
    assert live.tomd.eta_error < live.planner.eta_error  # only tomd notices that she is slow


def test_the_planner_favours_the_places_that_a_walk_leads_to(matcher):
    steps = walk("0-0 0-8")
    (p,), (eta,) = plan(matcher, steps[0], [steps[len(steps) // 2]])
    station, park, bakery = (matcher.columns[place] for place in ("station", "park", "bakery"))
    assert (p.sum(), p[station]) == pytest.approx((1, p.max()), abs=0.01)
    assert p[station] > 20 * max(p[park], p[bakery])
    assert eta[station] == pytest.approx(240 / WALKING_PACE, rel=0.05)


async def test_a_flood_of_trips_is_sampled_within_the_budget_and_forgetting_leaves_no_position(model, monkeypatch):
    class Steps(list):
        """A list that a weak reference can be made to."""

    monkeypatch.setattr(grader, "BURST", 0.02)
    grading, steps = Grader(), Steps(walk("0-0 0-8 8-8"))
    for _ in range(10 * MOST_WAITING):
        grading.submit(model, TripHistory(), Arrival(steps, "library"))
    alive, began = weakref.ref(steps), time.monotonic()
    del steps
    async with background() as tasks:
        tasks.start_soon(grading.run)
        await asyncio.sleep(0.5)
        spent = {family.name: family.samples for family in grading.collect()}["tomd_grading_seconds"][0].value
        assert 0 < spent < 0.02 + 0.05 * (time.monotonic() - began)
        assert alive()
        grading.drop_waiting()
        gc.collect()
        assert not alive()


def test_the_grades_of_several_daemons_merge_into_those_of_the_latest_trips():
    old, new = np.zeros(WINDOW, GRADE), np.zeros(WINDOW // 2, GRADE)
    new["ended"], new["outcome"]["brier"], old["eta_error"], new["eta_error"] = 1, 1, np.nan, 8
    merged = accuracy(np.concatenate([new, old]))
    assert (merged.trips, merged.tomd.brier, merged.planner.eta_error) == (WINDOW, 0.5, 8)
    assert (accuracy(old).tomd.eta_error, accuracy(old[:0]).tomd) == (None, None)


def test_the_status_and_the_metrics_show_the_grades(daemon):
    service = daemon().start()
    *events, last = fixes(until_now(walk("0-0 0-8")), agent="lovelace")
    service.post([*events, last | {"end": True}])
    eventually(lambda: service.json("/v1/status")["accuracy"]["trips"] == 1)
    status = service.json("/v1/status")["accuracy"]
    briers = [service.metric("tomd_accuracy_brier", model=name) for name in ("tomd", "planner")]
    assert briers == [status["tomd"]["brier"], status["planner"]["brier"]]
    assert "lovelace" not in service.get("/metrics") + service.get("/v1/status")
