"""Runs a site's motion model, for goals and for paths."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tomd.clients.errors import TomdError
from tomd.inference.arrays import Array
from tomd.inference.hivae.devices import OnnxSession, open_model, report_unusable
from tomd.inference.hivae.motion.features import CONTEXT, FEATURES, MotionFeatures
from tomd.inference.hivae.motion.state import HORIZONS, Motion
from tomd.inference.hivae.paths import Paths
from tomd.inference.hivae.predictor import OpenTrip, Prediction
from tomd.inference.site.graph import Site
from tomd.inference.site.steps import PER_DEGREE, Track
from tomd.inference.tracking.trips import MAX_STEPS

CELLS_AT_ONCE = 4_096  # tracks times goals in a call
RECENT_STEPS = 256  # enough for the longest of the lags at 30 Hz


class MotionNetwork:
    """A site's `model.onnx`, when it holds a motion model. It is given the inputs that it names."""

    def __init__(self, path: Path, goals: int, device: str = "auto") -> None:
        self._session, self.quick_rows = open_model(path), max(1, CELLS_AT_ONCE // goals)
        self.unused = (
            {"a GPU": "a frame of tracks is too small a batch to repay the transfers"} if device == "auto" else {}
        )
        if device not in ("auto", "cpu"):
            with report_unusable(device):
                self._session = OnnxSession(path.read_bytes(), device, self._session.ranges(self.quick_rows, goals))
        self.about, self.provider = self._session.about, self._session.provider
        try:
            self._context = [CONTEXT.index(name) for name in self.about["context"].split(",")]
            self._features = [FEATURES.index(name) for name in self.about["features"].split(",")]
        except (KeyError, ValueError):
            raise TomdError(
                f"{path} is not a motion model that this tomd reads; run `tomd train {path.parent}`"
            ) from None

    def run(self, inputs: dict[str, Array]) -> list[Array]:
        chosen = {"context": inputs["context"][:, self._context], "evidence": inputs["evidence"][..., self._features]}
        return self._session.run(inputs | chosen)


class MotionPredictor:
    """Predicts the goals of open tracks. It has the interface of `TripPredictor`, but nothing to catch up on or free.

    A prediction's `ahead` is [track, path, horizon, 3]: the move north and east, and its radius. The paths are one for
    each goal, and then the best single guess.
    """

    def __init__(self, site: Site, features: MotionFeatures, network: MotionNetwork) -> None:
        self._site, self._features, self._network = site, features, network

    def predict(
        self, trips: Sequence[OpenTrip], top: int = 1, whole: Sequence[bool] | None = None, most: int = MAX_STEPS
    ) -> Prediction:
        size = self._network.quick_rows
        parts = [self._run(trips[first : first + size]) for first in range(0, len(trips), size)]
        p, ahead, latents, eta = map(np.concatenate, zip(*parts))
        best, rows = np.argsort(-p[:, :-1])[:, :top], np.flatnonzero(whole) if whole else slice(None)
        return Prediction(best, np.take_along_axis(p, best, 1), eta, p[rows], ahead[rows], latents[rows])

    def behind(self, trip: OpenTrip) -> int:
        return 0

    def release(self, agent: str) -> None:
        """Does nothing, since no state is kept."""

    def _run(self, trips: Sequence[OpenTrip]) -> tuple[Array, Array, Array, Array]:
        inputs = self._features.extract(self._motion(trips))
        p, ahead, latents = self._network.run(inputs._asdict())
        return p, ahead * self._features.past.speed, latents, inputs.toward[..., 2]

    def _motion(self, trips: Sequence[OpenTrip]) -> Motion:
        """Lays the tracks end to end, each as its first step, its recent steps and its newest position."""
        lasts, spans = Track.of([trip.last for trip in trips]), []
        for n, (_, _, steps, _) in enumerate(trips):
            spans += [(steps, 0, 1), (steps, max(len(steps) - RECENT_STEPS, 0), len(steps)), (lasts, n, n + 1)]
        rows = Track.joined(spans).rows
        counts = np.array([end - start for _, start, end in spans]).reshape(-1, 3).sum(1)
        ends = counts.cumsum()
        t = np.minimum(rows["t"] - lasts.rows["t"].repeat(counts), 0)
        t += (1 - t[ends - counts]).cumsum().repeat(counts)
        return Motion.of(t, self._site.projection.to_metres(rows["latlon"] / PER_DEGREE), ends - 1, ends - counts)


class DecodedPathPredictor:
    """Gives the paths that the motion model decoded, at any horizons.

    Between the network's own horizons a path is a straight line. Past the last, it goes on to its goal in the time that
    the present speed would take, and its radius grows with the root of the time.
    """

    def __init__(self, site: Site) -> None:
        self._site = site

    def predict(self, trips: list[OpenTrip], prediction: Prediction, goals: Array, horizons: Sequence[float]) -> Paths:
        """`prediction` has every trip in whole, and `goals`, [trip, rank], are the columns of the listed goals."""
        site, seconds, rows = self._site, np.array(horizons), np.arange(len(trips))[:, None]
        here = site.projection.to_metres(np.array([(trip.last.lat, trip.last.lon) for trip in trips]))[:, None, None]
        knots = np.append(0, HORIZONS)
        weights = np.stack([np.interp(seconds, knots, row) for row in np.eye(len(knots))[1:]], 1)
        ahead = weights @ prediction.ahead[rows, np.column_stack([np.full(len(trips), -1), goals])]

        leads_to = np.column_stack([goals[:, 0], goals])
        late = np.maximum(seconds - HORIZONS[-1], 0)
        share = (late / np.maximum(prediction.eta[rows, leads_to] - HORIZONS[-1], HORIZONS[-1])[..., None]).clip(0, 1)
        xy = here + ahead[..., :2]
        xy += (site.centres[leads_to][:, :, None] - xy) * share[..., None]
        return Paths(xy, ahead[..., 2] * np.sqrt(1 + late / HORIZONS[-1]))
