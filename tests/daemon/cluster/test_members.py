"""Everything that one daemon does, across several."""

import asyncio
import json
import shutil
import signal
import time
import urllib.request
from asyncio import to_thread

import msgspec
import pytest

from tests.clusters import Cable, Cluster, Listener, stale
from tests.scripted import Scripted
from tests.support import (
    DAY,
    MONDAY,
    REPLAY,
    eventually,
    failure,
    fixes,
    latlon,
    publish,
    retained,
    send,
    shares,
    tomd,
    until,
    until_now,
    walk,
    write_town,
)
from tomd.clients import Asker, Event, Robot, Sensor
from tomd.clients.questions import Question
from tomd.daemon.cluster.event_log import EventLog, Events, LogItem
from tomd.daemon.cluster.membership import ASSIGNMENT
from tomd.daemon.cluster.metadata import read_metadata
from tomd.inference.files.tracks import Trip, write_trips

NAMES = [f"agent/{n}" for n in range(24)]
VISITS = [{"agent": name, "node": "0-0"} for name in NAMES]


def seqs(daemon):
    return {each["agent"]: each["seq"] for each in daemon.json("/v1/goals") or ()}


async def emptied(cluster, *prefixes):
    async with asyncio.timeout(20):
        while any(subject.startswith(prefixes) for subject, _ in await cluster.contents()):
            await asyncio.sleep(0.1)


async def test_any_daemon_answers_http_for_all(cluster, broker):
    one, other = await cluster.add(2)
    answer = one.post([*VISITS, {"agent": "x", "lat": 1}, {"agent": "y", "node": "nowhere"}])
    assert (answer["accepted"], [(each["index"], each["reason"]) for each in answer["refused"]]) == (
        24,
        [(24, "malformed"), (25, "off_map")],
    )
    for daemon in (one, other):
        assert 0 < daemon.metric("tomd_agents") < 24
        eventually(lambda daemon=daemon: seqs(daemon) == dict.fromkeys(NAMES, 1))
        assert [daemon.json(f"/v1/goals/{name}")["agent"] for name in NAMES] == NAMES
        assert all(len(daemon.json(f"/v1/agents/{name}?past")["past"]) == 1 for name in NAMES)
        assert daemon.get("/v1/goals/nobody") is None
        status = daemon.json("/v1/status")
        assert {key: each["count"] for key, each in status["sources"]["http"].items()} == {
            "accepted": 24,
            "malformed": 1,
            "off_map": 1,
        }
        assert sorted((each["partitions"], each["session"], each["unlike"]) for each in status["daemons"]) == [
            (12, True, []),
            (20, False, []),
        ]
    with urllib.request.urlopen(f"{one.http}/v1/stream", timeout=10) as stream:
        publish(broker, "tomd/goals/forged", "\n\ndata: forged")
        other.post(VISITS)
        heard = (json.loads(line[5:]) for line in stream if line.startswith(b"data:"))
        news = (each["agent"] for each in heard if each["seq"] == 2)
        assert {next(news) for _ in NAMES} == set(NAMES)
    assert "with 2 daemons" in tomd("check", "--config", one.config).stdout


async def test_daemons_come_and_go_and_even_untimed_events_count_once(cluster, broker, tmp_path):
    (first,), rounds = await cluster.add(), 0

    async def churn():
        await cluster.add()
        assert await to_thread(first.stop) == 0
        await cluster.settle()

    with Listener(broker, tmp_path / "heard") as listener:
        async with Sensor(broker.url) as sensor:
            churning = asyncio.create_task(churn())
            while not churning.done():
                await sensor.send([Event(**visit) for visit in VISITS])
                await asyncio.sleep(0.01)
                rounds += 1
        await churning
        eventually(lambda: seqs(cluster.living[0]) == dict.fromkeys(NAMES, rounds))
    assert stale(listener.heard()) == 0
    assert "ran out" not in cluster.living[0].log
    assert {agent.seq for agent in (await cluster.finish(NAMES)).values()} == {rounds}
    await emptied(cluster, "tomd.log")


async def test_the_silent_are_lost_cleared_and_expired_by_whoever_holds_them_then(cluster, broker):
    timers = {"trips": {"lost_after": 5}, "publish": {"clear_after": 1}, "state": {"keep_days": 9 / DAY}}
    one, other = await cluster.add(2, **timers)
    async with Robot(broker.url, expired=True) as robot:
        one.post([visit | {"end": True} for visit in VISITS])
        await emptied(cluster, "tomd.log")  # by a checkpoint, so that only their snapshots tell of them
        one.stop(signal.SIGKILL)
        lost = (each.agent async for each in robot if each.status == "lost")
        async with asyncio.timeout(20):
            assert {await anext(lost) for _ in NAMES} == set(NAMES)
    eventually(lambda: other.json("/v1/goals") == [])
    await emptied(cluster, "tomd.state.agent", "tomd.state.memory")
    assert (await send(other, [{"node": "0-0"}], agent=NAMES[0])).seq == 1


async def test_nothing_is_acknowledged_while_nats_is_down(cluster, broker):
    (daemon,) = await cluster.add()
    cluster.servers[0].stop(signal.SIGINT)
    publish(broker, "tomd/events", VISITS)
    eventually(lambda: daemon.get("/readyz") is None)
    with pytest.raises(urllib.error.HTTPError, match="503"):
        urllib.request.urlopen(f"{daemon.http}/v1/events/ada", b'{"node": "0-0"}')
    daemon.stop(signal.SIGKILL)
    daemon.start(ready=False)
    eventually(lambda: daemon.get("/healthz"))
    cluster.servers[0].start()
    eventually(lambda: seqs(daemon) == dict.fromkeys(NAMES, 1))


async def test_a_daemon_that_alone_has_lost_the_broker_leaves_its_work_to_the_others(cluster, broker):
    async with (cable := Cable()).to(broker.port) as port:
        (deaf,) = await cluster.add(mqtt={"url": f"mqtt://127.0.0.1:{port}"})
        (other,) = await cluster.add()
        cable.is_whole.clear()
        publish(broker, "tomd/events", [visit | {"id": 1} for visit in VISITS])
        await to_thread(eventually, lambda: seqs(other) == dict.fromkeys(NAMES, 1))
        assert (deaf.get("/readyz"), deaf.metric("tomd_partitions"), retained(broker, "tomd/status")) == (
            None,
            0,
            "online",
        )
        cable.is_whole.set()
        await cluster.settle()
    assert "lost its lease" not in other.log


async def test_a_brokers_restart_moves_nothing_and_every_posterior_comes_back(cluster, broker):
    one, other = await cluster.add(2)
    prior = [{"agent": f"a-{n}", "node": "0-0"} for n in range(3_000)]
    one.post(prior)
    eventually(lambda: len(seqs(one)) == len(prior))
    broker.stop()
    eventually(lambda: one.get("/readyz") is None)
    assert other.post({"agent": "late", "node": "0-0"})["accepted"] == 1
    broker.start()  # with mosquitto's default queues, and nothing retained
    eventually(lambda: len(seqs(one)) == len(prior) + 1)
    eventually(lambda: len(seqs(other)) == len(prior) + 1)
    assert "lease" not in one.log + other.log


async def test_an_unreadable_entry_and_a_former_holders_late_one_are_passed_over(cluster, broker):
    (daemon,) = await cluster.add()
    daemon.stop()
    await send(daemon.start(), [{"node": "0-0"}])
    async with cluster.jetstream() as jetstream:
        event_log = EventLog(jetstream)
        event_log.salt = (await read_metadata(jetstream))[0].salt
        await jetstream.append(f"tomd.log.{event_log.partition('ada')}", b"\xc1")
        late = Events(time.time() - 60, "", [LogItem("tomd", False, Event("ada", node="8-8"))], epoch=1)
        await event_log.append([(event_log.partition("ada"), late)])
    daemon.post({"agent": "ada", "node": "0-1"})
    assert (await cluster.finish(["ada"]))["ada"].seq == 2
    assert "log entry set aside" in daemon.log


async def test_a_senders_clearing_holds_through_a_replay(cluster, broker):
    (daemon,) = await cluster.add(more='[[source]]\npreset = "owntracks"')
    fix = {"_type": "location", "tst": time.time(), **dict(zip(("lat", "lon"), latlon(0, 0)))}
    for topic, body in [("a/gone", fix), ("b/stays", fix), ("a/gone", "")]:
        publish(broker, f"owntracks/{topic}", body)
    eventually(lambda: daemon.metric("tomd_messages_ignored_total") == 1)
    daemon.stop(signal.SIGKILL)
    publish(broker, "tomd/goals/b/stays", "", "-r")
    await to_thread(daemon.start)
    eventually(lambda: seqs(daemon) == {"b/stays": 1})
    assert (await cluster.finish(["a/gone"]))["a/gone"].seq == 1


async def test_a_roster_that_is_lost_is_made_again(cluster, broker):
    one, _ = await cluster.add(2)
    await send(one, [{"node": "0-0"}])
    async with cluster.jetstream() as jetstream:
        await jetstream.delete(ASSIGNMENT, [(await jetstream.get(ASSIGNMENT)).revision])
    await to_thread(eventually, lambda: all(each.log.count("joined") == 2 for each in cluster.daemons), 30)
    assert (await send(one, [{"node": "0-1"}], seq=2)).status == "tracking"


async def test_text_is_weighed_once_survives_its_daemon_and_can_be_asked_about_anywhere(cluster, broker):
    async with Scripted("openai").serving() as server:
        await cluster.add(2, llm={"url": server.url})
        async with Robot(broker.url, "ada") as robot, Sensor(broker.url) as sensor:
            posteriors = aiter(robot)
            await sensor.act("ada", "boils water for tea", goals=["brew tea", "walk dog"])
            await until(posteriors, lambda each: each.seq == 1)
            for daemon in cluster.living:
                question = {
                    "agent": "ada",
                    "question": "Where does she think the key is?",
                    "choices": ["box", "basket"],
                }
                assert len((await to_thread(daemon.post, question, "/v1/ask"))["p"]) == 2
            server.gate, server.requests = lambda body: asyncio.Event().wait(), []
            await sensor.act("ada", "pours the tea")
            await until(posteriors, lambda each: each.pending == 1)
            (await cluster.owner("ada")).stop(signal.SIGKILL)
            server.gate = lambda body: asyncio.sleep(0)
            done = await until(posteriors, lambda each: each.seq == 2)
        async with Asker(broker.url) as asker:
            await cluster.settle()
            assert len((await asker.ask(msgspec.convert(question, Question))).p) == 2
        stored = (await cluster.finish(["ada"]))["ada"].episode
    assert (done.engine, done.goals[0].id, done.pending) == ("autotom", "brew tea", 0)
    assert [len(particle.scores) for particle in stored.particles] == [2, 2]


async def test_forget_and_history_reach_the_agent_wherever_it_is(cluster, broker, tmp_path):
    one, other = await cluster.add(2, **REPLAY)
    routes = [("0-0 0-8 8-8", "library"), ("8-8 0-8 0-0", "bakery")] * 10
    past = [
        Trip(name, str(n), walk(way, MONDAY + n * DAY / 2), goal)
        for name in ("lovelace", "bo")
        for n, (way, goal) in enumerate(routes)
    ]
    write_trips(tmp_path / "past.csv", past)
    assert "40 trips of 2 agents" in tomd("history", tmp_path / "past.csv", "--config", one.config).stdout
    events = [fix | {"id": f"secret-{n}"} for n, fix in enumerate(fixes(walk("0-0 0-2", MONDAY + 10 * DAY)))]
    assert shares(await send(one, events, agent="lovelace"))["library"] > 0.7
    await send(one, [{"node": "0-0"}], agent="bo")
    assert any(b"secret" in data for _, data in await cluster.contents())

    assert tomd("forget", "lovelace", "--config", other.config).stdout.count("\n") == 2
    contents = await cluster.contents()
    assert not [subject for subject, data in contents if b"lovelace" in data or b"secret" in data]
    assert sum(b"library" in data for subject, data in contents if ".memory." in subject) == 1
    assert retained(broker, "tomd/goals/lovelace") == ""
    assert "held nothing" in tomd("forget", "nobody", "--config", one.config).stdout

    (await cluster.owner("lovelace")).stop(signal.SIGKILL)
    await cluster.settle()
    tomd("history", tmp_path / "past.csv", "--config", one.config)
    again = cluster.living[0].post([{"agent": "bo", "end": True}, *(each | {"agent": "lovelace"} for each in events)])
    assert [each["reason"] for each in again["refused"]] == ["forgotten"] * len(events)
    assert (await send(one, [{"node": "0-0"}], agent="lovelace")).seq == 1
    stored = await cluster.finish(["lovelace", "bo"])
    assert [len(each.memory.trips) for each in stored.values()] == [0, 20]

    assert "run this again" in failure("forget", "bo", "--config", one.config)
    one.start()
    eventually(lambda: "agent forgotten" in one.log.rpartition("joined")[2] and set(seqs(one)) == {"lovelace"})


async def test_one_hang_up_swaps_the_site_everywhere(broker, trained, tmp_path):
    site = shutil.copytree(trained, tmp_path / "site")
    async with Cluster(tmp_path, site, broker) as cluster:
        one, other = await cluster.add(2)
        one.post(VISITS)
        places = (plan := write_town(tmp_path / "plan")) / "places.csv"
        places.write_text(places.read_text().replace("school,School", "college,College"))
        tomd("map", plan, "--out", site, "--places", places, "--timezone", "Europe/Berlin")
        other.stop(signal.SIGKILL)
        await to_thread(other.start)
        eventually(lambda: [each["unlike"] for each in one.json("/v1/status")["daemons"]] == [[], ["site.path"]])
        other.process.send_signal(signal.SIGHUP)
        eventually(lambda: one.metric("tomd_reloads_total") == other.metric("tomd_reloads_total") == 1)
        await cluster.settle()
        eventually(lambda: not any(each["unlike"] for each in one.json("/v1/status")["daemons"]))
        one.post([visit | {"node": "8-4"} for visit in VISITS])
        eventually(lambda: seqs(one) == dict.fromkeys(NAMES, 2))
        assert all("college" in {goal["id"] for goal in each["goals"]} for each in one.json("/v1/goals"))


async def test_a_state_folder_moves_in_with_its_log_its_erasures_and_its_queue(cluster, daemon, broker):
    alone, trip = daemon(broker).start(), fixes(until_now(walk("0-0 0-8")))
    await send(alone, trip, agent="gone")
    tomd("forget", "gone", "--config", alone.config)
    await send(alone, [*trip, {"t": trip[-1]["t"], "end": True}])
    alone.stop(signal.SIGKILL)
    publish(broker, "tomd/events/ada", {"node": "0-8"})

    (member,) = await cluster.add(state={"dir": str(alone.state)})
    eventually(lambda: seqs(member) == {"ada": len(trip) + 2})
    answer = member.post([{"agent": "bo", "node": "0-0"}, trip[-1] | {"agent": "gone"}])
    assert [each["reason"] for each in answer["refused"]] == ["forgotten"]
    assert "was moved into a cluster" in failure("--config", alone.config)
    member.stop()
    assert (await send(member.start(), [{"node": "0-7"}], len(trip) + 3)).status == "tracking"

    stranger = daemon().start()
    stranger.post(VISITS)
    stranger.stop()
    late = await cluster.make(state={"dir": str(stranger.state)})
    assert "holds 24 agents, but only a new cluster" in tomd("--config", late.config, check=False).stderr

    tomd("forget", "ada", "--config", member.config)
    assert not any(b"station" in path.read_bytes() for path in alone.state.iterdir())


async def test_a_daemon_that_would_publish_real_names_may_not_join(cluster, tmp_path):
    (tmp_path / "key").write_text("0123456789abcdef")
    (first,) = await cluster.add(privacy={"pseudonym_key_file": str(tmp_path / "key")})
    first.post(
        [{"agent": "lovelace", "node": "0-0"}, {"agent": "lovelace", "lat": 1, "lon": 1, "id": "lovelace at home"}]
    )
    result = tomd("--config", (await cluster.make()).config, check=False)
    assert (result.returncode, "privacy.pseudonym_key_file is unlike" in result.stderr) == (1, True)
    assert tomd("forget", "lovelace", "--config", first.config).stdout.count("\n") == 2
    assert not any(b"lovelace" in path.read_bytes() for path in cluster.servers[0].folder.rglob("*") if path.is_file())
