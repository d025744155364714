"""Creating a cluster, or finding the one that is there. A new one can take in a state folder."""

import asyncio
import json
import math
import secrets
from collections.abc import Iterator
from pathlib import Path

import anyio
import msgspec
import structlog
from anyio.lowlevel import checkpoint
from more_itertools import chunked
from msgspec import Struct, field
from msgspec.structs import replace

from tomd.clients.errors import TomdError
from tomd.daemon.cluster.jetstream import SHARED, JetStream
from tomd.daemon.cluster.recorded_trips import RecordedTrips
from tomd.daemon.cluster.snapshot import Snapshot
from tomd.daemon.mqtt.broker import new_client_id
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.database import DATABASE
from tomd.daemon.storage.recording import ANONYMOUS
from tomd.daemon.storage.recovery import settle
from tomd.daemon.storage.repository import AgentRepository
from tomd.daemon.storage.sqlite_store import MOVED, SqliteStore
from tomd.daemon.storage.store import digest
from tomd.inference.hivae.site_model import SiteModel

FORMAT = 1
METADATA = f"{SHARED}.charter"

log = structlog.get_logger()


class ClusterMetadata(Struct):
    """What the first daemon sets down for all the others."""

    format: int = FORMAT
    client_id: str = field(default_factory=new_client_id)  # of the MQTT session
    salt: bytes = field(default_factory=lambda: secrets.token_bytes(16))
    topics: list[str] = field(default_factory=list)  # that the session may be subscribed to
    is_moving: bool = False


async def read_metadata(jetstream: JetStream) -> tuple[ClusterMetadata | None, int]:
    if not (record := await jetstream.get(METADATA)):
        return None, 0
    if (found := msgspec.json.decode(record.data)["format"]) != FORMAT:
        raise TomdError(f"the cluster's state has format {found}, and this tomd reads {FORMAT}; upgrade tomd")
    return msgspec.json.decode(record.data, type=ClusterMetadata), record.revision


async def update_metadata(jetstream: JetStream, first: ClusterMetadata, **changes: object) -> ClusterMetadata:
    """Changes some fields of the metadata. `first` is used only if the cluster has none yet."""
    while True:
        metadata, revision = await read_metadata(jetstream)
        if (wanted := replace(metadata or first, **changes)) == metadata:
            return wanted
        await jetstream.swap(METADATA, msgspec.json.encode(wanted), revision)


async def open_cluster(jetstream: JetStream, settings: Settings, model: SiteModel | None) -> ClusterMetadata:
    """Makes the cluster if there is none, from this daemon's state folder if it has one."""
    await jetstream.create_streams()
    path = Path(settings.state.dir)
    while (path / DATABASE).exists() and not (path / MOVED).exists():
        with SqliteStore.open(path) as folder:
            if folder.claim():
                await _move_in(jetstream, folder, path, AgentRepository(folder, model, settings))
                break
        log.warning("waiting for another tomd to let go of the state folder", folder=str(path))
        await anyio.sleep(2)
    while (metadata := await update_metadata(jetstream, ClusterMetadata())).is_moving:
        log.info("waiting for another daemon to move its state folder in")
        await anyio.sleep(2)
    return metadata


async def _move_in(jetstream: JetStream, folder: SqliteStore, path: Path, repository: AgentRepository) -> None:
    """Copies a state folder's agents and recorded trips into a new cluster.

    The cluster takes over the folder's MQTT session too, with whatever the broker has queued for it.
    """
    settle(folder, repository)
    list(repository.checkpoint())
    names, salt = folder.names(), folder.salt
    if names and folder.queued():
        raise TomdError(
            f"the broker may hold events of someone forgotten in {path}; first run tomd once without [cluster]"
        )
    own = ClusterMetadata(FORMAT, folder.note("client_id"), salt, json.loads(folder.note("topics")), is_moving=True)
    if (metadata := await update_metadata(jetstream, own)).salt != salt:
        if not names:
            return
        advice = "move it away, or stop the daemons, delete the TOMD_* streams and start this daemon first"
        raise TomdError(f"{path} holds {len(names)} agents, but only a new cluster can take them in; {advice}")
    if metadata.is_moving:
        for snapshots in chunked(_snapshots(jetstream, folder), 250):
            await asyncio.gather(*(snapshot.write(checkpoint) for snapshot in snapshots))
        await RecordedTrips(jetstream).write(digest(salt, ANONYMOUS), folder.trips.of(ANONYMOUS), checkpoint)
        await update_metadata(jetstream, own, is_moving=False)
    if list(folder.expire_recorded(math.inf)):  # nothing would expire them here any more
        folder.database.scrub()
    (path / MOVED).touch(0o600)
    log.info("the state folder is now in the cluster, and may be deleted", folder=str(path), agents=len(names))


def _snapshots(jetstream: JetStream, folder: SqliteStore) -> Iterator[Snapshot]:
    salt, shown, erasures = folder.salt, set(folder.shown()), folder.erasures()
    for agent in filter(None, map(folder.load, folder.names())):
        snapshot = Snapshot(jetstream, key := digest(salt, agent.name))
        snapshot.set(agent, agent.name in shown, 0)
        snapshot.unrecorded = folder.trips.of(agent.name)
        erasures.pop(key, None)
        yield snapshot
    for key, erasure in erasures.items():
        snapshot = Snapshot(jetstream, key)
        snapshot.erase(erasure, 0)
        yield snapshot
