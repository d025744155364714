"""The pipeline's first stage: from messages to events."""

from collections.abc import Callable, Sequence
from typing import cast

from msgspec.structs import astuple

from tomd.clients.errors import fault
from tomd.clients.messages import EVENTS, Event, Refusal, decode_events, is_agent_id
from tomd.daemon.inbox import Message
from tomd.daemon.privacy.policy import PSEUDONYM_LENGTH, PrivacyPolicy
from tomd.daemon.settings.sections import Settings
from tomd.daemon.sources.items import Cleared, Decoded, Ignored, Item
from tomd.daemon.sources.mapping import SourceMapping
from tomd.inference.site.graph import Site
from tomd.inference.tracking.agent import StoredEvent

NATIVE, HTTP = "tomd", "http"  # the sources that need no settings
_AGENT_TOPICS = f"{EVENTS}/"


class Decoder:
    """Reads each message by the source that its topic belongs to, and applies the privacy settings to what it holds."""

    def __init__(self, settings: Settings, site: Site | None) -> None:
        self._zone = site.zone if site else None
        self._mappings = [SourceMapping(source, site) for source in settings.source]
        self.policy = PrivacyPolicy(settings.privacy)
        self.is_forgotten: Callable[[str, Event], bool] | None = None  # takes the agent's real name

    def decode(self, message: Message, now: float) -> Decoded:
        """What the message holds. One that belongs to no source holds nothing."""
        source = HTTP if message.reply else NATIVE
        items: Sequence[Item] = ()
        try:
            if message.topic.startswith(_AGENT_TOPICS) or message.topic == EVENTS:
                items = decode_events(message.topic, message.payload, self._zone) if message.payload else ()
            else:
                # Sources may share a topic, and then the first that does not ignore the message has it.
                # Each reads it all the same, since it may need to know of a change.
                for mapping in self._matching(message.topic):
                    is_free = all(isinstance(item, Ignored) for item in items)
                    source = mapping.source.name if is_free else source
                    read = mapping.read(message, now)
                    items = read if is_free else items
        except Exception as error:
            items = [Refusal("failed", fault(error))]
        return Decoded(source, message.retained, now, list(map(self._under_policy, items)))

    def agents(self, topic: str, payload: bytes) -> set[str | None]:
        """Whom a message is about, by their real names."""
        if topic.startswith(_AGENT_TOPICS):
            return {topic.removeprefix(_AGENT_TOPICS)}
        if topic == EVENTS:
            return {getattr(item, "agent", None) for item in decode_events(topic, payload, self._zone)}
        return {agent for mapping in self._matching(topic) for agent in mapping.agents(topic, payload)}

    def empty_caches(self) -> None:
        """Drops every name that is cached."""
        is_agent_id.cache_clear()
        self.policy.identity.cache_clear()
        for mapping in self._mappings:
            mapping.empty_caches()

    def _matching(self, topic: str) -> list[SourceMapping]:
        return [mapping for mapping in self._mappings if mapping.takes(topic)]

    def _under_policy(self, item: Item) -> Item:
        """The item under its agent's stored name, or the reason that privacy gives for refusing it."""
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
