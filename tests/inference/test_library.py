"""`GoalTracker`, used as a newcomer would use it."""

import math
import socket
import threading
import time
from datetime import UTC, datetime
from types import MappingProxyType
from unittest.mock import Mock

import msgspec
import numpy as np
import pandas as pd
import pytest
from more_itertools import flatten

from tests.support import DAY, MONDAY, REPLAY, eventually, fixes, latlon, life, shares, walk
from tomd.clients import Event, Posterior
from tomd.clients.errors import TomdError
from tomd.inference import GoalTracker, RefusedEventsWarning

LAT, LON = latlon(0, 60)
FIX = {"agent": "ada", "t": MONDAY, "lat": LAT, "lon": LON}
pytestmark = pytest.mark.filterwarnings("error::tomd.inference.RefusedEventsWarning")


@pytest.fixture
def tracker(model):
    return GoalTracker(model)


@pytest.fixture
def frame():
    routes = {"7": "0-0 0-2", "8": "8-0 6-0"}
    rows = [fix for name, route in routes.items() for fix in fixes(walk(route, every=20), agent=name)]
    return pd.DataFrame(rows).rename(columns={"t": "time"})


def assert_alike(got, expected):
    assert (got.agent, got.seq, got.t, got.status) == (expected.agent, expected.seq, expected.t, expected.status)
    assert shares(got) == pytest.approx(shares(expected), abs=1e-4)


def test_the_campus_answers_with_no_socket_and_no_thread(monkeypatch):
    monkeypatch.setattr(socket.socket, "__init__", Mock(side_effect=AssertionError))
    monkeypatch.setattr(threading.Thread, "start", Mock(side_effect=AssertionError))
    (posterior,) = GoalTracker().update([{"agent": "ada", "t": 1798797560, "lat": 60.169, "lon": 24.9492}])
    assert (posterior.agent, posterior.seq, posterior.status, len(posterior.goals)) == ("ada", 1, "tracking", 5)
    assert sum(shares(posterior).values()) + posterior.other == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    "event",
    [
        Event(**FIX),
        MappingProxyType(FIX),
        pd.Series(FIX),
        FIX | {"agent": np.str_("ada"), "t": np.int64(MONDAY), "lat": np.float64(LAT), "accuracy": np.float32(10)},
        FIX | {"t": datetime.fromtimestamp(MONDAY, UTC)},
        FIX | {"t": datetime(2024, 12, 30, 1)},  # on the town's clock
        FIX | {"t": pd.Timestamp(MONDAY, unit="s", tz="Asia/Tokyo")},
        FIX | {"t": np.datetime64("2024-12-30T01:00", "ns")},
        FIX | {"t": "2024-12-30T00:00:00Z", "battery": object()},
        FIX | {"node": math.nan, "accuracy": pd.NA, "trip": math.nan},
        {"agent": "ada", "time": MONDAY, "lat": LAT, "lon": LON},
    ],
)
def test_an_event_may_come_in_any_usual_form(model, tracker, event):
    assert tracker.update([event]) == GoalTracker(model).update([FIX])


@pytest.mark.parametrize("t", [1.0, MONDAY, 4e9, None])
def test_events_of_any_age_get_an_answer(tracker, t):
    (posterior,) = tracker.update([FIX | {"t": t}])
    assert (posterior.status, posterior.t) == ("tracking", pytest.approx(t or time.time(), abs=60))


@pytest.mark.parametrize("t", [MONDAY, 4e9])
def test_an_event_out_of_order_is_late_at_any_age(tracker, t):
    tracker.update([FIX | {"t": t}])
    with pytest.warns(RefusedEventsWarning, match="late"):
        assert tracker.update([FIX | {"t": t - 1_000}])[0].t == t


def test_the_posteriors_are_the_daemons(tracker, daemon):
    events, service = life("ada", 1) + life("bo", 2), daemon(**REPLAY).start()
    assert service.post(msgspec.to_builtins(events))["accepted"] == len(events)
    posteriors = tracker.update(events)
    assert [each.agent for each in posteriors] == ["ada", "bo"]
    for each in posteriors:
        served = eventually(lambda agent=each.agent: service.json(f"/v1/goals/{agent}"))
        assert_alike(each, msgspec.convert(served, Posterior))


def test_a_tracker_restored_in_mid_trip_goes_on_as_the_first_does(model, tracker):
    events, second = life("ada", 1), GoalTracker(model)
    tracker.update(events[:-10])
    second.update([FIX | {"agent": "bo"}])
    second.restore(tracker.save())
    assert list(second.agents) == ["ada"]
    assert_alike(*second.update(events[-10:]), *tracker.update(events[-10:]))


def test_history_teaches_habits_once_and_forget_drops_them(model, tracker, tmp_path):
    days = [fixes(walk("0-0 8-0", MONDAY - n * DAY, every=30), agent="ada", trip=n) for n in range(1, 9)]
    pd.DataFrame(flatten(days)).to_csv(past := tmp_path / "past.csv", index=False)
    start = [{"agent": "ada", "t": MONDAY, "node": "0-0"}]
    (stranger,) = GoalTracker(model).update(start)
    assert tracker.load_history(past) == 8
    learned = tracker.save()
    tracker.load_history(past)
    assert tracker.save() == learned
    assert shares(*tracker.update(start))["park"] > shares(stranger).get("park", 0) + 0.2
    tracker.forget("ada")
    assert tracker.update(start) == [stranger]


def test_a_refused_event_is_named_and_the_rest_count(tracker):
    swapped = FIX | {"agent": "bo", "lat": LON, "lon": LAT}
    with pytest.warns(RefusedEventsWarning, match="of 3 events, 2 were refused.*swapped") as caught:
        posteriors = tracker.update([FIX, swapped, FIX])
    assert caught[0].filename == __file__
    assert [(each.agent, each.seq) for each in posteriors] == [("ada", 1)]
    assert {index: each.reason for index, each in tracker.refusals.items()} == {1: "off_map", 2: "late"}
    with pytest.warns(RefusedEventsWarning, match="milliseconds"):
        assert tracker.update([FIX | {"agent": "cy", "t": MONDAY * 1_000}]) == []


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda tracker: tracker.update(FIX), "put a single one in a list"),
        (lambda tracker: tracker.update(pd.DataFrame([FIX])), "use track"),
        (lambda tracker: tracker.update([FIX, {"agent": "ada", "lat": LAT}]), "event 1: .*`lon`"),
        (lambda tracker: tracker.update([FIX | {"agent": None}]), "`agent`"),
        (lambda tracker: tracker.update([FIX | {"lat": 95}]), "lat"),
        (lambda tracker: tracker.update([FIX | {"t": "noon"}]), "ISO 8601"),
        (lambda tracker: tracker.update([("ada", LAT, LON)]), "event 0"),
        (lambda tracker: tracker.track([FIX]), "use update"),
        (lambda tracker: tracker.track(pd.DataFrame([FIX]).drop(columns="t")), "no column for time"),
        (lambda tracker: tracker.track(pd.DataFrame([FIX]).drop(columns="lon")), "no column for lon"),
        (lambda tracker: tracker.track(pd.DataFrame([FIX | {"latitude": 0}])), "more than one column for lat"),
        (lambda tracker: tracker.track(pd.DataFrame([FIX, FIX | {"t": None}], ["a", "b"])), "row b .*no time"),
        (lambda tracker: tracker.track(pd.DataFrame([FIX, FIX | {"lat": 95}], ["a", "b"])), "row b.*lat"),
        (lambda tracker: tracker.update([FIX | {"t": math.nan}]), "`t`"),
        (lambda tracker: tracker.load_history(pd.DataFrame([FIX])), "use track"),
        (lambda tracker: tracker.restore(b"nonsense"), "not a state"),
        (lambda tracker: tracker.restore(msgspec.msgpack.encode({"format": 99, "agents": []})), "upgrade"),
        (lambda _: GoalTracker("no-such-site"), "no-such-site"),
        (lambda _: GoalTracker(device="gpu"), "cuda"),
        (lambda _: GoalTracker(top=0), "top"),
    ],
)
def test_bad_input_gets_a_clear_error_and_changes_nothing(tracker, misuse, message):
    with pytest.raises(TomdError, match=message):
        misuse(tracker)
    assert not tracker.agents


def test_a_frame_gives_the_posterior_after_each_fix_and_leaves_the_tracker_as_update_would(model, tracker):
    frame = pd.DataFrame(msgspec.to_builtins(life("ada", 1, every=15) + life("bo", 2, every=15)))
    result, stepwise = tracker.track(frame), GoalTracker(model)
    for label, row in frame.iterrows():
        (posterior,), lines = stepwise.update([row]), result.loc[[label]]
        expected = shares(posterior) | {"other": posterior.other}
        assert dict(zip(lines.goal.fillna("other"), lines.p)) == pytest.approx(expected, abs=1e-4)
        assert set(zip(lines.agent, lines.seq, lines.status)) == {(row.agent, posterior.seq, posterior.status)}
        assert lines.time.iloc[0].timestamp() == pytest.approx(row.t, abs=1e-3)
    assert set(result.status) == {"tracking", "arrived"}
    onward = [{"agent": "ada", "t": frame.t.max() + 60, "node": "7-8"}]
    assert_alike(*tracker.update(onward), *stepwise.update(onward))
    assert str(result.time.dt.tz) == "Europe/Berlin"


def zoned(frame):
    return pd.to_datetime(frame.time, unit="s", utc=True)


FORMS = {
    "unsorted": lambda frame: frame.sample(frac=1, random_state=0),
    "other names": lambda frame: frame.set_axis(["Timestamp", "Latitude", "lng", "user_id"], axis=1),
    "other columns": lambda frame: frame.assign(id=1, state=3, goal="park", battery=0.5),
    "zoned times": lambda frame: frame.assign(time=zoned(frame).dt.tz_convert("Asia/Tokyo")),
    "naive times": lambda frame: frame.assign(time=zoned(frame).dt.tz_convert("Europe/Berlin").dt.tz_localize(None)),
    "text times": lambda frame: frame.assign(time=zoned(frame).astype(str)),
    "time as index": lambda frame: frame.assign(time=zoned(frame)).set_index(["agent", "time"]),
    "index partly in columns": lambda frame: frame.set_index("time").set_index("agent", drop=False, append=True),
    "empty cells": lambda frame: frame.assign(accuracy=math.nan, node=None, trip=pd.NA),
    "rows with no fix": lambda frame: pd.concat([frame, frame.assign(lat=math.nan, lon=math.nan)], ignore_index=True),
    "integer ids": lambda frame: frame.astype({"agent": int}),
    "ids made floats": lambda frame: frame.astype({"agent": float}),
    "categories": lambda frame: frame.astype({"agent": "category"}).assign(trip=pd.Categorical([None] * len(frame))),
    "duplicate index": lambda frame: frame.set_axis([0] * len(frame)),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_frame_may_come_in_any_usual_form(model, tracker, frame, form):
    given = FORMS[form](frame)
    before, result = given.copy(), tracker.track(given)
    pd.testing.assert_frame_equal(given, before)
    assert result.index.isin(given.index).all()
    got, expected = (
        each.reset_index(drop=True).sort_values(["agent", "seq", "goal"], ignore_index=True)
        for each in (result, GoalTracker(model).track(frame))
    )
    pd.testing.assert_frame_equal(got, expected, atol=1e-4)


def test_an_empty_frame_gives_an_empty_one_of_the_same_types(tracker, frame):
    result = tracker.track(frame[:0])
    assert result.empty
    assert result.dtypes.to_dict() == tracker.track(frame).dtypes.to_dict()


def test_a_frames_refused_rows_are_left_out_with_one_warning(tracker, frame):
    frame.loc[1, ["lat", "lon"]], frame.loc[3, "lat"] = math.nan, 0
    with pytest.warns(RefusedEventsWarning) as caught:
        result = tracker.track(frame)
    assert [each.filename for each in caught] == [__file__]
    assert {row: each.reason for row, each in tracker.refusals.items()} == {3: "off_map"}
    assert set(frame.index) - set(result.index) == {1, 3}


def test_a_frames_trips_teach_habits(tracker):
    days = [fixes(walk("0-0 8-0", MONDAY + n * DAY, every=60), agent="ada", trip=n) for n in range(3)]
    first, second, third = (
        tracker.track(pd.DataFrame(flatten(days)))
        .query("goal == 'park'")
        .groupby(pd.Grouper(key="time", freq="D"))
        .p.mean()
    )
    assert first < second < third
