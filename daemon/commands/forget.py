"""`tomd forget`: erases an agent from memory, the store and the broker, whether or not the daemon is running."""

import asyncio
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import aiomqtt

from tomd.clients.connection import Connection
from tomd.daemon.intake import Intake
from tomd.daemon.mqtt.transport import SYNC
from tomd.daemon.settings import Settings
from tomd.daemon.solo.folder import DATABASE, Folder
from tomd.inference.errors import TomdError
from tomd.inference.messages import GOALS
from tomd.inference.model import Model

PATIENCE = 30.0  # seconds


def forget(agent: str, settings: Settings) -> Iterator[str]:
    """Yields what there is to tell. Under pseudonyms, `agent` may be either name."""
    pseudonym = settings.privacy.names()(agent)
    was_known = (_from_cluster if settings.cluster.nats else _from_folder)(agent, pseudonym, settings)
    yield "forgotten: no event, habit or posterior of the agent is left"
    if settings.cluster.nats:
        yield "NATS keeps the bytes of deleted messages in its files, until it reuses the space"
    if not was_known:
        where = settings.cluster if settings.cluster.nats else settings.state.dir
        yield f"{where} held nothing under that name; are the name and --config right?"
    with suppress(TomdError):
        if settings.site.path and Model(Path(settings.site.path), "cpu").real_trips:
            yield f"{settings.site.path} was trained on real trips; if any were this agent's, retrain it without them"


def _from_folder(agent: str, pseudonym: str, settings: Settings) -> bool:
    names = {agent, pseudonym}
    with Folder.open(Path(settings.state.dir)) as folder:
        was_known, is_running = any(map(folder.knows, names)), _erase(names, folder)
        try:
            if is_running or settings.mqtt.url:  # the embedded broker keeps nothing once it has stopped
                _clear_broker(names, settings)
            _wait_for_the_queue(folder, is_running)
            for name in names:
                folder.drop_forgetting(name)
        finally:
            folder.database.scrub()
    return was_known


def _from_cluster(agent: str, pseudonym: str, settings: Settings) -> bool:
    from tomd.daemon.commands.orders import erase

    if Path(settings.state.dir, DATABASE).exists():  # what was moved into the cluster is still there
        with Folder.open(Path(settings.state.dir)) as folder:
            for name in {agent, pseudonym}:
                folder.erase(name, time.time())
            folder.database.scrub()
    was_known = asyncio.run(erase(agent, pseudonym, settings))
    _clear_broker({agent, pseudonym}, settings)
    return was_known


def _erase(names: set[str], folder: Folder) -> bool:
    """Returns whether it was a daemon that did it."""
    deadline = time.monotonic() + PATIENCE
    for name in names:
        folder.post_forgetting(name)
    while names & set(folder.forgetting(erased=False)):
        if folder.claim():
            for name in names:
                folder.erase(name, time.time())
            return False
        if time.monotonic() > deadline:
            raise TomdError("the daemon does not answer; it will erase the agent when it does, but run this again")
        time.sleep(0.05)
    return True


def _wait_for_the_queue(folder: Folder, is_running: bool) -> None:
    """So that an untimed event sent after this command counts as new."""
    deadline = time.monotonic() + 5
    while is_running and folder.queued() and time.monotonic() < deadline:
        time.sleep(0.05)


def _clear_broker(names: set[str], settings: Settings) -> None:
    try:
        asyncio.run(_clear(names, settings))
    except (TomdError, aiomqtt.MqttError, TimeoutError) as error:
        later = "its retained messages remain; run this again, and tomd clears the posterior when it next connects"
        raise TomdError(f"the agent's state is erased, but {later}: {error}") from error


async def _clear(names: set[str], settings: Settings) -> None:
    """The posterior, and whatever senders have retained that is about the agent alone."""
    intake, token = Intake(settings, None), secrets.token_hex(8).encode()
    async with Connection(settings.broker()) as connection, asyncio.timeout(PATIENCE):
        client, topics = connection.client, {f"{GOALS}/{name}" for name in names}
        for topic in (*settings.topics(), SYNC):
            await client.subscribe(topic)
        await client.publish(SYNC, token)  # it comes back after all that is retained
        async for message in client.messages:
            if message.payload == token:
                break
            if message.retain and (agents := intake.agents(message.topic.value, message.payload)) and agents <= names:
                topics.add(message.topic.value)
        for topic in topics:
            await client.publish(topic, b"", qos=1, retain=True)
