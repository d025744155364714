"""The part of `tomd forget` that clears what a broker retains about a person."""

import asyncio
import secrets
from collections.abc import Iterable

import aiomqtt

from tomd.clients.connection import Connection
from tomd.clients.errors import TomdError
from tomd.clients.messages import GOALS, STATUS
from tomd.daemon.home_assistant import STATES, Device, device_id
from tomd.daemon.mqtt.broker import SYNC
from tomd.daemon.privacy.policy import owners
from tomd.daemon.settings.sections import Settings
from tomd.daemon.sources.decoder import Decoder

PATIENCE = 30.0  # seconds


def clear_retained(person: str | None, names: set[str], settings: Settings) -> list[str]:
    """Clears the posteriors, the announcements, and whatever senders have retained that is about the person alone.

    `names` are the agents' stored names. Returns what the user should know.
    """
    try:
        return asyncio.run(_clear(person, names, settings))
    except (TomdError, aiomqtt.MqttError, TimeoutError) as error:
        later = "its retained messages remain; run this again, and tomd clears the posterior when it next connects"
        raise TomdError(f"the agent's state is erased, but {later}: {error}") from error


async def _clear(person: str | None, names: set[str], settings: Settings) -> list[str]:
    decoder, devices, prefix = Decoder(settings, None), set(map(device_id, names)), settings.publish.discovery_prefix()

    def is_theirs(agent: str | None) -> bool:
        return agent is not None and (person in owners(agent) or decoder.policy.name(agent) in names)

    def to_clear(message: aiomqtt.Message) -> list[str]:
        topic = message.topic.value
        if topic.startswith(f"{STATES}/"):
            return device.topics() if (device := Device.of_state(topic)).id in devices else []
        if topic.startswith(f"{GOALS}/"):
            return [topic]
        agents = decoder.agents(topic, message.payload)
        return [topic] if agents and all(map(is_theirs, agents)) else []

    # tomd's own topics are also spelt out, since some brokers give a wildcard no retained message.
    exact = [f"{GOALS}/{name}" for name in names] + [Device(prefix, each).state_topic for each in devices if prefix]
    wildcards = [*settings.topics(), f"{STATES}/#", *([f"{GOALS}/{person}/#"] if person else [])]
    async with Connection(settings.broker()) as connection, asyncio.timeout(PATIENCE):
        client = connection.client
        await client.subscribe(SYNC)
        found = await _retained(client, [*exact, *wildcards])
        for topic in dict.fromkeys(topic for message in found for topic in to_clear(message)):
            await client.publish(topic, b"", retain=True)
        # The status is retained, so it shows whether this is such a broker. Its echo also confirms the clearings.
        hides = await _retained(client, [STATUS]) and not await _retained(client, [f"{STATUS}/#"])
    return (
        ["this broker gives a wildcard no retained message, so clear any that a sender has retained"] if hides else []
    )


async def _retained(client: aiomqtt.Client, filters: Iterable[str]) -> list[aiomqtt.Message]:
    for each in filters:
        await client.subscribe(each)
    await client.publish(SYNC, token := secrets.token_hex(8).encode())  # it comes back after all that is retained
    found = []
    while (message := await anext(client.messages)).payload != token:
        found += [message] if message.retain else []
    return found
