"""Ends anonymous tracks by the wall clock, since a people tracker just stops reporting someone who has left."""

import asyncio
import time
from collections.abc import Callable, Iterable

import anyio

from tomd.clients.messages import Posterior
from tomd.daemon.storage.track_repository import TrackRepository
from tomd.inference.tracking.agent import Agent

TICK = 0.05  # seconds between looks at the clock


class TrackDeleter:
    """Clears the posterior of each track that has fallen silent, and later drops the track from memory.

    A track's time runs from when its posterior was published, and stands still while a newer one is on its way. So its
    last posterior always goes out before the clearing does.
    """

    def __init__(self, repository: TrackRepository, clear: Callable[[list[str]], None], lock: asyncio.Lock) -> None:
        """`clear` and `lock` are the pipeline's."""
        self._repository, self._clear, self._lock = repository, clear, lock
        self._deadlines = dict[str, float]()

    def hold(self, tracks: Iterable[Agent]) -> None:
        """Notes that these tracks have news to publish."""
        for track in tracks:
            self._deadlines.pop(track.name, None)

    def start(self, posteriors: Iterable[Posterior]) -> None:
        """Notes that these posteriors have been published."""
        now = time.monotonic()
        self._deadlines.update((each.agent, now + each.expires - each.t) for each in posteriors)

    def end(self, names: list[str]) -> None:
        """Clears the tracks' posteriors. Their steps stay for a while, in case a sender has only paused."""
        self._repository.hide(names)
        self._clear(names)
        for name in names:
            self._deadlines.pop(name, None)

    def end_all(self) -> None:
        """Ends every track, since the daemon is stopping."""
        self._repository.tracks.end_all(time.time())
        self.end(self._repository.shown_names())

    async def run(self) -> None:
        while True:
            await anyio.sleep(TICK)
            async with self._lock:
                now = time.monotonic()
                if due := [name for name, deadline in self._deadlines.items() if deadline <= now]:
                    self.end(due)
                self._repository.drop_unheard(time.time())
