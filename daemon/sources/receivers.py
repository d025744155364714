"""Decides which receiver a beacon is at, from distances that each receiver reports by itself.

Radio distances are noisy, so a beacon between two receivers would flit from one to the other. It moves only when the
new one is clearly nearer, or the old one no longer hears it.
"""

from dataclasses import dataclass, field

from cachetools import LRUCache

CLEARLY_NEARER = 0.75  # times the distance from the present receiver
SILENT = 15.0  # seconds after which a receiver's last distance counts for nothing
STILL_THERE = 45.0  # seconds between visits to one receiver, which keep someone who stays from being `lost`
MAX_BEACONS = 50_000


@dataclass(slots=True)
class _Beacon:
    receiver: str
    visited: float
    heard: dict[str, tuple[float, float]] = field(default_factory=dict)  # metres, and when


class Receivers:
    """The recent distances of each beacon from the receivers that hear it."""

    def __init__(self) -> None:
        self._beacons = LRUCache[str, _Beacon](MAX_BEACONS)

    def is_visit(self, agent: str, receiver: str, metres: float, t: float) -> bool:
        beacon = self._beacons.setdefault(agent, _Beacon(receiver, t - 2 * STILL_THERE))
        heard = beacon.heard = {name: last for name, last in beacon.heard.items() if abs(t - last[1]) < SILENT}
        heard[receiver] = (heard.get(receiver, (metres,))[0] + 2 * metres) / 3, t
        if receiver == beacon.receiver:
            is_visit = abs(t - beacon.visited) >= STILL_THERE
        else:
            is_clear = beacon.receiver not in heard or heard[receiver][0] < CLEARLY_NEARER * heard[beacon.receiver][0]
            is_visit = is_clear and heard[receiver] == min(heard.values())
        if is_visit:
            beacon.receiver, beacon.visited = receiver, t
        return is_visit

    def clear(self) -> None:
        self._beacons.clear()
