"""A phone's faults, through the gateway's screening and the event log."""

import msgspec

from tests.daemon.test_clocks import check_a_phones_faults


async def test_a_cluster_counts_the_usable_part_of_an_event_and_logs_nothing_of_the_rest(cluster, tmp_path):
    (one,) = await cluster.add(1)
    check_a_phones_faults(one, tmp_path)
    assert not any(msgspec.msgpack.encode(12.345) in data for _, data in await cluster.contents())
    assert len((await cluster.finish(["ada"]))["ada"].memory.trips) == 3
