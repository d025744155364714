"""An agent's own places: the unlisted spots at which several of its trips have ended.

The network has one column for everywhere unlisted. Own places share that column's probability with the rest of it:

    P(place | unlisted) ∝ habit(place) · (1 + detour(place) / DETOUR) ^ -2

`habit` counts past trips, with more weight on those from this origin and at this hour. `detour` is how much less the
trip so far has gained toward the place than toward any goal. The rest of the column has the habit of the unlisted trips
that led nowhere twice, and takes its likelihood from the site's places, which stand for anywhere at all.

Own places show where someone lives, so none is found unless the `own_places` setting is on.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import dijkstra

from tomd.clients.messages import Goal
from tomd.inference.arrays import Array
from tomd.inference.hivae.features.clock import to_local
from tomd.inference.hivae.features.habits import SAME_ORIGIN, time_similarity
from tomd.inference.hivae.forecast import goal_at
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.site.steps import Step, Track
from tomd.inference.tracking.history import MICRO, SPOT_RADIUS, TripHistory

MIN_VISITS = 3
MAX_OWN_PLACES = 16  # for one agent; those that it has lately visited most are kept
RECENCY = 0.99  # the weight of a trip, beside that of the next
OFF_MAP = 500.0  # site metres from every path; such a spot was learned on another site
DETOUR = 25.0  # site metres; this and the next were fitted on simulated people
ELSEWHERE = 2.0  # the likelihood of a path to somewhere new, beside the mean over the site's places
DISTANCE_CACHE_BYTES = 64 * 2**20


class OwnPlace(NamedTuple):
    """One of an agent's own places, and where it meets the paths."""

    goal: Goal
    xy: tuple[float, float]
    nodes: list[int]  # the two ends of the nearest edge, the nearer one first
    metres: list[float]  # from each of those to the place


class PastGoals(NamedTuple):
    """Where an agent's past trips led. The columns of its own places follow the site's `unlisted` column."""

    history: TripHistory
    columns: Array  # [trip]
    own: list[OwnPlace]


class _TripStart(NamedTuple):
    """What is fixed when a trip begins."""

    steps: Track
    past: PastGoals
    xy: Array
    habit: Array  # [1 + own place]: the rest of the unlisted column comes first
    left: Array  # [column]: metres to each goal, own places included


class OwnPlaceEstimator:
    """Finds each agent's own places, and their shares of the unlisted column. Whatever it keeps is only a cache."""

    def __init__(self, model: SiteModel, is_enabled: bool) -> None:
        self.is_enabled, self._matcher, self._site, self._reach = (
            is_enabled,
            model.matcher,
            model.site,
            model.prior.reach,
        )
        self._past, self._starts = dict[str, PastGoals](), dict[str, _TripStart]()
        graph, rows = model.site.graph, max(2 * MAX_OWN_PLACES, DISTANCE_CACHE_BYTES // (4 * model.site.node_count))
        self.distances_to: Callable[[int], Array] = lru_cache(rows)(
            lambda node: dijkstra(graph, indices=node).astype(np.float32)
        )

    def past_goals(self, agent: str, history: TripHistory) -> PastGoals:
        known = self._past.get(agent)
        if known is None or known.history is not history:
            columns = history.columns(self._matcher, self._reach)
            own = self._find(history, columns) if self.is_enabled else []
            known = self._past[agent] = PastGoals(history, columns, own)
        return known

    def release(self, agent: str) -> None:
        self._past.pop(agent, None)
        self.end_trip(agent)

    def end_trip(self, agent: str) -> None:
        self._starts.pop(agent, None)

    def column_at(self, past: PastGoals, xy: tuple[float, float]) -> int:
        """The column of the own place at an unlisted position, or `unlisted`."""
        metres, nearest = min(((math.dist(xy, own.xy), n) for n, own in enumerate(past.own, 1)), default=(math.inf, 0))
        return self._matcher.unlisted + (nearest if metres <= min(self._reach, SPOT_RADIUS) else 0)

    def metres_left(self, past: PastGoals, step: Step) -> Array:
        """[column]: the metres along the paths from a step to each goal, own places included."""
        at = self._matcher.match(Track.of([step]))
        if not past.own:
            return np.asarray(at.left[0])
        ends, to_ends = (each.ravel() for each in self._matcher.edge_ends(at.xy[0], step.node))
        _, xy, nodes, metres = zip(*past.own)
        between = np.array([[self.distances_to(node)[ends] for node in pair] for pair in nodes])
        along = ((between + to_ends).min(2) + metres).min(1)
        # Someone on the place's own edge need not go by either of its ends.
        edge, direct = set(ends[:2].tolist()), np.hypot(*(np.array(xy) - at.xy).T)
        beside = (direct < self._reach) | [set(pair) == edge for pair in nodes]
        return np.append(at.left[0], np.where(beside, np.minimum(direct, along), along))

    def shares(self, agent: str, past: PastGoals, steps: Track, last: Step) -> tuple[Array, Array]:
        """How a trip's unlisted column divides, [1 + own place], and the `metres_left` from its `last` step."""
        start, unlisted = self._starts.get(agent), self._matcher.unlisted
        if start is None or start.steps is not steps or start.past is not past:
            start = self._starts[agent] = self._begin(past, steps)
        left = self.metres_left(past, last)
        gains = start.left - left
        come = max(gains.max(), math.dist(self._matcher.metres([last])[0], start.xy))
        likelihoods = (1 + (come - gains) / DETOUR) ** -2
        likelihoods[unlisted] = ELSEWHERE * (likelihoods[:unlisted].sum() + 0.5) / (unlisted + 1)
        shares = start.habit * likelihoods[unlisted:]
        return shares / shares.sum(), left

    def _find(self, history: TripHistory, columns: Array) -> list[OwnPlace]:
        """The agent's own places. It writes their columns into `columns`."""
        matcher, rows = self._matcher, np.flatnonzero(columns == self._matcher.unlisted)
        spots, spot_of, visits = np.unique(history.spots[rows], return_inverse=True, return_counts=True)
        lately = np.bincount(spot_of, RECENCY ** (len(columns) - rows))
        own = list[OwnPlace]()
        for spot in sorted(np.flatnonzero(visits >= MIN_VISITS), key=lambda n: -lately[n])[:MAX_OWN_PLACES]:
            trips = rows[spot_of == spot]
            node = history.end_nodes.get(history.trips["began"][trips[-1]])
            # All of the spot's ends count here, or the few that stray from a listed place would make one beside it.
            latlon = np.median(history.ends[trips if node else history.spots == spots[spot]], 0, keepdims=True)
            xy = self._site.projection.to_metres(latlon)
            if matcher.places_at(xy, self._reach, [node])[0] < matcher.unlisted or matcher.off_map(latlon, OFF_MAP)[0]:
                continue
            nodes, metres = (each[0] for each in matcher.edge_ends(xy[0], node))
            tag, order = f"{spots[spot]:08x}", metres.argsort()
            goal = goal_at(
                f"own-{tag}", f"Own place {tag[:4]}", self._site.frame.position(*latlon[0].round(7).tolist())
            )
            own.append(OwnPlace(goal, tuple(xy[0].tolist()), nodes[order].tolist(), metres[order].tolist()))
            columns[trips] = matcher.unlisted + len(own)
        return own

    def _begin(self, past: PastGoals, steps: Track) -> _TripStart:
        first, trips, unlisted = steps[0], past.history.trips, self._matcher.unlisted
        xy, rows = self._matcher.metres([first])[0], np.flatnonzero(past.columns >= unlisted)
        starts = self._site.projection.to_metres(trips["start"][rows] / MICRO)
        here = np.exp(-0.5 * np.square(starts - xy).sum(1) / SAME_ORIGIN**2)
        local = to_local(np.append(trips["began"][rows], first.t), self._site.zone)
        hour, day = time_similarity(local[:-1], local[-1:])
        weights = RECENCY ** (len(trips) - rows) * (0.3 + here) * (0.3 + hour * day)
        habit = np.bincount(past.columns[rows] - unlisted, weights, 1 + len(past.own))
        habit[0] += 0.1 + 0.02 * habit.sum()  # anyone may go somewhere new
        if (origin := self.column_at(past, (xy[0], xy[1]))) > unlisted:
            habit[origin - unlisted] *= 0.1  # few trips lead back to where they began
        return _TripStart(steps, past, xy, habit, self.metres_left(past, first))
