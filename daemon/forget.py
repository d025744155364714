"""`tomd forget`: erases an agent from memory, the disk and the broker, whether or not the daemon is running."""

import asyncio
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import aiomqtt

from tomd.clients.broker import Connection
from tomd.daemon.intake import Intake
from tomd.daemon.link import SYNC
from tomd.daemon.settings import Settings
from tomd.daemon.store import Store
from tomd.inference.errors import TomdError
from tomd.inference.messages import GOALS
from tomd.inference.model import Model

PATIENCE = 30.0  # seconds


def forget(agent: str, settings: Settings) -> Iterator[str]:
    """Yields what there is to tell. Under pseudonyms, `agent` may be either name."""
    names = {agent, settings.privacy.names()(agent)}
    with Store.open(Path(settings.state.dir)) as store:
        was_known, is_running = any(map(store.knows, names)), _erase(names, store)
        try:
            if is_running or settings.mqtt.url:  # the embedded broker keeps nothing once it has stopped
                asyncio.run(_clear(names, settings))
            _wait_for_the_queue(store, is_running)
            for name in names:
                store.drop_forgetting(name)
        except (TomdError, aiomqtt.MqttError, TimeoutError) as error:
            later = "its retained messages remain; run this again, and tomd clears the posterior when it next connects"
            raise TomdError(f"the agent is erased from the state folder, but {later}: {error}") from error
        finally:
            store.database.scrub()
    yield "forgotten: no event, habit or posterior of the agent is left"
    if not was_known:
        yield f"{settings.state.dir} held nothing under that name; are the name and --config right?"
    with suppress(TomdError):
        if settings.site.path and Model(Path(settings.site.path), "cpu").real_trips:
            yield f"{settings.site.path} was trained on real trips; if any were this agent's, retrain it without them"


def _erase(names: set[str], store: Store) -> bool:
    """Returns whether it was a daemon that did it."""
    deadline = time.monotonic() + PATIENCE
    for name in names:
        store.post_forgetting(name)
    while names & set(store.forgetting(erased=False)):
        if store.claim():
            for name in names:
                store.erase(name)
            return False
        if time.monotonic() > deadline:
            raise TomdError("the daemon does not answer; it will erase the agent when it does, but run this again")
        time.sleep(0.05)
    return True


def _wait_for_the_queue(store: Store, is_running: bool) -> None:
    """So that an untimed event sent after this command counts as new."""
    deadline = time.monotonic() + 5
    while is_running and store.queued() and time.monotonic() < deadline:
        time.sleep(0.05)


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
