"""Predicts paths along the site's graph and an agent's own routes."""

from collections.abc import Sequence

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.hivae.paths import Paths
from tomd.inference.hivae.predictor import OpenTrip, Prediction
from tomd.inference.hivae.site_model import SiteModel


class RoutePathPredictor:
    """Walks each agent straight toward each goal at its own pace."""

    def __init__(self, model: SiteModel) -> None:
        self._model = model

    def predict(self, trips: list[OpenTrip], prediction: Prediction, goals: Array, horizons: Sequence[float]) -> Paths:
        """`prediction` has every trip in whole, and `goals`, [trip, rank], are the columns of the listed goals."""
        here = self._model.matcher.metres([trip.last for trip in trips])[:, None, None]
        share = np.minimum(np.array(horizons) / (np.take_along_axis(prediction.eta, goals, 1)[..., None] + 1), 1)
        moves = (self._model.site.centres[goals][:, :, None] - here) * share[..., None]
        moves = np.concatenate([moves[:, :1], moves], 1)
        return Paths(here + moves, np.linalg.norm(moves, axis=-1))
