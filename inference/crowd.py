"""What everyone does, as counts of the trips that a site was trained on. An agent's own habits back off to these."""

from dataclasses import dataclass
from datetime import datetime, tzinfo
from pathlib import Path

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.matching import Matcher
from tomd.inference.site import reading

PERIODS = 16


def period(t: float, zone: tzinfo) -> int:
    """Three-hour stretches of the local weekday, then of the weekend."""
    moment = datetime.fromtimestamp(t, zone)
    return moment.hour // 3 + 8 * (moment.weekday() >= 5)


@dataclass(frozen=True, eq=False)
class Crowd:
    reach: float  # how far from a place a trip to it may end, in metres
    by_origin: Array  # [place, goal]
    by_period: Array  # [period, goal]
    by_node: Array  # [node, goal]

    @classmethod
    def empty(cls, matcher: Matcher, reach: float | None = None) -> "Crowd":
        rows = (matcher.unlisted, PERIODS, matcher.site.node_count)
        return cls(reach or matcher.usual_reach, *(np.zeros((n, matcher.unlisted + 1), np.float32) for n in rows))

    def count(self, goal: int, origin: int, period: int, nodes: Array) -> None:
        self.by_origin[origin, goal] += 1
        self.by_period[period, goal] += 1
        self.by_node[nodes, goal] += 1  # once for each node, however often it is listed

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez_compressed(file, **vars(self))

    @classmethod
    def load(cls, path: Path) -> "Crowd":
        with reading(path), np.load(path) as arrays:
            return cls(float(arrays["reach"]), arrays["by_origin"], arrays["by_period"], arrays["by_node"])
