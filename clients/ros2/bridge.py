"""The bridge between a ROS 2 domain and tomd's broker. To tomd it is a sensor and a robot like any other."""

import asyncio
import logging

from tomd.clients.address import Address
from tomd.clients.robot import Robot
from tomd.clients.ros2.clock import SenderClock
from tomd.clients.ros2.dds import Participant
from tomd.clients.ros2.inbound import PeopleRelay
from tomd.clients.ros2.options import Options
from tomd.clients.ros2.outbound import PosteriorRelay
from tomd.clients.sensor import Sensor

log = logging.getLogger(__name__)


def run(broker: Address, options: Options) -> None:
    """Runs the bridge until it is interrupted."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.INFO)
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(_relay(broker, options))


async def _relay(broker: Address, options: Options) -> None:
    async with Sensor(broker) as sensor, Robot(broker) as robot, asyncio.TaskGroup() as tasks:
        participant, clock = Participant(options.domain, options.network), SenderClock()
        tasks.create_task(PeopleRelay(participant, clock, options).run(sensor))
        tasks.create_task(PosteriorRelay(participant, clock, options).run(robot))
        reach = "open to the network" if options.network else "on this machine only (see --network)"
        log.info("joined %s to ROS domain %d, %s; waiting for %s", broker, options.domain, reach, options.people)
