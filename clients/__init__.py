"""For sensors and robots. It needs only aiomqtt, msgspec and msgpack."""

from tomd.clients.broker import Address
from tomd.clients.robot import Robot
from tomd.clients.sensor import Sensor
from tomd.inference.messages import Event, Goal, Posterior

__all__ = ["Address", "Event", "Goal", "Posterior", "Robot", "Sensor"]
