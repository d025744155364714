"""What the commands do in a cluster. Each goes through the log, and so falls in order with the agent's events."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
from more_itertools import chunked

from tomd.clients.errors import TomdError, Unavailable
from tomd.daemon.cli.history import History, Stored, lessons
from tomd.daemon.cluster import peers
from tomd.daemon.cluster.event_log import Entry, EventLog, Forget, Teach, decode_entry, identities_in
from tomd.daemon.cluster.jetstream import LEASES, LOG, JetStream
from tomd.daemon.cluster.membership import read_assignment
from tomd.daemon.cluster.metadata import read_metadata
from tomd.daemon.cluster.reader import listing
from tomd.daemon.cluster.snapshot import Snapshot, stored_identities
from tomd.daemon.cluster.store import AT_ONCE
from tomd.daemon.privacy.policy import Identity
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.database import DATABASE
from tomd.daemon.storage.sqlite_store import SqliteStore
from tomd.daemon.storage.store import digest
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.trips import Arrival

REACHING, PATIENCE = 15.0, 30.0  # seconds


async def count_daemons(settings: Settings) -> int:
    async with reaching(settings) as jetstream:
        return len((await read_assignment(jetstream))[0].members) if await jetstream.has_stream(LEASES) else 0


async def teach(history: History, settings: Settings) -> tuple[Stored, Stored] | None:
    """Returns the stored agents from before and after, or None if no daemon is running to learn the trips."""
    async with reaching(settings) as jetstream:
        event_log, now = await open_event_log(jetstream), time.time()

        def entries(parts: Iterable[tuple[Identity, list[Arrival]]]) -> list[tuple[int, Entry]]:
            return [(event_log.partition(name), Teach(now, "", name, part, sealed)) for (name, sealed), part in parts]

        async def post(parts: Iterable[tuple[Identity, list[Arrival]]]) -> Stored | None:
            if not all(outcome for _, outcome in await event_log.order(entries(parts), PATIENCE)):
                return None
            return await read_agents(jetstream, event_log.salt, [name for name, _ in history])

        if not (await read_assignment(jetstream))[0].members:
            await event_log.append(entries(lessons(history)))
            return None
        # An entry with no trips has its agent saved, with whatever it has learned since the last checkpoint.
        before, after = await post((agent, []) for agent in history), await post(lessons(history))
        if before is not None and after is not None:
            return before, after
    raise TomdError("no daemon answers; the trips are stored, and will be learned when one does")


async def read_agents(jetstream: JetStream, salt: bytes, names: list[str]) -> Stored:
    """The agents as they were last saved, with their habits."""
    snapshots = {name: Snapshot(jetstream, digest(salt, name)) for name in names}
    for part in chunked(snapshots.values(), AT_ONCE):
        await asyncio.gather(*(snapshot.read() for snapshot in part))
    return {name: snapshot.agent(name) or Agent(name) for name, snapshot in snapshots.items()}


class ClusterEraser:
    """Erases agents from a cluster for `tomd forget`, and from the state folder that was moved into it."""

    has_broker = True

    def __init__(self, settings: Settings) -> None:
        self._settings, self._folder = settings, Path(settings.state.dir)

    def identities(self) -> tuple[list[Identity], bytes]:
        identities, salt = asyncio.run(self._identities())
        if (self._folder / DATABASE).exists():
            with SqliteStore.open(self._folder) as folder:
                identities += folder.identities()
        return identities, salt

    def erase(self, names: set[str], person: str | None) -> None:
        if (self._folder / DATABASE).exists():
            with SqliteStore.open(self._folder) as folder:
                folder.erase(names, time.time())
                folder.database.scrub()
        asyncio.run(self._erase(names))

    def finish(self, names: set[str]) -> Iterator[str]:
        yield "NATS keeps the bytes of deleted messages in its files, until it reuses the space"

    async def _identities(self) -> tuple[list[Identity], bytes]:
        """Everyone in the log or in a snapshot. The log is read first, since agents pass from it to their snapshots."""
        async with reaching(self._settings) as jetstream:
            salt, found = (await open_event_log(jetstream)).salt, set[Identity]()
            async for _, message in listing(jetstream, f"{LOG}.>", headers_only=False):
                found.update(identities_in(decode_entry(message.data)))
            found.update([each async for each in stored_identities(jetstream)])
        return list(found), salt

    async def _erase(self, names: set[str]) -> None:
        async with reaching(self._settings) as jetstream:
            event_log, is_drained = await open_event_log(jetstream), await _ask_until_answered(jetstream, "sync")
            entries = [(event_log.partition(name), Forget(time.time(), "", name)) for name in names]
            if not all(outcome for _, outcome in await event_log.order(entries, PATIENCE if is_drained else 2)):
                raise TomdError("no daemon answers; the agent will be erased when one does, but run this again then")
            if not (is_drained and await _ask_until_answered(jetstream, "empty caches")):
                raise TomdError("the agent's state is erased, but the broker or a daemon may hold more; run this again")


async def _ask_until_answered(jetstream: JetStream, verb: peers.Verb) -> bool:
    """Puts a request to the daemons, and returns whether all of them answered in time.

    `sync` is only for the holder of the MQTT session.
    """
    with anyio.move_on_after(REACHING):
        while (assignment := (await read_assignment(jetstream))[0]).members:
            with suppress(Unavailable):
                daemons = [assignment.session] if verb == "sync" else assignment.daemons
                if all(await asyncio.gather(*(peers.ask(jetstream, daemon, verb) for daemon in daemons))):
                    return True
            await anyio.sleep(0.5)
    return False


async def open_event_log(jetstream: JetStream) -> EventLog:
    """The log of a cluster that has been started."""
    if not (await jetstream.has_stream(LEASES) and (metadata := (await read_metadata(jetstream))[0])):
        raise TomdError("there is no cluster at that NATS yet; start a daemon first")
    event_log = EventLog(jetstream)
    event_log.salt = metadata.salt
    return event_log


@asynccontextmanager
async def reaching(settings: Settings) -> AsyncIterator[JetStream]:
    """Connects to NATS.

    A daemon waits for NATS for ever, but a command gives up once errors have gone on for a while.
    """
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
