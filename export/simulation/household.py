"""A small text household with the four families of task in the AutoToM paper's Table 15.

It is not the paper's 3D simulator: there is no geometry, nothing is hidden, and a walk takes a fixed number of steps.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

CONTEXT = "A person is at home."
STOCK = 6  # of each thing
NEAR, FAR = 3, 8  # steps to walk within a room, and to another

STORES = {
    "counter": "kitchen",
    "cabinet": "kitchen",
    "shelf": "living room",
    "desk": "bedroom",
    "nightstand": "bedroom",
}
ROOMS = STORES | dict.fromkeys(["fridge", "dishwasher", "stove", "kitchen table"], "kitchen")
ROOMS["coffee table"] = "living room"
DISHES, FOODS = ("plate", "fork", "water glass", "wine glass"), ("apple", "cupcake", "pudding", "salmon")


class HouseholdTask(NamedTuple):
    """A goal in words, the things that it needs, and where they must be put."""

    goal: str
    things: tuple[str, ...]
    target: str


def _listed(things: Sequence[str]) -> str:
    *first, last = (
        thing if thing in ("pudding", "salmon") else thing + "es"[not thing.endswith("s") :] for thing in things
    )
    return f"{', '.join(first)} and {last}" if first else last


def _putting(things: Sequence[str], most: int, target: str) -> list[HouseholdTask]:
    choices = (chosen for count in range(1, most + 1) for chosen in combinations(things, count))
    return [HouseholdTask(f"put {_listed(chosen)} in the {target}", chosen, target) for chosen in choices]


def _laying(
    wording: str, always: tuple[str, ...], extras: Sequence[str], targets: Sequence[str]
) -> list[HouseholdTask]:
    choices = (((*always, extra), target) for extra, target in product(extras, targets))
    return [
        HouseholdTask(wording.format(things=_listed(things), target=target), things, target)
        for things, target in choices
    ]


# Each family's tasks, and the least and most of each thing that one may need.
FAMILIES = [
    (_laying("set the {target} with {things}", DISHES[:2], DISHES[2:], ["kitchen table", "coffee table"]), 1, 2),
    (_putting(FOODS, 3, "fridge"), 2, 5),
    (_laying("prepare {things} on the {target}", ("salmon", "apple"), FOODS[1:3], ["kitchen table", "stove"]), 1, 2),
    (_putting(DISHES, 2, "dishwasher"), 1, 6),
]
GOALS = [task.goal for tasks, _, _ in FAMILIES for task in tasks]


class Household:
    """One person with a task, and a robot that fetches what it is told to."""

    def __init__(self, rng: np.random.Generator) -> None:
        tasks, least, most = FAMILIES[rng.integers(len(FAMILIES))]
        self.task = tasks[rng.integers(len(tasks))]
        counts = rng.integers(least, most + 1, len(self.task.things)).tolist()
        self._needed = dict(zip(self.task.things, counts if most > 2 else counts[:1] * 3))
        self._lying = Counter((thing, str(rng.choice(list(STORES)))) for thing in DISHES + FOODS for _ in range(STOCK))
        self._coming = Counter[tuple[str, str]]()
        self._at = dict.fromkeys(["person", "robot"], "shelf")
        self._doing: dict[str, Iterator[str]] = {who: iter(()) for who in self._at}

    @property
    def is_done(self) -> bool:
        return all(self._lying[thing, self.task.target] >= count for thing, count in self._needed.items())

    def step(self, errands: Sequence[tuple[str, str]]) -> tuple[str, str]:
        """What the person and the robot begin to do, if anything. An errand is a thing, and where it is wanted."""
        target = self.task.target
        missing = [(thing, target) for thing, count in self._needed.items() if self._bound(thing, target) < count]
        # The robot cannot know how many are wanted, so it evens them out. It leaves alone what has been put down.
        evenly = sorted(errands, key=lambda errand: self._bound(*errand))
        return self._act("person", missing, list(ROOMS)), self._act("robot", evenly, list(STORES))

    def _bound(self, thing: str, target: str) -> int:
        return self._lying[thing, target] + self._coming[thing, target]

    def _act(self, who: str, errands: Sequence[tuple[str, str]], sources: list[str]) -> str:
        if (action := next(self._doing[who], None)) is not None:
            return action
        for thing, target in errands:
            if spots := [spot for spot in sources if spot != target and self._lying[thing, spot]]:
                nearest = min(spots, key=lambda spot: _steps(self._at[who], spot))
                self._doing[who] = self._fetch(who, thing, nearest, target)
                break
        return next(self._doing[who], "")

    def _fetch(self, who: str, thing: str, source: str, target: str) -> Iterator[str]:
        self._lying[thing, source] -= 1
        self._coming[thing, target] += 1
        yield from self._walk(who, source)
        yield f"grab {thing}"
        yield from self._walk(who, target)
        self._coming[thing, target] -= 1
        self._lying[thing, target] += 1
        yield f"put {thing} {'in' if target in ('fridge', 'dishwasher') else 'on'} {target}"

    def _walk(self, who: str, spot: str) -> Iterator[str]:
        steps, self._at[who] = _steps(self._at[who], spot), spot
        yield from [f"walk to {spot}", *[""] * FAR][:steps]


def _steps(start: str, end: str) -> int:
    return 0 if start == end else NEAR if ROOMS[start] == ROOMS[end] else FAR
