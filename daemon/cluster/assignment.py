"""The sharing of a cluster's work.

Nothing is ever taken from a live daemon. One that holds more than its share releases the surplus itself, and whatever
is free is dealt to those that hold less.
"""

from collections import Counter

from msgspec import Struct, field
from msgspec.structs import replace

PARTITIONS = 32
SESSION_WEIGHT = 8  # holding the session costs about as much CPU as so many partitions


class Assignment(Struct, frozen=True):
    """Which daemon holds each partition, and which holds the MQTT session.

    It is one record, changed only by compare and swap.
    """

    members: tuple[str, ...] = ()  # in the order of joining; one that is leaving is no longer here
    owners: tuple[str | None, ...] = (None,) * PARTITIONS
    session: str | None = None
    epoch: int = field(default=0, name="tenure")  # counts the session's holders
    reloads: int = 0  # raised to make every daemon load the site again

    @property
    def daemons(self) -> list[str]:
        return list(dict.fromkeys([*self.members, *filter(None, self.owners)]))

    def partitions(self, daemon: str) -> list[int]:
        return [partition for partition, owner in enumerate(self.owners) if owner == daemon]

    def surplus(self, daemon: str) -> list[int]:
        return self.partitions(daemon)[self._shares()[daemon] :]

    def joined(self, daemon: str) -> "Assignment":
        return self if daemon in self.members else replace(self, members=(*self.members, daemon))._dealt()

    def leaving(self, daemon: str) -> "Assignment":
        members = tuple(each for each in self.members if each != daemon)
        return replace(self, members=members, session=None if self.session == daemon else self.session)._dealt()

    def released(self, daemon: str, partitions: list[int]) -> "Assignment":
        owners = (None if owner == daemon and n in partitions else owner for n, owner in enumerate(self.owners))
        return replace(self, owners=tuple(owners))._dealt()

    def without(self, daemon: str) -> "Assignment":
        return self.leaving(daemon).released(daemon, self.partitions(daemon))

    def _shares(self) -> Counter[str]:
        """How many partitions each member should hold. Each partition in turn goes to whoever has the least to do."""
        load = Counter({member: SESSION_WEIGHT * (member == self.session) for member in self.members})
        for _ in range(PARTITIONS if load else 0):
            load[min(load, key=load.__getitem__)] += 1
        return load - Counter({self.session or "": SESSION_WEIGHT})

    def _dealt(self) -> "Assignment":
        assignment = self
        if self.members and not self.session:
            assignment = replace(self, session=self.members[0], epoch=self.epoch + 1)
        lacking = (assignment._shares() - Counter(filter(None, self.owners))).elements()
        return replace(assignment, owners=tuple(owner or next(lacking, None) for owner in self.owners))
