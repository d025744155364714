"""Trains what the site's model is compared with: the paper's baselines, and itself with parts left out."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from tomd.export.evaluation.baselines import BToM, Recurrent
from tomd.export.training.hivae import ARCHITECTURES, HiVAE
from tomd.export.training.loop import TRIPS_A_BATCH, Dataset, GoalModel, Schedule, fit
from tomd.export.training.train import TrainingData
from tomd.inference.hivae.features.extractor import PERSONAL
from tomd.inference.hivae.features.inverse_planning import PLANNING_FEATURES
from tomd.inference.site.matching import MapMatcher

RATES = (1e-3, 3e-3, 1e-2)
EPOCHS = 60  # at most; the weights that did best on held-out trips are kept
FULL, UNGROUNDED = "personal BDI", "no grounding"

_personal, _published = ARCHITECTURES["personal"], ARCHITECTURES["published"]
ABLATIONS = {
    FULL: _personal,
    "personal BD": replace(_personal, levels=2),
    "personal B": replace(_personal, levels=1),
    UNGROUNDED: replace(_personal, grounding_weight=0),
    "no memory": replace(_personal, without=PERSONAL),
    "no planner": replace(_personal, without=frozenset(PLANNING_FEATURES)),
    "no network": replace(_personal, hidden=0),
}


def baselines(matcher: MapMatcher, dataset: Dataset, seconds: float) -> dict[str, GoalModel]:
    """Trains the paper's baselines and its own HiVAE, each for at most `seconds`."""
    models: dict[str, GoalModel] = {"BToM": BToM(extended=False), "Extended BToM": BToM(extended=True)}
    for name, model in models.items():
        fit(model, dataset, Schedule(400, seconds, rate=0.1, decay=0), name)
    for kind in ("GRU", "LSTM", "ToMNet"):
        models[kind] = _tuned(partial(Recurrent, matcher, kind), dataset, seconds, kind)
    return models | {
        "published HiVAE": _tuned(partial(HiVAE, matcher, _published), dataset, seconds, "published HiVAE")
    }


def ablations(matcher: MapMatcher, data: TrainingData, seconds: float) -> dict[str, GoalModel]:
    """Trains the variants of HiVAE that each lack one part.

    The personal variants share their data and schedule. The published ones are tuned like a baseline.
    """
    models: dict[str, GoalModel] = {name: HiVAE(matcher, shape) for name, shape in ABLATIONS.items()}
    for name, model in models.items():
        data.train_model(model, seconds, name)
    for levels, name in enumerate(["published B", "published BD", "published BDI"], 1):
        make = partial(HiVAE, matcher, replace(_published, levels=levels))
        models[name] = _tuned(make, data.real or data.simulated, seconds, name)
    return models


def _tuned(make: Callable[[], GoalModel], dataset: Dataset, seconds: float, name: str) -> GoalModel:
    """Each learning rate gets a short trial, and the best one gets the rest of the time."""
    steps = max(200, EPOCHS * len(dataset.training) // TRIPS_A_BATCH)

    def attempt(rate: float, share: float) -> tuple[float, GoalModel]:
        model, schedule = make(), Schedule(int(steps * share), seconds * share, rate)
        return fit(model, dataset, schedule, f"{name}, rate {rate:g}"), model

    attempts = [attempt(rate, 0.1) for rate in RATES]
    attempts.append(attempt(RATES[np.argmin([loss for loss, _ in attempts])], 0.7))
    return min(attempts, key=lambda attempt: attempt[0])[1]
