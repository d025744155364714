"""Senders' clocks and backlogs, in a repository whose time of arrival the test chooses."""

import random
import time

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import DAY, MONDAY, eventually, fixes, sit, tomd, walk
from tomd.clients.messages import Event, Refusal
from tomd.daemon.settings.sections import PublishSettings, Settings
from tomd.daemon.sources.items import Decoded
from tomd.daemon.storage.repository import AgentRepository
from tomd.daemon.storage.sqlite_store import SqliteStore
from tomd.inference.files.tracks import Trip, write_trips

SETTINGS, WAY = Settings(publish=PublishSettings(waypoints=True)), walk("0-0 0-8 8-8")


@pytest.fixture
def repository(model, tmp_path):
    with SqliteStore.open(tmp_path) as store:
        yield AgentRepository(store, model, SETTINGS)


def send(repository, now, *events):
    """The reasons for refusals, and the posterior if one is published."""
    admitted = repository.admit([Decoded("", False, now, [Event("ada", **event) for event in events])])
    repository.commit()
    reasons = [item.reason for item in admitted.outcomes[0].items if isinstance(item, Refusal)]
    return reasons, next(iter(repository.tracker.estimate(admitted.agents, now)), None)


def stamped(step, error):
    return fixes([step])[0] | {"t": round(step.t + error)}


@pytest.mark.parametrize("error", [-900, -180, -100, 90, 180, 900])
def test_a_steady_offset_is_corrected_from_the_third_fix_and_a_repeat_is_still_late(repository, error):
    rng = random.Random(error)
    answers = [send(repository, step.t + rng.random(), stamped(step, error)) for step in WAY[:60]]
    for step, (refused, posterior) in zip(WAY[2:], answers[2:]):
        assert (refused, posterior.status) == ([], "tracking")
        assert (posterior.t, posterior.expires, posterior.waypoints[0].t) == pytest.approx(
            (step.t, step.t + 120, step.t + 10), rel=0, abs=2
        )
    assert send(repository, WAY[60].t, *(stamped(step, error) for step in WAY[2:60]))[0] == ["late"] * 58
    assert repository.tracker.estimate([repository.agent("ada")], WAY[59].t + 125)[0].status == "lost"


@pytest.mark.parametrize("error", [-300, 300])
def test_a_clock_that_is_set_right_is_believed_again(repository, error):
    for n, step in enumerate(WAY[:25]):
        _, posterior = send(repository, step.t, stamped(step, error if n < 20 else 0))
    assert (posterior.t, repository.agent("ada").clock) == (step.t, None)


ARRIVALS = {
    "a replay at full speed": lambda n, t: (t, MONDAY + 900 + n / 10),
    "a replay at twice the speed": lambda n, t: (t, MONDAY + 900 + 2.5 * n),
    "yesterday's recording": lambda n, t: (t, t + DAY),
    "a delay that builds up and stays": lambda n, t: (t, t + min(10 * n, 300)),
    "a buffer that is sent every 4 minutes": lambda n, t: (t, MONDAY + 240 * (n // 48 + 1)),
    "a single bad time": lambda n, t: (t + 300 * (n in (0, 9)), t),
    "a wrong time zone": lambda n, t: (t + 3_600, t),
    "milliseconds": lambda n, t: (t * 1_000, t),
}


@pytest.mark.parametrize("arrival", ARRIVALS.values(), ids=ARRIVALS)
def test_no_offset_is_seen_in(repository, arrival):
    for n, fix in enumerate(fixes(WAY)):
        t, now = arrival(n, fix["t"])
        refused, _ = send(repository, now, fix | {"t": t})
        assert (refused, repository.agent("ada").offset) == (["future"] * (t > now), 0)


def eventful_day():
    """Arrival times and events of a phone that is 5 minutes ahead, uploads a backlog, and ends with a coarse fix."""
    past = fixes((there := walk("8-8 8-0", MONDAY - DAY, every=60)) + sit(there[-1], 660, every=120))
    live = [(step.t, [stamped(step, 300)]) for step in WAY[:12]]
    live[5][1].extend(past[:1])
    live[7][1].extend(past[1:])
    return [*live, (WAY[12].t, [stamped(WAY[12], 300) | {"accuracy": 900, "end": True, "goal": "school"}])]


@settings(max_examples=6)
@given(st.lists(st.sampled_from(["run", "crash", "checkpoint", "save and crash"]), min_size=13, max_size=13))
def test_the_log_gives_the_same_agent_after_any_crash(model, tmp_path_factory, fates):
    with SqliteStore.open(tmp_path_factory.mktemp("state")) as store:
        repository = AgentRepository(store, model, SETTINGS)
        for (now, events), fate in zip(eventful_day(), fates):
            send(repository, now, *events)
            before = msgspec.to_builtins(repository.agent("ada"))
            if fate == "checkpoint":
                list(repository.checkpoint())
            elif fate == "save and crash":
                repository.save(["ada"])
            if "crash" in fate:
                repository = AgentRepository(store, model, SETTINGS)
                assert msgspec.to_builtins(repository.agent("ada")) == before
        assert repository.agent("ada").memory.goals == ["park", "school"]


def test_a_backlogs_positions_expire_and_a_forgotten_backlog_is_refused(repository):
    past = fixes(walk("0-0 0-8", MONDAY - DAY))
    send(repository, MONDAY, {"t": MONDAY, "node": "4-4", "end": True}, *past)
    assert repository.expire_trips(repository.silent(MONDAY + 1), MONDAY + 1) == ["ada"]
    stored = repository.store.load("ada")
    assert (stored.backlog, stored.memory.goals, stored.journey.last.node) == (None, ["station"], "4-4")
    repository.erase({"ada"}, MONDAY + 5)
    assert send(repository, MONDAY + 9, {"t": MONDAY + 9, "node": "4-4"}, *past)[0] == ["forgotten"] * len(past)


def check_a_phones_faults(service, tmp_path):
    """What a daemon does and says, whether it runs alone or in a cluster."""
    days = [walk("0-0 0-8", MONDAY + n * DAY, every=40) for n in range(3)]
    lost_end = {"t": days[0][-1].t + 5, "lat": 12.345, "lon": 0, "end": True}
    answer = service.post([{"t": time.time(), "node": "4-4"}, *fixes(days[0], trip="1"), lost_end], "/v1/events/ada")
    assert (answer["refused"], [each["reason"] for each in answer["partial"]]) == ([], ["off_map"])
    eventually(lambda: service.metric("tomd_events_partial_total") == 1)
    assert service.metric("tomd_events_accepted_total") == len(days[0]) + 2
    write_trips(tmp_path / "past.csv", [Trip("ada", "1", steps) for steps in days])
    assert tomd("history", tmp_path / "past.csv", "--config", service.config).stdout.splitlines() == [
        "learned from 2 trips of 1 agents",
        f"read {sum(map(len, days))} positions of agent ada from {tmp_path / 'past.csv'}",
        "left out 1 trips that were already known",
        "offered 3 trips of 1 agents in all",
    ]


def test_a_daemon_counts_the_usable_part_of_a_backlog_and_history_knows_of_it(daemon, tmp_path):
    check_a_phones_faults(daemon().start(), tmp_path)
