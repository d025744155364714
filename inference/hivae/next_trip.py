"""Where an agent that is at rest will go next, and when.

The goal depends on the hour of leaving. It is worked out for each quantile of the time of departure, from counts of
the agent's past trips that are shrunk toward broader ones, as the habit features are:

    habit       all trips, shrunk toward the population prior from this place at that hour
    from_here   the trips from this spot, shrunk toward `habit`
    at_hour     the trips at that hour, shrunk toward `habit`
    both        the trips from this spot at that hour, shrunk toward the product of the two above

Each is shrunk less for someone whose trips from one place, or at one hour, have tended to agree. Someone who often goes
straight back is then given a share for the place that they came from. For an agent that has stayed until a quantile,
the forecast is the mean over the later ones. So one computation serves the whole stay.
"""

from typing import NamedTuple

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.hivae.departure import HALF_LIFE, SURVIVAL, PastStays, departure_quantiles
from tomd.inference.hivae.features.clock import DAY, HOUR, from_local, hours_apart, is_weekend, to_local
from tomd.inference.hivae.features.habits import (
    SAME_ORIGIN,
    before,
    flat_prior,
    same_key_weight,
    shrink,
    since_last_change,
    usual_pace,
)
from tomd.inference.hivae.own_places import OwnPlaceEstimator, PastGoals
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.site.steps import Step
from tomd.inference.tracking.history import MICRO

RECENT_TRIPS = 400
POPULAR_PLACES = 50  # how many of the places that the agent has never visited are considered, beyond `top`
OTHER_DOOR = 150.0  # site metres; a trip that began farther from the place last reached did not set out from it
STAYS_PUT = 0.05  # how much less likely the place where the agent is now is, until its own trips say otherwise

_SCORES = np.linspace(-3, 3, 9)
_MASSES = -np.diff(SURVIVAL, append=0)


class GoalWeights(NamedTuple):
    """The constants of the forecast of goals. `python -m benchmarks.next_trip --fit` finds them."""

    fading: float = 0.003  # of a trip's weight, with each later trip
    same_hour: float = 0.62  # hours
    other_kind_of_day: float = 0.19
    # The pseudo-counts by which each count is typically shrunk, and the deviation of their logs between people:
    habit: float = 9.6
    from_here: float = 49.0
    at_hour: float = 5.6
    both: float = 6.4
    returns: float = 5.6
    variety: float = 1.2
    # The powers of `from_here` and `at_hour` in their product:
    origin_power: float = 1.1
    hour_power: float = 0.79


class NextTripTable(NamedTuple):
    """The forecasts for one stay. Row n holds from when `until[n - 1]` has passed."""

    until: Array  # [row]: Unix seconds
    leaves: Array  # [row]
    columns: Array  # [row, rank]: the likeliest goals
    p: Array  # [row, rank]
    eta: Array  # [row, rank]: seconds


class _PastTrips(NamedTuple):
    goals: Array  # columns
    began: Array  # local times
    weights: Array  # how much each still bears on the agent's routine
    here: Array  # from 0 to 1: whether it began where the agent is now


class NextTripPredictor:
    """Forecasts the trip that will end a stay."""

    def __init__(
        self, model: SiteModel, own: OwnPlaceEstimator, top: int, weights: GoalWeights = GoalWeights()
    ) -> None:
        self._site, self._unlisted, self._prior = model.site, model.matcher.unlisted, model.prior
        self._own, self._top, self._weights = own, top, weights
        self._population = shrink(model.prior.by_period.sum(0), flat_prior(self._unlisted + 1), 20)
        self._by_period = shrink(model.prior.by_period, self._population, 50) / self._population

    def predict(self, past: PastGoals, origin: int, spot: Step, said: Array | None = None) -> NextTripTable:
        """`origin` is the column of the place where the agent is, and `spot` is where and when its stay began.

        `said`, [goal], is the factor by which what the agent has said or done during the stay favours each goal.
        """
        site, history, zoom = self._site, past.history, self._site.frame.zoom
        # A trip that ended after the stay began has a wrong time in it.
        rows = np.flatnonzero(history.trips["ended"] < spot.t + HOUR)[-RECENT_TRIPS:]
        trips, goals = history.trips[rows], past.columns[rows]
        began, ended = to_local(trips["began"], site.zone), to_local(trips["ended"], site.zone)
        weights = since_last_change(np.minimum(goals, self._unlisted), self._population)
        weights *= np.exp(-self._weights.fading * np.arange(len(rows))[::-1])
        metres = np.hypot(*((trips["start"] / MICRO - (spot.lat, spot.lon)) * site.projection.scale).T)
        here = np.exp(-0.5 * np.square(metres / min(SAME_ORIGIN, 1.5 * self._prior.reach)))
        if origin != self._unlisted:
            here[1:] = np.maximum(here[1:], (goals[:-1] == origin) & (metres[1:] < OTHER_DOOR))

        stays = PastStays(ended[:-1], began[1:], weights[1:], here[1:])
        local = departure_quantiles(stays, float(to_local(np.array([spot.t]), site.zone)[0]))
        columns, population = self._population_for(origin, goals, local, said)
        p = self._goals(columns, population, origin, _PastTrips(goals, began, weights, here), local)
        p = (p * _MASSES[:, None])[::-1].cumsum(0)[::-1][:-HALF_LIFE] / SURVIVAL[:-HALF_LIFE, None]
        if said is not None:
            p = _normalised(p * said[np.minimum(columns, self._unlisted)])
        columns, p = columns[columns != self._unlisted], p[:, columns != self._unlisted]
        best = np.argsort(-p, axis=1, kind="stable")[:, : self._top]
        times = np.maximum.accumulate(from_local(local, site.zone)).round()
        eta = self._own.metres_left(past, spot)[columns[best]] / (usual_pace(trips["pace"] / zoom) * zoom)
        # Every resting agent keeps a table, so it is kept small.
        p, eta = np.take_along_axis(p, best, 1).astype(np.float32), eta.round().astype(np.float32)
        return NextTripTable(times[1 : len(p) + 1], times[HALF_LIFE:], columns[best].astype(np.uint16), p, eta)

    def _goals(self, columns: Array, population: Array, origin: int, past: _PastTrips, leaves: Array) -> Array:
        """The probabilities of the `columns`, [time, column], for each local time of leaving."""
        w, unlisted, (goals, began, weights, here) = self._weights, self._unlisted, past
        trips = (goals[:, None] == columns) * weights[:, None]
        possible = np.where((columns == origin) & (columns != unlisted), STAYS_PUT, 1)
        hour = np.exp(-0.5 * np.square(hours_apart(leaves[:, None], began) / w.same_hour))
        hour *= np.where(is_weekend(leaves)[:, None] == is_weekend(began), 1, w.other_kind_of_day)

        usual = shrink(trips.sum(0), population[0], w.habit)[indices := columns.searchsorted(goals)]
        sources, hours = before(indices), (began % DAY // (2 * HOUR)).astype(np.intp)
        situations = np.array([sources, hours, 12 * sources + hours])
        typical = np.array([w.from_here, w.at_hour, w.both])
        by_origin, by_hour, by_both = _pseudo_counts(situations, indices, weights, usual, typical, w.variety)
        habit = shrink(trips.sum(0) * possible, _normalised(population * possible), w.habit)
        from_here = shrink(here @ trips, habit, by_origin)
        at_hour = shrink(hour @ trips * possible, habit, by_hour)
        product = habit * (from_here / habit) ** w.origin_power * (at_hour / habit) ** w.hour_power
        p = shrink((hour * here) @ trips, _normalised(product), by_both)

        if len(goals) > 2 and goals[-1] == origin != goals[-2] != unlisted:
            chance = np.minimum(usual[:-2] / (1.001 - usual[1:-1]), 1)  # of going back by habit alone
            back = ((goals[2:] == goals[:-2]) - chance) @ weights[2:] / ((1 - chance) @ weights[2:] + w.returns)
            p += max(back, 0) * ((columns == goals[-2]) - p)
        return p

    def _population_for(self, origin: int, goals: Array, leaves: Array, said: Array | None) -> tuple[Array, Array]:
        """The columns worth considering, and the population prior over them, [time, column].

        The unlisted column is among them, and stands for all the others too.
        """
        unlisted, prior = self._unlisted, self._population
        if origin < unlisted:
            prior = shrink(self._prior.by_origin[origin], prior, 20)
        popular = np.argsort(-prior if said is None else -prior * said, kind="stable")[: self._top + POPULAR_PLACES]
        columns = np.array(sorted({*popular.tolist(), *goals.tolist(), unlisted}))
        in_site = np.minimum(columns, unlisted)
        shares = np.where(columns < unlisted, prior[in_site], 1e-4)
        shares[columns == unlisted] = 1 - shares[columns < unlisted].sum()
        periods = (leaves % DAY // (3 * HOUR)).astype(np.intp) + 8 * is_weekend(leaves)
        return columns, shares * self._by_period[:, in_site][periods]


def _pseudo_counts(
    situations: Array, goals: Array, weights: Array, usual: Array, typical: Array, variety: float
) -> Array:
    """How far to shrink one agent's counts for each kind of situation, by empirical Bayes.

    The prior is log-normal around `typical`. Each trip's goal is predicted from the other trips in its situation,
    shrunk toward its `usual` probability, and half of that likelihood counts, since each pair of trips is used twice.
    """
    counts, ends = typical[:, None, None] * np.exp(variety * _SCORES[:, None]), np.array([len(goals)])
    alike, agreeing = (
        same_key_weight(keys, weights, ends)[:, None] for keys in (situations, (situations << 16) + goals)
    )
    fits = 0.5 * np.log((agreeing + counts * usual) / (alike + counts)) @ weights - 0.5 * _SCORES**2
    return np.asarray(np.exp(np.vecdot(_normalised(np.exp(fits - fits.max(1, keepdims=True))), np.log(counts[..., 0]))))


def _normalised(weights: Array) -> Array:
    return np.asarray(weights / weights.sum(-1, keepdims=True))
