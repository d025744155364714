"""The ledger and the store, with no process around them, so that a crash can fall at every step."""

import math
from itertools import islice

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from more_itertools import chunked

from tests.support import DAY, MONDAY, fixes, sit, walk
from tomd.daemon.cluster.snapshot import Snapshot
from tomd.daemon.cluster.store import ClusterStore, Partition
from tomd.daemon.ledger import Ledger
from tomd.daemon.settings import Settings
from tomd.daemon.solo.folder import Folder
from tomd.inference.errors import TomdError
from tomd.inference.messages import Event
from tomd.inference.tracker import IngestRules
from tomd.inference.trips import TripCutter

SETTINGS, NOW = Settings(ingest=IngestRules(max_age=math.inf)), MONDAY + 9 * DAY


def life(agent, seed):
    there = walk("0-0 0-8", every=20, noise=4, seed=seed)
    rest = sit(there[-1], 200, every=20, noise=4, seed=seed)
    steps = there + rest + walk("0-8 4-8", rest[-1].t + 20, every=20, noise=4, seed=seed)
    return [Event(agent, **fix) for fix in fixes(steps)]


EVENTS = sorted(life("ada", 1) + life("bo", 2), key=lambda event: event.t)


def take(ledger, events):
    refusals = ledger.record(events, [False] * len(events), NOW)[1]
    ledger.commit()
    return [refusal.reason for refusal in refusals.values()]


def everyone(ledger):
    return {name: msgspec.to_builtins(ledger.agent(name)) for name in ("ada", "bo")}


@pytest.fixture(scope="module")
def undisturbed(model, tmp_path_factory):
    with Folder.open(tmp_path_factory.mktemp("state")) as store:
        take(ledger := Ledger(store, model, SETTINGS), EVENTS)
        assert ledger.agent("ada").memory.goals == ["station"]
        return everyone(ledger)


lives = st.tuples(st.integers(0, 12), st.integers(1, 15), st.integers(0, 3), st.booleans())


@settings(max_examples=25)
@given(st.lists(lives, max_size=12))
def test_any_crashes_and_redeliveries_end_as_an_undisturbed_run(model, undisturbed, tmp_path_factory, runs):
    folder, sent = tmp_path_factory.mktemp("state"), 0
    for again, more, checkpoint_steps, commits in [*runs, (0, len(EVENTS), 0, True)]:
        with Folder.open(folder) as store:
            ledger, events = Ledger(store, model, SETTINGS), EVENTS[max(sent - again, 0) : sent + more]
            saving = ledger.checkpoint()
            list(islice(saving, checkpoint_steps // 2))
            ledger.record(events, [False] * len(events), NOW)
            if commits:
                ledger.commit()
                sent += more
            list(islice(saving, checkpoint_steps))
    with Folder.open(folder) as store:
        assert everyone(Ledger(store, model, SETTINGS)) == undisturbed


@given(st.permutations(range(8)), st.integers(1, 8))
@settings(max_examples=20)
def test_in_any_order_and_batches_exactly_the_fixes_that_move_time_on_count(model, tmp_path_factory, order, size):
    events = life("ada", 0)
    with Folder.open(tmp_path_factory.mktemp("state")) as store:
        ledger = Ledger(store, model, SETTINGS)
        for part in chunked(order, size):
            take(ledger, [events[n] for n in part])
        newest = [n for at, n in enumerate(order) if n == max(order[: at + 1])]
        assert (ledger.agent("ada").seq, ledger.agent("ada").t) == (len(newest), events[7].t)


@pytest.fixture
def poisoned(monkeypatch):
    """Before each event comes one that makes an engine throw, after half changing its agent."""

    def observe(self, journey, step, *rest, real=TripCutter.observe):
        arrival = real(self, journey, step, *rest)
        if step.accuracy == 13:
            raise ArithmeticError(step.lat)
        return arrival

    monkeypatch.setattr(TripCutter, "observe", observe)
    return [each for event in EVENTS for each in (msgspec.structs.replace(event, accuracy=13), event)]


def test_a_clusters_store_also_rebuilds_an_agent_without_the_event_that_threw(model, undisturbed, poisoned):
    store = ClusterStore(None, None, None)
    store.partitions[0], store.snapshots = Partition(0), {name: Snapshot(None, bytes(16)) for name in ("ada", "bo")}
    ledger = Ledger(store, model, SETTINGS)
    for number, part in enumerate(chunked(poisoned, 4)):
        assert len(ledger.record(part, [False] * len(part), NOW)[1]) == len(part) // 2
        if number % 2:
            ledger.commit()
            list(ledger.checkpoint() if number % 3 == 1 else ())
    assert everyone(ledger) == undisturbed


def test_an_event_that_makes_an_engine_throw_leaves_no_trace(model, undisturbed, poisoned, tmp_path, monkeypatch):
    with Folder.open(tmp_path) as store:
        ledger = Ledger(store, model, SETTINGS)
        for number, part in enumerate(chunked(poisoned, 10)):
            assert take(ledger, part) == ["failed"] * (len(part) // 2)
            list(ledger.checkpoint() if number % 3 == 1 else ())
        assert everyone(ledger) == undisturbed == everyone(Ledger(store, model, SETTINGS))
        assert take(ledger, [Event("ada", NOW, node="0-0")]) == []
        monkeypatch.setattr(TripCutter, "observe", lambda *_: 1 / 0)
        assert Ledger(store, model, SETTINGS).agent("ada").seq == undisturbed["ada"]["seq"] + 1


@pytest.mark.parametrize("find", [b"station", b"agents_shown", None])
def test_damage_anywhere_is_reported_and_left_as_it_is(model, tmp_path, find):
    with Folder.open(tmp_path) as store:
        take(ledger := Ledger(store, model, SETTINGS), EVENTS)
        list(ledger.checkpoint())
    content = (tmp_path / "state.db").read_bytes()
    content = content.replace(find, b"\x01" * len(find)) if find else content[: len(content) // 2]
    (tmp_path / "state.db").write_bytes(content)
    with pytest.raises(TomdError, match=r"state\.db cannot be used"), Folder.open(tmp_path) as store:
        take(Ledger(store, model, SETTINGS), [Event("ada", NOW, node="0-0")])
    assert (tmp_path / "state.db").read_bytes() == content


def test_after_a_checkpoint_no_file_holds_a_finished_trips_fixes(model, tmp_path):
    fix = msgspec.msgpack.encode(EVENTS[6].lat)
    with Folder.open(tmp_path) as store:
        take(ledger := Ledger(store, model, SETTINGS), EVENTS)
        assert any(fix in path.read_bytes() for path in tmp_path.glob("*-wal"))
        list(ledger.checkpoint())
        assert not any(fix in path.read_bytes() for path in tmp_path.iterdir())
