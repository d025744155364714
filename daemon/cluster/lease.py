"""A daemon's right to act: a record that it keeps swapping.

Another daemon that has seen one revision stand for `TERM` swaps the record for an empty one, which revokes the lease.
The holder stops acting a little before that can happen, counting from when it sent its last renewal. So no two clocks
are ever compared. If its next swap succeeds, nobody has revoked it, and it goes on where it was.
"""

import asyncio
import math
import time
from collections.abc import Callable

import msgspec
from anyio.from_thread import start_blocking_portal
from msgspec import Struct, field

from tomd.daemon.cluster.jetstream import LEASES, JetStream
from tomd.daemon.mqtt.broker import new_client_id
from tomd.daemon.mqtt.external import WritePermit
from tomd.daemon.settings.sections import ClusterSettings

TERM, RENEWAL, MARGIN = 2.0, 0.3, 0.2  # seconds
HUNG = 30.0  # seconds for which the event loop may stand still before the lease is let go


class Heartbeat(Struct):
    """What a daemon tells the others of itself."""

    host: str
    settings_digest: dict[str, str] = field(name="terms")  # digests of what should be the same everywhere
    reaches_broker: bool
    takes_events: bool


def subject_of(daemon: str) -> str:
    return f"{LEASES}.{daemon}"


class Lease(WritePermit):
    """This daemon's lease, which it must hold in order to write to NATS or to the MQTT broker."""

    def __init__(self, settings: ClusterSettings) -> None:
        self._settings = settings
        self.start_anew()

    def start_anew(self) -> None:
        """Starts over under a new name, so that nothing that was said of the old one applies."""
        self.name, self._until = new_client_id(), -math.inf
        self.unbroken_since = math.inf  # since when no renewal has failed or been late

    def is_held(self) -> bool:
        return time.monotonic() < self._until

    async def wait(self) -> None:
        while not self.is_held():
            await asyncio.sleep(0.02)

    async def confirm(self) -> None:
        """Waits for a renewal that was sent after this call.

        It rests on no clock's rate, so it holds for a machine that was suspended too.
        """
        asked = time.monotonic()
        while self._until < asked + TERM - MARGIN:
            await asyncio.sleep(0.02)

    def give_up(self) -> None:
        self._is_wanted = False

    async def keep(self, heartbeat: Callable[[], Heartbeat]) -> None:
        """Renews the lease until it is revoked or given up.

        It uses a thread and a connection of its own, so that a long batch cannot delay it.
        """
        self._last_seen, self._is_wanted = time.monotonic(), True
        try:
            with start_blocking_portal() as portal:
                renewing = portal.start_task_soon(self._renew, heartbeat)
                while not renewing.done():
                    self._last_seen = time.monotonic()
                    await asyncio.sleep(0.05)
                renewing.result()
        finally:
            self._until = -math.inf

    async def _renew(self, heartbeat: Callable[[], Heartbeat]) -> None:
        jetstream, subject, revision = JetStream(self._settings), subject_of(self.name), 0
        async with jetstream.connected():
            while self._is_wanted and time.monotonic() - self._last_seen < HUNG:
                sent = time.monotonic()
                if renewed := await jetstream.swap(subject, msgspec.msgpack.encode(heartbeat()), revision):
                    if not self.is_held():
                        self.unbroken_since = time.monotonic()
                    revision, self._until = renewed, sent + TERM - MARGIN
                    await asyncio.sleep(sent + RENEWAL - time.monotonic())
                    continue
                self.unbroken_since = time.monotonic()
                if (record := await jetstream.get(subject)) and record.data:
                    revision = record.revision  # a renewal went through, and its answer was lost
                elif record or revision:
                    return
