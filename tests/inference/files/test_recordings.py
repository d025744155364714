"""Files with wrong dates and reused trip numbers, and what is said of the rows that teach nothing."""

import json
from datetime import datetime
from zoneinfo import ZoneInfo

import pandas as pd
import pytest
from more_itertools import flatten

from tests.support import DAY, HOUR, MONDAY, fixes, walk
from tomd.inference import GoalTracker, IngestRules, RefusedEventsWarning
from tomd.inference.files.events import read_events
from tomd.inference.files.recordings import FUTURE, STRAY
from tomd.inference.files.tracks import load_trips

YEAR, AUTUMN = 365 * DAY, 1_729_990_800.0


def trip(way, t, name=1, agent="ada", **fields):
    return fixes(walk(way, t, every=20), agent=agent, trip=name, **fields)


@pytest.fixture
def write(tmp_path):
    def write(rows, name="trips.csv"):
        if name.endswith(".csv"):
            pd.DataFrame(rows).to_csv(tmp_path / name, index=False)
        else:
            (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
        return tmp_path / name

    return write


@pytest.mark.parametrize(("error", "reason"), [(-YEAR, STRAY), (YEAR, STRAY), (200 * YEAR, FUTURE)])
@pytest.mark.parametrize("is_named", [True, False])
def test_a_mistyped_year_costs_one_row(model, write, caplog, error, reason, is_named):
    rows = list(flatten(trip("0-0 0-8", MONDAY - YEAR + n * DAY, n if is_named else "") for n in range(5)))
    rows[3]["t"] += error
    tracker = GoalTracker(model)
    with pytest.warns(RefusedEventsWarning, match=f"left out 1 {reason}"):
        assert tracker.load_history(write(rows)) == 5
    trips = tracker.agents["ada"].memory.trips
    assert (trips["ended"] - trips["began"]).max() < HOUR
    for name in ("trips.csv", "trips.jsonl"):
        assert len(read_events(write(rows, name), model.site)) == len(rows) - 1
    assert len(load_trips(write(rows), model.matcher, IngestRules())) == 5
    assert caplog.text.count(reason) == 3


@pytest.mark.parametrize("apart", [DAY - HOUR, 2 * HOUR])
def test_trip_numbers_may_start_again(model, write, apart):
    there = [trip("0-0 0-8", MONDAY + n * apart, 1, goal=goal) for n, goal in enumerate(["station", "park", "station"])]
    back = [trip("0-8 0-0", MONDAY + n * apart + HOUR, 2) for n in range(3)]
    rows = list(flatten(there + back * (apart < DAY / 2)))
    trips = load_trips(write(rows), model.matcher, IngestRules())
    assert [each.goal for each in trips if each.goal] == ["station", "park", "station"]
    assert len(trips) == len({event.trip for event in read_events(write(rows, "a.jsonl"), model.site)})
    (tracker := GoalTracker(model)).track(pd.DataFrame(rows))
    assert len(tracker.agents["ada"].memory.trips) == len(trips) - 1  # the last has no `end`


def test_a_named_trip_may_pause(model, write):
    assert (
        len(
            load_trips(
                write(trip("0-0 0-4", MONDAY) + trip("0-4 0-8", MONDAY + 2 * HOUR)), model.matcher, IngestRules()
            )
        )
        == 1
    )


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("spelling", ["%Y-%m-%dT%H:%M:%S", "%d.%m.%Y %H:%M:%S"])
def test_local_times_keep_the_repeated_hour(model, write, order, spelling):
    steps = walk("0-0 0-8 8-8", AUTUMN - 300, every=20)
    times = [datetime.fromtimestamp(step.t, ZoneInfo("Europe/Berlin")).strftime(spelling) for step in steps]
    rows = [row | {"t": t} for row, t in zip(fixes(steps, agent="ada", trip=1), times)][::order]
    for name in ("trips.csv", "trips.jsonl"):
        assert sorted(event.t for event in read_events(write(rows, name), model.site)) == [step.t for step in steps]


def test_every_trip_and_row_that_teaches_nothing_is_accounted_for(model, write):
    tracker, known, new = GoalTracker(model), trip("0-0 0-8", MONDAY), trip("0-0 8-0", MONDAY + DAY, 2)
    assert tracker.load_history(write(known)) == 1
    new[1]["accuracy"], new[2]["lat"] = 900, 10
    nowhere = [new[0] | {"trip": 3, "t": MONDAY + 2 * DAY + n} for n in range(9)]
    ahead = trip("0-0 0-8", MONDAY + 200 * YEAR, agent="bo")
    with pytest.warns(RefusedEventsWarning):
        assert (
            tracker.load_history(write([*known, *new, new[5], *trip("8-8 8-0", MONDAY + 9, 4), *nowhere, *ahead])) == 1
        )
    assert tracker.left_out == {
        "trips that were already known": 1,
        "trips that overlap one already known": 1,
        "trips that went nowhere": 1,
        "rows coarser than ingest.max_accuracy": 1,
        "rows off the map": 1,
        "rows that repeat a time": 1,
        FUTURE: len(ahead),
    }
