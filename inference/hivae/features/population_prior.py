"""What everyone does, as counts of the trips that a site was trained on. An agent's own habits back off to these."""

from dataclasses import dataclass
from datetime import datetime, tzinfo
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

from tomd.clients.errors import TomdError
from tomd.inference.arrays import Array
from tomd.inference.site.graph import Site, reading
from tomd.inference.site.matching import MapMatcher

PERIODS = 16


def period(t: float, zone: tzinfo) -> int:
    """Three-hour stretches of the local weekday, then of the weekend."""
    moment = datetime.fromtimestamp(t, zone)
    return moment.hour // 3 + 8 * (moment.weekday() >= 5)


@dataclass(frozen=True, eq=False)
class PopulationPrior:
    reach: float  # how far from a place a trip to it may end, in metres
    by_origin: Array  # [place, goal]
    by_period: Array  # [period, goal]
    by_node: Array  # [node, goal]

    @classmethod
    def empty(cls, matcher: MapMatcher, reach: float | None = None) -> "PopulationPrior":
        rows = (matcher.unlisted, PERIODS, matcher.site.node_count)
        return cls(reach or matcher.usual_reach, *(np.zeros((n, matcher.unlisted + 1), np.float32) for n in rows))

    def count(self, goal: int, origin: int, period: int, nodes: Array) -> None:
        self.by_origin[origin, goal] += 1
        self.by_period[period, goal] += 1
        self.by_node[nodes, goal] += 1  # once for each node, however often it is listed

    def moved(self, nodes: Array, columns: Array) -> "PopulationPrior":
        """For a site that has these of the nodes and goals that were counted. Goal -1 is one that nobody has had."""
        if np.array_equal(nodes, np.arange(len(self.by_node))) and np.array_equal(
            columns, np.arange(len(self.by_origin) + 1)
        ):
            return self
        tables = (
            self.by_origin[columns[:-1] % len(self.by_origin)] * (columns[:-1, None] >= 0),
            self.by_period,
            self.by_node[nodes],
        )
        return PopulationPrior(self.reach, *(table.take(columns, 1) * (columns >= 0) for table in tables))

    def save(self, path: Path, layout: "TrainedLayout") -> None:
        with path.open("wb") as file:
            np.savez_compressed(file, **vars(self), **vars(layout))

    @classmethod
    def load(cls, path: Path) -> tuple["PopulationPrior", "TrainedLayout"]:
        with reading(path), np.load(path) as arrays:
            if "place_ids" not in arrays:
                raise TomdError(f"{path} was trained by another version of tomd; run `tomd train {path.parent}`")
            prior = cls(float(arrays["reach"]), arrays["by_origin"], arrays["by_period"], arrays["by_node"])
            return prior, TrainedLayout(
                str(arrays["fingerprint"]), arrays["node_ids"], arrays["latlon"], arrays["place_ids"]
            )


@dataclass(frozen=True, eq=False)
class TrainedLayout:
    """The nodes and places of a site as it was trained, by which a site with edited places finds its way in."""

    fingerprint: str
    node_ids: Array
    latlon: Array
    place_ids: Array

    @classmethod
    def of(cls, site: Site) -> "TrainedLayout":
        nodes = slice(site.node_count)
        return cls(site.fingerprint, site.ids[nodes], site.latlon[nodes], np.array([place.id for place in site.places]))

    def nodes_for(self, site: Site) -> Array | None:
        """The nearest known node for each of the site's, or None if most of them are strange."""
        now = TrainedLayout.of(site)
        metres, nodes = cKDTree(site.projection.to_metres(self.latlon)).query(site.xy[: site.node_count])
        if np.median(metres) > 1:
            return None
        # Floors share coordinates, so ids come first.
        known = {name: node for node, name in enumerate(self.node_ids.tolist()) if name}
        found = np.array([known.get(name, node) for name, node in zip(now.node_ids.tolist(), nodes.tolist())])
        return np.arange(site.node_count) if now.fingerprint == self.fingerprint else found

    def columns_for(self, site: Site) -> Array:
        known = {name: column for column, name in enumerate(self.place_ids.tolist())}
        return np.array([*(known.get(place.id, -1) for place in site.places), len(known)])
