"""What the commands do in a cluster. Each goes through the log, and so falls in order with the agent's events."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
import msgspec

from tomd.daemon.cluster import peers
from tomd.daemon.cluster.founding import read_charter
from tomd.daemon.cluster.jetstream import LEASES, JetStream
from tomd.daemon.cluster.journal import Forget, Journal, Teach
from tomd.daemon.cluster.membership import read_roster
from tomd.daemon.cluster.snapshot import Snapshot
from tomd.daemon.commands.history import History, lessons
from tomd.daemon.settings import Settings
from tomd.daemon.store import digest
from tomd.inference.errors import TomdError, Unavailable

REACHING, PATIENCE = 15.0, 30.0  # seconds


async def count_daemons(settings: Settings) -> int:
    async with _reaching(settings) as jetstream:
        return len((await read_roster(jetstream))[0].members) if await jetstream.has_stream(LEASES) else 0


async def teach(history: History, settings: Settings) -> None:
    async with _reaching(settings) as jetstream:
        journal, now = await _journal(jetstream), time.time()
        entries = [(journal.partition(agent), Teach(now, "", agent, part)) for agent, part in lessons(history)]
        if not (await read_roster(jetstream))[0].members:
            await journal.append(entries)
        elif all(outcome for _, outcome in await journal.order(entries, PATIENCE)):
            return
    raise TomdError("no daemon answers; the trips are stored, and will be learned when one does")


async def erase(agent: str, pseudonym: str, settings: Settings) -> bool:
    """Returns whether the cluster knew the agent."""
    async with _reaching(settings) as jetstream:
        journal, names = await _journal(jetstream), {pseudonym}
        await (snapshot := Snapshot(jetstream, digest(journal.salt, agent))).read()
        if snapshot.name or re.fullmatch(f"[0-9a-f]{{{len(pseudonym)}}}", agent):  # a real name stays out of the log
            names.add(agent)
        is_drained = await _ask_until_answered(jetstream, "sync")
        entries = [(journal.partition(name), Forget(time.time(), "", name)) for name in names]
        outcomes = [outcome for _, outcome in await journal.order(entries, PATIENCE if is_drained else 2)]
        if not all(outcomes):
            raise TomdError("no daemon answers; the agent will be erased when one does, but run this again then")
        if not (is_drained and await _ask_until_answered(jetstream, "empty caches")):
            raise TomdError("the agent's state is erased, but the broker or a daemon may hold more; run this again")
    return any(msgspec.msgpack.decode(outcome) for outcome in outcomes if outcome)


async def _ask_until_answered(jetstream: JetStream, verb: peers.Verb) -> bool:
    """`sync` is for the session's holder, and the rest for every daemon. One that is dead is soon struck off."""
    with anyio.move_on_after(REACHING):
        while (roster := (await read_roster(jetstream))[0]).members:
            with suppress(Unavailable):
                daemons = [roster.session] if verb == "sync" else roster.daemons
                if all(await asyncio.gather(*(peers.ask(jetstream, daemon, verb) for daemon in daemons))):
                    return True
            await anyio.sleep(0.5)
    return False


async def _journal(jetstream: JetStream) -> Journal:
    if not (await jetstream.has_stream(LEASES) and (charter := (await read_charter(jetstream))[0])):
        raise TomdError("there is no cluster at that NATS yet; start a daemon first")
    journal = Journal(jetstream)
    journal.salt = charter.salt
    return journal


@asynccontextmanager
async def _reaching(settings: Settings) -> AsyncIterator[JetStream]:
    """A daemon waits for NATS for ever, but a command gives up once errors have gone on for a while."""
    first = last = 0.0

    def on_error(cause: str) -> None:
        nonlocal first, last
        first, last = first if time.monotonic() - last < PATIENCE / 3 else time.monotonic(), time.monotonic()
        if last - first > (REACHING if jetstream.nats.is_connected else 1):
            causes.append(cause)
            scope.cancel()

    jetstream, causes = JetStream(settings.cluster, on_error), list[str]()
    with anyio.CancelScope() as scope:
        async with jetstream.connected():
            yield jetstream
    if scope.cancelled_caught:
        raise TomdError(f"cannot use NATS: {causes[0]}")
