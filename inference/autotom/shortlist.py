"""Chooses how much of each goal a language model should read, since its time goes by the number of words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from tomd.inference.arrays import Array

SHORTLIST = 6  # goals, or a quarter of a longer list


def abbreviations(goals: Sequence[str], totals: Array) -> Iterator[dict[str, str]]:
    """For each row of `totals`, [observation, goal], a short form of every goal that is not among its best.

    The short form is as many of the goal's first words as tell it from all the others.
    """
    openings = [list(accumulate(goal.split(), "{} {}".format)) for goal in goals]
    shared = Counter(opening.casefold() for own in openings for opening in own)
    short = [next((each for each in own if shared[each.casefold()] == 1), goal) for goal, own in zip(goals, openings)]
    least = np.sort(totals, 1)[:, -max(min(SHORTLIST, len(goals)), len(goals) // 4)]
    for is_behind in totals < least[:, None]:
        yield {goals[n]: short[n] for n in np.flatnonzero(is_behind).tolist()}
