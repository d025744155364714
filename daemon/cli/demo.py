"""`--demo`: simulated people who publish over MQTT, like any sensor. A site gets walkers, and an LLM a household."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from itertools import count

import anyio
import numpy as np
import structlog

from tomd.clients import Event, Posterior, Robot, Sensor
from tomd.clients.helper import errands
from tomd.clients.replay import EVENTS_A_MESSAGE
from tomd.daemon.privacy.policy import PrivacyPolicy
from tomd.daemon.settings.sections import Settings
from tomd.daemon.standalone import Teacher
from tomd.export.simulation.demo import demo_people
from tomd.export.simulation.household import CONTEXT, GOALS, Household
from tomd.inference.hivae.site_model import SiteModel

RESIDENT = "resident"
STEP = 0.4  # seconds

log = structlog.get_logger()


async def run_demo(settings: Settings, model: SiteModel | None, teach: Teacher) -> None:
    clients = AsyncExitStack()
    try:
        sensor = await clients.enter_async_context(Sensor(settings.broker()))
        async with anyio.create_task_group() as tasks:
            if model:
                tasks.start_soon(_walk, sensor, settings, model, teach)
            if settings.llm.model:
                robot = Robot(settings.broker(), PrivacyPolicy(settings.privacy).name(RESIDENT), expired=True)
                tasks.start_soon(_keep_house, sensor, aiter(await clients.enter_async_context(robot)))
    finally:
        with anyio.move_on_after(1, shield=True):  # or they would still be connected when the broker stops
            await clients.aclose()


async def _walk(sensor: Sensor, settings: Settings, model: SiteModel, teach: Teacher) -> None:
    """The walkers' pasts are taught, since as events they would look like a sender whose clock is wrong."""
    past, events = demo_people(model.matcher, time.time())
    policy, segmenter, due = PrivacyPolicy(settings.privacy), model.segmenter(settings.trips), list[Event]()
    for trip in () if settings.trips.anonymous else past:
        if policy.allows(trip.agent) and (arrival := trip.follow(segmenter)[2]):
            await teach(policy.identity(trip.agent), arrival)
    for event in events:
        wait = float(event.t or 0) - time.time()
        if due and (wait > 0 or len(due) == EVENTS_A_MESSAGE):
            await sensor.send(due)
            due = []
        if wait > 0:
            await anyio.sleep(wait)
        due.append(event)


async def _keep_house(sensor: Sensor, posteriors: AsyncIterator[Posterior]) -> None:
    """The resident does one task after another, and the example helper joins in. Time waits for the LLM."""
    rng, sent = np.random.default_rng(), 0
    for number in count(1):
        home, plan = Household(rng), list[tuple[str, str]]()
        log.info("the resident takes up a task", task=home.task.goal)
        while not home.is_done:
            action, helping = home.step(plan)
            if helping.startswith("put"):
                log.info("the robot helps", action=helping)
            if action:
                await sensor.send(
                    [Event(RESIDENT, time.time(), action=action, context=CONTEXT, goals=GOALS, trip=number)]
                )
                sent += 1
                plan = errands((await anext(each async for each in posteriors if each.seq >= sent)).goals)
            await asyncio.sleep(STEP)
