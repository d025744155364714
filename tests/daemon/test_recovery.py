"""The ledger and the store, with no process around them, so that a crash can fall at every step."""

import math
from itertools import islice

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from more_itertools import chunked

from tests.support import DAY, MONDAY, fixes, sit, walk
from tomd.clients.errors import TomdError
from tomd.clients.messages import Event, Refusal
from tomd.daemon.cluster.snapshot import Snapshot
from tomd.daemon.cluster.store import ClusterStore, Partition
from tomd.daemon.settings.sections import Settings
from tomd.daemon.sources.items import Decoded
from tomd.daemon.storage.repository import AgentRepository
from tomd.daemon.storage.sqlite_store import SqliteStore
from tomd.inference.tracking.admission import IngestRules
from tomd.inference.tracking.trips import TripSegmenter

SETTINGS, NOW = Settings(ingest=IngestRules(max_age=math.inf)), MONDAY + 9 * DAY


def life(agent, seed):
    there = walk("0-0 0-8", every=20, noise=4, seed=seed)
    rest = sit(there[-1], 400, every=40, noise=4, seed=seed)
    steps = there + rest + walk("0-8 4-8", rest[-1].t + 20, every=20, noise=4, seed=seed)
    return [Event(agent, **fix) for fix in fixes(steps)]


EVENTS = sorted(life("ada", 1) + life("bo", 2), key=lambda event: event.t)


def admit(repository, events):
    (outcome,) = repository.admit([Decoded("", False, NOW, events)]).outcomes
    return [item.reason for item in outcome.items if isinstance(item, Refusal)]


def take(repository, events):
    refusals = admit(repository, events)
    repository.commit()
    return refusals


def everyone(repository):
    return {name: msgspec.to_builtins(repository.agent(name)) for name in ("ada", "bo")}


@pytest.fixture(scope="module")
def undisturbed(model, tmp_path_factory):
    with SqliteStore.open(tmp_path_factory.mktemp("state")) as store:
        take(repository := AgentRepository(store, model, SETTINGS), EVENTS)
        assert repository.agent("ada").memory.goals == ["station"]
        return everyone(repository)


lives = st.tuples(st.integers(0, 12), st.integers(1, 15), st.integers(0, 3), st.booleans())


@settings(max_examples=25)
@given(st.lists(lives, max_size=12))
def test_any_crashes_and_redeliveries_end_as_an_undisturbed_run(model, undisturbed, tmp_path_factory, runs):
    folder, sent = tmp_path_factory.mktemp("state"), 0
    for again, more, checkpoint_steps, commits in [*runs, (0, len(EVENTS), 0, True)]:
        with SqliteStore.open(folder) as store:
            repository, events = AgentRepository(store, model, SETTINGS), EVENTS[max(sent - again, 0) : sent + more]
            saving = repository.checkpoint()
            list(islice(saving, checkpoint_steps // 2))
            admit(repository, events)
            if commits:
                repository.commit()
                sent += more
            list(islice(saving, checkpoint_steps))
    with SqliteStore.open(folder) as store:
        assert everyone(AgentRepository(store, model, SETTINGS)) == undisturbed


@given(st.permutations(range(8)), st.integers(1, 8))
@settings(max_examples=20)
def test_in_any_order_and_batches_exactly_the_fixes_that_move_time_on_count(model, tmp_path_factory, order, size):
    events = life("ada", 0)
    with SqliteStore.open(tmp_path_factory.mktemp("state")) as store:
        repository = AgentRepository(store, model, SETTINGS)
        for part in chunked(order, size):
            take(repository, [events[n] for n in part])
        newest = [n for at, n in enumerate(order) if n == max(order[: at + 1])]
        assert (repository.agent("ada").seq, repository.agent("ada").t) == (len(newest), events[7].t)


@pytest.fixture
def poisoned(monkeypatch):
    """Before each event comes one that makes an engine throw, after half changing its agent."""

    def observe(self, journey, step, *rest, real=TripSegmenter.observe):
        arrival = real(self, journey, step, *rest)
        if step.accuracy == 13:
            raise ArithmeticError(step.lat)
        return arrival

    monkeypatch.setattr(TripSegmenter, "observe", observe)
    return [each for event in EVENTS for each in (msgspec.structs.replace(event, accuracy=13), event)]


def test_a_clusters_store_also_rebuilds_an_agent_without_the_event_that_threw(model, undisturbed, poisoned):
    store = ClusterStore(None, None, None)
    store.partitions[0], store.snapshots = Partition(0), {name: Snapshot(None, bytes(16)) for name in ("ada", "bo")}
    repository = AgentRepository(store, model, SETTINGS)
    for number, part in enumerate(chunked(poisoned, 4)):
        assert len(admit(repository, part)) == len(part) // 2
        if number % 2:
            repository.commit()
            list(repository.checkpoint() if number % 3 == 1 else ())
    assert everyone(repository) == undisturbed


def test_an_event_that_makes_an_engine_throw_leaves_no_trace(model, undisturbed, poisoned, tmp_path, monkeypatch):
    with SqliteStore.open(tmp_path) as store:
        repository = AgentRepository(store, model, SETTINGS)
        for number, part in enumerate(chunked(poisoned, 10)):
            assert take(repository, part) == ["failed"] * (len(part) // 2)
            list(repository.checkpoint() if number % 3 == 1 else ())
        assert everyone(repository) == undisturbed == everyone(AgentRepository(store, model, SETTINGS))
        assert take(repository, [Event("ada", NOW, node="0-0")]) == []
        monkeypatch.setattr(TripSegmenter, "observe", lambda *_: 1 / 0)
        assert AgentRepository(store, model, SETTINGS).agent("ada").seq == undisturbed["ada"]["seq"] + 1


@pytest.mark.parametrize("find", [b"station", b"agents_shown", None])
def test_damage_anywhere_is_reported_and_left_as_it_is(model, tmp_path, find):
    with SqliteStore.open(tmp_path) as store:
        take(repository := AgentRepository(store, model, SETTINGS), EVENTS)
        list(repository.checkpoint())
    content = (tmp_path / "state.db").read_bytes()
    content = content.replace(find, b"\x01" * len(find)) if find else content[: len(content) // 2]
    (tmp_path / "state.db").write_bytes(content)
    with pytest.raises(TomdError, match=r"state\.db cannot be used"), SqliteStore.open(tmp_path) as store:
        take(AgentRepository(store, model, SETTINGS), [Event("ada", NOW, node="0-0")])
    assert (tmp_path / "state.db").read_bytes() == content


def test_after_a_checkpoint_no_file_holds_a_finished_trips_fixes(model, tmp_path):
    fix = msgspec.msgpack.encode(EVENTS[6].lat)
    with SqliteStore.open(tmp_path) as store:
        take(repository := AgentRepository(store, model, SETTINGS), EVENTS)
        assert any(fix in path.read_bytes() for path in tmp_path.glob("*-wal"))
        list(repository.checkpoint())
        assert not any(fix in path.read_bytes() for path in tmp_path.iterdir())
