import math

import pytest

from tests.support import MONDAY, latlon
from tomd.clients.messages import Event
from tomd.inference.tracking.admission import BURST, IngestRules
from tomd.inference.tracking.agents import AgentTable
from tomd.inference.tracking.trips import TripRules, TripSegmenter

NOW = MONDAY
HERE = dict(zip(("lat", "lon"), latlon(0, 0)))


@pytest.fixture
def tracker(matcher):
    return AgentTable(TripSegmenter(matcher, matcher.usual_reach, TripRules()), IngestRules())


def refusals(tracker, *events, retained=False):
    admission = tracker.admit([Event("ada", **event) for event in events], [retained] * len(events), NOW)
    return [refusal.reason for refusal in admission.refusals.values()]


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (HERE | {"t": NOW + 3_600}, "future"),
        (HERE | {"t": NOW * 1000}, "future"),
        (HERE | {"t": math.inf}, "future"),
        (HERE | {"accuracy": 201}, "coarse"),
        ({"lat": HERE["lon"], "lon": HERE["lat"]}, "off_map"),
        ({"lat": 0, "lon": 0}, "off_map"),
        ({"node": "nowhere"}, "off_map"),
    ],
)
def test_a_refused_event_leaves_no_trace(tracker, event, reason):
    assert refusals(tracker, event) == [reason]
    assert tracker == {}


@pytest.mark.parametrize(("t", "expected"), [(None, ["retained"]), (NOW - 121, ["retained"]), (NOW - 5, [])])
def test_a_retained_event_must_be_timed_and_fresh(tracker, t, expected):
    assert refusals(tracker, HERE | {"t": t}, retained=True) == expected


def test_an_event_delivered_twice_counts_once(tracker):
    timed, named = HERE | {"t": NOW - 9}, HERE | {"id": "a"}
    assert refusals(tracker, timed, timed, HERE | {"t": NOW - 10}, named, named) == ["late", "late", "duplicate"]
    assert tracker["ada"].seq == 2


def test_untimed_events_all_count_in_their_order(tracker):
    nodes = ["0-0", "0-1", "0-5"]
    assert refusals(tracker, *({"node": node} for node in nodes)) == []
    assert [step.node for step in tracker["ada"].journey.steps] == nodes


def test_an_end_may_follow_its_position_at_the_same_time_once(tracker):
    end = {"t": NOW, "end": True}
    assert refusals(tracker, {"t": NOW - 400, "node": "0-0"}, {"t": NOW, "node": "0-8"}, end, end) == ["late"]
    assert tracker["ada"].memory.goals == ["station"]


def test_an_agent_past_its_rate_is_refused_but_a_backlog_is_not(tracker):
    flood = refusals(tracker, *[{"node": "0-0"}] * (BURST + 1_000))
    assert set(flood) == {"limit"}
    assert len(flood) == pytest.approx(1_000, abs=5)
    backlog = [Event("bo", NOW - 3 * BURST + n, node="0-0") for n in range(2 * BURST)]
    assert not tracker.admit(backlog, [False] * len(backlog), NOW).refusals


def test_past_the_limit_of_agents_only_strangers_are_refused(matcher):
    tracker = AgentTable(TripSegmenter(matcher, 30, TripRules()), IngestRules(max_agents=2))
    admission = tracker.admit([Event(name, node="0-0") for name in "abca"], [False] * 4, NOW)
    assert {index: refusal.reason for index, refusal in admission.refusals.items()} == {2: "limit"}


def test_a_whole_batch_of_ids_is_known_when_it_comes_again_and_later_only_the_latest(tracker):
    events = [{"id": str(n), "node": "0-0"} for n in range(10_000)]
    assert refusals(tracker, *events, *events) == ["duplicate"] * 10_000
    later = [Event("ada", id=f"later-{n}", node="0-0") for n in range(1_024)]
    tracker.admit(later, [False] * len(later), NOW + 600)
    assert 1_024 <= len(tracker["ada"].seen) < 2_048


def test_after_the_clock_is_put_back_fixes_count_again_but_old_ones_do_not(tracker):
    tracker.admit([Event("ada", node="0-0")], [False], NOW + 3_600)
    assert refusals(tracker, HERE | {"t": NOW - 900}, HERE | {"t": NOW - 1}, HERE | {"t": NOW - 2}) == ["late"] * 2
    assert (tracker["ada"].seq, tracker["ada"].t) == (2, NOW - 1)
