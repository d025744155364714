"""Writes what a training has learned into the site's folder."""

import logging
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import onnx
import torch
from torch import Tensor, nn

from tomd.inference.files.tracks import Trip, ids_return
from tomd.inference.hivae.features.population_prior import PopulationPrior, TrainedLayout
from tomd.inference.site.graph import MODEL_FILE, PRIOR_FILE, TRACKS_FILE
from tomd.inference.site.matching import MapMatcher

TRAINED_UNTIL = "trained_until"  # in a model's metadata: when the last real trip that it learned from ended

Writer = Callable[[Path, str], None]  # takes the path to write to, and the training's id


def to_onnx(module: nn.Module, inputs: dict[str, Tensor], outputs: list[str], shapes: Sequence[Any]) -> onnx.ModelProto:
    """The module as an ONNX model, without the inputs that it does not read. `shapes` marks the axes that may vary."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=list(shapes),
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter notes a stack trace, with this machine's paths, on everything.
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]
    for unread in [entry for entry in graph.input if not any(entry.name in node.input for node in graph.node)]:
        graph.input.remove(unread)
    return model


def save_training(
    folder: Path,
    model: onnx.ModelProto,
    about: dict[str, str],
    trips: Sequence[Trip],
    prior: PopulationPrior,
    matcher: MapMatcher,
    more: Mapping[str, Writer] = {},
) -> None:
    """Writes `model.onnx`, `crowd.npz` and any `more` files. They carry one new id, so trainings cannot be mixed."""
    training_id = uuid4().hex
    about = about | {"real_trips": str(len(trips)), "ids_return": "yes" if ids_return(trips) else "no"}
    if trips:  # a daemon takes no trip from the future, whatever a file says
        about[TRAINED_UNTIL] = str(min(max(trip.steps[-1].t for trip in trips), time.time()))
    onnx.helper.set_model_props(model, about | {"site": matcher.site.fingerprint, "training_id": training_id})
    with _replacing(folder, [*more, PRIOR_FILE, MODEL_FILE], is_private=bool(trips)) as drafts:
        for name, write in more.items():
            write(drafts[name], training_id)
        prior.save(drafts[PRIOR_FILE], TrainedLayout.of(matcher.site, training_id))
        drafts[MODEL_FILE].write_bytes(model.SerializeToString())


def copy_training(source: Path, folder: Path) -> None:
    """Gives a site what real trips have taught another copy of it."""
    names = [name for name in (TRACKS_FILE, PRIOR_FILE, MODEL_FILE) if (source / name).exists()]
    with _replacing(folder, names, is_private=True) as drafts:
        for name, draft in drafts.items():
            draft.write_bytes((source / name).read_bytes())


@contextmanager
def _replacing(folder: Path, names: list[str], is_private: bool) -> Iterator[dict[str, Path]]:
    """Gives a draft of each file to write. They replace the site's training once the block has ended well."""
    drafts = {name: folder / f"{name}.new" for name in names}
    try:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
            draft.touch(0o600 if is_private else 0o666)  # what real trips teach is as private as they are
        yield drafts
        for draft in drafts.values():
            with draft.open("rb+") as file:
                os.fsync(file)
        with handling([signal.SIGINT, signal.SIGTERM], signal.SIG_IGN):  # or two trainings could be mixed
            for name, draft in drafts.items():
                draft.replace(folder / name)
            if TRACKS_FILE not in names:
                (folder / TRACKS_FILE).unlink(missing_ok=True)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


@contextmanager
def handling(signals: list[signal.Signals], handler: Any) -> Iterator[None]:
    """Sets a handler of these signals for as long as the block lasts. Only the main thread can."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in signals if is_main}
    try:
        yield
    finally:
        for number, former in before.items():
            signal.signal(number, former)
