"""A story as one agent lived it: its timesteps, and what the agent witnessed and did in each."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Literal, NamedTuple

from tomd.clients.questions import Timestep
from tomd.inference.autotom.questions.structures import Evidence, Kind
from tomd.inference.llm.completer import Lines

# An agent's part in a sentence.
Role = Literal[
    "Departure",
    "Arrival",
    "Absence",
    "Transfer",
    "Inspection",
    "Speech",
    "Action",
    "Perception",
    "Unawareness",
    "Description",
]

TELLING = ("Inspection", "Speech", "Action")  # the actions that may show a belief, and do not merely change the scene
ACTIONS = ("Departure", "Arrival", "Transfer", *TELLING)
UNCERTAIN_EVENTS = 2  # those of which an observation may hold or lack each; the rest are taken as likelier
MIN_P = 1e-3


class Timeline(NamedTuple):
    """A story divided into timesteps for one agent.

    Each sentence is an event. A timestep ends with each of the agent's actions or utterances, and whatever follows the
    last is one more timestep.
    """

    events: Lines
    witnessed: list[float]  # the probability that the agent knows of each event
    roles: Mapping[int, Role]  # by event
    sights: Mapping[int, str] = {}  # by event: what an action lets the agent see, which no sentence tells
    relevant: tuple[int, ...] = ()  # the events that bear most on the question
    evidence: Evidence = "conduct"  # that the first agent model goes by

    @property
    def deeds(self) -> list[int]:
        """The event that ends each timestep that has an action."""
        return sorted(event for event, role in self.roles.items() if role in ACTIONS)

    @property
    def ends(self) -> list[int]:
        """The index just past each timestep."""
        return sorted({event + 1 for event in self.deeds} | {len(self.events)})

    @property
    def actions(self) -> dict[int, Kind]:
        """By timestep."""
        return {
            step: "utterance" if self.roles[event] == "Speech" else "action" for step, event in enumerate(self.deeds)
        }

    def subsets(self) -> list[tuple[frozenset[int], float]]:
        """The sets of events that the agent may have witnessed, each with its log-probability, likeliest first."""
        p = [min(max(each, MIN_P), 1 - MIN_P) for each in self.witnessed]
        doubtful = (event for event in self.relevant if MIN_P < p[event] < 1 - MIN_P)
        uncertain, found = sorted(doubtful, key=lambda event: abs(p[event] - 0.5))[:UNCERTAIN_EVENTS], []
        for flags in product((True, False), repeat=len(uncertain)):
            held = {event: each >= 0.5 for event, each in enumerate(p)} | dict(zip(uncertain, flags))
            log_p = sum(math.log(p[event] if flag else 1 - p[event]) for event, flag in zip(uncertain, flags))
            found.append((frozenset(event for event in held if held[event]), log_p))
        return sorted(found, key=lambda each: -each[1])

    def perceived(self, span: range, witnessed: frozenset[int]) -> Lines:
        """The witnessed events of the span, each followed by what it let the agent see."""
        return tuple(text for n in span if n in witnessed for text in (self.events[n], self.sights.get(n)) if text)

    def described(self) -> list[Timestep]:
        ends, count = self.ends, len(self.deeds)
        spans = [list(self.events[start:end]) for start, end in zip([0, *ends], ends)]
        return [Timestep(each[:-1], each[-1]) if n < count else Timestep(each, None) for n, each in enumerate(spans)]
