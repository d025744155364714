"""The state folder's SQLite file: its format, and the ways in which it can fail."""

import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, TypeVar

import msgspec

from tomd.clients.errors import TomdError
from tomd.daemon.storage.store import Unwritable

DATABASE = "state.db"
FORMAT = 3
# A short journal is copied into the file often, but never keeps a commit waiting long.
_OPTIONS = "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA wal_autocheckpoint = 250"
_FORMAT_2 = """
CREATE TABLE about (client_id TEXT, salt BLOB, topics TEXT, clock REAL);
INSERT INTO about VALUES ('tomd' || lower(hex(randomblob(8))), randomblob(16), '[]', NULL);
CREATE TABLE log (id INTEGER PRIMARY KEY, arrived REAL, events BLOB, checksum INTEGER);
CREATE TABLE agents (name TEXT PRIMARY KEY, heard REAL, shown INTEGER, state BLOB, checksum INTEGER);
CREATE INDEX agents_heard ON agents (heard);
CREATE INDEX agents_shown ON agents (name) WHERE shown;
CREATE TABLE memories (name TEXT PRIMARY KEY, stamp INTEGER, state BLOB, checksum INTEGER);
CREATE INDEX memories_stamp ON memories (name, stamp);
CREATE TABLE erased (digest BLOB PRIMARY KEY, t REAL, queued INTEGER, state BLOB, checksum INTEGER);
CREATE INDEX erased_queued ON erased (digest) WHERE queued;
CREATE TABLE history (id INTEGER PRIMARY KEY AUTOINCREMENT, agent TEXT, arrivals BLOB, checksum INTEGER);
CREATE TABLE forgetting (name TEXT PRIMARY KEY, erased INTEGER);
PRAGMA user_version = 2;
"""
# By the format that each starts from. They only add, so a daemon of the release before can go on until it is restarted.
_MIGRATIONS = {
    2: [
        "ALTER TABLE about ADD COLUMN privacy TEXT",
        "ALTER TABLE about ADD COLUMN trips_expired REAL DEFAULT 0",
        "ALTER TABLE about ADD COLUMN reloads INTEGER DEFAULT 0",
        "ALTER TABLE history ADD COLUMN sealed_name BLOB",
        """CREATE TABLE recorded (
            name TEXT, id TEXT, recorded REAL, ended REAL, trip BLOB, checksum INTEGER, PRIMARY KEY (name, id))""",
        "CREATE INDEX recorded_time ON recorded (recorded)",
    ]
}
CHECKED_WHOLE = 2**28  # bytes; a larger file would delay the start, and its damage is found as it is read

_PASSING = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_READONLY)
_encode = msgspec.msgpack.Encoder().encode

Record = TypeVar("Record")


def sealed(record: object) -> tuple[bytes, int]:
    """A record's bytes and their checksum. SQLite notices damage to its own structure, but not to what it holds."""
    return (data := _encode(record)), zlib.crc32(data)


def checked(row: Sequence[Any], kind: type[Record]) -> Record:
    if not isinstance(row[0], bytes) or zlib.crc32(row[0]) != row[1]:
        raise sqlite3.DatabaseError("a record is damaged")
    return msgspec.msgpack.decode(row[0], type=kind)


def has_agents(path: Path) -> bool:
    """Whether the file holds anyone. It is not changed, and one that cannot be read is taken to."""
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
        is_released = connection.execute("PRAGMA user_version").fetchone()[0] == 2
        tables = ["agents", "log", "history", *([] if is_released else ["recorded"])]
        return any(connection.execute(f"SELECT 1 FROM {table}").fetchone() for table in tables)
    return True


class Database:
    """A connection to the file. A write that may work later raises `Unwritable`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection = sqlite3.connect(path, timeout=60, isolation_level=None)

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator["Database"]:
        if not path.exists():
            cls._create(path)
        with closing(cls(path)) as database:
            database._check()
            database._connection.executescript(_OPTIONS)
            database._migrate()
            yield database

    def close(self) -> None:
        self._connection.close()

    def read(self, statement: str, *values: object) -> sqlite3.Cursor:
        return self._connection.execute(statement, values)

    def scan(self, table: str, columns: str) -> Iterator[Sequence[Any]]:
        """Every row of a table, read a page at a time, since one long read would hold up the daemon's checkpoints."""
        query, last = f"SELECT rowid, {columns} FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT 500", 0
        while rows := self.read(query, last).fetchall():
            yield from (row[1:] for row in rows)
            last = rows[-1][0]

    def write(self, statement: str, *values: object) -> None:
        try:
            self._connection.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise self._explained(error) from None

    @contextmanager
    def transaction(self) -> Iterator[Callable[[str, Sequence[object]], object]]:
        """Gives a function that executes statements, all or none.

        Inside another transaction, it is part of that one.
        """
        if self._connection.in_transaction:
            yield self._connection.execute
            return
        try:
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield self._connection.execute
        except sqlite3.OperationalError as error:
            raise self._explained(error) from None

    def wait_at_most(self, seconds: float) -> None:
        """Sets how long to wait for another process to finish writing."""
        self.read(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")

    def empty_journal(self) -> None:
        """Empties the write-ahead log, which until then holds old pages, and so deleted events."""
        self.write("PRAGMA wal_checkpoint(TRUNCATE)")

    def scrub(self) -> None:
        """Rewrites the file. Deleted rows are zeroed, but copies can linger where SQLite once moved them from."""
        self.write("VACUUM")
        self.empty_journal()

    @classmethod
    def _create(cls, path: Path) -> None:
        """Makes a new file, with mode 0600.

        It gets its name only when it is whole, so an empty file is always damage.
        """
        with NamedTemporaryFile(dir=path.parent) as draft:
            with closing(cls(Path(draft.name))) as database:
                database._connection.executescript(f"{_FORMAT_2} PRAGMA journal_mode = WAL")
            with suppress(FileExistsError):
                os.link(draft.name, path)

    def _check(self) -> None:
        # Opening an empty file would make SQLite delete its journal.
        if not self.path.stat().st_size or not self._format():
            raise sqlite3.DatabaseError("it is empty, or not tomd's")
        if self._format() not in (*_MIGRATIONS, FORMAT):
            advice = "upgrade tomd" if self._format() > FORMAT else "no release wrote it, so move it away"
            raise TomdError(f"{self.path} has format {self._format()}, and this tomd reads {FORMAT}; {advice}")
        if self.path.stat().st_size < CHECKED_WHOLE and self.read("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise sqlite3.DatabaseError("it is damaged")

    def _migrate(self) -> None:
        while self._format() < FORMAT:
            with self.transaction() as write:
                if (found := self._format()) < FORMAT:  # or else another process was quicker
                    for statement in (*_MIGRATIONS[found], f"PRAGMA user_version = {found + 1}"):
                        write(statement, ())

    def _format(self) -> int:
        return int(self.read("PRAGMA user_version").fetchone()[0])

    def _explained(self, error: sqlite3.OperationalError) -> Exception:
        if error.sqlite_errorcode & 0xFF not in _PASSING:
            return error
        hint = "" if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY else "; is the disk full?"
        return Unwritable(f"{self.path} cannot be written: {error}{hint}")
