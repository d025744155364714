"""The state folder: one SQLite database, and a lock.

An accepted event is appended to `log` before it is acknowledged. From time to time the agents that changed are
written to `agents`, and the log up to that point is deleted. Each logged event carries the `seq` that it gave its
agent, so recovery can skip those that a snapshot already holds. Habits are large and change rarely, so they are kept
apart, in `memories`. `recorded` has the trips that `state.record_days` keeps.

`history` and `forgetting` are inboxes, through which commands reach a running daemon.
"""

import sqlite3
import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, cast

import filelock
import msgspec
from msgspec.structs import replace

from tomd.clients.errors import TomdError, first_error
from tomd.clients.messages import Event
from tomd.daemon.privacy.policy import Identity
from tomd.daemon.storage.database import DATABASE, Database, checked, sealed
from tomd.daemon.storage.recording import ANONYMOUS, RecordedTrip, Recording
from tomd.daemon.storage.store import Logged, StoredLog, digest
from tomd.daemon.storage.trip_table import TripTable
from tomd.inference.tracking.agent import Agent, Erasure, StoredEvent
from tomd.inference.tracking.history import TripHistory
from tomd.inference.tracking.trips import Arrival

Note = Literal["client_id", "salt", "topics", "clock", "privacy", "trips_expired", "reloads"]

MOVED = "moved"  # an empty file, left once a cluster has taken the agents over
TRIMMED_AT_ONCE = 2**17  # bytes

_SAVE = """INSERT INTO agents VALUES (?1, ?2, ?3, ?4, ?5)
ON CONFLICT DO UPDATE SET heard = ?2, shown = ?3, state = ?4, checksum = ?5"""
_IS_STORED = "SELECT 1 FROM memories INDEXED BY memories_stamp WHERE name = ? AND stamp = ?"


class SqliteStore:
    """The `Store` of a daemon that runs alone, and the inboxes through which commands reach it."""

    def __init__(self, database: Database, lock: filelock.BaseFileLock) -> None:
        self.database, self._lock, self.trips = database, lock, TripTable(database)
        self.salt: bytes = self.note("salt")

    @classmethod
    @contextmanager
    def open(cls, folder: Path) -> Iterator["SqliteStore"]:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        path, lock = folder / DATABASE, filelock.FileLock(folder / "lock", mode=0o600)
        try:
            with Database.open(path) as database:
                yield cls(database, lock)
        except* (sqlite3.Error, msgspec.DecodeError) as errors:
            advice = "restore it from a backup, or move it away to start afresh"
            raise TomdError(f"{path} cannot be used: {first_error(errors)}; {advice}") from errors
        finally:
            lock.release(force=True)

    @property
    def clock(self) -> float | None:
        return cast(float | None, self.note("clock"))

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
        with self.trips.writing():
            self.database.write("INSERT INTO log VALUES (NULL, ?, ?, ?)", arrived, *sealed(events))

    def logged(self) -> Iterator[tuple[float, Logged]]:
        return ((arrived, events) for _, arrived, events in self._rows())

    def plan_trim(self) -> Iterator[None]:
        return self._trim(self.database.read("SELECT coalesce(max(id), 0) FROM log").fetchone()[0])

    def _rows(self) -> Iterator[tuple[int, float, Logged]]:
        for row, arrived, *events in self.database.read("SELECT id, arrived, events, checksum FROM log ORDER BY id"):
            yield row, arrived, cast(Logged, checked(events, StoredLog))

    def _trim(self, end: int) -> Iterator[None]:
        """Deletes the log up to `end`, a little at each step, since what is deleted is overwritten too."""
        oldest = "SELECT id, length(events) FROM log WHERE id <= ? ORDER BY id LIMIT 500"
        while rows := self.database.read(oldest, end).fetchall():
            last = bisect_left(list(accumulate(size for _, size in rows)), TRIMMED_AT_ONCE, hi=len(rows) - 1)
            self.database.write("DELETE FROM log WHERE id <= ?", rows[last][0])
            if rows[last][0] == end:  # an empty log counts from 1 again
                self.database.empty_journal()
                return
            yield

    def load(self, name: str) -> Agent | None:
        read = self.database.read
        row = read("SELECT state, checksum FROM agents WHERE name = ?", name).fetchone()
        agent = checked(row, Agent) if row else None
        if agent and (row := read("SELECT state, checksum FROM memories WHERE name = ?", name).fetchone()):
            agent.memory = checked(row, TripHistory)
        if agent and not agent.erased:
            return agent
        row = read("SELECT state, checksum, queued FROM erased WHERE digest = ?", digest(self.salt, name)).fetchone()
        erasure = replace(checked(row[:2], Erasure), queued=bool(row[2])) if row else None
        return replace(agent or Agent(name), erased=erasure) if agent or erasure else None

    def shown(self) -> list[str]:
        return [name for (name,) in self.database.read("SELECT name FROM agents WHERE shown")]

    def save(self, agents: Iterable[tuple[Agent, bool]]) -> None:
        nothing = TripHistory()
        with self.trips.writing(), self.database.transaction() as write:
            for agent, shown in agents:
                name, stamp = agent.name, zlib.crc32(agent.memory.packed_trips)
                write(_SAVE, (name, agent.heard, shown, *sealed(replace(agent, memory=nothing))))
                if stamp and not self.database.read(_IS_STORED, name, stamp).fetchone():
                    write("REPLACE INTO memories VALUES (?, ?, ?, ?)", (name, stamp, *sealed(agent.memory)))

    def unheard(self, since: float, most: int) -> list[str]:
        return [name for (name,) in self.database.read("SELECT name FROM agents WHERE heard < ? LIMIT ?", since, most)]

    def silent(self, since: float) -> list[str]:
        query = "SELECT name FROM agents WHERE heard >= ? AND heard < ?"
        return [name for (name,) in self.database.read(query, self.note("trips_expired"), since)]

    def note_trips_expired(self, since: float) -> None:
        self.set_note("trips_expired", since)
        self.database.empty_journal()

    def expire(self, names: list[str], since: float, now: float) -> None:
        with self.database.transaction() as write:
            write("UPDATE about SET clock = ?1, trips_expired = min(trips_expired, ?1)", (now,))  # it may be put back
            write("DELETE FROM erased WHERE t < ?", (since,))
            for name in names:
                self._delete(name)

    def record(self, name: str, trip: RecordedTrip) -> None:
        self.trips.add(name, trip)

    def unrecorded(self) -> list[str]:
        return [name for name, _ in self.trips.waiting]

    def expire_recorded(self, since: float) -> Iterator[None]:
        return self.trips.expire(since)

    async def flush(self) -> None:
        """Writes the trips that are waiting. Everything else is synced as it is written."""
        if self.trips.waiting:
            self.save([])

    def recording(self) -> Recording:
        """The agents are read last, so that one who is forgotten meanwhile is left out."""
        trips = list(self.trips)
        identities = sorted(self.identities(), key=lambda each: each.sealed is not None)
        by_name = {each.name: each for each in (*identities, Identity(ANONYMOUS))}
        return Recording([(by_name[name], trip) for name, trip in trips if name in by_name], self.salt)

    def names(self) -> list[str]:
        return [name for (name,) in self.database.read("SELECT name FROM agents")]

    def states(self) -> Iterator[Agent]:
        """Every saved agent, without its habits."""
        return (checked(row, Agent) for row in self.database.scan("agents", "state, checksum"))

    def identities(self) -> list[Identity]:
        """Everyone who is stored. The inbox and the log are read first, since agents pass from them to the table."""
        found = {Identity(*row) for row in self.database.read("SELECT agent, sealed_name FROM history")}
        logged = (cast(StoredEvent, event) for _, events in self.logged() for _, event in events)
        found |= {Identity(str(event.agent), event.sealed_name) for event in logged}
        return list(found | {Identity(agent.name, agent.sealed_name) for agent in self.states()})

    def move(self, name: str, agent: Agent, is_served: bool) -> None:
        """Stores the agent in place of the one of that name, and has the broker cleared of what it should not keep.

        Its recorded trips go along, unless the privacy settings leave it out.
        """
        shown = "SELECT name FROM agents WHERE shown AND name IN (?, ?)"
        with self.database.transaction() as write:
            were_shown = {each for (each,) in self.database.read(shown, name, agent.name)}
            if agent.heard_before_exclusion is None:
                self.trips.rename(name, agent.name)
            else:
                self.trips.delete(name)
            self._delete_state(name)
            keys = digest(self.salt, agent.name), digest(self.salt, name)
            write("UPDATE OR IGNORE erased SET digest = ? WHERE digest = ?", keys)
            self.save([(agent.merged(self.load(agent.name)), is_served and bool(were_shown))])
            self.post_forgetting(were_shown - {agent.name} if is_served else were_shown, erased=True)

    def erasures(self) -> dict[bytes, Erasure]:
        """What is left of each forgotten agent, by the digest of its name."""
        rows = self.database.read("SELECT digest, queued, state, checksum FROM erased")
        return {key: replace(checked(row, Erasure), queued=bool(queued)) for key, queued, *row in rows}

    def post_history(self, identity: Identity, arrivals: list[Arrival]) -> None:
        """Leaves past trips for the daemon.

        The command's privacy settings may not be the daemon's, so those are applied again at its next start.
        """
        with self.database.transaction() as write:
            self.set_note("privacy", None)
            insert = "INSERT INTO history (agent, sealed_name, arrivals, checksum) VALUES (?, ?, ?, ?)"
            write(insert, (*identity, *sealed(arrivals)))

    def has_history(self) -> bool:
        return bool(self.database.read("SELECT 1 FROM history").fetchone())

    def take_history(self) -> Iterator[tuple[Identity, list[Arrival]]]:
        """Yields the trips that have been left. An entry is deleted once the next is asked for."""
        oldest = "SELECT id, agent, sealed_name, arrivals, checksum FROM history ORDER BY id LIMIT 1"
        while row := self.database.read(oldest).fetchone():
            yield Identity(*row[1:3]), checked(row[3:], list[Arrival])
            self.database.write("DELETE FROM history WHERE id = ?", row[0])

    def post_forgetting(self, names: Iterable[str], erased: bool = False) -> None:
        with self.database.transaction() as write:
            for name in names:
                write("REPLACE INTO forgetting VALUES (?, ?)", (name, erased))

    def forgetting(self, erased: bool) -> list[str]:
        """The names that are waiting to be erased, or have been.

        One stays here until the broker has been cleared of it too.
        """
        return [name for (name,) in self.database.read("SELECT name FROM forgetting WHERE erased = ?", erased)]

    def drop_forgetting(self, names: Iterable[str]) -> None:
        with self.database.transaction() as write:
            for name in names:
                write("DELETE FROM forgetting WHERE name = ? AND erased", (name,))

    def erase(self, names: set[str], now: float) -> None:
        own = defaultdict[str | int | None, list[Event]](list)
        with self.database.transaction() as write:
            for row, _, events in self._rows():
                if len(rest := [(seq, event) for seq, event in events if event.agent not in names]) < len(events):
                    for event in (event for _, event in events if event.agent in names):
                        own[event.agent].append(event)
                    write("UPDATE log SET events = ?, checksum = ? WHERE id = ?", (*sealed(rest), row))
            for name in names:
                erasure, key = (self.load(name) or Agent(name)).erasure(own[name], now), digest(self.salt, name)
                self._delete(name)
                write("DELETE FROM history WHERE agent = ?", (name,))
                write("REPLACE INTO erased VALUES (?, ?, TRUE, ?, ?)", (key, erasure.t, *sealed(erasure)))
                write("UPDATE forgetting SET erased = TRUE WHERE name = ?", (name,))

    def queued(self) -> list[bytes]:
        """The erasures whose events the broker may still hold."""
        return [key for (key,) in self.database.read("SELECT digest FROM erased WHERE queued")]

    def drained(self, erasures: list[bytes]) -> None:
        for key in erasures:
            self.database.write("UPDATE erased SET queued = FALSE WHERE digest = ?", key)

    def _delete(self, name: str) -> None:
        self.trips.delete(name)
        self._delete_state(name)

    def _delete_state(self, name: str) -> None:
        for table in ("agents", "memories"):
            self.database.write(f"DELETE FROM {table} WHERE name = ?", name)
