"""The client library, for programs that talk to a tomd daemon over MQTT.

`Sensor` sends events, `Robot` receives posteriors, and `Asker` puts questions. They use asyncio, and `blocking` has the
same three for other programs. `crossing` says where a person will cross a robot's route. This package imports nothing
else of tomd, so it can be installed alone.
"""

from tomd.clients.address import Address
from tomd.clients.asker import Asker
from tomd.clients.crossings import Crossing, crossing
from tomd.clients.messages import Event, Goal, Posterior
from tomd.clients.questions import Answer, Question
from tomd.clients.robot import Robot
from tomd.clients.sensor import Sensor

__all__ = [
    "Address",
    "Answer",
    "Asker",
    "Crossing",
    "Event",
    "Goal",
    "Posterior",
    "Question",
    "Robot",
    "Sensor",
    "crossing",
]
