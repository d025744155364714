"""Exact inference on a discrete Bayesian network, by variable elimination in log space."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tomd.inference.arrays import Array


class Factor(NamedTuple):
    """A table of log-probabilities over some named variables."""

    variables: tuple[str, ...]
    log: Array  # one axis for each variable


def marginal(factors: Sequence[Factor], target: str) -> Array:
    """P(target), by summing out the other variables, each time the one that makes the smallest table."""
    factors = list(factors)
    while others := sorted({name for factor in factors for name in factor.variables} - {target}):
        name = min(others, key=lambda name: len({each for f in factors if name in f.variables for each in f.variables}))
        joint = _product([factor for factor in factors if name in factor.variables])
        rest = tuple(each for each in joint.variables if each != name)
        factors = [factor for factor in factors if name not in factor.variables]
        factors.append(Factor(rest, np.logaddexp.reduce(joint.log, joint.variables.index(name))))
    return normalised(_product(factors).log)


def normalised(log: Array) -> Array:
    """Probabilities along the last axis."""
    return np.asarray(np.exp(log - np.logaddexp.reduce(log, -1, keepdims=True)))


def entropy(p: Array) -> float:
    return float(-(p * np.log(np.maximum(p, 1e-300))).sum())


def _product(factors: Sequence[Factor]) -> Factor:
    variables = tuple(sorted({name for factor in factors for name in factor.variables}))
    total = np.zeros([1] * len(variables))
    for own, log in factors:
        missing = tuple(axis for axis, name in enumerate(variables) if name not in own)
        total = total + np.expand_dims(np.transpose(log, np.argsort(own)), missing)
    return Factor(variables, total)
