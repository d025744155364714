"""Decides which receiver a beacon is at, from distances that each receiver reports by itself.

Radio distances are noisy, so a beacon between two receivers would flit from one to the other. It moves only when the
new one is clearly nearer, or the old one no longer hears it.

That noise also shows that a receiver is working. One that has lost a beacon may go on repeating its last reading, and
is then *frozen*. It counts for nothing until its reading changes.
"""

from dataclasses import dataclass, field

from cachetools import LRUCache

CLEARLY_NEARER = 0.75  # times the distance from the present receiver
SILENT = 15.0  # seconds after which a receiver's last distance counts for nothing
STILL_THERE = 45.0  # seconds between visits to one receiver, which keep someone who stays from being `lost`
REPEATS = 4  # of one reading, before a receiver can be frozen
FROZEN, FROZEN_ALONE = 30.0, 600.0  # seconds of them: while another receiver's readings vary, and while none's do
MAX_BEACONS = 50_000


@dataclass(slots=True)
class _Receiver:
    """What one receiver has reported of one beacon."""

    reading: tuple[float, float]  # the last distance and signal strength
    metres: float  # smoothed
    heard: float
    changed: float  # when the reading last did
    has_varied: bool = False
    repeats: int = 0
    is_frozen: bool = False

    def update(self, metres: float, rssi: float, t: float) -> None:
        self.metres = (self.metres + 2 * metres) / 3 if self.is_current(t) else metres
        if (metres, rssi) == self.reading:
            self.repeats += 1
        else:
            self.reading, self.changed, self.repeats = (metres, rssi), t, 0
            self.has_varied, self.is_frozen = True, False
        self.heard = t

    def is_current(self, t: float) -> bool:
        return abs(t - self.heard) < SILENT and not self.is_frozen

    def has_repeated(self, seconds: float) -> bool:
        return self.repeats >= REPEATS and self.heard - self.changed >= seconds


@dataclass(slots=True)
class _Beacon:
    receiver: str
    visited: float
    heard: dict[str, _Receiver] = field(default_factory=dict)

    def distances(self, t: float) -> dict[str, float]:
        """The smoothed distance from each receiver that is neither silent nor frozen."""
        self.heard = {name: each for name, each in self.heard.items() if abs(t - each.heard) < FROZEN_ALONE}
        current = [each for each in self.heard.values() if each.is_current(t)]
        any_varies = any(each.has_varied and not each.has_repeated(FROZEN) for each in current)
        for each in current:
            each.is_frozen = each.has_repeated(FROZEN if any_varies else FROZEN_ALONE)
        return {name: each.metres for name, each in self.heard.items() if each.is_current(t)}


class Receivers:
    """The recent distances of each beacon from the receivers that hear it."""

    def __init__(self) -> None:
        self._beacons = LRUCache[str, _Beacon](MAX_BEACONS)

    def why_no_visit(self, agent: str, receiver: str, metres: float, rssi: float, t: float) -> str | None:
        """Takes a reading. Returns None if it is a visit to its receiver."""
        beacon = self._beacons.setdefault(agent, _Beacon(receiver, t - 2 * STILL_THERE))
        if receiver in beacon.heard:
            beacon.heard[receiver].update(metres, rssi, t)
        else:
            beacon.heard[receiver] = _Receiver((metres, rssi), metres, t, t)
        if receiver not in (heard := beacon.distances(t)):
            return "a receiver is frozen: it repeats one reading"
        if receiver == beacon.receiver:
            is_visit = abs(t - beacon.visited) >= STILL_THERE
        else:
            is_clear = beacon.receiver not in heard or heard[receiver] < CLEARLY_NEARER * heard[beacon.receiver]
            is_visit = is_clear and heard[receiver] == min(heard.values())
        if not is_visit:
            return "the nearest receiver has not changed"
        beacon.receiver, beacon.visited = receiver, t
        return None

    def clear(self) -> None:
        self._beacons.clear()
