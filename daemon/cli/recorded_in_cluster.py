"""The part of `recorded.py` that needs NATS."""

from tomd.daemon.cli.cluster import open_event_log, reaching
from tomd.daemon.cluster import peers
from tomd.daemon.cluster.assignment import PARTITIONS
from tomd.daemon.cluster.membership import read_assignment
from tomd.daemon.cluster.recorded_trips import RecordedTrips
from tomd.daemon.cluster.snapshot import stored_agents
from tomd.daemon.privacy.policy import Identity
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.recording import ANONYMOUS, RecordedTrip, Recording
from tomd.daemon.storage.store import digest


async def read(settings: Settings) -> Recording:
    """The agents are read last, so that one who is forgotten meanwhile is left out.

    So is a trip from before an erasure, which a daemon that was cut off from NATS may have delivered late.
    """
    async with reaching(settings) as jetstream:
        salt, by_key = (await open_event_log(jetstream)).salt, dict[bytes, list[RecordedTrip]]()
        for partition in range(PARTITIONS):
            by_key |= await RecordedTrips(jetstream).by_agent(partition)
        trips = [(Identity(ANONYMOUS), trip) for trip in by_key.get(digest(salt, ANONYMOUS), ())]
        async for agent in stored_agents(jetstream):
            identity, erased = Identity(agent.name, agent.sealed_name), agent.erased
            own = by_key.get(digest(salt, agent.name), ())
            trips += [(identity, trip) for trip in own if not erased or trip.steps[-1].t > erased.t]
    return Recording(trips, salt)


async def request_reload(settings: Settings) -> None:
    async with reaching(settings) as jetstream:
        if (assignment := (await read_assignment(jetstream))[0]).members:
            await peers.ask(jetstream, assignment.session, "reload")
