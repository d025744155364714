"""Trains what the site's model is compared with: the paper's baselines, and itself with parts left out."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from tomd.export.evaluation.baselines import BToM, Recurrent
from tomd.export.training.hivae import ARCHITECTURES, HiVAE
from tomd.export.training.loop import TRIPS_A_BATCH, Dataset, Learner, Schedule, fit
from tomd.export.training.train import Curriculum
from tomd.inference.hivae.features.extractor import PERSONAL
from tomd.inference.hivae.features.inverse_planning import PLANNER_FEATURES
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
    "no planner": replace(_personal, without=frozenset(PLANNER_FEATURES)),
    "no network": replace(_personal, hidden=0),
}


def baselines(matcher: MapMatcher, course: Dataset, seconds: float) -> dict[str, Learner]:
    models: dict[str, Learner] = {"BToM": BToM(extended=False), "Extended BToM": BToM(extended=True)}
    for name, model in models.items():
        fit(model, course, Schedule(400, seconds, rate=0.1, decay=0), name)
    for kind in ("GRU", "LSTM", "ToMNet"):
        models[kind] = _tuned(partial(Recurrent, matcher, kind), course, seconds, kind)
    return models | {"published HiVAE": _tuned(partial(HiVAE, matcher, _published), course, seconds, "published HiVAE")}


def ablations(matcher: MapMatcher, curriculum: Curriculum, seconds: float) -> dict[str, Learner]:
    """Each personal variant gets the same lessons and schedule. Each published one is tuned like a baseline."""
    models: dict[str, Learner] = {name: HiVAE(matcher, shape) for name, shape in ABLATIONS.items()}
    for name, model in models.items():
        curriculum.teach(model, seconds, name)
    for levels, name in enumerate(["published B", "published BD", "published BDI"], 1):
        make = partial(HiVAE, matcher, replace(_published, levels=levels))
        models[name] = _tuned(make, curriculum.real or curriculum.simulated, seconds, name)
    return models


def _tuned(make: Callable[[], Learner], course: Dataset, seconds: float, name: str) -> Learner:
    """Each learning rate gets a short trial, and the best one gets the rest of the time."""
    steps = max(200, EPOCHS * len(course.taught) // TRIPS_A_BATCH)

    def attempt(rate: float, share: float) -> tuple[float, Learner]:
        model, schedule = make(), Schedule(int(steps * share), seconds * share, rate)
        return fit(model, course, schedule, f"{name}, rate {rate:g}"), model

    attempts = [attempt(rate, 0.1) for rate in RATES]
    attempts.append(attempt(RATES[np.argmin([loss for loss, _ in attempts])], 0.7))
    return min(attempts, key=lambda attempt: attempt[0])[1]
