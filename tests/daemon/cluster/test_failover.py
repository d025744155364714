"""Three daemons on three NATS servers, disturbed in every way while events flow."""

from itertools import chain

from more_itertools import chunked

from tests.clusters import RESTLESS, Cluster, Listener, stale
from tests.support import REPLAY, life, retained
from tests.trials import deliver, differences

EVENTS = list(chain(*zip(*(life(f"a-{n}", n, every=2) for n in range(40)))))


async def test_no_disturbance_changes_an_agent_or_sends_a_stale_posterior(daemon, broker, trained, tmp_path):
    undisturbed = await deliver(daemon(**REPLAY).start(), list(chunked(EVENTS, 999)))
    async with Cluster(tmp_path, trained, broker, servers=3, **RESTLESS) as cluster:
        await cluster.add(3, cabled=True)

        async def disturb():
            await cluster.freeze(0)
            await cluster.kill()
            await cluster.add(cabled=True)
            await cluster.cut_off(0)
            await cluster.kill_the_leader()
            assert retained(broker, "tomd/status") == "online"

        with Listener(broker, tmp_path / "heard") as listener:
            disturbed = await deliver(cluster, list(chunked(EVENTS, 5)), disturb, pause=0.015)
    assert differences(undisturbed, disturbed) == []
    assert (len(listener.heard()), stale(listener.heard())) == (40, 0)
    assert all(agent.memory.goals for _, agent in disturbed.values())
    assert retained(broker, "tomd/status") == "offline"
