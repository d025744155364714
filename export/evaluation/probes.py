"""Measures what each latent holds, with a linear read-out fitted on half of the trips and scored on the rest."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from msgspec import Struct

from tomd.export.evaluation.evaluator import OURS, Evaluator
from tomd.export.training.grounding import VELOCITY, surroundings
from tomd.export.training.hivae import HiVAE
from tomd.inference.arrays import Array
from tomd.inference.files.tracks import Trip
from tomd.inference.hivae.network import HORIZONS
from tomd.inference.scores import at_fractions
from tomd.inference.site.matching import MapMatcher

MAX_PROBED_TRIPS = 4_000


class LatentScores(Struct):
    """How well a linear probe reads from each latent what it was trained to hold."""

    belief_r2: float  # of the surroundings
    desire_top1: float  # of the goal
    intention_r2: float  # of the way walked by the last horizon


class ProbeResults(Struct):
    """The probes' scores for each model, and how far the positions that the intention latent gives miss."""

    latents: dict[str, LatentScores]
    waypoint_metres: dict[str, list[float]]  # the mean miss at each horizon


@torch.no_grad()
def probe(
    evaluator: Evaluator, matcher: MapMatcher, trips: Sequence[Trip], others: Mapping[str, HiVAE]
) -> ProbeResults:
    trips = trips[:MAX_PROBED_TRIPS]
    indices, predictions = zip(*evaluator.runner.predict(trips, at_fractions))
    order = np.argsort(np.concatenate(indices))
    latents = {OURS: np.concatenate([prediction.latents for prediction in predictions])[order]}
    waypoints = np.concatenate([prediction.ahead for prediction in predictions])[order]

    parts = [
        [part.nodes.gather(1, part.at), part.goal, part.ahead, part.context[..., VELOCITY][..., :2]]
        + [model.run_batch(part)[0].latents.unflatten(0, part.at.shape) for model in others.values()]
        for part in evaluator.batches(trips, at_fractions)
    ]
    node, goal, ahead, velocity, *more = (torch.cat(column).numpy() for column in zip(*parts))
    latents |= dict(zip(others, more))
    facts, goals = surroundings(matcher)[node], np.eye(matcher.unlisted + 1)[goal[:, None].repeat(node.shape[1], 1)]

    forecasts = {
        OURS: waypoints,
        "constant velocity": velocity[:, :, None] * np.c_[list(HORIZONS)],
        "standing still": 0,
    }
    misses = {name: np.linalg.norm(guess - ahead, axis=-1).mean((0, 1), float) for name, guess in forecasts.items()}
    return ProbeResults(
        {name: _probe(own, facts, goals, ahead[:, :, -1]) for name, own in latents.items()},
        {name: miss.round(1).tolist() for name, miss in misses.items()},
    )


def _probe(latents: Array, facts: Array, goals: Array, walked: Array) -> LatentScores:
    predicted, truth = _read_out(latents[:, :, 1], goals)
    top1 = float((predicted.argmax(1) == truth.argmax(1)).mean())
    return LatentScores(
        _r2(*_read_out(latents[:, :, 0], facts)), round(top1, 3), _r2(*_read_out(latents[:, :, 2], walked))
    )


def _read_out(latent: Array, target: Array) -> tuple[Array, Array]:
    """Both are [trip, moment, size]. Returns what is predicted for every other trip, and the truth."""
    latent = np.pad(latent, [(0, 0), (0, 0), (0, 1)], constant_values=1)
    weights = np.linalg.lstsq(np.vstack(list(latent[::2])), np.vstack(list(target[::2])))[0]
    return np.vstack(list(latent[1::2])) @ weights, np.vstack(list(target[1::2]))


def _r2(predicted: Array, truth: Array) -> float:
    return round(float(1 - np.square(predicted - truth).mean() / max(truth.var(0).mean(), 1e-9)), 3)
