"""The broker's retained messages."""

from itertools import takewhile

from paho.mqtt.matcher import MQTTMatcher
from sortedcontainers import SortedDict

from tomd.daemon.mqtt.packets import Publish

MAX_BYTES = 128 * 2**20  # of clients' messages; the daemon's posteriors are bounded by the number of agents
_OVERHEAD = 400  # bytes that even a small message takes up


class RetainedMessages:
    """The last retained message of each topic. Topics are sorted, so a filter looks only at those that it may match."""

    def __init__(self) -> None:
        self._messages = SortedDict()
        self._sizes, self._size = dict[str, int](), 0

    def __len__(self) -> int:
        return len(self._messages)

    def store(self, message: Publish, is_own: bool) -> bool:
        """Replaces the topic's message, or with an empty payload clears it. Returns False if there is no room."""
        self._size -= self._sizes.pop(message.topic, 0)
        size = 0 if is_own or not message.payload else message.size + _OVERHEAD
        has_room = self._size + size <= MAX_BYTES
        if message.payload and has_room:
            self._messages[message.topic] = message
            if size:
                self._sizes[message.topic], self._size = size, self._size + size
        else:
            self._messages.pop(message.topic, None)
        return has_room

    def matching(self, topic_filter: str) -> list[Publish]:
        prefix = topic_filter.partition("+")[0].removesuffix("#").removesuffix("/")  # `a/#` matches `a` too
        if "+" not in topic_filter and "#" not in topic_filter:
            return [self._messages[topic_filter]] if topic_filter in self._messages else []
        matcher = MQTTMatcher()
        matcher[topic_filter] = True
        topics = takewhile(lambda topic: topic.startswith(prefix), self._messages.irange(prefix))
        return [self._messages[topic] for topic in topics if any(matcher.iter_match(topic))]
