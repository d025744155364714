"""Reads each message by the source that its topic belongs to, and applies the privacy settings to what it holds."""

from typing import cast

from tomd.daemon.inbox import Cleared, Ignored, Item, Message
from tomd.daemon.mqtt.topics import overlap
from tomd.daemon.settings import Settings
from tomd.daemon.sources.mapping import Mapping
from tomd.inference.errors import fault
from tomd.inference.messages import EVENTS, Event, Refusal, decode_events, is_agent_id
from tomd.inference.site import Site

NATIVE = "tomd"
_AGENT_TOPICS = f"{EVENTS}/"


class Intake:
    def __init__(self, settings: Settings, site: Site | None) -> None:
        self._zone = site.zone if site else None
        self._mappings = [Mapping(source, site) for source in settings.source]
        self._allows, self._name = settings.privacy.allows(), settings.privacy.names()
        self._is_private = settings.privacy.allow is not None or bool(settings.privacy.pseudonym_key_file)

    def read(self, messages: list[Message], now: float) -> None:
        """Fills in each message's source and items. One that belongs to no source has none."""
        for message in messages:
            message.arrived = now
            try:
                if message.topic.startswith(_AGENT_TOPICS) or message.topic == EVENTS:
                    message.source = message.source or NATIVE
                    if message.payload:
                        message.items = [*decode_events(message.topic, message.payload, self._zone)]
                else:
                    self._map(message, now)
            except Exception as error:
                message.items = [Refusal("failed", fault(error))]
            if self._is_private:
                message.items = [self._guarded(item) for item in message.items]

    def agents(self, topic: str, payload: bytes) -> set[str | None]:
        """Whom a message is about, by the names that they are stored under."""
        if topic.startswith(_AGENT_TOPICS):
            agents: set[str | None] = {topic.removeprefix(_AGENT_TOPICS)}
        elif topic == EVENTS:
            agents = {getattr(item, "agent", None) for item in decode_events(topic, payload, self._zone)}
        else:
            agents = {agent for mapping in self._matching(topic) for agent in mapping.agents(topic, payload)}
        return {agent and self._name(agent) for agent in agents}

    def forget(self) -> None:
        """Empties the caches that hold names."""
        is_agent_id.cache_clear()
        for mapping in self._mappings:
            mapping.receivers.clear()

    def _map(self, message: Message, now: float) -> None:
        """Sources may share a topic, and then the first that does not ignore the message has it."""
        for mapping in self._matching(message.topic):
            message.source = mapping.source.name
            message.items = mapping.read(message, now)
            if not all(isinstance(item, Ignored) for item in message.items):
                return

    def _matching(self, topic: str) -> list[Mapping]:
        return [mapping for mapping in self._mappings if overlap(mapping.source.topic, topic)]

    def _guarded(self, item: Item) -> Item:
        if isinstance(item, Event):
            if not self._allows(cast(str, item.agent)):
                return Refusal("not_allowed", "the agent is not in privacy.allow")
            item.agent = self._name(cast(str, item.agent))
        return Cleared(self._name(item.agent)) if isinstance(item, Cleared) else item
