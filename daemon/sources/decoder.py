"""Reads each message by the source that its topic belongs to, and applies the privacy settings to what it holds."""

from collections.abc import Callable
from typing import cast

from msgspec.structs import astuple

from tomd.clients.errors import fault
from tomd.clients.messages import EVENTS, Event, Refusal, decode_events, is_agent_id
from tomd.daemon.inbox import Cleared, Ignored, Item, Message
from tomd.daemon.mqtt.topics import overlap
from tomd.daemon.privacy.policy import PSEUDONYM_LENGTH, PrivacyPolicy
from tomd.daemon.settings.sections import Settings
from tomd.daemon.sources.mapping import Mapping
from tomd.inference.site.graph import Site
from tomd.inference.tracking.agent import StoredEvent

NATIVE = "tomd"
_AGENT_TOPICS = f"{EVENTS}/"


class Decoder:
    def __init__(self, settings: Settings, site: Site | None) -> None:
        self._zone = site.zone if site else None
        self._mappings = [Mapping(source, site) for source in settings.source]
        self.policy = PrivacyPolicy(settings.privacy)
        self.is_forgotten: Callable[[str, Event], bool] | None = None  # takes the agent's real name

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
            message.items = list(map(self._guarded, message.items))

    def agents(self, topic: str, payload: bytes) -> set[str | None]:
        """Whom a message is about, by their real names."""
        if topic.startswith(_AGENT_TOPICS):
            return {topic.removeprefix(_AGENT_TOPICS)}
        if topic == EVENTS:
            return {getattr(item, "agent", None) for item in decode_events(topic, payload, self._zone)}
        return {agent for mapping in self._matching(topic) for agent in mapping.agents(topic, payload)}

    def forget(self) -> None:
        """Empties the caches that hold names."""
        is_agent_id.cache_clear()
        self.policy.identity.cache_clear()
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
        """The item under the privacy settings."""
        if not isinstance(item, Event):
            return Cleared(self.policy.name(item.agent)) if isinstance(item, Cleared) else item
        real_name = cast(str, item.agent)
        if self.is_forgotten and self.is_forgotten(real_name, item):
            return Refusal("forgotten", "the event is from before `tomd forget`")
        if self.policy.is_open and len(real_name) != PSEUDONYM_LENGTH:
            return item
        if not self.policy.allows(real_name):
            return Refusal("not_allowed", "the agent is not in privacy.allow")
        stored = StoredEvent(*astuple(item))
        stored.agent, stored.sealed_name = self.policy.identity(real_name)
        return stored
