"""Converts between a people tracker's stamps and Unix time, on which tomd runs."""

from bisect import bisect_right
from collections import deque
from operator import itemgetter

from tomd.clients.ros2.definitions import SECOND

MAX_LAG = 0.2  # seconds behind the present, at most; a track's posterior may expire half a second after its time
JUMP = 1.0  # seconds off the present, past which a clock is taken to have been set
HISTORY = 2_000  # stamps


class SenderClock:
    """The clock of a sender, which may be simulated, set wrongly, paused or restarted.

    Stamps are shifted to the present and keep their spacing. The shift changes only as much as it must to keep each
    time rising, and within `MAX_LAG` before its arrival. A prompt sender on this machine's clock needs no shift.
    """

    def __init__(self) -> None:
        self._history = deque([(0.0, 0)], maxlen=HISTORY)  # Unix times, each with its stamp

    def to_unix(self, stamp: int, now: float) -> float:
        """The Unix time for a stamp, in nanoseconds, that arrived at `now`."""
        last_t, last_stamp = self._history[-1]
        t = last_t + (stamp - last_stamp) / SECOND
        jumped = stamp <= last_stamp or abs(t - now) > JUMP
        t = now if jumped else min(max(t, now - MAX_LAG), now)
        self._history.append((t, stamp))
        return t

    def to_stamp(self, t: float) -> int:
        """The stamp for a Unix time. A time that `to_unix` gave has its own stamp back, even if it was rounded."""
        index = bisect_right(self._history, t + 0.001, key=itemgetter(0))
        known_t, known_stamp = self._history[max(index - 1, 0)]
        return known_stamp + (round((t - known_t) * SECOND) if abs(t - known_t) > 0.001 else 0)
