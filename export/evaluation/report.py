"""Formats an evaluation's results as text, as JSON and as plots."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from matplotlib.figure import Figure

from tomd.export.evaluation.evaluate import Results
from tomd.export.evaluation.evaluator import OURS
from tomd.export.evaluation.experiments import AFTER, BLOCK, PROGRESS
from tomd.export.evaluation.streams import UNCUT
from tomd.inference.hivae.network import HORIZONS
from tomd.inference.scores import FRACTIONS, Scores

_PERCENTS = [f"{fraction:.0%}" for fraction in FRACTIONS]
_BLOCK_ENDS = range(BLOCK, AFTER + 1, BLOCK)

Curves = Mapping[str, tuple[Sequence[float], Sequence[float]]]


def as_json(results: Results) -> str:
    return msgspec.json.encode(results).decode()


def as_tables(results: Results) -> str:
    return "\n\n".join(_sections(results))


def plot(results: Results, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, x, y, curves in _charts(results):
        figure = Figure(figsize=(7, 4), dpi=120, layout="constrained")
        axes = figure.add_subplot(xlabel=x, ylabel=y)
        if name == "calibration":
            axes.axline((0, 0), (1, 1), color="0.8", linewidth=1)
        for label, points in curves.items():
            axes.plot(*points, marker=".", label=label, linewidth=2.5 if label == OURS else 1.2)
        axes.set_ylim(bottom=0)
        figure.legend(loc="outside right upper", frameon=False)
        figure.savefig(folder / f"{name}.png", metadata={"Software": None})


def _sections(results: Results) -> Iterator[str]:
    models = results.models
    yield f"{results.trips} trips, after {results.history} of history, by the share of each trip seen"
    yield _brier_table("Brier score", models)
    yield _table("Top-1", _PERCENTS, {name: scores.top1 for name, scores in models.items()})
    yield _table("Top-3", _PERCENTS, {name: scores.top3 for name, scores in models.items()})
    yield _table(
        "Calibration error", [*_PERCENTS, "all"], {name: [*s.ece, s.overall_ece] for name, s in models.items()}
    )
    if uncut := results.uncut:
        yield _table("Said to be at rest", _PERCENTS, {UNCUT: uncut.at_rest})
        moving = "" if uncut.moving is None else f"; moving for {uncut.moving:.1%} of the time between trips"
        yield f"Uncut: {uncut.trips_learned} trips learned, and {uncut.departures} departures{moving}"
    if test := results.wilcoxon:
        trips = f"better on {test.trips_better} trips and worse on {test.trips_worse}"
        yield f"Against {test.against}, the best baseline: {trips}; Wilcoxon W = {test.statistic:.0f}, p = {test.p:.2g}"
    if results.false_goal:
        rows = {name: [*false_goal.by_progress, false_goal.peak] for name, false_goal in results.false_goal.items()}
        yield _table("P(false goal)", [*(f"{share:.0%}" for share in PROGRESS), "peak"], rows)
    if results.drift:
        rows = {name: [drift.before, *drift.after] for name, drift in results.drift.items()}
        yield _table("Brier after a drift", ["before", *(f"{end - BLOCK + 1}-{end}" for end in _BLOCK_ENDS)], rows)
    if results.ablations:
        yield _brier_table("Ablations", results.ablations)
    if results.paths and results.horizons:
        columns, paths = [f"{seconds:g} s" for seconds in results.horizons], results.paths.items()
        yield _table("Miss (m)", columns, {name: each.miss for name, each in paths}, digits=2)
        yield _table("Inside the radius", columns, {name: each.inside for name, each in paths if any(each.inside)})
    if probes := results.probes:
        rows = {name: list(msgspec.structs.astuple(probe)) for name, probe in probes.latents.items()}
        yield _table("Probes", ["belief R²", "desire top-1", "intention R²"], rows)
        yield _table(
            "Intention's miss (m)", [f"{seconds:.0f} s" for seconds in HORIZONS], probes.waypoint_metres, digits=1
        )


def _brier_table(title: str, models: Mapping[str, Scores]) -> str:
    return _table(title, [*_PERCENTS, "mean"], {name: [*s.brier, s.mean_brier] for name, s in models.items()})


def _table(title: str, columns: Sequence[str], rows: Mapping[str, Sequence[float | None]], digits: int = 3) -> str:
    width = max(map(len, columns), default=0) + 2
    texts = {name: ["-" if value is None else f"{value:.{digits}f}" for value in row] for name, row in rows.items()}
    lines = [(title, columns), *texts.items()]
    return "\n".join(f"{name:20}" + "".join(cell.rjust(max(width, 7)) for cell in cells) for name, cells in lines)


def _charts(results: Results) -> Iterator[tuple[str, str, str, Curves]]:
    models, seen = results.models.items(), "share of the trip seen"
    yield "brier", seen, "Brier score", {name: (FRACTIONS, scores.brier) for name, scores in models}
    yield "top1", seen, "top-1 accuracy", {name: (FRACTIONS, scores.top1) for name, scores in models}
    yield "top3", seen, "top-3 accuracy", {name: (FRACTIONS, scores.top3) for name, scores in models}
    bins = {name: ([b[0] for b in s.reliability], [b[1] for b in s.reliability]) for name, s in models}
    yield "calibration", "probability of the top goal", "share right", bins
    if results.false_goal:
        curves: Curves = {
            name: (PROGRESS.tolist(), false_goal.by_progress) for name, false_goal in results.false_goal.items()
        }
        yield "false-goal", seen, "probability of the false goal", curves
    if results.drift:
        curves = {name: ([0, *_BLOCK_ENDS], [drift.before, *drift.after]) for name, drift in results.drift.items()}
        yield "drift", "trips since the drift", "Brier score", curves
    if results.ablations:
        yield "ablations", seen, "Brier score", {name: (FRACTIONS, s.brier) for name, s in results.ablations.items()}
