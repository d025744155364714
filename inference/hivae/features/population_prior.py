"""The population prior: counts of the trips that a site was trained on. An agent's own habits back off to it."""

from dataclasses import dataclass
from datetime import datetime, tzinfo
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

from tomd.clients.errors import TomdError
from tomd.inference.arrays import Array
from tomd.inference.site.graph import Site, report_damage
from tomd.inference.site.matching import MapMatcher

PERIODS = 16
MAIN_ORIGINS = 32  # places from which a new place's imputed trips begin
ROUTE_SLACK = 20.0  # metres of detour that make such a trip e times less likely to pass a node


def period(t: float, zone: tzinfo) -> int:
    """A time's period: one of the eight three-hour stretches of a local weekday, or of the eight of a weekend day."""
    moment = datetime.fromtimestamp(t, zone)
    return moment.hour // 3 + 8 * (moment.weekday() >= 5)


@dataclass(frozen=True, eq=False)
class PopulationPrior:
    """How many training trips led to each goal, by where they began, when they began, and the nodes that they passed.

    It is stored as `crowd.npz`, and does not change while serving.
    """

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

    def remapped(self, matcher: MapMatcher, nodes: Array, columns: Array) -> "PopulationPrior":
        """The same counts for an edited site. Trips to a place that has been removed count as unlisted.

        `nodes` and `columns` give the trained node and goal for each of the site's. A column of -1 is a new place.
        """
        trained = np.arange(len(self.by_origin) + 1)
        if np.array_equal(nodes, np.arange(len(self.by_node))) and np.array_equal(columns, trained):
            return self
        by_origin = self.by_origin[columns[:-1] % len(self.by_origin)] * (columns[:-1, None] >= 0)
        tables = []
        for table in (by_origin, self.by_period, self.by_node[nodes]):
            tables.append(table.take(columns, 1) * (columns >= 0))
            tables[-1][:, -1] += table[:, np.setdiff1d(trained, columns)].sum(1)
        prior = PopulationPrior(self.reach, *tables)
        if self.by_period.any():
            prior._impute(matcher, np.flatnonzero(columns < 0), self.by_period.sum(0)[:-1].mean())
        return prior

    def _impute(self, matcher: MapMatcher, new: Array, trips: float) -> None:
        """Gives each new place the counts that it would have if so many `trips` had led to it.

        With counts of zero, the network would take it for a place that everyone shuns. The trips begin where and when
        all trips did, and pass the nodes that are on short ways to the place.
        """
        starts = self.by_origin.sum(1) + 1e-3
        self.by_origin[:, new] = trips * starts[:, None] / starts.sum()
        self.by_period[:, new] = trips * self.by_period.sum(1, keepdims=True) / self.by_period.sum()
        origins = np.argsort(-starts, kind="stable")[:MAIN_ORIGINS]
        from_origins, counts = matcher.distances[:, origins], trips * starts[origins] / starts[origins].sum()
        for column in new:
            through = from_origins + matcher.distances[:, column, None]
            self.by_node[:, column] = np.exp((through.min(0) - through) / ROUTE_SLACK) @ counts

    def save(self, path: Path, layout: "TrainedLayout") -> None:
        with path.open("wb") as file:
            np.savez_compressed(file, **vars(self), **vars(layout))

    @classmethod
    def load(cls, path: Path) -> tuple["PopulationPrior", "TrainedLayout"]:
        with report_damage(path), np.load(path) as arrays:
            if "place_ids" not in arrays:
                raise TomdError(f"{path} was trained by another version of tomd; run `tomd train {path.parent}`")
            prior = cls(float(arrays["reach"]), arrays["by_origin"], arrays["by_period"], arrays["by_node"])
            tables = arrays["node_ids"], arrays["latlon"], arrays["place_ids"]
            return prior, TrainedLayout(str(arrays["fingerprint"]), *tables, str(arrays.get("training_id", "")))


@dataclass(frozen=True, eq=False)
class TrainedLayout:
    """The nodes and places that a site had when it was trained. They let the model serve the site after an edit."""

    fingerprint: str
    node_ids: Array
    latlon: Array
    place_ids: Array
    training_id: str  # the model has the same one; it is empty in both if they were written without one

    @classmethod
    def of(cls, site: Site, training_id: str = "") -> "TrainedLayout":
        nodes, place_ids = slice(site.node_count), np.array([place.id for place in site.places])
        return cls(site.fingerprint, site.ids[nodes], site.latlon[nodes], place_ids, training_id)

    def nodes_for(self, site: Site) -> Array | None:
        """The nearest trained node for each of the site's, or None if this is a different map."""
        now = TrainedLayout.of(site)
        metres, nodes = cKDTree(site.projection.to_metres(self.latlon)).query(site.xy[: site.node_count])
        if np.median(metres) > 1:
            return None
        # Floors share coordinates, so ids come first.
        known = {name: node for node, name in enumerate(self.node_ids.tolist()) if name}
        found = np.array([known.get(name, node) for name, node in zip(now.node_ids.tolist(), nodes.tolist())])
        return np.arange(site.node_count) if now.fingerprint == self.fingerprint else found

    def columns_for(self, site: Site) -> Array:
        """The trained column for each of the site's goals, or -1 for a place that has been added since."""
        known = {name: column for column, name in enumerate(self.place_ids.tolist())}
        return np.array([*(known.get(place.id, -1) for place in site.places), len(known)])
