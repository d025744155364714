"""Decides which instant a local time means in the hour that is repeated when the clocks go back.

Such a time is read as its first occurrence, together with its *fold*: the seconds from there to the second.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

DISORDER = 600.0  # seconds by which a time may lie before the one that came before it, and be merely out of order
ORDERED = 0.8  # the share of a recording's steps in time that must go one way, for its order to say anything


def unfold(first: float, fold: float, previous: float, now: float = math.inf) -> float:
    """The instant that is meant, given the agent's `previous` time and, for a live event, when it arrived."""
    second = first + fold
    if second > now + DISORDER or abs(first - previous) <= DISORDER:
        return first
    return second if first < previous <= second + fold or second >= now - DISORDER else first


def unfold_recording(times: Sequence[tuple[float, float]]) -> list[float]:
    """The instants of one agent's rows, from the first reading and fold of each. They may run forward or backward."""
    instants = [first for first, _ in times]
    moves = [b > a for (a, fold), (b, other) in pairwise(times) if (fold or other) and a != b]
    for rows, agree in ((range(len(times)), sum(moves)), (range(len(times))[::-1], len(moves) - sum(moves))):
        if moves and agree + 1 >= ORDERED * len(moves) and 2 * agree >= len(moves):  # the change itself is one step
            for before, row in pairwise(rows):
                instants[row] = unfold(*times[row], instants[before])
            break
    return instants
