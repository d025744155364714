"""For sensors and robots. It needs only aiomqtt, msgspec and msgpack."""

from tomd.clients.address import Address
from tomd.clients.asker import Asker
from tomd.clients.messages import Event, Goal, Posterior
from tomd.clients.questions import Answer, Question
from tomd.clients.robot import Robot
from tomd.clients.sensor import Sensor

__all__ = ["Address", "Answer", "Asker", "Event", "Goal", "Posterior", "Question", "Robot", "Sensor"]
