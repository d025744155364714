"""`state.record_days`: which trips are kept, for how long, under what name, and what `tomd export` writes."""

import asyncio
import signal
import time
from argparse import Namespace
from asyncio import to_thread
from contextlib import contextmanager, suppress
from itertools import pairwise

import numpy as np
import pytest
from msgspec.structs import replace

from tests.clusters import Cluster
from tests.plaza import cross
from tests.support import DAY, HOUR, MONDAY, REPLAY, Daemon, eventually, fixes, walk
from tomd.clients.errors import TomdError
from tomd.clients.messages import ENCODERS
from tomd.daemon.cli.forget import forget
from tomd.daemon.cli.recorded import recorded_trips, request_reload
from tomd.daemon.cli.training import export
from tomd.daemon.cluster.recorded_trips import TRIPS
from tomd.daemon.inbox import Message
from tomd.daemon.mqtt.embedded.server import EmbeddedBroker
from tomd.daemon.pipeline import Pipeline
from tomd.daemon.privacy.policy import Identity, Pseudonyms
from tomd.daemon.service import metrics_for
from tomd.daemon.settings.file import load_settings
from tomd.daemon.storage.database import has_agents
from tomd.daemon.storage.recording import RecordedTrip
from tomd.daemon.storage.recovery import recover
from tomd.daemon.storage.sqlite_store import SqliteStore
from tomd.daemon.storage.track_repository import TrackRepository
from tomd.inference.files.tracks import load_trips
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.site.frame import Frame
from tomd.inference.site.steps import Step, Track
from tomd.inference.tracking.admission import IngestRules
from tomd.inference.tracking.trips import Arrival

ON = {"record_days": 30}


def trip(agent, corners="0-0 0-8", hour=0):
    *events, last = fixes(walk(corners, MONDAY + hour * HOUR), agent=agent)
    return [*events, last | {"end": True}]


def packed(event):
    """How a trip's first position begins in a store."""
    return bytes(Track.of([Step(event["t"], event["lat"], event["lon"])]).packed)


class Machine:
    """A daemon's pipeline and state folder, with no process. Leaving `running` saves nothing, as in a crash."""

    def __init__(self, folder, site):
        self.folder, self.site, self.model = folder, site, SiteModel(site)

    def configure(self, state=ON, **sections):
        self.config = Daemon(self.folder, self.site, state=state, **REPLAY, **sections).config
        self.settings = load_settings(self.config)
        return self

    @contextmanager
    def running(self):
        with SqliteStore.open(self.folder / "state") as self.store:
            self.repository, metrics = recover(self.store, self.model, self.settings), metrics_for(self.settings)
            if self.settings.trips.anonymous:
                self.repository = TrackRepository(self.repository, self.settings)
            broker = EmbeddedBroker(self.settings.mqtt, metrics)
            self.pipeline = Pipeline(self.settings, self.repository, broker, metrics)
            yield self

    def send(self, events, commit=True):
        self.pipeline.admit(self.pipeline.decode([Message("tomd/events", ENCODERS["json"](events))]))
        if commit:
            self.repository.commit()

    def recorded(self):
        return recorded_trips(self.settings, self.model.matcher)

    def stored_bytes(self):
        return b"".join(path.read_bytes() for path in (self.folder / "state").iterdir())


@pytest.fixture
def machine(tmp_path, trained):
    return Machine(tmp_path / "machine", trained).configure()


@pytest.fixture
def keys(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name * 16)
    return str(tmp_path / "a"), str(tmp_path / "b")


@pytest.mark.parametrize("seed", range(3))
def test_each_trip_is_recorded_once_wherever_the_daemon_crashes(machine, seed):
    rng, people = np.random.default_rng(seed), ("ada", "bo")
    events = sorted((e for name in people for hour in range(3) for e in trip(name, hour=hour)), key=lambda e: e["t"])
    cuts = [0, *sorted(rng.integers(1, len(events), 5).tolist()), len(events)]
    for first, end in pairwise(cuts):
        with machine.running():
            machine.send(events[max(first - 70, 0) : end])  # with some whose acknowledgement was lost
            if rng.random() < 0.5:
                list(machine.repository.checkpoint())
            machine.send(events[end : end + 70], commit=False)
    assert sorted((each.agent, each.steps[0].t) for each in machine.recorded()) == [
        (name, MONDAY + hour * HOUR) for name in people for hour in range(3)
    ]


def test_an_export_is_private_and_reads_back_and_imports_are_not_recorded(machine, tmp_path):
    with machine.running():
        machine.send(trip("=ada") + trip("bo", "0-0 2-2", 1))
        with machine.pipeline.importing():
            machine.repository.teach(Identity("cy"), [Arrival(walk("0-0 8-0"), "park")], time.time())
        (path := tmp_path / "trips.csv").write_text("an older file that anyone could read")
        export(Namespace(config=machine.config, file=path))
    trips = load_trips(path, machine.model.matcher, IngestRules())
    assert [(each.agent, each.goal) for each in trips] == [("=ada", "station"), ("bo", None)]
    assert trips[0].steps == walk("0-0 0-8")
    assert (path.stat().st_mode & 0o777, "\n=" in path.read_text()) == (0o600, False)
    with pytest.raises(TomdError, match="written as CSV"):
        export(Namespace(config=machine.config, file=tmp_path / "trips.gpx"))


def test_trips_follow_keys_and_allow_and_go_with_their_agent(machine, keys):
    events = {name: trip(name, hour=hour) for hour, name in enumerate(["ada/phone", "bo", "cy"])}
    with machine.running():
        machine.send([event for own in events.values() for event in own])
    for key, former in ((keys[0], {}), (keys[1], {"former_key_file": keys[0]})):
        machine.configure(privacy={"pseudonym_key_file": key, "allow": ["ada/*", "bo"]} | former)
        names = [Pseudonyms.read(key).identity(name).name for name in ("ada/phone", "bo")]
        assert [each.agent for each in machine.recorded()] == names  # even before the daemon has restarted
        with machine.running():
            assert [name for name, _ in machine.store.trips] == names
    assert packed(events["cy"][0]) not in machine.stored_bytes()
    assert packed(events["ada/phone"][0]) in machine.stored_bytes()
    list(forget("ada", machine.settings, []))
    assert packed(events["ada/phone"][0]) not in machine.stored_bytes()
    assert [each.agent for each in machine.recorded()] == names[1:]
    with pytest.raises(TomdError, match="has no key for"):
        machine.configure().recorded()


def test_lowering_the_setting_drops_old_trips_and_turning_it_off_drops_all(machine):
    with pytest.raises(TomdError, match="no daemon has used"):
        machine.recorded()
    with machine.running():
        with pytest.raises(TomdError, match="none has ended in the last 30 days"):
            machine.recorded()
        old = RecordedTrip(time.time() - 9 * DAY, Frame(), Track.of(walk("0-0 8-0", MONDAY - DAY)), None)
        machine.store.record("ada", old)
        machine.send(events := trip("ada"))
        assert len(machine.recorded()) == 2
        assert len(machine.configure({"record_days": 7}).recorded()) == 1
        list(machine.store.expire_recorded(time.time() - 7 * DAY))
        assert len(list(machine.store.trips)) == 1
        list(machine.repository.checkpoint())
    with machine.configure({}).running():
        machine.send(trip("ada", hour=1))
        assert list(machine.store.trips) == []
    assert packed(events[0]) not in machine.stored_bytes()
    with pytest.raises(TomdError, match="record_days is 0"):
        machine.recorded()


def test_a_trip_keeps_its_place_in_a_new_frame_and_is_left_out_elsewhere(plaza, matcher):
    here, was = SiteModel(plaza).matcher, Frame(True, (10, 20), 4)
    recorded = RecordedTrip(0, was, Track.of([Step(0, *was.to_latlon(25, 35), node="gone")]), "gone")
    (step,) = (moved := recorded.on(here, 500)).steps
    position = here.site.frame.position(step.lat, step.lon)
    assert (position.x, position.y, step.node, moved.goal) == (
        pytest.approx(25, abs=0.01),
        pytest.approx(35, abs=0.01),
        None,
        None,
    )
    assert recorded.on(matcher, 500) is None
    assert replace(recorded, frame=Frame(True, (9_000, 0), 4)).on(here, 500) is None


def test_anonymous_tracks_are_recorded_once_each_however_they_end_and_without_their_ids(tmp_path, plaza):
    machine = Machine(tmp_path / "machine", plaza).configure(trips={"anonymous": True})
    *walked, last = cross("id-ended", 5 + 10j, 2, 3)
    with machine.running():
        machine.send([*walked, last | {"end": True, "goal": "park"}])
        machine.send(cross("id-reused", 5 + 15j, 1, 4, MONDAY + 100) + cross("id-reused", 5 + 20j, 1, 5, MONDAY + 200))
        machine.send(cross("id-hidden", 5 + 20j, 1, 3, MONDAY + 300) + cross("id-found", 9 + 20j, 1, 2, MONDAY + 304))
        machine.send(cross("id-flicker", 5 + 25j, 1, 0.2, MONDAY + 400))
        machine.send((paused := cross("id-paused", 5 + 40j, 1, 7, MONDAY + 500))[:30])
        machine.repository.drop_unheard(time.time() + 10)
        machine.send(paused[30:])
        machine.repository.drop_unheard(time.time() + 31)
        machine.send(cross("id-midway", 5 + 45j, 1, 9, MONDAY + 600))
        machine.pipeline.end_tracks()
        machine.store.save([])
    trips = machine.recorded()
    assert [round(each.steps[-1].t - each.steps[0].t) for each in trips] == [3, 4, 5, 6, 7]
    assert (len({each.agent for each in trips}), [each.goal for each in trips]) == (5, ["park", *[None] * 4])
    assert b"id-" not in machine.stored_bytes()
    assert has_agents(machine.store.database.path)


async def test_a_cluster_takes_in_records_renames_forgets_and_drops_trips(machine, broker, trained, tmp_path, keys):
    async def until_stored(count):
        async with asyncio.timeout(20):
            while sum(subject.startswith(TRIPS) for subject, _ in await cluster.contents()) != count:
                await asyncio.sleep(0.05)

    def agents(daemon):
        with suppress(TomdError):  # there are none for a moment, while they move
            return sorted(each.agent for each in recorded_trips(load_settings(daemon.config), machine.model.matcher))

    with machine.running():
        machine.send(trip("ada") + trip("bo") + trip("cy"))
    async with Cluster(tmp_path, trained, broker, **REPLAY) as cluster:
        (first,) = await cluster.add(state=ON | {"dir": str(machine.folder / "state")})
        assert packed(trip("ada")[0]) not in machine.stored_bytes()
        await to_thread(first.post, trip("ada", hour=1))
        await to_thread(eventually, lambda: agents(first) == ["ada", "ada", "bo", "cy"])
        await to_thread(eventually, lambda: first.json("/v1/status")["accuracy"]["trips"] == 1)
        await to_thread(request_reload, load_settings(first.config))
        await to_thread(eventually, lambda: first.metric("tomd_reloads_total") == 1)
        await to_thread(first.post, trip("ada", hour=2))
        first.stop(signal.SIGKILL)

        privacy = {"pseudonym_key_file": keys[0], "allow": ["ada", "bo"]}
        (second,) = await cluster.add(state=ON, privacy=privacy)
        ada, bo = (Pseudonyms.read(keys[0]).identity(name).name for name in ("ada", "bo"))
        await to_thread(eventually, lambda: agents(second) == sorted([ada] * 3 + [bo]))
        await until_stored(4)
        await to_thread(list, forget("ada", load_settings(second.config), []))
        assert await to_thread(agents, second) == [bo]
        await until_stored(1)

        await to_thread(second.stop)
        await cluster.add(privacy=privacy)
        await until_stored(0)
