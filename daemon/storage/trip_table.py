"""The state folder's table of recorded trips."""

from collections.abc import Iterator
from contextlib import contextmanager

from tomd.daemon.storage.database import Database, checked, sealed
from tomd.daemon.storage.recording import ANONYMOUS, RecordedTrip

AT_ONCE = 100  # trips deleted between two turns of the event loop
MOST_WAITING = 10_000  # anonymous tracks that are held for a disk which refuses them

_INSERT = """INSERT INTO recorded VALUES (?1, ?2, ?3, ?4, ?5, ?6)
ON CONFLICT DO UPDATE SET ended = ?4, trip = ?5, checksum = ?6 WHERE ended < ?4"""


class TripTable:
    """Recorded trips, by agent and id. Of two with the same id, the one that ends later stays.

    A new trip waits in memory for the store's next write, which is that of the event or the agent that ended it. The
    two share a transaction, so a crash keeps both or neither, and recording costs no sync of its own.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self.waiting = list[tuple[str, RecordedTrip]]()

    def add(self, name: str, trip: RecordedTrip) -> None:
        # People's events stop while the disk refuses, but anonymous tracks go on.
        if name != ANONYMOUS or len(self.waiting) < MOST_WAITING:
            self.waiting.append((name, trip))

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Writes the waiting trips in one transaction with whatever the block writes."""
        if not self.waiting:
            yield
            return
        with self._database.transaction() as write:
            for name, trip in self.waiting:
                write(_INSERT, (name, trip.id, trip.recorded, trip.steps[-1].t, *sealed(trip)))
            yield
        self.waiting.clear()

    def __iter__(self) -> Iterator[tuple[str, RecordedTrip]]:
        rows = self._database.scan("recorded", "name, trip, checksum")
        return ((name, checked(row, RecordedTrip)) for name, *row in rows)

    def of(self, name: str) -> list[RecordedTrip]:
        rows = self._database.read("SELECT trip, checksum FROM recorded WHERE name = ?", name)
        return [checked(row, RecordedTrip) for row in rows]

    def rename(self, name: str, new_name: str) -> None:
        self._database.write("UPDATE OR REPLACE recorded SET name = ? WHERE name = ?", new_name, name)

    def delete(self, name: str) -> None:
        self.waiting = [each for each in self.waiting if each[0] != name]
        self._database.write("DELETE FROM recorded WHERE name = ?", name)

    def expire(self, since: float) -> Iterator[None]:
        """Deletes the trips that were recorded before then, a few at each step."""
        oldest = f"SELECT rowid FROM recorded WHERE recorded < ? LIMIT {AT_ONCE}"
        if self._database.read(oldest, since).fetchall():
            while self._database.read(oldest, since).fetchall():
                self._database.write(f"DELETE FROM recorded WHERE rowid IN ({oldest})", since)
                yield
            self._database.empty_journal()
