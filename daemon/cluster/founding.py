"""What the first daemon sets down for all the others, and the move of a state folder into a new cluster."""

import asyncio
import json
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

from tomd.daemon.cluster.jetstream import SHARED, JetStream
from tomd.daemon.cluster.snapshot import Snapshot
from tomd.daemon.ledger import Ledger
from tomd.daemon.mqtt.transport import new_client_id
from tomd.daemon.settings import Settings
from tomd.daemon.solo.database import DATABASE
from tomd.daemon.solo.folder import MOVED, Folder
from tomd.daemon.solo.recovery import settle
from tomd.daemon.store import digest
from tomd.inference.errors import TomdError
from tomd.inference.model import Model

FORMAT = 1
CHARTER = f"{SHARED}.charter"

log = structlog.get_logger()


class Charter(Struct):
    format: int = FORMAT
    client_id: str = field(default_factory=new_client_id)  # of the MQTT session
    salt: bytes = field(default_factory=lambda: secrets.token_bytes(16))
    topics: list[str] = field(default_factory=list)  # that the session may be subscribed to
    is_moving: bool = False


async def read_charter(jetstream: JetStream) -> tuple[Charter | None, int]:
    if not (record := await jetstream.get(CHARTER)):
        return None, 0
    if (found := msgspec.json.decode(record.data)["format"]) != FORMAT:
        raise TomdError(f"the cluster's state has format {found}, and this tomd reads {FORMAT}; upgrade tomd")
    return msgspec.json.decode(record.data, type=Charter), record.revision


async def amend_charter(jetstream: JetStream, first: Charter, **changes: object) -> Charter:
    """`first` stands only if the cluster has no charter yet."""
    while True:
        charter, revision = await read_charter(jetstream)
        if (wanted := replace(charter or first, **changes)) == charter:
            return wanted
        await jetstream.swap(CHARTER, msgspec.json.encode(wanted), revision)


async def found(jetstream: JetStream, settings: Settings, model: Model | None) -> Charter:
    """Makes the cluster if there is none, from this daemon's state folder if it has one."""
    await jetstream.create_streams()
    path = Path(settings.state.dir)
    while (path / DATABASE).exists() and not (path / MOVED).exists():
        with Folder.open(path) as folder:
            if folder.claim():
                await _move_in(jetstream, folder, path, Ledger(folder, model, settings))
                break
        log.warning("waiting for another tomd to let go of the state folder", folder=str(path))
        await anyio.sleep(2)
    while (charter := await amend_charter(jetstream, Charter())).is_moving:
        log.info("waiting for another daemon to move its state folder in")
        await anyio.sleep(2)
    return charter


async def _move_in(jetstream: JetStream, folder: Folder, path: Path, ledger: Ledger) -> None:
    """The cluster takes over the folder's MQTT session too, with whatever the broker has queued for it."""
    settle(folder, ledger)
    list(ledger.checkpoint())
    names, salt = folder.names(), folder.salt
    if names and folder.queued():
        raise TomdError(
            f"the broker may hold events of someone forgotten in {path}; first run tomd once without [cluster]"
        )
    own = Charter(FORMAT, folder.note("client_id"), salt, json.loads(folder.note("topics")), is_moving=True)
    if (charter := await amend_charter(jetstream, own)).salt != salt:
        if not names:
            return
        advice = "move it away, or stop the daemons, delete the TOMD_* streams and start this daemon first"
        raise TomdError(f"{path} holds {len(names)} agents, but only a new cluster can take them in; {advice}")
    if charter.is_moving:
        for snapshots in chunked(_snapshots(jetstream, folder), 250):
            await asyncio.gather(*(snapshot.write(checkpoint) for snapshot in snapshots))
        await amend_charter(jetstream, own, is_moving=False)
    (path / MOVED).touch(0o600)
    log.info("the state folder is now in the cluster, and may be deleted", folder=str(path), agents=len(names))


def _snapshots(jetstream: JetStream, folder: Folder) -> Iterator[Snapshot]:
    salt, shown, erasures = folder.salt, set(folder.shown()), folder.erasures()
    for agent in filter(None, map(folder.load, folder.names())):
        snapshot = Snapshot(jetstream, key := digest(salt, agent.name))
        snapshot.set(agent, agent.name in shown, 0)
        erasures.pop(key, None)
        yield snapshot
    for key, erasure in erasures.items():
        snapshot = Snapshot(jetstream, key)
        snapshot.erase(erasure, 0)
        yield snapshot
