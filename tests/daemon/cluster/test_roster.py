from hypothesis import given
from hypothesis import strategies as st

from tomd.daemon.cluster.roster import PARTITIONS, SESSION_WEIGHT, Roster

DAEMONS = [f"d{n}" for n in range(40)]
steps = st.lists(
    st.tuples(st.sampled_from(["joined", "joined", "leaving", "without", "release"]), st.sampled_from(DAEMONS))
)


def settled(roster):
    while busy := [name for name in roster.daemons if roster.surplus(name)]:
        roster = roster.released(busy[0], roster.surplus(busy[0])[-1:])
    return roster


def of(count):
    roster = Roster()
    for name in DAEMONS[:count]:
        roster = roster.joined(name)
    return settled(roster)


@given(steps)
def test_nothing_is_taken_from_a_live_daemon_and_nothing_is_left_unheld(steps):
    roster = Roster()
    for verb, name in steps:
        surplus = roster.surplus(name)[-1:]

        def amend(roster, verb=verb, name=name, surplus=surplus):
            return roster.released(name, surplus) if verb == "release" else getattr(roster, verb)(name)

        before, roster = roster, amend(roster)
        assert amend(roster) == roster
        assert all(old in (new, name, None) for old, new in zip(before.owners, roster.owners))
        assert before.session in (roster.session, name, None)
        assert roster.tenure == before.tenure + (roster.session not in (before.session, None))
        assert not roster.members or (all(roster.owners) and roster.session in roster.members)
    assert set(settled(roster).owners) <= {*roster.members, None}


def test_shares_are_even_and_the_sessions_holder_gets_less():
    shares = {count: [len(of(count).partitions(name)) for name in DAEMONS[:count]] for count in (1, 2, 3, 5, 9, 40)}
    assert (PARTITIONS, SESSION_WEIGHT) == (32, 8)
    assert shares == {
        1: [32],
        2: [12, 20],
        3: [6, 13, 13],
        5: [0, 8, 8, 8, 8],
        9: [0] + [4] * 8,
        40: [0] + [1] * 32 + [0] * 7,
    }


def test_a_newcomer_moves_only_its_own_share():
    before, after = of(3), settled(of(3).joined("new"))
    assert {new for old, new in zip(before.owners, after.owners) if old != new} == {"new"}
