"""The half of the bridge that publishes tomd's posteriors in ROS."""

import asyncio
import time

from tomd.clients.messages import Posterior
from tomd.clients.robot import Robot
from tomd.clients.ros2 import posteriors
from tomd.clients.ros2.clock import SenderClock
from tomd.clients.ros2.dds import Participant
from tomd.clients.ros2.definitions import MARKERS, NEXT_TRIP, PATH, POSTERIOR, POSTERIOR_STAMPED, Message
from tomd.clients.ros2.markers import MarkerScene
from tomd.clients.ros2.options import Options

DEPTH = 1_000  # messages kept for a slow subscriber; everyone shares each topic
DRAW_EVERY = 0.1  # seconds


class PosteriorRelay:
    """Publishes posteriors, next trips, paths and markers. When it cannot keep up, it skips to each person's newest."""

    def __init__(self, participant: Participant, clock: SenderClock, options: Options) -> None:
        self._clock, self._options = clock, options
        self._unstamped = participant.publisher("/tomd/posteriors", POSTERIOR, DEPTH)
        self._stamped = participant.publisher("/tomd/posteriors_stamped", POSTERIOR_STAMPED, DEPTH)
        self._next_trips = participant.publisher("/tomd/next_trips", NEXT_TRIP, DEPTH)
        self._paths = participant.publisher("/tomd/paths", PATH, DEPTH)
        self._markers = participant.publisher("/tomd/markers", MARKERS, 10)
        self._unsent, self._has_news = dict[str, Posterior](), asyncio.Event()

    async def run(self, robot: Robot) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_publishing())
            tasks.create_task(self._keep_drawing(robot))
            async for posterior in robot:
                self._unsent[posterior.agent] = posterior
                self._has_news.set()

    async def _keep_publishing(self) -> None:
        while await self._has_news.wait():
            self._has_news.clear()
            began, batch, self._unsent = time.monotonic(), self._unsent, {}
            self._publish(list(batch.values()))
            # The pause lets the MQTT client empty its socket, where a backlog could not be skipped.
            await asyncio.sleep(max(time.monotonic() - began, 0.002))

    def _publish(self, batch: list[Posterior]) -> None:
        if self._unstamped.has_subscribers:
            for posterior in batch:
                self._unstamped.publish(posteriors.unstamped(posterior))
        for posterior in batch if self._next_trips.has_subscribers else ():
            if posterior.next:
                self._next_trips.publish(posteriors.next_trip(posterior, posterior.next))
        wants_stamped, wants_paths = self._stamped.has_subscribers, self._paths.has_subscribers
        for message in self._in_frame(batch) if wants_stamped or wants_paths else ():
            if wants_stamped:
                self._stamped.publish(message)
            if wants_paths and message.waypoints and message.status != "lost":
                self._paths.publish(posteriors.path(message))

    async def _keep_drawing(self, robot: Robot) -> None:
        scene = MarkerScene()
        while True:
            began = time.monotonic()
            if self._markers.has_subscribers:
                drawing = scene.draw(
                    self._in_frame([each for each in robot.current().values() if each.status != "lost"])
                )
                if drawing.markers:
                    self._markers.publish(drawing)
            await asyncio.sleep(max(DRAW_EVERY, 4 * (time.monotonic() - began)))  # a crowd is drawn less often

    def _in_frame(self, batch: list[Posterior]) -> list[Message]:
        """The stamped form of each posterior that has a position in metres, on the bridge's floor."""
        return [
            posteriors.stamped(each, self._clock.to_stamp(each.t), self._options.frame)
            for each in batch
            if each.position and each.position.x is not None and self._options.floor in (None, each.position.floor)
        ]
