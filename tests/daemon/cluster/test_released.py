"""Streams that a released tomd wrote still open whole.

`streams-1.json` is a dump of the settings and messages of the four streams, from a run of commit 0d08b34 on the bundled
campus. It has no leases, which name their hosts. Never write it again with newer code. In that run:

- `ada`, `bo`, `cy` and `gone` were each taught three trips, and `gone` was forgotten after three fixes.
- `ada` sent 8 fixes of an open trip, and `leaving` sent 2. Those are in snapshots.
- `ada` sent 4 more, `new` sent 5, and the daemon was killed. Those are only in the log.
- With no daemon running, `di` was taught three trips and `leaving` was forgotten. Those are only in the log too.
"""

import json
from base64 import b64decode

from nats.js.api import StreamConfig

from tests.clusters import Cluster
from tests.support import DAY, MONDAY, REPLAY, ROOT, eventually
from tomd.daemon.cluster.capacity import DEFAULT_LIMIT
from tomd.daemon.cluster.metadata import read_metadata

START = {"t": MONDAY + 7 * DAY, "lat": 60.1695, "lon": 24.9503}  # everyone's first fix


async def restore(jetstream):
    """Each message gets the position that it had, since snapshots refer to places in the log."""
    for name, stream in json.loads((ROOT / "tests/released/cluster/streams-1.json").read_text()).items():
        await jetstream.api.add_stream(StreamConfig.from_response(stream["config"]))
        filler, last = stream["config"]["subjects"][0].replace(">", "filler"), 0
        for message in stream["messages"]:
            for _ in range(last + 1, message["seq"]):
                await jetstream.append(filler, b"")
            headers = {key: value for key, value in message["headers"].items() if not key.startswith("Nats-")}
            last = (await jetstream.api.publish(message["subject"], b64decode(message["data"]), headers=headers)).seq
            assert last == message["seq"]
        await jetstream.api.purge_stream(name, subject=filler)


async def test_streams_of_format_1_open_whole_and_their_log_is_given_a_limit(broker, tmp_path):
    async with Cluster(tmp_path, ROOT / "deploy/campus", broker, state={"keep_days": 1e5}, **REPLAY) as cluster:
        async with cluster.jetstream() as jetstream:
            await restore(jetstream)
            metadata = await read_metadata(jetstream)
        (daemon,) = await cluster.add()
        eventually(lambda: {each["agent"]: each["seq"] for each in daemon.json("/v1/goals")} == {"ada": 12, "new": 5})
        assert len(daemon.json("/v1/agents/ada?past")["past"]) == 12
        answer = daemon.post([START | {"agent": name} for name in ("gone", "leaving", "stranger")])
        assert [each["reason"] for each in answer["refused"]] == ["forgotten", "forgotten"]
        agents = await cluster.finish(["ada", "bo", "cy", "di", "new", "gone", "leaving"])
        assert not [subject for subject, _ in await cluster.contents() if subject.startswith("tomd.log")]
        async with cluster.jetstream() as jetstream:
            assert await read_metadata(jetstream) == metadata
            config = (await jetstream.api.stream_info("TOMD_LOG")).config
    assert {name: (each.seq, len(each.memory.trips), *each.memory.goals) for name, each in agents.items()} == {
        "ada": (12, 3, "library"),
        "bo": (0, 3, "metsatalo"),
        "cy": (0, 3, "library"),
        "di": (0, 3, "metsatalo"),
        "new": (5, 0),
        "gone": (0, 0),
        "leaving": (0, 0),
    }
    assert (config.max_bytes, config.discard) == (DEFAULT_LIMIT, "new")
