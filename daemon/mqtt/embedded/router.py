"""Who is subscribed to what, and the delivery of a message to them."""

from dataclasses import dataclass, field
from functools import lru_cache

from paho.mqtt.matcher import MQTTMatcher

from tomd.daemon.mqtt.embedded.outbox import Outbox
from tomd.daemon.mqtt.embedded.retained import RetainedMessages
from tomd.daemon.mqtt.packets import Publish, Reason, Subscription
from tomd.daemon.mqtt.topics import is_filter

MAX_LEVELS = 64  # of a filter
MAX_SUBSCRIPTION_BYTES = 256 * 2**20  # for all clients together
CACHED_TOPICS, CACHED_LENGTH = 8_192, 256
_LEVEL = 300  # bytes that each level of a filter takes up


@dataclass(eq=False, slots=True)
class Subscriber:
    """A client's subscriptions, and its outbox while it is connected. Nothing is queued for it while it is not."""

    subscriptions: dict[str, Subscription] = field(default_factory=dict)
    outbox: Outbox | None = None


class Router:
    """The subscriptions of all clients, and the retained messages."""

    def __init__(self) -> None:
        self.retained = RetainedMessages()
        self._subscribers: dict[str, dict[Subscriber, Subscription]] = {}  # by filter
        self._matcher, self._size = MQTTMatcher(), 0
        # Each of paho's matches leaves a reference cycle, and collecting those pauses the daemon for milliseconds.
        self._cached_match = lru_cache(CACHED_TOPICS)(self._match)

    def route(self, message: Publish, sender: Subscriber | None = None) -> None:
        """Delivers one copy to each connected subscriber, however many of its filters match."""
        retain_flags = dict[Outbox, bool]()
        match = self._cached_match if len(message.topic) <= CACHED_LENGTH else self._match
        for subscribers in match(message.topic):
            for subscriber, subscription in subscribers.items():
                if (outbox := subscriber.outbox) and not (subscription.no_local and subscriber is sender):
                    retain_flags[outbox] = retain_flags.get(outbox) or subscription.retain_as_published
        for outbox, as_published in retain_flags.items():
            outbox.deliver(message, as_published and message.retain)

    def subscribe(self, subscriber: Subscriber, subscription: Subscription) -> Reason:
        name = subscription.filter
        if name.startswith("$share/"):
            return Reason.SHARED_SUBSCRIPTIONS_NOT_SUPPORTED
        if not is_filter(name) or name.count("/") >= MAX_LEVELS:
            return Reason.TOPIC_FILTER_INVALID
        if name not in subscriber.subscriptions:
            if self._size + _size(name) > MAX_SUBSCRIPTION_BYTES:
                return Reason.QUOTA_EXCEEDED
            self._size += _size(name)
        if name not in self._subscribers:
            self._subscribers[name] = self._matcher[name] = {}
            self._cached_match.cache_clear()
        self._subscribers[name][subscriber] = subscriber.subscriptions[name] = subscription
        return Reason.SUCCESS

    def unsubscribe(self, subscriber: Subscriber, name: str) -> Reason:
        if not subscriber.subscriptions.pop(name, None):
            return Reason.NO_SUBSCRIPTION_EXISTED
        self._size -= _size(name)
        del self._subscribers[name][subscriber]
        if not self._subscribers[name]:
            del self._subscribers[name], self._matcher[name]
            self._cached_match.cache_clear()
        return Reason.SUCCESS

    def _match(self, topic: str) -> list[dict[Subscriber, Subscription]]:
        return list(self._matcher.iter_match(topic))


def _size(name: str) -> int:
    return len(name) + _LEVEL * (name.count("/") + 1)
