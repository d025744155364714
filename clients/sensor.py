"""The client that tells tomd where people are, and what they do and say."""

import time
from collections.abc import Mapping, Sequence

import aiomqtt

from tomd.clients.connection import Connection
from tomd.clients.messages import AGENT_RULE, ENCODERS, EVENTS, Event, is_agent_id


class Sensor(Connection):
    """A client that sends events.

    Each call returns once the broker has the event. Events are timed, so one that is sent twice counts once.
    """

    async def fix(
        self,
        agent: str,
        lat: float,
        lon: float,
        accuracy: float | None = None,
        *,
        t: float | None = None,
        trip: str | None = None,
        end: bool = False,
        goal: str | None = None,
    ) -> None:
        """Sends a GPS fix. `accuracy` is in metres, and `t` is Unix seconds, by default now.

        With `end`, `goal` is the id or name of the place that the trip led to.
        """
        event = Event(t=_time(t), lat=float(lat), lon=float(lon), trip=trip, end=end or None, goal=goal)
        event.accuracy = accuracy and float(accuracy)
        await self._publish(_topic(agent), event)

    async def point(
        self,
        agent: str,
        x: float,
        y: float,
        *,
        velocity: Sequence[float] = (),
        floor: str | None = None,
        t: float | None = None,
        trip: str | None = None,
        end: bool = False,
        goal: str | None = None,
    ) -> None:
        """Sends a position on a site in metres. `velocity` is (vx, vy), in metres a second."""
        event = Event(t=_time(t), floor=floor, trip=trip, end=end or None, goal=goal)
        await self._publish(_topic(agent), _placed(event, (x, y, *velocity)))

    async def frame(
        self,
        tracks: Mapping[str, Sequence[float]] | Mapping[int, Sequence[float]],
        *,
        floor: str | None = None,
        t: float | None = None,
    ) -> None:
        """Sends all that a people tracker sees at one time: (x, y) or (x, y, vx, vy), by each track's id."""
        t = _time(t)
        await self.send([_placed(Event(str(name), t, floor=floor), state) for name, state in tracks.items()])

    async def visit(
        self,
        agent: str,
        node: str,
        *,
        t: float | None = None,
        trip: str | None = None,
        end: bool = False,
        goal: str | None = None,
    ) -> None:
        """Sends a visit to a node of the site's map."""
        await self._publish(_topic(agent), Event(t=_time(t), node=node, trip=trip, end=end or None, goal=goal))

    async def act(
        self, agent: str, action: str, *, context: str | None = None, goals: Sequence[str] = (), trip: str | None = None
    ) -> None:
        """Sends something that the agent did, in words."""
        event = Event(t=time.time(), action=action, context=context, goals=list(goals) or None, trip=trip)
        await self._publish(_topic(agent), event)

    async def say(self, agent: str, utterance: str, *, trip: str | None = None) -> None:
        """Sends something that the agent said."""
        await self._publish(_topic(agent), Event(t=time.time(), utterance=utterance, trip=trip))

    async def send(self, events: Sequence[Event]) -> None:
        """Sends many events, each naming its agent, in one message. That is far cheaper than a message for each."""
        await self._publish(EVENTS, list(events))

    async def _publish(self, topic: str, body: Event | list[Event]) -> None:
        while True:
            client = self.client
            try:
                return await client.publish(topic, ENCODERS["json"](body), qos=1)
            except aiomqtt.MqttError:
                await self._mend(client)


def _placed(event: Event, state: Sequence[float]) -> Event:
    if len(state) not in (2, 4):
        raise ValueError("a position is (x, y), and a velocity is (vx, vy)")
    event.x, event.y, *velocity = map(float, state)
    event.vx, event.vy = velocity or (None, None)
    return event


def _time(t: float | None) -> float:
    return time.time() if t is None else float(t)


def _topic(agent: str) -> str:
    if not is_agent_id(agent):
        raise ValueError(AGENT_RULE)
    return f"{EVENTS}/{agent}"
