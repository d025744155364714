"""Scores predictions by Brier score, rank and calibration, at fixed fractions of each trip."""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from tomd.inference.arrays import Array

FRACTIONS = (0.25, 0.5, 0.75, 0.95)
BINS = 10
OUTCOME = np.dtype([("brier", "f4"), ("rank", "i4"), ("confidence", "f4")])


class Scores(Struct):
    """One model's scores over all trips. `brier`, `top1`, `top3` and `ece` have a value for each of FRACTIONS."""

    mean_brier: float
    brier: list[float]
    top1: list[float]
    top3: list[float]
    ece: list[float]
    overall_ece: float
    reliability: list[tuple[float, float, int]]  # for each bin: confidence, accuracy and count


def at_fractions(rows: int) -> Array:
    """The last row seen at each fraction of a trip."""
    return np.array([max(int(rows * fraction), 1) - 1 for fraction in FRACTIONS])


def outcomes(p: Array, truth: Array) -> Array:
    """Scores each prediction in `p`, which is [trip, moment, goal]. The unlisted goal counts like any other."""
    right = np.take_along_axis(p, truth[:, None, None], 2)
    result = np.empty(p.shape[:2], OUTCOME)
    result["brier"] = np.square(p).sum(2) - 2 * right[..., 0] + 1
    # Among equals, the truth takes its place by position, so that a flat guess earns only its share.
    before = np.arange(p.shape[2]) < truth[:, None, None]
    result["rank"] = ((p > right) | ((p == right) & before)).sum(2)
    result["confidence"] = p.max(2)
    return result


def summarise(results: Array) -> Scores:
    def rounded(values: Iterable[float]) -> list[float]:
        return [round(float(value), 4) for value in values]

    bins = _reliability(results.ravel())
    return Scores(
        mean_brier=round(float(results["brier"].mean()), 4),
        brier=rounded(results["brier"].mean(0)),
        top1=rounded((results["rank"] < 1).mean(0)),
        top3=rounded((results["rank"] < 3).mean(0)),
        ece=rounded(_calibration_error(_reliability(column)) for column in results.T),
        overall_ece=round(_calibration_error(bins), 4),
        reliability=[(round(confidence, 4), round(right, 4), count) for confidence, right, count in bins],
    )


def _reliability(results: Array) -> list[tuple[float, float, int]]:
    bins = np.minimum((results["confidence"] * BINS).astype(np.intp), BINS - 1)
    groups = (results[bins == n] for n in np.unique(bins))
    return [(float(group["confidence"].mean()), float((group["rank"] == 0).mean()), len(group)) for group in groups]


def _calibration_error(bins: list[tuple[float, float, int]]) -> float:
    return sum(abs(confidence - right) * count for confidence, right, count in bins) / sum(count for *_, count in bins)
