"""The account that a command gives of its files: what it read, what it left out, and why."""

import logging
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

LeftOut = Counter[str]  # how many files, rows or trips, by a phrase that says which


@dataclass
class Reading:
    """One reading of a file, a folder or an archive. `agent` is given by the user, and the rest is filled in."""

    agent: str | None = None
    notes: list[str] = field(default_factory=list)
    left_out: LeftOut = field(default_factory=LeftOut)

    def note(self, what: str, agents: Collection[str], source: object, guessed: Collection[str], others: int) -> None:
        """Notes what was read. The `guessed` agents were named by no row, and `others` rows were not `agent`'s."""
        whose = f"agent {some(agents)}" if len(agents) == 1 else f"{len(agents)} agents ({some(agents)})"
        self.notes.append(f"read {what} of {whose} from {source}")
        if guessed and not self.agent:
            self.notes.append(f"named {some(guessed)} after a file or folder; --agent gives another id")
        self.left_out[f"rows of agents other than {self.agent}"] += others

    def lines(self) -> list[str]:
        return [*self.notes, *describe(self.left_out)]

    def explained(self, problem: str) -> str:
        """An error message, followed by what was left out, which is often the cause."""
        return "; ".join([problem, *describe(self.left_out)])

    def log(self, path: Path) -> None:
        for line in describe(self.left_out):
            logging.getLogger("tomd").warning("%s: %s", path, line)


def describe(left_out: LeftOut) -> list[str]:
    """A line for each reason for which anything was left out."""
    return [f"left out {count} {what}" for what, count in left_out.items() if count]


def some(names: Collection[str], shown: int = 3) -> str:
    """The first few names, and how many more there are."""
    return ", ".join(sorted(names)[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")
