"""For sensors and robots. It needs only aiomqtt, msgspec and msgpack."""

from tomd.clients.asker import Asker
from tomd.clients.robot import Robot
from tomd.clients.sensor import Sensor
from tomd.inference.address import Address
from tomd.inference.messages import Event, Goal, Posterior
from tomd.inference.questions import Answer, Question

__all__ = ["Address", "Answer", "Asker", "Event", "Goal", "Posterior", "Question", "Robot", "Sensor"]
