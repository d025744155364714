"""Episodes, and their fusion with positions."""

import math

import pytest

from tests.support import HOUR, MONDAY, fixes, sit, walk
from tomd.clients.messages import Event
from tomd.inference.autotom.particle_filter import SWITCH, prior
from tomd.inference.tracking.episode_state import Particle


def episode_of(tomd):
    return tomd.tracker.agents["ada"].episode


def weigh(tomd, **scores):
    """Stands in for the LLM, and returns the posterior."""
    episode = episode_of(tomd)
    episode.weighed = len(episode.observations)
    episode.particles = [
        Particle(goal, prior(episode), [scores.get(goal.split()[-1], 0)] * episode.weighed)
        for goal in episode.candidates
    ]
    return tomd.take([])


def test_an_episode_keeps_its_context_and_goals_and_each_text_stays_on_one_line(engine):
    tomd = engine()
    posterior = tomd.take(
        [
            {"context": "At\nhome.", "goals": ["tea", "nap", "tea"]},
            {"state": "the kettle is full"},
            {"action": "sits\nSo they want to nap.", "utterance": "Phew"},
            {"action": "yawns"},
        ]
    )
    episode = episode_of(tomd)
    assert (episode.context, episode.goals) == ("At home.", ["tea", "nap"])
    assert episode.observations == ['(the kettle is full) sits So they want to nap. and says "Phew"', "yawns"]
    assert (posterior.engine, posterior.seq, posterior.pending, posterior.goals, posterior.other) == (
        "autotom",
        2,
        2,
        [],
        1,
    )


@pytest.mark.parametrize(
    ("first", "second", "kept"),
    [
        ({}, {"t": MONDAY + 60}, 2),
        ({}, {"t": MONDAY + HOUR}, 1),
        ({"end": True}, {"t": MONDAY + 1}, 1),
        ({"trip": "a"}, {"t": MONDAY + HOUR, "trip": "a"}, 2),
        ({"trip": "a"}, {"t": MONDAY + 1, "trip": "b"}, 1),
    ],
)
def test_silence_or_the_senders_word_begins_an_episode(engine, first, second, kept):
    (tomd := engine()).take([{"t": MONDAY, "action": "one"} | first, {"action": "two"} | second])
    assert len(episode_of(tomd).observations) == kept


def test_an_ended_episode_has_arrived_once_it_is_weighed(engine):
    tomd = engine()
    assert tomd.take([{"action": "sips", "goals": ["tea", "nap"], "end": True}]).status == "tracking"
    posterior = weigh(tomd, tea=3)
    assert (posterior.status, posterior.seq, posterior.goals[0].id, posterior.goals[0].lat) == (
        "arrived",
        1,
        "tea",
        None,
    )


def test_text_is_a_duplicate_only_with_the_same_time_and_words_and_never_makes_a_fix_late(engine):
    one, two = ({"t": MONDAY, "action": action} for action in ("one", "two"))
    events = [
        one,
        two,
        one,
        one | {"t": MONDAY - 1},
        {"t": MONDAY - 2, "node": "0-0"},
        {"action": "one"},
        {"action": "one"},
    ]
    admission = engine().tracker.agents.admit([Event("ada", **event) for event in events], [False] * 7, MONDAY)
    assert [refusal.reason for refusal in admission.refusals.values()] == ["duplicate"]


def test_what_is_said_on_the_way_multiplies_into_the_position_posterior(engine):
    tomd, steps = engine(), walk("0-0 0-2")
    before = tomd.take(fixes(steps))
    waiting = tomd.take([{"t": steps[-1].t, "utterance": "I need to return this book"}])
    assert (waiting.engine, waiting.pending, waiting.seq) == ("hivae", 1, before.seq)
    after = weigh(tomd, Library=3)
    assert (after.engine, after.pending, after.seq, after.position) == ("fused", 0, before.seq + 1, before.position)
    gain = {new.id: new.p / old.p for old in before.goals for new in after.goals if new.id == old.id}
    assert gain["library"] / gain["station"] == pytest.approx(math.exp(3), rel=SWITCH)
    assert after.other / before.other == pytest.approx(gain["station"], rel=0.01)


def test_what_is_said_at_rest_holds_for_the_next_trip_and_ends_with_it(engine):
    tomd, rest = engine(), sit(walk("0-0 0-1")[0], 400)
    tomd.take([*fixes(rest), {"t": rest[-1].t, "utterance": "Off to catch my train"}])
    assert weigh(tomd, Station=3).status == "arrived"
    way = walk("0-0 0-8", rest[-1].t + 5, pace=0.7)
    assert tomd.take(fixes(way)).engine == "fused"
    assert tomd.take(fixes(sit(way[-1], 400))).engine == "hivae"
    assert episode_of(tomd) is None


def test_a_senders_own_goals_are_not_fused(engine):
    (tomd := engine()).take([{"node": "0-0", "action": "yawns", "goals": ["tea", "nap"]}])
    posterior = weigh(tomd, nap=2)
    assert (posterior.engine, posterior.goals[0].id, posterior.position is not None) == ("autotom", "nap", True)
