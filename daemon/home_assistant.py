"""Announces each agent's likeliest goal and ETA to Home Assistant, by its MQTT discovery.

An agent is announced for exactly as long as its posterior is retained, and under the same name. So whatever clears a
posterior, such as silence, `tomd forget` or a change of `[privacy]`, also removes the agent from Home Assistant.
"""

import hashlib
import math
import time
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from tomd.clients.messages import STATUS, Posterior
from tomd.daemon.mqtt.broker import Broker

STATES = "tomd/home-assistant"
ANNOUNCE_EVERY = 60.0  # seconds; some brokers give a restarted Home Assistant no retained message
MAX_STATE = 255  # characters, in Home Assistant

_SENSORS = ("goal", "eta")


class State(Struct, frozen=True):
    """All that Home Assistant is told of an agent. It has no position."""

    status: str
    goal: str | None = None
    p: float | None = None
    eta: int | None = None

    @classmethod
    def of(cls, posterior: Posterior) -> "State":
        goal = next(iter(posterior.goals), None)
        if not goal or posterior.status == "lost" or (posterior.status == "arrived" and goal.p < posterior.other):
            return cls(posterior.status)
        eta = 0 if posterior.status == "arrived" else goal.eta
        seconds = round(eta) if eta is not None and math.isfinite(eta) else None
        return cls(posterior.status, goal.name[:MAX_STATE], round(goal.p, 2), seconds)


class Device(NamedTuple):
    """An agent as a device of Home Assistant's, under one discovery prefix.

    Its state's topic spells out both, so a retained state leads to its announcements under any later settings.
    """

    prefix: str
    id: str

    @classmethod
    def of_state(cls, topic: str) -> "Device":
        prefix, _, last = topic.removeprefix(f"{STATES}/").rpartition("/")
        return cls(prefix, last)

    @property
    def state_topic(self) -> str:
        return f"{STATES}/{self.prefix}/{self.id}"

    def topics(self) -> list[str]:
        """All its topics, in the order in which they are cleared."""
        return [*map(self._discovery_topic, _SENSORS), self.state_topic]

    def announcements(self, name: str) -> dict[str, dict[str, Any]]:
        """The discovery message of each sensor, by its topic."""
        attributes = "{{ {'probability': value_json.p, 'status': value_json.status} | tojson }}"
        goal = {"name": "Goal", "json_attributes_topic": self.state_topic, "json_attributes_template": attributes}
        eta = {"name": "ETA", "device_class": "duration", "unit_of_measurement": "s"}
        return {
            self._discovery_topic(sensor): {
                **own,
                "unique_id": f"tomd_{self.id}_{sensor}",
                "state_topic": self.state_topic,
                "value_template": f"{{{{ value_json.{sensor} }}}}",
                "availability_topic": STATUS,
                "device": {"identifiers": [f"tomd_{self.id}"], "name": name, "manufacturer": "tomd"},
                "origin": {"name": "tomd"},
            }
            for sensor, own in zip(_SENSORS, (goal, eta))
        }

    def _discovery_topic(self, sensor: str) -> str:
        return f"{self.prefix}/sensor/tomd/{self.id}_{sensor}/config"


class Announcer:
    """Publishes each agent's device, and its state whenever that changes."""

    def __init__(self, broker: Broker, prefix: str) -> None:
        self._broker, self._prefix = broker, prefix
        self._sent = dict[str, tuple[State, float]]()  # each agent's state, and when it was last announced

    def publish(self, posterior: Posterior) -> None:
        name, state, now = posterior.agent, State.of(posterior), time.monotonic()
        device, (last, announced) = Device(self._prefix, device_id(name)), self._sent.get(name, (None, -math.inf))
        is_due = now - announced >= ANNOUNCE_EVERY
        if is_due or state != last:
            # The state goes first, so that no announcement is ever retained without the state that leads to it.
            self._broker.publish(device.state_topic, msgspec.json.encode(state))
        if is_due:
            for topic, announcement in device.announcements(name).items():
                self._broker.publish(topic, msgspec.json.encode(announcement))
        self._sent[name] = state, now if is_due else announced

    def clear(self, name: str) -> None:
        self.drop(name)
        _clear(self._broker, Device(self._prefix, device_id(name)))

    def drop(self, name: str) -> None:
        """Forgets the agent here, and leaves the broker as it is."""
        self._sent.pop(name, None)

    def drop_all(self) -> None:
        self._sent.clear()


def device_id(name: str) -> str:
    """A digest of the agent's name, since a discovery topic may hold only ASCII letters, digits, `_` and `-`."""
    return hashlib.blake2b(name.encode(), digest_size=8).hexdigest()


async def clear_former(broker: Broker, prefix: str | None) -> None:
    """Clears what earlier settings announced under another prefix. With none, that is every announcement."""
    for message in await broker.retained(f"{STATES}/#"):
        if (device := Device.of_state(message.topic)).prefix != prefix:
            _clear(broker, device)


def _clear(broker: Broker, device: Device) -> None:
    for topic in device.topics():
        broker.publish(topic, b"")
