"""What an agent has lately done and said, and the goals that are weighed against it."""

from msgspec import Struct, field

from tomd.clients.messages import Belief


class Particle(Struct, array_like=True):
    goal: str
    start: float  # its probability before the first observation that is still kept
    scores: list[float]  # log P(observation | goal) / P(observation), for each one weighed


class Episode(Struct, omit_defaults=True):
    t: float  # of its newest event
    label: str | None = None  # the sender's name for it
    context: str = ""
    state: str = ""  # the situation, until an action or an utterance takes it up
    goals: list[str] = field(default_factory=list)  # the sender's closed list
    places: list[str] = field(default_factory=list)  # the goals of an agent who is on the map
    ended: bool = False
    observations: list[str] = field(default_factory=list)
    weighed: int = 0  # how many of them, from the first
    particles: list[Particle] = field(default_factory=list)
    beliefs: list[Belief] = field(default_factory=list)  # if it took them to explain the last observation weighed

    @property
    def candidates(self) -> list[str]:
        """Empty when goals have to be proposed."""
        return self.goals or self.places

    @property
    def is_fused(self) -> bool:
        return bool(self.places) and not self.goals

    @property
    def pending(self) -> int:
        return len(self.observations) - self.weighed

    @property
    def is_due(self) -> bool:
        """Whether the filter has work to do."""
        return self.pending > 0 or (bool(self.candidates) and self.candidates != [p.goal for p in self.particles])
