"""The stored state of the goal filter for one agent, and of its finished episodes."""

from msgspec import Struct, field

from tomd.clients.messages import Belief

SET_ASIDE = "[set aside]"  # takes the place of an observation that the language model refuses
KEPT_ACTIONS, KEPT_LENGTH = 12, 120  # of a finished episode: its first actions, and the characters of each
MAX_EARLIER, EARLIER_LENGTH = 200, 12_000  # observations that the filter is done with, and their characters


class PastEpisode(Struct, frozen=True, array_like=True):
    """A finished episode whose goal is known."""

    goal: str
    actions: list[str]
    hour: float | None = None  # at which it began, on the local clock
    after: str | None = None  # the goal of the same agent's episode before it

    @classmethod
    def of(cls, goal: str, actions: list[str], hour: float | None, after: str | None) -> "PastEpisode":
        return cls(one_line(goal), [action[:KEPT_LENGTH] for action in actions[:KEPT_ACTIONS]], hour, after)


class Particle(Struct, array_like=True):
    """One hypothesis of the goal filter: a goal, and the evidence for it."""

    goal: str
    start: float  # its probability before the first observation that is still kept
    scores: list[float]  # log P(observation | goal) / P(observation), for each one scored


class Episode(Struct, omit_defaults=True):
    """A run of one agent's actions and utterances, with the goal filter's particles for it.

    An observation is the text of one action or utterance. The first `weighed` have been scored, and the rest are
    pending.
    """

    t: float  # of its newest event
    label: str | None = None  # the sender's name for it
    context: str = ""
    state: str = ""  # the situation, until an action or an utterance takes it up
    goals: list[str] = field(default_factory=list)  # the sender's closed list
    places: list[str] = field(default_factory=list)  # the goals of an agent who is on the map
    ended: bool = False
    observations: list[str] = field(default_factory=list)
    weighed: int = 0  # how many of them have been scored, from the first
    particles: list[Particle] = field(default_factory=list)
    beliefs: list[Belief] = field(default_factory=list)  # if the last scored observation needed them
    hour: float | None = None  # at which it began, on the local clock
    after: str | None = None  # the goal of the episode before it, if that is known or likely
    folded: int = 0  # how many observations came before those that are kept
    earlier: list[str] = field(default_factory=list)  # as many of those as fit, for questions and for learning
    likeliest: str | None = None  # the goal, if one is likelier than not
    outcome: str | None = None  # the goal, once the sender has said what it was

    @property
    def candidates(self) -> list[str]:
        """The closed list of goals. It is empty when the language model has to propose them."""
        return self.goals or self.places

    @property
    def is_fused(self) -> bool:
        """Whether the goals are the site's places, so that the text's evidence is combined with that of movement."""
        return bool(self.places) and not self.goals

    @property
    def pending(self) -> int:
        return len(self.observations) - self.weighed

    @property
    def is_due(self) -> bool:
        """Whether the filter has work to do."""
        return self.pending > 0 or (bool(self.candidates) and self.candidates != [p.goal for p in self.particles])

    def fold(self, count: int) -> None:
        """Takes the first observations from the filter. If they do not fit, repeats go before the oldest."""
        earlier = self.earlier + self.observations[:count]
        while len(earlier) > MAX_EARLIER or sum(map(len, earlier)) > EARLIER_LENGTH:
            first, last = min(KEPT_ACTIONS, len(earlier) - 1), {text: n for n, text in enumerate(earlier)}
            del earlier[next((n for n in range(first, len(earlier)) if last[earlier[n]] > n), first)]
        self.earlier, self.observations = earlier, self.observations[count:]
        self.folded, self.weighed = self.folded + count, self.weighed - count


def goal_key(goal: str) -> str:
    """What two spellings of one goal have in common."""
    return one_line(goal).rstrip(".").casefold()


def one_line(text: str | None) -> str:
    """Collapses all whitespace, so that a user's text cannot pass for another line of a prompt."""
    return " ".join((text or "").split())
