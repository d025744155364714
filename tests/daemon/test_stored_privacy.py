"""The privacy settings and `tomd forget` reach what is already stored, on one machine and in a cluster."""

import asyncio
import time
from asyncio import to_thread
from contextlib import AsyncExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.clusters import Cluster
from tests.support import DAY, MONDAY, eventually, failure, fixes, publish, retained, tomd, until_now, walk
from tomd.daemon.privacy.policy import Identity, Privacy, PrivacyPolicy, Pseudonyms
from tomd.daemon.privacy.reconcile import GRACE, reconcile
from tomd.daemon.storage.sqlite_store import SqliteStore
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.history import PAST_TRIP, TripHistory
from tomd.inference.tracking.trips import Arrival

SALT, KEEP, NOW = bytes(16), 365 * DAY, MONDAY + 99 * DAY
PEOPLE = ["ada/phone", "ada/watch", "adam", "bo/phone"]


@pytest.fixture
def keys(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name * 16)
    return str(tmp_path / "a"), str(tmp_path / "b")


def pseudonyms(key, names=PEOPLE):
    return {Pseudonyms.read(key).identity(name).name for name in names}


class Deployment:
    """One daemon behind mosquitto, alone or as a cluster, that is started again under other settings."""

    def __init__(self, make, broker, cluster):
        self._make, self.broker, self._cluster, self.daemon = make, broker, cluster, None

    async def restart(self, **settings):
        if self.daemon:
            await to_thread(self.daemon.stop)
        if self._cluster:
            (self.daemon,) = await self._cluster.add(**settings)
        else:
            self.daemon = self._make(self.broker, state={"dir": "../state"}, **settings).start()
        return self.daemon

    async def meet_everyone(self, **settings):
        """Each has one finished trip, and has begun another."""
        steps = until_now(walk("0-0 0-8 2-8"))
        events = fixes(steps[:65], trip="1") + fixes(steps[65:], trip="2")
        (await self.restart(**settings)).post([event | {"agent": name} for name in PEOPLE for event in events])
        eventually(lambda: len(self.daemon.json("/v1/goals")) == len(PEOPLE))

    def published(self):
        heard = retained(self.broker, "tomd/goals/#", "-C", "99", "-F", "%t")
        return {topic.removeprefix("tomd/goals/") for topic in heard.split()}

    async def stored_bytes(self):
        if self._cluster:
            return b"".join(data for _, data in await self._cluster.contents())
        return b"".join(path.read_bytes() for path in self.daemon.state.parent.with_name("state").iterdir())

    async def finish(self, names):
        if self._cluster:
            return await self._cluster.finish(names)
        self.daemon.state = self.daemon.state.parent.with_name("state")
        return await self.daemon.finish(names)


@pytest.fixture(params=["alone", "cluster"])
async def deployment(request, daemon, broker, trained, tmp_path):
    async with AsyncExitStack() as stack:
        is_cluster = request.param == "cluster"
        yield Deployment(
            daemon, broker, is_cluster and await stack.enter_async_context(Cluster(tmp_path, trained, broker))
        )


async def test_new_settings_rename_and_exclude_the_stored_and_habits_follow_them_there_and_back(deployment, keys):
    await deployment.meet_everyone()
    await deployment.restart(privacy={"allow": ["ada/*"], "pseudonym_key_file": keys[0]})
    eventually(lambda: deployment.published() == pseudonyms(keys[0], PEOPLE[:2]))
    assert not any(name.encode() in stored for stored in [await deployment.stored_bytes()] for name in PEOPLE)

    await deployment.restart(privacy={"pseudonym_key_file": keys[1], "former_key_file": keys[0]})
    eventually(lambda: deployment.published() == pseudonyms(keys[1], PEOPLE[:2]))
    agents = await deployment.finish(pseudonyms(keys[1]))
    assert [(agent.memory.goals, agent.heard > time.time() - 99) for agent in agents.values()] == [
        (["station"], True)
    ] * 4


async def test_forget_erases_every_device_of_a_person_or_fails_while_an_old_key_may_hide_one(deployment, keys):
    await deployment.meet_everyone(privacy={"pseudonym_key_file": keys[0]})
    told = await to_thread(tomd, "forget", "ada", "--config", deployment.daemon.config)
    assert "of ada/phone, ada/watch is left" in told.stdout
    assert deployment.published() == pseudonyms(keys[0], PEOPLE[2:])

    daemon = await deployment.restart(privacy={"pseudonym_key_file": keys[1]})
    eventually(lambda: not deployment.published())
    assert "2 agents are stored under pseudonyms that no key" in failure("forget", "bo", "--config", daemon.config)
    assert "2 agents" in tomd("forget", "--unidentified", "--config", daemon.config).stdout
    assert not any(agent.memory.goals for agent in (await deployment.finish(pseudonyms(keys[0]))).values())


async def test_a_silent_trip_leaves_the_store_and_ends_as_its_next_event_would_have_ended_it(deployment):
    settings = {"trips": {"expire_after": 2.4, "lost_after": 0.5}, "publish": {"clear_after": 0.5}}
    daemon, ways = await deployment.restart(**settings), {"ada": "0-6 0-8", "bo": "0-0 0-2"}
    daemon.post([fix | {"agent": name} for name, way in ways.items() for fix in fixes(until_now(walk(way, every=2)))])
    await asyncio.sleep(4.5)
    agents = await deployment.finish(ways)
    assert [(len(each.journey.steps), each.journey.last, each.memory.goals) for each in agents.values()] == [
        (0, None, ["station"]),
        (0, None, []),
    ]


@pytest.mark.parametrize("trip", [None, "named"])
@pytest.mark.parametrize("way", ["0-0 0-8", "0-0 0-5"])
def test_expiring_a_trip_early_changes_nothing_that_follows(engine, way, trip):
    early, late, first = engine(), engine(), walk(way)
    for each in (early, late):
        each.take(fixes(first, trip=trip))
    early.tracker.agents.expire(early.tracker.agents["ada"])
    posteriors = [each.take(fixes(walk(f"{way[-3:]} 3-5", first[-1].t + 2 * DAY), trip=trip)) for each in (early, late)]
    for each in (early, late):
        each.tracker.agents["ada"].heard = 0  # by the wall clock
    assert (posteriors[0], early.tracker.agents) == (posteriors[1], late.tracker.agents)


def test_what_the_broker_queued_for_an_unknown_device_of_a_forgotten_person_is_refused(daemon, broker):
    service = daemon(broker).start()
    service.stop()
    for name in ("ada/tablet", "adam"):
        publish(broker, f"tomd/events/{name}", {"node": "0-0"})
    tomd("forget", "ada", "--config", service.config)
    assert [each["agent"] for each in service.start().json("/v1/goals")] == ["adam"]
    assert service.post({"agent": "ada/tablet", "node": "0-0"})["accepted"] == 1


def test_forgetting_a_whole_group_has_to_be_meant(daemon):
    service = daemon().start()
    service.post([{"agent": f"staff/{n}", "node": "0-0"} for n in range(11)])
    assert "11 agents" in failure("forget", "staff", "--config", service.config)
    assert len(service.json("/v1/goals")) == 11
    tomd("forget", "staff", "--all", "--config", service.config)
    assert service.json("/v1/goals") == []


def test_a_pseudonym_of_the_first_release_is_erased_by_its_exact_name_and_never_taken_for_gone(daemon, keys):
    service = daemon(privacy={"pseudonym_key_file": keys[0]})
    with SqliteStore.open(service.state) as folder:
        folder.save((Agent(name, 1), True) for name in pseudonyms(keys[0]))
    assert "4 agents are stored under pseudonyms" in failure("forget", "ada", "--config", service.config)
    assert "3 other pseudonyms" in tomd("forget", "adam", "--config", service.config).stdout


def test_a_resident_is_let_in_past_the_limit_and_the_longest_silent_makes_room(daemon):
    service = daemon(ingest={"max_agents": 3}, trips={"expire_after": 6})
    with SqliteStore.open(service.state) as folder:
        folder.save(
            [(Agent("resident", heard=time.time(), memory=TripHistory(["bakery"], bytes(PAST_TRIP.itemsize))), False)]
        )
    answers = [service.start().post({"agent": "a", "node": "0-0"})]
    answers += [service.post({"agent": name, "node": "0-0"}) for name in ("b", "c", "d", "resident")]
    assert [each["accepted"] for each in answers] == [1, 1, 1, 0, 1]
    eventually(lambda: {each["agent"] for each in service.json("/v1/goals")} == {"b", "c", "resident"})


@given(st.text(st.characters(min_codepoint=32, exclude_categories=["Cs"]), min_size=1) | st.just("0" * 20))
def test_any_name_is_excluded_for_a_week_without_a_trace_and_can_come_back(name):
    anyone, nobody = PrivacyPolicy(Privacy()), PrivacyPolicy(Privacy(allow=[]))
    agent = Agent(name, 7, heard=NOW, sealed_name=anyone.identity(name).sealed)
    assert reconcile(agent, anyone, SALT, KEEP, NOW) is None
    excluded = reconcile(agent, nobody, SALT, KEEP, NOW).agent
    assert (excluded.name != name, excluded.heard + KEEP) == (True, NOW + GRACE)
    assert reconcile(excluded, nobody, SALT, KEEP, NOW + DAY) is None
    assert reconcile(excluded, anyone, SALT, KEEP, NOW + DAY).agent == agent
    assert anyone.real_name(Identity(excluded.name, excluded.sealed_name), b"another salt") is None


@given(st.lists(st.integers(0, 2), max_size=12))
def test_merging_two_names_of_one_person_gives_the_habits_that_one_name_would_have(matcher, sides):
    memories = [TripHistory(), TripHistory(), TripHistory()]
    for day, side in enumerate(sides):
        arrival = Arrival(walk(f"0-0 {day % 8 + 1}-0", MONDAY + day * DAY, every=30), "park")
        for n in ({0}, {1}, {0, 1})[side] | {2}:
            memories[n] = memories[n].learn(arrival, matcher.site.projection)
    old, new = Agent("p", 9, t=1, memory=memories[0]), Agent("p", 2, t=5, memory=memories[1])
    merged = old.merged(new)
    assert replace(merged, memory=None) == replace(new, seq=9, memory=None)
    # A spot's number comes from the first trip that is learned there, so it may differ.
    assert replace(merged.memory, packed_ends=b"-") == replace(memories[2], packed_ends=b"-")
    assert merged.memory.ends.tolist() == memories[2].ends.tolist()
