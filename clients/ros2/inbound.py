"""The half of the bridge that turns a people tracker's messages into events."""

import asyncio
import logging
import math
import time
from collections.abc import Iterator

from rosbags.serde import SerdeError

from tomd.clients.messages import AGENT_RULE, Event
from tomd.clients.ros2.clock import SenderClock
from tomd.clients.ros2.dds import Participant, Subscription
from tomd.clients.ros2.definitions import TRANSFORMS, TYPES, Message, nanoseconds
from tomd.clients.ros2.options import Options
from tomd.clients.ros2.people import PEOPLE_TYPES, sightings
from tomd.clients.ros2.transforms import TransformBuffer
from tomd.clients.sensor import Sensor

BACKLOG = 5  # messages of people; while the broker is slow or away, older ones are dropped
WARN_EVERY = 10.0  # seconds

log = logging.getLogger(__name__)


class PeopleRelay:
    """Sends each message of the people topic to tomd, as one array of events."""

    def __init__(self, participant: Participant, clock: SenderClock, options: Options) -> None:
        self._participant, self._clock, self._options = participant, clock, options
        self._tf = participant.subscription("/tf", TRANSFORMS, 100)
        self._tf_static = participant.subscription("/tf_static", TRANSFORMS, 100, latched=True)
        self._transforms, self._people = TransformBuffer(), dict[str, Subscription]()
        self._warned = dict[str, float]()

    async def run(self, sensor: Sensor) -> None:
        while True:
            await asyncio.to_thread(self._participant.wait, 0.2)
            self._follow_publishers()
            for subscription in (self._tf_static, self._tf):
                for message in self._messages(subscription):
                    self._transforms.add(message, static=subscription is self._tf_static)
            for subscription in self._people.values():
                for message in self._messages(subscription):
                    if events := self._events(message):
                        await sensor.send(events)

    def _follow_publishers(self) -> None:
        """Subscribes with the type that the tracker turns out to use. ROS tools balk at a topic with two types."""
        for topic, type_name in self._participant.new_publishers():
            if topic != self._options.people:
                if type_name in PEOPLE_TYPES and not self._people:
                    log.info("%r has people too; to read it instead, give it as --people", topic)
            elif type_name not in PEOPLE_TYPES:
                self._warn("%s has the type %r; the bridge reads %s and %s", topic, type_name, *PEOPLE_TYPES)
            elif type_name not in self._people:
                self._people[type_name] = self._participant.subscription(topic, type_name, BACKLOG)
                log.info("reading %s from %s", type_name, topic)

    def _messages(self, subscription: Subscription) -> Iterator[Message]:
        for data in subscription.take():
            try:
                yield TYPES.deserialize_cdr(data, subscription.type_name)
            except SerdeError:
                self._warn("refused a message that does not fit the usual definition of %s", subscription.type_name)

    def _events(self, message: Message) -> list[Event]:
        t, frame = self._clock.to_unix(nanoseconds(message.header.stamp), time.time()), self._options.frame
        if (people := sightings(message, frame, self._transforms)) is None:
            self._warn(
                "refused people in frame %r: /tf and /tf_static do not join it to the site's frame %r at their stamp; "
                "publish the transform, or name the site's frame with --frame",
                message.header.frame_id,
                frame,
            )
            return []
        events = []
        for person in people:
            if not person.is_usable:
                self._warn("refused a person without a finite position and an id; %s", AGENT_RULE)
                continue
            events.append(event := Event(person.agent, t, x=person.x, y=person.y, floor=self._options.floor))
            if person.has_velocity:
                event.vx, event.vy = person.vx, person.vy
        return events

    def _warn(self, template: str, *values: object) -> None:
        """Logs a warning, unless it has just been logged. A tracker repeats a fault in every message."""
        if time.monotonic() - self._warned.get(template, -math.inf) >= WARN_EVERY:
            self._warned[template] = time.monotonic()
            log.warning(template, *values)
