"""All that is kept about one agent. It depends on the agent's own events, the site and the LLM's answers."""

from msgspec import Struct, field

from tomd.inference.autotom.episode import Episode
from tomd.inference.memory import Memory
from tomd.inference.trips import Journey

REMEMBERED_IDS = 1_024


class Agent(Struct):
    name: str
    seq: int = 0
    t: float = -1.0  # of the newest accepted event
    interval: float = 0.0  # between the two newest
    heard: float = 0.0  # when the newest arrived
    moved: float = -1.0  # the time of the newest position
    ids: dict[str, None] = field(default_factory=dict)  # of the latest events, oldest first
    journey: Journey = field(default_factory=Journey)
    memory: Memory = field(default_factory=Memory)
    episode: Episode | None = None

    def count(self, t: float, now: float) -> None:
        self.interval = t - self.t if self.seq else 0.0
        self.seq, self.t, self.heard = self.seq + 1, t, now

    def remember(self, ids: list[str]) -> None:
        self.ids.update(dict.fromkeys(ids))
        while len(self.ids) > REMEMBERED_IDS:
            del self.ids[next(iter(self.ids))]
