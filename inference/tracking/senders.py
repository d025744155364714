"""`SenderProfile`, which is what tomd has learned of how one agent's phone or tracker behaves."""

from msgspec import Struct

WAKE_WEIGHT = 0.4  # of the latest waking
LOGGER = 0.75  # a new sender gets past this with two wakings in a row
GLITCH_FADE = 0.9  # for each trip


class SenderProfile(Struct, omit_defaults=True, gc=False):
    """How noisy an agent's fixes are, and what its sender's silences mean. It holds no position."""

    drift: float = 20 / 3  # metres on each axis by which a fix at rest usually deviates
    glitch: float = 0.0  # the most metres that a fix has lately strayed from a spot without the agent leaving
    stride: float = 100.0  # the usual metres between untimed fixes
    woke: float | None = None  # when it broke a silence, unless the agent has moved since
    wakes_to_leave: float = 0.4  # how often, lately, the agent set out soon after that

    @property
    def is_logger(self) -> bool:
        """Whether the sender is on only during trips, so that its waking means that a trip is beginning."""
        return self.wakes_to_leave > LOGGER

    def wake(self, t: float) -> None:
        """Notes the first fix after a silence."""
        if self.woke is not None:
            self.wakes_to_leave -= WAKE_WEIGHT * self.wakes_to_leave
        self.woke = t

    def move(self, t: float, soon: float) -> None:
        """Notes that the agent has left a spot. Up to `soon` seconds after a waking, that counts as setting out."""
        if self.woke is not None and t > self.woke:
            self.wakes_to_leave += WAKE_WEIGHT * ((t - self.woke < soon) - self.wakes_to_leave)
        self.woke = None
