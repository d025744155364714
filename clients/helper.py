"""An example robot, which fetches things once it is sure enough that someone needs them.

    python -m tomd.clients.helper [BROKER]

It need not know the goal. It adds up the probability of every goal that calls for a thing, so it can start on the
plates while it is still unsure about the glasses.
"""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Iterable
from itertools import product

from tomd.clients import Goal, Robot

SURE_ENOUGH = 0.5
THINGS = ("plate", "fork", "water glass", "wine glass", "apple", "cupcake", "pudding", "salmon")
SPOTS = ("fridge", "dishwasher", "stove", "kitchen table", "coffee table")


def errands(goals: Iterable[Goal]) -> list[tuple[str, str]]:
    """Each thing worth fetching and where to bring it, surest first."""
    wanted = defaultdict[tuple[str, str], float](float)
    for goal, (thing, spot) in product(goals, product(THINGS, SPOTS)):
        if thing in goal.name and spot in goal.name:
            wanted[thing, spot] += goal.p
    return sorted((errand for errand in wanted if wanted[errand] >= SURE_ENOUGH), key=lambda errand: -wanted[errand])


async def main(*broker: str) -> None:
    plans = defaultdict[str, set[tuple[str, str]]](set)
    async with Robot(*broker[:1]) as robot:
        async for posterior in robot:
            plan = errands(posterior.goals) if posterior.status == "tracking" else []
            for thing, spot in set(plan) - plans[posterior.agent]:
                print(f"for {posterior.agent!r}: bring each {thing} to the {spot}", flush=True)
            plans[posterior.agent] = set(plan)


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:  # not the default on Windows
        runner.run(main(*sys.argv[1:]))
