"""Estimates how far a sender's clock is off, from the times at which its events arrive.

An event's *lag* is its time of arrival less its own `t`. A clock that is off gives every event the same lag. A backlog,
a fast replay, a redelivery and a single bad time do not, so only a lag that holds steady is taken for an offset.

An agent is kept on its sender's clock, so that a new estimate never changes which events are repeats. The offset is
added to the times in its posterior.
"""

from msgspec import Struct
from msgspec.structs import replace

from tomd.clients.messages import Posterior, Waypoint

CLOCK_SKEW = 60.0  # seconds that a sender's clock may be off with no correction
MAX_OFFSET = 1_200.0  # seconds; a larger error is a wrong time zone or unit, or the events are a recording
SAMPLES, SAMPLE_INTERVAL = 3, 2.5  # how many lags must agree, and the seconds between them
JITTER = 15.0  # seconds by which they may differ at the most
DRIFT = 0.2  # and as a share of the time over which they arrived


class SenderClock(Struct, frozen=True, array_like=True, gc=False):
    """What is known of a clock that is off, or may be. One that is right needs no `SenderClock`."""

    offset: float = 0.0  # seconds to add to the sender's times
    is_confirmed: bool = False  # whether the offset has held since the sender's last long silence
    samples: tuple[tuple[float, float], ...] = ()  # times of arrival, each with the least lag seen about then

    def observe(self, t: float, now: float) -> "SenderClock | None":
        """The clock after an event with time `t` has arrived at `now`, or None if it has proved to be right."""
        samples = self.samples
        if samples and abs(now - samples[-1][0]) < SAMPLE_INTERVAL:
            samples = (*samples[:-1], (samples[-1][0], min(samples[-1][1], now - t)))
        else:
            samples = (*samples[1 - SAMPLES :], (now, now - t))
        lags, span = [lag for _, lag in samples], samples[-1][0] - samples[0][0]
        if len(samples) == SAMPLES and max(lags) - (lag := min(lags)) <= min(DRIFT * span, JITTER):
            if abs(lag) <= CLOCK_SKEW and (not self.offset or abs(lag - self.offset) > JITTER):
                return None
            # A lag that grows while the sender goes on without a break is a delay on the way, not its clock.
            if lag < self.offset - JITTER or not self.is_confirmed:
                return SenderClock(lag, True, samples)
        return SenderClock(self.offset, self.is_confirmed, samples)


def on_local_clock(posterior: Posterior, offset: float, now: float) -> Posterior:
    """The posterior with `offset` added to all its times. It is `lost` if it has then expired by `now`."""

    def shifted(path: list[Waypoint] | None) -> list[Waypoint] | None:
        return path and [replace(point, t=point.t + offset) for point in path]

    if offset:
        posterior = replace(
            posterior,
            t=posterior.t + offset,
            expires=posterior.expires + offset,
            waypoints=shifted(posterior.waypoints),
            goals=[replace(goal, path=shifted(goal.path)) for goal in posterior.goals],
            next=posterior.next and replace(posterior.next, leaves=posterior.next.leaves + offset),
        )
    return replace(posterior, status="lost") if now >= posterior.expires else posterior
