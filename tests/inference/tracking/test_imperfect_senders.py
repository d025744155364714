"""Events as real phones send them: partly unusable, late, renumbered, or on a clock that is off."""

import random
import warnings
from datetime import datetime
from zoneinfo import ZoneInfo

import msgspec
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from more_itertools import chunked, flatten

from tests.support import DAY, HOUR, MONDAY, fixes, sit, walk
from tomd.clients.messages import decode_events
from tomd.inference import GoalTracker, RefusedEventsWarning
from tomd.inference.tracking.backlog import MAX_GAPS
from tomd.inference.tracking.episodes import MAX_PENDING

WAY = walk("0-0 0-8", every=20)
LAST = fixes(WAY)[-1]
BERLIN, AUTUMN = ZoneInfo("Europe/Berlin"), 1_729_990_800.0  # the clocks went back at this moment


class Phone:
    """One agent of a tracker of its own."""

    def __init__(self, model, **options):
        self.tracker, self.taught = GoalTracker(model, **options), []
        self.tracker.agents.on_arrival = lambda agent, arrival, before: self.taught.append(arrival.place)

    @property
    def agent(self):
        return self.tracker.agents["ada"]

    @property
    def posterior(self):
        return self.tracker.estimate([self.agent])[0]

    def send(self, *events):
        """The reasons for what was refused, with a + if the rest of the event counted."""
        with warnings.catch_warnings(action="ignore", category=RefusedEventsWarning):
            self.tracker.admit([{"agent": "ada"} | event for event in events])
        return [each.reason + "+" * each.partial for each in self.tracker.refusals.values()]


UNUSABLE = {
    "coarse": LAST | {"t": LAST["t"] + 5, "accuracy": 900},
    "off_map": {"t": LAST["t"] + 5, "lat": 0, "lon": 0},
    "late": LAST,
}


@pytest.mark.parametrize("reason", UNUSABLE)
@pytest.mark.parametrize("identity", [{}, {"id": 7}])
def test_an_end_counts_once_without_its_fix(model, reason, identity):
    phone, end = Phone(model), UNUSABLE[reason] | {"end": True} | identity
    assert phone.send(*fixes(WAY), end) == [f"{reason}+"]
    assert phone.send(end) == ["duplicate" if identity else "late"]
    posterior = phone.posterior
    assert (posterior.status, posterior.goals[0].id, posterior.seq) == ("arrived", "station", len(WAY) + 1)
    assert phone.taught == ["station"]


@pytest.mark.parametrize("reason", UNUSABLE)
def test_an_utterance_counts_once_without_its_fix(model, reason):
    phone, said = Phone(model, text=True), UNUSABLE[reason] | {"utterance": "my train"}
    assert phone.send(*fixes(WAY), said, said) == [f"{reason}+", "duplicate"]
    assert (phone.agent.episode.observations, phone.agent.moved) == (['says "my train"'], LAST["t"])


@pytest.mark.parametrize(
    ("way", "reason", "taught"),
    [("0-0 0-8", "coarse", ["station"]), ("0-0 0-5", "coarse", []), ("0-0 0-8", "off_map", [])],
)
def test_an_old_position_ends_a_trip_only_at_a_place_that_the_agent_has_not_left(model, way, reason, taught):
    phone = Phone(model)
    phone.send(*fixes(walk(way)), UNUSABLE[reason] | {"t": MONDAY + 900, "end": True})
    assert (phone.taught, [goal.id for goal in phone.posterior.goals]) == (taught, taught)


def test_a_fix_counts_without_an_action_that_cannot_be_weighed(model):
    without_llm, dead_llm = Phone(model), Phone(model, text=True)
    assert without_llm.send(*fixes(WAY, action="walks")) == ["unsupported+"] * len(WAY)
    dead_llm.send({"t": MONDAY - 1, "action": "waits"})
    dead_llm.agent.episode.observations *= MAX_PENDING
    assert dead_llm.send(*fixes(WAY, action="walks")) == ["limit+"] * len(WAY)
    assert without_llm.agent.journey == dead_llm.agent.journey
    assert (dead_llm.send(LAST | {"action": "walks"}), dead_llm.agent.moved) == (["limit"], LAST["t"])


def test_an_old_end_with_text_leaves_the_live_trip_open(model):
    phone = Phone(model, text=True)
    phone.send(*fixes(WAY), {"t": MONDAY + 1, "utterance": "done", "end": True})
    assert phone.agent.journey.steps


@pytest.mark.parametrize(
    ("goal", "refused", "taught"),
    [("park", [], "park"), ("CLINIC", [], "clinic"), ("moon", ["unsupported+"], "station")],
)
def test_an_end_teaches_the_place_that_it_names(model, goal, refused, taught):
    phone = Phone(model)
    assert phone.send(*fixes(WAY[:-1]), LAST | {"end": True, "goal": goal}) == refused
    assert (phone.taught, phone.agent.memory.goals) == ([taught], [taught])
    assert phone.send({"t": LAST["t"] + 1, "end": True, "goal": "school"}) == ["late+"]


def test_a_frame_is_followed_as_its_events_are(model):
    rows = [*fixes(WAY), UNUSABLE["coarse"] | {"end": True, "goal": "park"}]
    with pytest.warns(RefusedEventsWarning, match="1 in part as coarse"):
        posteriors = (phone := Phone(model)).tracker.track(pd.DataFrame(rows).assign(agent="ada"))
    assert posteriors.loc[len(WAY)].iloc[0][["status", "goal", "seq"]].tolist() == ["arrived", "station", len(rows)]
    assert phone.taught == ["park"]


def test_a_counter_may_start_again_but_an_event_may_not_come_again(model):
    phone, numbered = Phone(model), [fix | {"id": n % 3} for n, fix in enumerate(fixes(WAY))]
    assert phone.send(*numbered) == []
    assert phone.send(*numbered) == ["duplicate"] * len(WAY)


def day(n, ending):
    steps = walk("0-0 0-8", MONDAY - n * DAY, every=20)
    if ending == "stay":
        return fixes(steps + sit(steps[-1], 660, every=60))
    return fixes(steps, trip="commute" + str(n))[:-1] + fixes(steps[-1:], trip="commute" + str(n), end=True)


LIVE = fixes(walk("8-8 8-0 4-0 4-4", every=20))


@pytest.mark.parametrize("ending", ["stay", "end"])
@pytest.mark.parametrize("newest_first", [False, True])
@settings(max_examples=8)
@given(seed=st.integers(0, 999), size=st.integers(1, 50))
def test_a_backlog_teaches_each_trip_once_and_leaves_the_live_trip_alone(model, ending, newest_first, seed, size):
    days, rng, phone, undisturbed = (
        [day(n, ending) for n in (4, 3, 2, 1)],
        random.Random(seed),
        Phone(model),
        Phone(model),
    )
    messages, live = days[::-1] if newest_first else list(chunked(flatten(days), size)), iter(LIVE)
    phone.send(next(live))
    for n, message in enumerate(messages):
        assert phone.send(*message) == ["late"] * (n == 0 and len(message) == 1)
        again = rng.choice(messages[: n + 1])
        assert phone.send(*again) == ["late"] * len(again)
        phone.send(*(fix for _, fix in zip(range(rng.random() < 0.2), live)))
        phone.tracker.restore(phone.tracker.save())
    phone.send(*live)
    undisturbed.send(*LIVE)
    assert (phone.taught, phone.agent.seq) == (["station"] * 4, len(LIVE) + sum(map(len, days)))
    assert (phone.agent.journey, phone.agent.t) == (undisturbed.agent.journey, LIVE[-1]["t"])


@pytest.mark.parametrize(("goes_on", "taught"), [(False, ["station"]), (True, [])])
def test_a_backlogs_last_trip_ends_at_its_place_unless_the_agent_walked_on(model, goes_on, taught):
    phone = Phone(model)
    live = walk("0-8 8-8 8-2", LAST["t"] + 20, pace=1)[:140] if goes_on else sit(WAY[-1], 700, every=20)
    assert phone.send(*fixes(live[:1] + WAY + live[1:])) == []
    assert (phone.taught, phone.agent.backlog) == (taught, None)


def test_fixes_are_late_unless_two_lie_well_inside_a_long_silence(model):
    phone = Phone(model)
    phone.send(*fixes(WAY), LAST | {"t": MONDAY + 5 * HOUR, "lat": WAY[0].lat, "lon": WAY[0].lon})
    times = [MONDAY - 60, MONDAY + 1, LAST["t"], MONDAY + 5 * HOUR - 60]
    assert phone.send(*(LAST | {"t": t} for t in times)) == ["late"] * 4
    seq = phone.agent.seq
    assert (phone.send(LAST | {"t": MONDAY + HOUR}), phone.agent.seq) == (["late"], seq)
    assert (phone.send(LAST | {"t": MONDAY + HOUR + 5}), phone.agent.seq) == ([], seq + 2)


def test_few_gaps_are_kept_and_among_them_the_widest_and_the_newest(model):
    phone = Phone(model)
    phone.send(*({"t": MONDAY + n * HOUR, "node": f"0-{n % 2}"} for n in range(100)))
    assert len(phone.agent.gaps) == MAX_GAPS
    assert phone.send(*(LAST | {"t": t + n} for t in (MONDAY - DAY, MONDAY + 98.5 * HOUR) for n in range(2))) == []


def local(t):
    return datetime.fromtimestamp(t, BERLIN).replace(tzinfo=None).isoformat()


NIGHT = [AUTUMN + 300 * n for n in range(-18, 18)]


@pytest.mark.parametrize("size", [1, 7, 36])
def test_local_times_keep_the_repeated_hour(model, size):
    phone, events = Phone(model), [LAST | {"t": local(t)} for t in NIGHT]
    for part, times in zip(chunked(events, size), chunked(NIGHT, size)):
        assert (phone.send(*part), phone.agent.t) == ([], times[-1])
        assert phone.send(part[-1]) == ["late"]
    assert phone.send(*events) == ["late"] * len(events)


@pytest.mark.parametrize("t", [AUTUMN - 1_800, AUTUMN + 1_800])
def test_a_live_local_time_is_the_occurrence_that_fits_the_present(model, t):
    table, message = GoalTracker(model).agents, msgspec.json.encode(LAST | {"t": local(t)})
    table.admit(decode_events("tomd/events/ada", message, BERLIN), [False], t + 2)
    assert table["ada"].t == t


@pytest.mark.parametrize("order", [1, -1])
def test_a_frame_of_local_times_keeps_the_repeated_hour(model, order):
    frame = pd.DataFrame([LAST | {"agent": "ada", "t": pd.Timestamp(local(t))} for t in NIGHT[::order]])
    assert [each.timestamp() for each in GoalTracker(model).track(frame).time.unique()] == NIGHT
