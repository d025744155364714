from hypothesis import given
from hypothesis import strategies as st

from tomd.daemon.cluster.assignment import PARTITIONS, SESSION_WEIGHT, Assignment

DAEMONS = [f"d{n}" for n in range(40)]
steps = st.lists(
    st.tuples(st.sampled_from(["joined", "joined", "leaving", "without", "release"]), st.sampled_from(DAEMONS))
)


def settled(assignment):
    while busy := [name for name in assignment.daemons if assignment.surplus(name)]:
        assignment = assignment.released(busy[0], assignment.surplus(busy[0])[-1:])
    return assignment


def of(count):
    assignment = Assignment()
    for name in DAEMONS[:count]:
        assignment = assignment.joined(name)
    return settled(assignment)


@given(steps)
def test_nothing_is_taken_from_a_live_daemon_and_nothing_is_left_unheld(steps):
    assignment = Assignment()
    for verb, name in steps:
        surplus = assignment.surplus(name)[-1:]

        def amend(assignment, verb=verb, name=name, surplus=surplus):
            return assignment.released(name, surplus) if verb == "release" else getattr(assignment, verb)(name)

        before, assignment = assignment, amend(assignment)
        assert amend(assignment) == assignment
        assert all(old in (new, name, None) for old, new in zip(before.owners, assignment.owners))
        assert before.session in (assignment.session, name, None)
        assert assignment.epoch == before.epoch + (assignment.session not in (before.session, None))
        assert not assignment.members or (all(assignment.owners) and assignment.session in assignment.members)
    assert set(settled(assignment).owners) <= {*assignment.members, None}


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
