"""The state with which an agent takes a *backlog*: old fixes that a phone uploads after it has sent newer ones.

An agent remembers a few *gaps*, which are spans of time in which it has no fix. A late fix that falls in one cannot be
a repeat, so it counts. It goes into a trip of its own, which teaches habits and leaves the live trip alone. The gap
then shrinks to the time after that fix, and so a second delivery finds no gap to fall in.

One fix alone is no backlog. The first in a gap is refused as late, but is held, and counts if a second follows it.
"""

from msgspec import Struct, field

from tomd.inference.tracking.trips import TripState

Gap = tuple[float, float]  # the times of the fixes on either side

SHORTEST_GAP = 600.0  # seconds
OUT_OF_ORDER = 180.0  # seconds before a gap's end within which a fix is merely out of order, and begins no backlog
MAX_GAPS, RECENT_GAPS = 12, 4


class Backlog(Struct, array_like=True, gc=False):
    """The gap that is being filled, and the open trip among its fixes."""

    t: float  # of its newest fix
    until: float  # the end of the gap
    live: float = 0.0  # the time of the agent's newest event when that fix came
    is_held: bool = True  # whether it has only its first fix
    journey: TripState = field(default_factory=TripState)

    def covers(self, t: float) -> bool:
        """Whether a time lies in what is left of the gap."""
        return self.t <= t < self.until


def with_gap(gaps: tuple[Gap, ...], start: float, end: float) -> tuple[Gap, ...]:
    """The gaps with one more, unless it is short. When they are too many, the narrowest of the older ones goes."""
    if end - start <= SHORTEST_GAP:
        return gaps
    kept = sorted([*gaps, (start, end)])
    if len(kept) > MAX_GAPS:
        kept.remove(min(kept[:-RECENT_GAPS], key=lambda gap: gap[1] - gap[0]))
    return tuple(kept)


def gap_at(gaps: tuple[Gap, ...], t: float) -> Gap | None:
    """The gap in which a fix at time `t` would begin a backlog."""
    return next((gap for gap in gaps if gap[0] < t < gap[1] - OUT_OF_ORDER), None)
