"""Resting is uncertain: how soon a stop counts as an arrival, and what a pause or a drifting phone must not do."""

import math

import numpy as np
import pytest

from tests.support import DAY, HOUR, MONDAY, fixes, shares, sit, walk
from tomd.export.evaluation.streams import score_streams
from tomd.export.simulation.days import Indoors, days_of
from tomd.export.simulation.people import Community
from tomd.export.simulation.routing import SiteRoutes
from tomd.export.simulation.sensors import Phone


def seconds_to_arrive(engine, route, usual=0):
    ada = engine()
    for day in range(usual):
        ada.take([*fixes(steps := walk(route, MONDAY + day * DAY), trip=day), {"t": steps[-1].t, "end": True}])
    ada.take(fixes(steps := walk(route, MONDAY + 30 * DAY, noise=3)))
    return (
        next(fix["t"] for fix in fixes(sit(steps[-1], 600, noise=3)) if ada.take([fix]).status == "arrived")
        - steps[-1].t
    )


def test_a_usual_stop_is_recognised_soonest_and_a_strange_spot_last(engine):
    place, spot = "8-0 8-4", "0-0 0-4"
    usual, listed, strange = (seconds_to_arrive(engine, *each) for each in [(place, 8), (place, 0), (spot, 0)])
    assert 30 < usual < 75 < listed < 200 < strange < 340
    assert seconds_to_arrive(engine, spot, usual=8) < 120


def test_a_trip_that_goes_on_after_a_likely_arrival_keeps_its_evidence_and_teaches_nothing(engine):
    ada, bo, there = engine(), engine(), walk("8-0 8-4")
    pause = sit(there[-1], 250, noise=4)
    stopped = ada.take(fixes(there + pause))
    assert (stopped.status, stopped.goals[0].id) == ("arrived", "school")
    assert 0.9 <= stopped.goals[0].p < 1
    onward = ada.take(fixes(walk("8-4 8-6", pause[-1].t + 5)))
    assert shares(onward) == pytest.approx(shares(bo.take(fixes(walk("8-0 8-6")))), abs=0.1)
    assert (onward.status, len(ada.tracker.agents["ada"].memory.trips)) == ("tracking", 0)


@pytest.mark.parametrize("later", [30, 8 * HOUR])
def test_a_trips_name_may_be_used_again_after_its_end(engine, later):
    ada, there = engine(), walk("0-0 0-8")
    ada.take([*fixes(there, trip="walk"), {"t": there[-1].t, "end": True}])
    assert ada.take(fixes(sit(there[-1], 20, noise=4), trip="walk")).status == "arrived"
    back = walk("0-8 8-8", there[-1].t + later)
    assert ada.take(fixes(back[:20], trip="walk")).status == "tracking"
    assert ada.take([*fixes(back[20:], trip="walk"), {"t": back[-1].t, "end": True}]).goals[0].id == "library"
    assert len(ada.tracker.agents["ada"].memory.trips) == 2


@pytest.mark.parametrize(("every", "wander"), [(10, 30), (30, 300)])
def test_a_drifting_phone_stays_at_rest_and_makes_up_no_trips(model, every, wander):
    community = Community(SiteRoutes(model.site), model.matcher, np.random.default_rng(7))
    tracks = list(days_of("ada", community, 8, Phone(5, 5, outliers=0), Indoors(every, 20, wander)))
    scores = score_streams(model, [], tracks, [track for track in tracks if track.name])
    assert scores.moving < 0.02
    assert 7 <= scores.trips_learned <= 8
    assert scores.departures <= 8


def test_a_loggers_uncut_trips_are_not_taken_for_rest(model):
    community = Community(SiteRoutes(model.site), model.matcher, np.random.default_rng(7))
    trips = list(days_of("ada", community, 40, Phone(5, 5), Indoors(math.inf, 0, 1)))
    scores = score_streams(model, trips[:10], trips[10:], trips[10:])
    assert max(scores.at_rest[:2]) < 0.04
    assert scores.moving is None
