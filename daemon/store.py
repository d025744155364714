"""The state folder: one SQLite database, and a lock.

An accepted event is appended to `log` before it is acknowledged. From time to time the agents that changed are
written to `agents`, and the log up to that point is deleted. Each logged event carries the `seq` that it gave its
agent, so recovery can skip those that a snapshot already holds. Habits are large and change rarely, so they are kept
apart, in `memories`.

`history` and `forgetting` are inboxes, through which commands reach a running daemon.
"""

import hmac
import sqlite3
import time
import zlib
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, cast

import filelock
import msgspec
from msgspec.structs import replace

from tomd.daemon.database import Database, checked, sealed
from tomd.inference.agent import Agent, Erasure
from tomd.inference.errors import TomdError, first_error
from tomd.inference.memory import Memory
from tomd.inference.messages import Event
from tomd.inference.trips import Arrival

Logged = list[tuple[int, Event]]
Note = Literal["client_id", "salt", "topics", "clock"]

TRIMMED_AT_ONCE = 2**17  # bytes

_SAVE = """INSERT INTO agents VALUES (?1, ?2, ?3, ?4, ?5)
ON CONFLICT DO UPDATE SET heard = ?2, shown = ?3, state = ?4, checksum = ?5"""
_IS_STORED = "SELECT 1 FROM memories INDEXED BY memories_stamp WHERE name = ? AND stamp = ?"


class Store:
    def __init__(self, database: Database, lock: filelock.BaseFileLock) -> None:
        self.database, self._lock = database, lock
        self._salt = self.note("salt")

    @classmethod
    @contextmanager
    def open(cls, folder: Path) -> Iterator["Store"]:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        path, lock = folder / "state.db", filelock.FileLock(folder / "lock", mode=0o600)
        try:
            with Database.open(path) as database:
                yield cls(database, lock)
        except* (sqlite3.Error, msgspec.DecodeError) as errors:
            advice = "restore it from a backup, or move it away to start afresh"
            raise TomdError(f"{path} cannot be used: {first_error(errors)}; {advice}") from errors
        finally:
            lock.release(force=True)

    def claim(self) -> bool:
        """Becomes the one process that may change agents, unless another is."""
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            return False
        return True

    def note(self, name: Note) -> Any:
        return self.database.read(f"SELECT {name} FROM about").fetchone()[0]

    def set_note(self, name: Note, value: object) -> None:
        self.database.write(f"UPDATE about SET {name} = ?", value)

    def append(self, arrived: float, events: Logged) -> None:
        self.database.write("INSERT INTO log (arrived, events, checksum) VALUES (?, ?, ?)", arrived, *sealed(events))

    def logged(self) -> Iterator[tuple[int, float, Logged]]:
        for row, arrived, *events in self.database.read("SELECT id, arrived, events, checksum FROM log ORDER BY id"):
            yield row, arrived, checked(events, Logged)

    def log_end(self) -> int:
        return int(self.database.read("SELECT coalesce(max(id), 0) FROM log").fetchone()[0])

    def trim_log(self, end: int) -> Iterator[None]:
        """A little at each step, since what is deleted is overwritten too."""
        oldest = "SELECT id, length(events) FROM log WHERE id <= ? ORDER BY id LIMIT 500"
        while rows := self.database.read(oldest, end).fetchall():
            last = bisect_left(list(accumulate(size for _, size in rows)), TRIMMED_AT_ONCE, hi=len(rows) - 1)
            self.database.write("DELETE FROM log WHERE id <= ?", rows[last][0])
            if rows[last][0] == end:  # an empty log counts from 1 again
                self.database.empty_journal()
                return
            yield

    def load(self, name: str) -> Agent | None:
        """Someone who was forgotten comes back blank, but for their erasure."""
        read = self.database.read
        row = read("SELECT state, checksum FROM agents WHERE name = ?", name).fetchone()
        agent = checked(row, Agent) if row else None
        if agent and (row := read("SELECT state, checksum FROM memories WHERE name = ?", name).fetchone()):
            agent.memory = checked(row, Memory)
        if agent and not agent.erased:
            return agent
        row = read("SELECT state, checksum, queued FROM erased WHERE digest = ?", self._digest(name)).fetchone()
        erasure = replace(checked(row[:2], Erasure), queued=bool(row[2])) if row else None
        return replace(agent or Agent(name), erased=erasure) if agent or erasure else None

    def shown(self) -> list[str]:
        """Agents whose posterior the broker may be retaining."""
        return [name for (name,) in self.database.read("SELECT name FROM agents WHERE shown")]

    def save(self, agents: Iterable[tuple[Agent, bool]]) -> None:
        """Each agent comes with whether it is shown."""
        nothing = Memory()
        with self.database.transaction() as write:
            for agent, shown in agents:
                name, state, stamp = (
                    agent.name,
                    sealed(replace(agent, memory=nothing)),
                    zlib.crc32(agent.memory.packed_trips),
                )
                write(_SAVE, (name, agent.heard, shown, *state))
                if stamp and not self.database.read(_IS_STORED, name, stamp).fetchone():
                    write("REPLACE INTO memories VALUES (?, ?, ?, ?)", (name, stamp, *sealed(agent.memory)))

    def unheard(self, since: float, most: int) -> list[str]:
        return [name for (name,) in self.database.read("SELECT name FROM agents WHERE heard < ? LIMIT ?", since, most)]

    def expire(self, names: list[str], since: float) -> None:
        """Deletes the agents, and the erasures from before `since`."""
        with self.database.transaction() as write:
            write("DELETE FROM erased WHERE t < ?", (since,))
            for name in names:
                self._delete(name)

    def post_history(self, agent: str, arrivals: list[Arrival]) -> None:
        self.database.write(
            "INSERT INTO history (agent, arrivals, checksum) VALUES (?, ?, ?)", agent, *sealed(arrivals)
        )

    def next_history(self) -> tuple[int, str, list[Arrival]] | None:
        row = self.database.read("SELECT id, agent, arrivals, checksum FROM history ORDER BY id LIMIT 1").fetchone()
        return (row[0], row[1], checked(row[2:], list[Arrival])) if row else None

    def drop_history(self, entry: int) -> None:
        self.database.write("DELETE FROM history WHERE id = ?", entry)

    def post_forgetting(self, name: str) -> None:
        self.database.write("REPLACE INTO forgetting VALUES (?, FALSE)", name)

    def forgetting(self, erased: bool) -> list[str]:
        """A name stays here after its agent is erased, until the broker has been cleared of it too."""
        return [name for (name,) in self.database.read("SELECT name FROM forgetting WHERE erased = ?", erased)]

    def drop_forgetting(self, name: str) -> None:
        self.database.write("DELETE FROM forgetting WHERE name = ? AND erased", name)

    def knows(self, name: str) -> bool:
        is_logged = (event.agent == name for _, _, events in self.logged() for _, event in events)
        return any(is_logged) or bool(self.database.read("SELECT 1 FROM agents WHERE name = ?", name).fetchone())

    def erase(self, name: str) -> None:
        agent = self.load(name) or Agent(name)
        erasure = agent.erased or Erasure(0, set())
        erasure.t, ids = max(erasure.t, agent.t, time.time()), list(agent.seen)
        with self.database.transaction() as write:
            for row, _, events in self.logged():
                if own := [event for _, event in events if event.agent == name]:
                    erasure.t = max(erasure.t, *(cast(float, event.t or 0) for event in own))
                    ids += [str(event.id) for event in own if event.id is not None]
                    rest = sealed([(seq, event) for seq, event in events if event.agent != name])
                    write("UPDATE log SET events = ?, checksum = ? WHERE id = ?", (*rest, row))
            erasure.digests |= {Erasure.digest(name, identity) for identity in ids}
            self._delete(name)
            write("DELETE FROM history WHERE agent = ?", (name,))
            write("REPLACE INTO erased VALUES (?, ?, TRUE, ?, ?)", (self._digest(name), erasure.t, *sealed(erasure)))
            write("UPDATE forgetting SET erased = TRUE WHERE name = ?", (name,))

    def queued(self) -> list[bytes]:
        """The erasures whose events the broker may still hold."""
        return [digest for (digest,) in self.database.read("SELECT digest FROM erased WHERE queued")]

    def drained(self, erasures: list[bytes]) -> None:
        for digest in erasures:
            self.database.write("UPDATE erased SET queued = FALSE WHERE digest = ?", digest)

    def _delete(self, name: str) -> None:
        for table in ("agents", "memories"):
            self.database.write(f"DELETE FROM {table} WHERE name = ?", name)

    def _digest(self, name: str) -> bytes:
        return hmac.digest(self._salt, name.encode(), "sha256")[:16]
