"""The state folder: one SQLite database, and a lock.

An accepted event is appended to `log` before it is acknowledged. From time to time the agents that changed are
written to `agents`, and the log up to that point is deleted. Each logged event carries the `seq` that it gave its
agent, so recovery can skip those that a snapshot already holds.

`history` is an inbox through which `tomd history` reaches a running daemon.
"""

import secrets
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import msgspec

from tomd.inference.agent import Agent
from tomd.inference.errors import TomdError, first_error
from tomd.inference.messages import Event
from tomd.inference.trips import Arrival

FORMAT = 1

_SCHEMA = """
CREATE TABLE about (client_id TEXT NOT NULL);
CREATE TABLE log (id INTEGER PRIMARY KEY AUTOINCREMENT, arrived REAL NOT NULL, events BLOB NOT NULL);
CREATE TABLE agents (name TEXT PRIMARY KEY, heard REAL NOT NULL, shown INTEGER NOT NULL, state BLOB NOT NULL);
CREATE INDEX agents_heard ON agents (heard);
CREATE INDEX agents_shown ON agents (name) WHERE shown;
CREATE TABLE history (id INTEGER PRIMARY KEY AUTOINCREMENT, agent TEXT NOT NULL, arrivals BLOB NOT NULL);
"""

Logged = list[tuple[int, Event]]

_encode = msgspec.msgpack.Encoder().encode
_decode_agent = msgspec.msgpack.Decoder(Agent).decode


class Store:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self.path = folder / "state.db"
        self.path.touch(0o600)  # SQLite gives its other files the same mode
        self._lock = filelock.FileLock(folder / "lock", mode=0o600)
        self._db = sqlite3.connect(self.path, timeout=30, isolation_level=None)

    @classmethod
    @contextmanager
    def open(cls, folder: Path) -> Iterator["Store"]:
        store = cls(folder)
        try:
            store._prepare()
            yield store
        except* (sqlite3.Error, msgspec.DecodeError) as errors:
            raise TomdError(f"{store.path} cannot be used: {first_error(errors)}") from errors
        finally:
            store._db.close()
            store._lock.release(force=True)

    def claim(self) -> bool:
        """Becomes the one process that may change agents, unless another is."""
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            return False
        return True

    @property
    def client_id(self) -> str:
        """The broker keeps this state folder's session under this name."""
        return str(self._db.execute("SELECT client_id FROM about").fetchone()[0])

    def append(self, arrived: float, events: Logged) -> None:
        self._db.execute("INSERT INTO log (arrived, events) VALUES (?, ?)", (arrived, _encode(events)))

    def logged(self) -> Iterator[tuple[float, Logged]]:
        for arrived, events in self._db.execute("SELECT arrived, events FROM log ORDER BY id"):
            yield arrived, msgspec.msgpack.decode(events, type=Logged)

    def log_end(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(id), 0) FROM log").fetchone()[0])

    def trim_log(self, end: int) -> None:
        self._db.execute("DELETE FROM log WHERE id <= ?", (end,))

    def load(self, name: str) -> Agent | None:
        row = self._db.execute("SELECT state FROM agents WHERE name = ?", (name,)).fetchone()
        return _decode_agent(row[0]) if row else None

    def shown(self) -> Iterator[Agent]:
        """Agents whose posterior the broker may be retaining."""
        return (_decode_agent(state) for (state,) in self._db.execute("SELECT state FROM agents WHERE shown"))

    def save(self, agents: Iterable[tuple[Agent, bool]]) -> None:
        """Each agent comes with whether it is shown."""
        rows = ((agent.name, agent.heard, shown, _encode(agent)) for agent, shown in agents)
        with self._transaction():
            self._db.executemany("INSERT OR REPLACE INTO agents VALUES (?, ?, ?, ?)", rows)

    def forget_unheard(self, since: float) -> list[str]:
        return [name for (name,) in self._db.execute("DELETE FROM agents WHERE heard < ? RETURNING name", (since,))]

    def post_history(self, agent: str, arrivals: list[Arrival]) -> None:
        self._db.execute("INSERT INTO history (agent, arrivals) VALUES (?, ?)", (agent, _encode(arrivals)))

    def next_history(self) -> tuple[int, str, list[Arrival]] | None:
        row = self._db.execute("SELECT id, agent, arrivals FROM history ORDER BY id LIMIT 1").fetchone()
        return (row[0], row[1], msgspec.msgpack.decode(row[2], type=list[Arrival])) if row else None

    def drop_history(self, entry: int) -> None:
        self._db.execute("DELETE FROM history WHERE id = ?", (entry,))

    def _prepare(self) -> None:
        if self._version() > FORMAT:
            raise TomdError(f"{self.path} has format {self._version()}, and this tomd reads {FORMAT}; upgrade tomd")
        self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
        with self._transaction():
            if self._version() == 0:
                for statement in _SCHEMA.split(";"):
                    self._db.execute(statement)
                self._db.execute("INSERT INTO about VALUES (?)", (f"tomd{secrets.token_hex(8)}",))
                self._db.execute(f"PRAGMA user_version = {FORMAT}")

    def _version(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield
