"""`tomd eval`: trains the baselines, scores them beside the site's model, and runs the experiments."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from tomd.clients.errors import TomdError
from tomd.export.evaluation import baseline_training, experiments
from tomd.export.evaluation.comparison import Comparison, compare
from tomd.export.evaluation.evaluator import OURS, Evaluator
from tomd.export.evaluation.motion import MotionEvaluator
from tomd.export.evaluation.motion_scores import HORIZONS, PathScores
from tomd.export.evaluation.probes import ProbeResults, probe
from tomd.export.evaluation.streams import StreamScores
from tomd.export.training.hivae import HiVAE
from tomd.export.training.loop import GoalModel
from tomd.export.training.train import TrainingData
from tomd.inference.files.tracks import Trip
from tomd.inference.hivae.features.habits import DAY
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.scores import FRACTIONS, Scores, summarise


@dataclass(frozen=True)
class EvaluationOptions:
    """Which parts of the evaluation to run."""

    baselines: bool = True
    experiments: bool = False
    ablations: bool = False
    minutes: float = 1  # to train each baseline
    seed: int = 0


class Results(Struct, omit_defaults=True):
    """All that an evaluation measured. Its fields are the keys of `tomd eval --json`."""

    trips: int
    history: int
    fractions: tuple[float, ...]
    models: dict[str, Scores]
    wilcoxon: Comparison | None = None
    false_goal: dict[str, experiments.FalseGoal] | None = None
    drift: dict[str, experiments.Drift] | None = None
    ablations: dict[str, Scores] | None = None
    probes: ProbeResults | None = None
    horizons: list[float] | None = None
    paths: dict[str, PathScores] | None = None  # of a motion model, its rivals and its ablations
    uncut: StreamScores | None = None


def evaluate(model: SiteModel, history: Sequence[Trip], trips: Sequence[Trip], options: EvaluationOptions) -> Results:
    _check(model, trips, options)
    if model.past:
        return _evaluate_motion(model, history, trips, options)
    history = _before(trips, history)
    matcher, prior, seconds = model.matcher, model.prior, 60 * options.minutes
    baselines, ablations = dict[str, GoalModel](), dict[str, GoalModel]()
    if options.baselines or options.ablations:
        data = TrainingData(matcher, history, options.seed, effort=min(options.minutes, 1))
        prior, dataset = data.prior, data.real or data.simulated
        baselines = baseline_training.baselines(matcher, dataset, seconds) if options.baselines else {}
        ablations = baseline_training.ablations(matcher, data, seconds) if options.ablations else {}
        del data, dataset  # the examples are most of the memory in use

    evaluator = Evaluator(model, history, baselines | ablations, prior)
    outcomes = evaluator.outcomes(trips)
    results = Results(len(trips), len(history), FRACTIONS, {n: summarise(outcomes[n]) for n in (OURS, *baselines)})
    if baselines:
        best = min(baselines, key=lambda name: results.models[name].mean_brier)
        results.wilcoxon = compare(outcomes[OURS], outcomes[best], best)
    if options.experiments:
        evaluator.keep(baselines)
        known, rng = [*history, *trips], np.random.default_rng(options.seed)
        preferences = experiments.preferences(matcher, known, evaluator.runner.truth(known))
        t = max(trip.steps[-1].t for trip in known)
        results.false_goal = experiments.false_goal(evaluator, matcher, preferences, t + DAY, rng)
        results.drift = experiments.drift(evaluator, matcher, preferences, t + 2 * DAY, rng)
    if ablations:
        results.ablations = {name: summarise(outcomes[name]) for name in ablations}
        pair = {
            n: m
            for n, m in ablations.items()
            if n in (baseline_training.FULL, baseline_training.UNGROUNDED) and isinstance(m, HiVAE)
        }
        results.probes = probe(Evaluator(model, history, pair, prior), matcher, trips, pair)
    return results


def _evaluate_motion(
    model: SiteModel, history: Sequence[Trip], trips: Sequence[Trip], options: EvaluationOptions
) -> Results:
    evaluator = MotionEvaluator(model, history, trips)
    models = evaluator.models(options.baselines)
    ablations = evaluator.ablations(60 * options.minutes, options.seed) if options.ablations else {}
    results = Results(len(trips), len(history), FRACTIONS, {name: each.goals for name, each in models.items()})
    if options.baselines:
        best = min(models.keys() - {OURS}, key=lambda name: models[name].goals.mean_brier)
        results.wilcoxon = compare(models[OURS].outcomes, models[best].outcomes, best)
    results.ablations = {name: each.goals for name, each in ablations.items()} or None
    results.horizons, results.paths = HORIZONS.tolist(), {n: each.paths for n, each in (models | ablations).items()}
    return results


def _before(trips: Sequence[Trip], history: Sequence[Trip]) -> list[Trip]:
    """Drops history that ended after its agent's first scored trip began, since that would show the future."""
    began = {trip.agent: trip.steps[0].t for trip in reversed(trips)}
    return [trip for trip in history if trip.steps[-1].t <= began.get(trip.agent, math.inf)]


def _check(model: SiteModel, trips: Sequence[Trip], options: EvaluationOptions) -> None:
    if options.experiments and model.past:
        raise TomdError("the experiments are about people's habits, which a motion model does not keep")
    if options.experiments and len(model.site.places) < 2:
        raise TomdError("the experiments need a site with two places or more")
    if options.ablations and len(trips) < 2:
        raise TomdError("the probes need two trips or more")
