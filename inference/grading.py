"""Grades what a model predicted on a trip that has ended, beside a planner that has learned nothing.

The planner does Bayesian inverse planning. A goal's detour is how much less the walk so far has gained toward it than
toward the best goal, and

    P(goal) ∝ exp(-detour / DETOUR_SCALE)        ETA = distance left / WALKING_PACE
"""

from collections.abc import Generator

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.hivae.predictor import OpenTrip
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.scores import FRACTIONS, OUTCOME, at_fractions, outcomes
from tomd.inference.site.matching import MapMatcher
from tomd.inference.site.steps import Step, Track
from tomd.inference.tracking.history import TripHistory
from tomd.inference.tracking.trips import Arrival

MODELS = ("tomd", "planner")
DETOUR_SCALE = 55.0  # site metres; this and the next are the values that the BToM baseline starts from
UNLISTED = -3.0  # the log-odds of somewhere unlisted against the best place
WALKING_PACE = 1.4  # metres a second
STEPS_AT_ONCE = 8

_EACH = (len(MODELS), len(FRACTIONS))
GRADE = np.dtype([("ended", "<f8"), ("outcome", OUTCOME, _EACH), ("eta_error", "<f4", _EACH)])  # no name or position


def grade(model: SiteModel, history: TripHistory, arrival: Arrival) -> Generator[None, None, Array]:
    """Replays a trip with the `history` from before it, and returns its `GRADE`. It yields after every few steps.

    The ETA that is graded is that of the true goal, so a trip to somewhere unlisted has an error of NaN.
    """
    matcher, steps, predictor, seen = model.matcher, arrival.steps, model.predictor(), Track()
    moments, predictions = at_fractions(len(steps)).tolist(), []
    for moment in moments:
        for step in steps[len(seen) : moment + 1]:
            seen.append(step)
        trip = OpenTrip("", history, seen, steps[moment])
        while predictor.behind(trip) > STEPS_AT_ONCE:
            predictor.predict([trip], most=STEPS_AT_ONCE)
            yield
        predictions.append(predictor.predict([trip]))
        yield
    planned_p, planned_eta = plan(matcher, steps[0], [steps[moment] for moment in moments])
    p = np.array([[each.p[0] for each in predictions], planned_p])
    eta = np.array([[each.eta[0] for each in predictions], planned_eta])
    truth = matcher.columns.get(arrival.place or "", matcher.unlisted)
    left = [steps[-1].t - steps[moment].t for moment in moments]
    error = np.full(_EACH, np.nan) if truth == matcher.unlisted else np.abs(eta[..., truth] - left)
    return np.array([(steps[-1].t, outcomes(p, np.full(len(MODELS), truth)), error)], GRADE)


def plan(matcher: MapMatcher, start: Step, moments: list[Step]) -> tuple[Array, Array]:
    """The planner's posterior and its ETAs, both [moment, goal]."""
    left = matcher.match(Track.of([start, *moments])).left
    gains = (left[0] - left[1:])[:, :-1]
    odds = np.exp(
        np.pad((gains - gains.max(1, keepdims=True)) / DETOUR_SCALE, [(0, 0), (0, 1)], constant_values=UNLISTED)
    )
    return odds / odds.sum(1, keepdims=True), left[1:] / (WALKING_PACE * matcher.site.frame.zoom)
