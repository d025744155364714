"""Erases agents from a state folder for `tomd forget`: through the daemon if one is running, and else directly."""

import time
from collections.abc import Iterator
from pathlib import Path

from tomd.clients.errors import TomdError
from tomd.daemon.privacy.policy import Identity
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.sqlite_store import SqliteStore

PATIENCE = 30.0  # seconds


class FolderEraser:
    """The `Eraser` of a state folder."""

    def __init__(self, settings: Settings) -> None:
        self._path, self._is_running = Path(settings.state.dir), False
        self._is_external = bool(settings.mqtt.url)

    @property
    def has_broker(self) -> bool:
        """Whether a broker is holding retained messages. The embedded broker keeps nothing once it has stopped."""
        return self._is_running or self._is_external

    def identities(self) -> tuple[list[Identity], bytes]:
        with SqliteStore.open(self._path) as folder:
            return folder.identities(), folder.salt

    def erase(self, names: set[str], person: str | None) -> None:
        with SqliteStore.open(self._path) as folder:
            try:
                self._is_running = _erase(names, person, folder)
            finally:
                folder.database.scrub()

    def finish(self, names: set[str]) -> Iterator[str]:
        with SqliteStore.open(self._path) as folder:
            deadline = time.monotonic() + PATIENCE
            while self._is_running and folder.queued():
                if time.monotonic() > deadline:
                    raise TomdError(
                        "the agent's state is erased, but the broker may still hold events of theirs for tomd, which "
                        "will refuse them; run this again once /readyz says that tomd is ready"
                    )
                time.sleep(0.05)
            folder.drop_forgetting(names)
            folder.database.empty_journal()
        if self._is_external and not self._is_running:
            yield "any events that the broker has queued for tomd will be refused when tomd next starts"


def _erase(names: set[str], person: str | None, folder: SqliteStore) -> bool:
    """Returns whether it was a daemon that did it."""
    deadline = time.monotonic() + PATIENCE
    folder.post_forgetting(names)
    while names & set(folder.forgetting(erased=False)):
        if folder.claim():
            # The person's own name is marked too, since the broker may be queueing for a device that is not known yet.
            folder.erase({*names, person} if person else names, time.time())
            return False
        if time.monotonic() > deadline:
            raise TomdError("the daemon does not answer; it will erase the agent when it does, but run this again")
        time.sleep(0.05)
    while folder.queued() and time.monotonic() < deadline:
        time.sleep(0.05)
    return True
