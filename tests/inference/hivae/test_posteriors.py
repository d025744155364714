"""What a robot is told, from a model trained on simulated people alone."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support import BLOCK, DAY, HOUR, MONDAY, fixes, latlon, sit, walk
from tomd.clients.messages import Event


def belief(posterior):
    return {goal.id: goal.p for goal in posterior.goals} | {"other": posterior.other}


def trip(corners, t, **options):
    events = fixes(walk(corners, t, noise=4, seed=int(t), **options), trip=str(t))
    events[-1]["end"] = True
    return events


def days(count, *routes, first=0):
    """Each route once a day, four hours apart."""
    times = [MONDAY + day * DAY + (7 + 4 * n) * HOUR for day in range(first, first + count) for n in range(len(routes))]
    return [event for route, t in zip(routes * count, times) for event in trip(route, t)]


def test_a_strangers_goal_rises_to_the_top_and_is_then_reached(engine):
    tomd, steps = engine(), walk("0-0 0-8", noise=4)
    early, late = tomd.take(fixes(steps[:8])), tomd.take(fixes(steps[8:-6]))
    assert late.goals[0].id == "station"
    assert belief(late)["station"] > belief(early)["station"] + 0.2
    arrived = tomd.take(fixes(steps[-6:] + sit(steps[-1], 360)))
    assert (arrived.status, belief(arrived)) == ("arrived", {"station": 1, "other": 0})


@pytest.mark.parametrize(("hour", "place"), [(7, "station"), (15, "library")])
def test_the_hour_tells_apart_two_trips_that_begin_alike(engine, hour, place):
    tomd = engine()
    tomd.take(days(15, "0-0 0-8", "0-8 0-0", "0-0 0-8 8-8", "8-8 8-0 0-0"))
    posterior = tomd.take(fixes(walk("0-0 0-2", MONDAY + 15 * DAY + hour * HOUR), trip="today"))
    assert belief(posterior)[place] > 0.6


def test_one_agents_habits_say_nothing_of_another(engine):
    crowded, alone, events = engine(), engine(), fixes(walk("0-0 0-3", MONDAY + 20 * DAY))
    crowded.take(days(10, "0-0 0-8 8-8", "8-8 0-8 0-0"), agent="eve")
    assert crowded.take(events) == alone.take(events)


def test_a_change_of_mind_is_followed_within_a_few_fixes(engine):
    tomd, steps = engine(), walk("4-4 0-4 0-6 0-0", every=10, noise=4)
    turn = 6 * BLOCK // 15
    assert tomd.take(fixes(steps[: turn + 1])).goals[0].id == "station"
    assert tomd.take(fixes(steps[turn + 1 : turn + 7])).goals[0].id == "bakery"


def test_a_habitual_unlisted_destination_goes_to_other(engine):
    tomd = engine()
    tomd.take(days(10, "0-0 4-0 4-1", "4-1 4-0 0-0"))
    assert tomd.take(fixes(walk("0-0 3-0", MONDAY + 10 * DAY + 7 * HOUR), trip="today")).other > 0.6


def test_stopping_somewhere_unlisted_names_no_goal(engine):
    steps = walk("0-0 2-0 2-2")
    posterior = engine().take(fixes(steps + sit(steps[-1], 360)))
    assert (posterior.status, posterior.goals, posterior.other) == ("arrived", [], 1)


def test_an_outlier_counts_but_changes_nothing(engine):
    tomd, steps = engine(), walk("0-0 0-5")
    before = tomd.take(fixes(steps))
    after = tomd.take([{"t": steps[-1].t + 5} | dict(zip(("lat", "lon"), latlon(400, 0)))])
    assert (after.seq, after.goals, after.position) == (before.seq + 1, before.goals, before.position)


@pytest.mark.parametrize(
    "events",
    [
        fixes(walk("0-0 0-7", every=90, noise=8)),
        fixes(walk("8-0 1-7", noise=4)),
        [{"t": MONDAY + 40 * n, "node": f"0-{n}"} for n in (0, 3, 7)],
    ],
    ids=["sparse fixes", "a shortcut", "skipped nodes"],
)
def test_the_goal_is_found_despite(engine, events):
    assert engine().take(events).goals[0].id == "station"


@pytest.mark.parametrize("pace", [0.9, 1.5, 5])
def test_the_eta_follows_the_agents_own_pace(engine, pace):
    posterior = engine().take(fixes(walk("0-0 0-5", pace=pace, noise=3)))
    assert next(goal.eta for goal in posterior.goals if goal.id == "station") == pytest.approx(
        3 * BLOCK / pace, rel=0.25
    )


def test_untimed_trips_in_one_burst_all_teach_habits_but_not_a_pace(engine):
    tomd, there = engine(), [{"node": f"0-{n}"} for n in range(9)]
    tomd.take([event for way in (there, there[::-1]) * 3 for event in (*way, {"end": True})])
    assert len(tomd.tracker.agents["ada"].memory.trips) == 6
    best = tomd.take(there[:6]).goals[0]
    assert (best.id, best.eta) == ("station", pytest.approx(3 * BLOCK / 1.3, abs=1))


def test_waypoints_lie_ahead_and_come_only_on_request(engine):
    events = fixes(walk("0-0 0-5", noise=2))
    assert engine().take(events).waypoints is None
    last = engine(waypoints=True).take(events).waypoints[-1]
    assert last.t == events[-1]["t"] + 30
    assert [last.lat, last.lon] == pytest.approx(latlon(0, 5 * BLOCK + 45), abs=2e-4)


def test_lost_follows_silence_and_keeps_the_last_goals(engine):
    tomd = engine()
    live = tomd.take(fixes(walk("0-0 0-5")))
    assert live.expires == live.t + 120
    assert tomd.tracker.estimate([tomd.tracker.agents["ada"]], live.expires) == [replace(live, status="lost")]


corners = st.lists(st.tuples(st.integers(0, 8), st.integers(0, 8)), min_size=2, max_size=4, unique=True)
wanderings = st.builds(
    lambda corners, every: walk(" ".join(f"{r}-{c}" for r, c in corners), every=every, noise=6),
    corners,
    st.sampled_from([5, 30, 120]),
)


@settings(max_examples=25)
@given(wanderings, st.integers(1, 30))
def test_a_posterior_is_sound_and_the_same_however_the_events_were_batched(engine, steps, size):
    events, piecemeal = fixes(steps), engine()
    *_, posterior = [piecemeal.take(events[first : first + size]) for first in range(0, len(events), size)]
    assert belief(posterior) == pytest.approx(belief(engine().take(events)), abs=1e-5)
    shares = [goal.p for goal in posterior.goals]
    assert shares == sorted(shares, reverse=True)
    assert sum(shares) + posterior.other == pytest.approx(1, abs=1e-5)
    assert all(math.isfinite(goal.eta) and goal.eta >= 0 for goal in posterior.goals)


def test_agents_in_one_batch_get_what_each_would_get_alone(engine):
    walks = {f"agent-{n}": fixes(walk(f"{n}-0 {n}-{n + 1}", noise=5, seed=n)) for n in range(7)}
    together = engine()
    for name, events in walks.items():
        together.take(events[:3], name)
        for event in events[3:]:
            together.tracker.agents.apply(together.tracker.agents[name], Event(name, **event), 0)
    for posterior in together.tracker.estimate(list(together.tracker.agents.values()), -math.inf):
        assert belief(posterior) == pytest.approx(belief(engine().take(walks[posterior.agent])), abs=1e-5)
