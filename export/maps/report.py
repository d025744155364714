"""`Report`, in which a command says what it read, what it left out and why."""

from collections import defaultdict
from collections.abc import Iterator


class Report:
    """Lines for the user: the notes in the order that they were made, and then one line for each kind of omission."""

    def __init__(self, *notes: str) -> None:
        self._notes, self._left_out = list(notes), defaultdict[str, list[str]](list)

    def note(self, *lines: str) -> None:
        self._notes += lines

    def leave_out(self, what: str, name: str = "") -> None:
        """Counts one of `what`, which is a plural that gives the reason, such as "features with no name"."""
        self._left_out[what].append(name)

    def __iter__(self) -> Iterator[str]:
        yield from self._notes
        for what, names in self._left_out.items():
            examples = " and ".join(map(repr, list(dict.fromkeys(filter(None, names)))[:2]))
            yield f"left out {len(names)} {what}{examples and ', such as '}{examples}"
