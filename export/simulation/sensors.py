"""Simulates the sensor that reports a walk."""

import math
from dataclasses import dataclass

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.site.graph import Projection
from tomd.inference.site.steps import USUAL_ACCURACY, Step

INTERVALS = {1: 0.05, 2: 0.05, 5: 0.35, 10: 0.2, 15: 0.1, 30: 0.13, 60: 0.07, 120: 0.05}  # seconds, and how common


@dataclass(frozen=True)
class Phone:
    """A GPS receiver whose error is Gaussian and correlated in time, with outliers and lost fixes."""

    interval: float  # seconds
    noise: float  # metres on each axis
    wander: float = 25.0  # seconds for which an error persists
    outliers: float = 0.01  # of fixes
    dropouts: float = 0.0  # of fixes
    accuracy: float = USUAL_ACCURACY  # what it claims

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Phone":
        noise = float(np.clip(rng.lognormal(math.log(6), 0.5), 1.5, 20))
        return cls(
            interval=float(rng.choice(list(INTERVALS), p=list(INTERVALS.values()))),
            noise=noise,
            wander=rng.uniform(8, 60),
            outliers=rng.choice([0, 0.01, 0.03]),
            dropouts=rng.choice([0, 0, 0.1]),
            accuracy=round(noise * rng.uniform(1, 2)) if rng.random() < 0.4 else USUAL_ACCURACY,
        )

    def record(self, times: Array, line: Array, projection: Projection, rng: np.random.Generator) -> list[Step]:
        """Fixes of someone who is at each point of `line` at each of `times`. The first and the last are never lost."""
        at = np.append(np.arange(times[0], times[-1] - 0.5, self.interval), times[-1])
        kept = rng.random(len(at)) >= self.dropouts
        kept[[0, -1]] = True
        at = at[kept]
        where = np.column_stack([np.interp(at, times, axis) for axis in line.T])
        return self.fixes(at, where, self.interval, projection, rng)

    def fixes(
        self, times: Array, xy: Array, every: float, projection: Projection, rng: np.random.Generator
    ) -> list[Step]:
        """A fix for each true position. The times are about `every` seconds apart."""
        errors = correlated_noise(len(times), self.noise, every / self.wander, rng)
        errors += (rng.random((len(times), 1)) < self.outliers) * rng.normal(0, 70, errors.shape)
        fixes = projection.to_degrees(xy + errors).round(7).tolist()
        return [Step(t, lat, lon, self.accuracy) for t, (lat, lon) in zip(times.round(1).tolist(), fixes)]


def correlated_noise(count: int, deviation: float, decay: float, rng: np.random.Generator) -> Array:
    """Gauss-Markov errors, [count, 2]. The correlation of each with the one before it is exp(-decay)."""
    errors, persists = rng.normal(0, deviation, (count, 2)), math.exp(-decay)
    errors[1:] *= math.sqrt(1 - persists**2)
    for n in range(1, count):
        errors[n] += persists * errors[n - 1]
    return errors
