"""Predicts paths along the site's graph and an agent's own routes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tomd.inference.arrays import Array
from tomd.inference.hivae.gait import measure_gaits
from tomd.inference.hivae.network import HORIZONS
from tomd.inference.hivae.own_places import OwnPlaceEstimator
from tomd.inference.hivae.paths import Paths
from tomd.inference.hivae.predictor import OpenTrip, Prediction
from tomd.inference.hivae.route_following import OWN, PastRoutes, RouteGraph, follow
from tomd.inference.hivae.route_radius import radii
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.site.matching import NEAREST_POINTS
from tomd.inference.tracking.history import MICRO, PAST_TRIP

LIKELY_GOALS = 12  # how many of the likeliest goals the best guess rests on
PAUSE = 15.0  # seconds for which someone who is standing goes on standing, or half the time so far if that is more
OFF_GRAPH = 5.0  # site metres from the graph, beyond a fix's error, at which the map starts to be doubted
FIX_MEMORY = 30.0  # seconds over which a fix's error fades
NETWORK_SHARE, NETWORK_FADE = 0.4, 60.0  # of the best guess at first, and the seconds after which it has none
UNLISTED_HORIZON = 60.0  # seconds; without own places, no later waypoint follows a past route to somewhere unlisted


class _Walkers(NamedTuple):
    """The inputs of `follow` that are the same for every goal."""

    gaits: Array
    points: Array
    walks: Array
    fades: Array


class RoutePathPredictor:
    """Walks each agent toward each goal at its own pace, along its own past routes or else the shortest way.

    The best guess is the geometric median of the goals' paths, weighted by the posterior. At short horizons it is
    averaged with the network's own guess, which does not depend on the map being right.
    """

    def __init__(self, model: SiteModel, own: OwnPlaceEstimator | None = None) -> None:
        self._matcher, self._site, self._own = model.matcher, model.site, own or OwnPlaceEstimator(model, False)
        self._graph, self._points = RouteGraph.of(model.matcher), cKDTree(model.site.xy)
        # The published model has no such guess, and a magnified site's speeds are beyond the network's range.
        self._network_guesses = model.network.about.get("waypoints") == "True" and model.site.frame.zoom == 1

    def predict(self, trips: list[OpenTrip], prediction: Prediction, goals: Array, horizons: Sequence[float]) -> Paths:
        """`prediction` has every trip in whole, and `goals`, [trip, rank], are the columns of the listed goals."""
        seconds, past, p = np.array(horizons, float), self._past_routes(trips), prediction.p.astype(float)
        gaits = measure_gaits(trips, past.trips, past.ends[0], self._site)
        waits = gaits["stalled"] ** 2 * np.maximum(PAUSE, gaits["standing"] / 2)
        walks = gaits["pace"][:, None] * np.maximum(seconds - waits[:, None], 0)
        count = min(LIKELY_GOALS, p.shape[1])
        likely = np.ascontiguousarray(np.argpartition(-p, count - 1)[:, :count])
        (hops, points), fades = self._nearest_points(trips, gaits["xy"]), np.exp(-seconds / FIX_MEMORY)
        listed = np.where(goals > self._matcher.unlisted, 0, goals).astype(np.intp, order="C")
        paths = follow(self._graph, past, gaits, points, p, likely, listed, walks, fades)
        if self._own.is_enabled:
            self._lead_to_own_places(paths, trips, goals, _Walkers(gaits, points, walks, fades))
        elif (far := seconds > UNLISTED_HORIZON).any():  # the end of such a route shows where the agent lives
            public = past._replace(columns=np.where(past.columns == self._matcher.unlisted, -1, past.columns))
            paths[:, 0, far] = follow(self._graph, public, gaits, points, p, likely, listed, walks, fades)[:, 0, far]
        xy, radius = paths[..., :2], radii(paths, gaits, self._elsewhere(p, likely), seconds)
        if self._network_guesses:
            share = NETWORK_SHARE * np.maximum(1 - seconds / NETWORK_FADE, 0)[:, None]
            xy[:, 0] += share * (gaits["xy"][:, None] + _extended(prediction.ahead, seconds) - xy[:, 0])
        # Someone who is well off the graph, and on no route of their own, is crossing ground that the map lacks.
        free = np.clip((hops - 2 * gaits["jitter"]) / OFF_GRAPH - 1, 0, 1)[:, None] * (1 - paths[:, 0, :, OWN]) * fades
        straight = gaits["xy"][:, None] + gaits["heading"][:, None] * walks[..., None]
        xy[:, 0] += free[..., None] * (straight - xy[:, 0])
        return Paths(xy, radius)

    def _elsewhere(self, p: Array, likely: Array) -> Array:
        """The probability that each trip's goal is none of its `likely` places."""
        places = np.take_along_axis(p, likely, 1).sum(1, where=likely != self._matcher.unlisted)
        return np.asarray(np.maximum(1 - places, 0))

    def _lead_to_own_places(self, paths: Array, trips: list[OpenTrip], goals: Array, walkers: _Walkers) -> None:
        """Fills in the `paths` for those of the listed `goals` that are own places.

        Each is followed on a graph of its own, in which it is the only place.
        """
        for row, rank in np.argwhere(goals > self._matcher.unlisted).tolist():
            known, column = self._own.past_goals(trips[row].agent, trips[row].history), goals[row, rank]
            door = known.own[column - self._matcher.unlisted - 1].nodes[0]
            graph = self._graph._replace(distances=self._own.distances_to(door).reshape(-1, 1))
            past, only = self._past_routes(trips[row : row + 1]), np.zeros((1, 1), np.intp)
            past = past._replace(columns=(known.columns != column).astype(np.intp))
            gaits, points, walks = (each[row : row + 1] for each in walkers[:3])
            path = follow(graph, past, gaits, points, np.eye(1, 2), only, only, walks, walkers.fades)
            paths[row, rank + 1] = path[0, 1]

    def _past_routes(self, trips: list[OpenTrip]) -> PastRoutes:
        histories, projection = [trip.history for trip in trips], self._site.projection
        columns = np.concatenate([self._own.past_goals(trip.agent, trip.history).columns for trip in trips])
        sizes = np.array([(len(each.packed_trips), len(each.packed_strides)) for each in histories])
        return PastRoutes(
            np.frombuffer(b"".join([each.packed_trips for each in histories]), PAST_TRIP),
            np.frombuffer(b"".join([each.packed_strides for each in histories]), np.int8).reshape(-1, 2),
            np.minimum(columns, self._matcher.unlisted),
            np.ascontiguousarray((sizes.cumsum(0) // (PAST_TRIP.itemsize, 2)).T),
            projection.centre * MICRO,
            projection.scale / MICRO,
        )

    def _nearest_points(self, trips: list[OpenTrip], xy: Array) -> tuple[Array, Array]:
        """The metres to the graph, and its nearest points. A visit gets its own node, as floors may overlap."""
        hops, points = self._points.query(xy, range(1, min(NEAREST_POINTS, self._points.n) + 1))
        for row, trip in enumerate(trips):
            if trip.last.node in self._matcher.points:
                points[row] = self._matcher.points[trip.last.node]
        return hops[:, 0], points


def _extended(ahead: Array, seconds: Array) -> Array:
    """The network's guesses, [trip, HORIZONS, 2], at other horizons, by interpolating their mean velocities."""
    weights = [np.interp(seconds, HORIZONS, row) * seconds for row in np.diag(np.reciprocal(HORIZONS))]
    return np.asarray(np.transpose(weights) @ ahead)
