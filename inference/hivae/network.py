"""Runs a site's exported HiVAE step, on whichever device is quickest for the batch."""

import math
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tomd.clients.errors import TomdError
from tomd.inference.arrays import Array
from tomd.inference.hivae.devices import (
    AUTO_DEVICES,
    CPU,
    PROVIDERS,
    OnnxSession,
    cause_of,
    open_model,
    report_unusable,
)
from tomd.inference.hivae.features.extractor import CONTEXT, FEATURES
from tomd.inference.hivae.nvidia import ShapeRanges

HORIZONS = (10.0, 20.0, 30.0)  # seconds ahead of each waypoint
INTERFACE = ",".join(("2", *FEATURES, *CONTEXT))  # what a model must have been exported with

CELLS_ON_A_CPU, CELLS_ON_A_GPU = 8_192, 2**19  # trips times goals in a call; more fall out of a processor's cache
MAX_TRIAL_SECONDS = 0.2  # a device that takes this long and still loses is not tried on larger batches
MAX_TIME_RATIO = 0.8  # of the CPU's time
MAX_TENSORRT_TOP = 3_840


class StepOutput(NamedTuple):
    """The outputs of one call of the ONNX step, named as the model names them.

    The `moved` axis has the trips that visited a new node, `asked` those that want their likeliest places, and `whole`
    those that want every output.
    """

    seen: Array  # [moved, width]: the encoder's output for each new visit
    cache: Array
    best: Array  # [asked, top]: the likeliest places
    best_p: Array
    p: Array  # [whole, goal]
    ahead: Array  # [whole, horizon, 2]: metres north and east of the agent
    latents: Array  # [whole, level, size]


class OnnxNetwork:
    """A site's `model.onnx`, loaded on the CPU and perhaps on a GPU, which takes batches from `gpu_from` trips up."""

    def __init__(self, path: Path, nodes: Array, doors: Array, device: str = "auto") -> None:
        """`nodes` gives the model's own node for each of the site's, and `doors` a node of the site for each place."""
        self.nodes, self._doors, model = nodes, nodes[doors], path.read_bytes()
        self.cpu = self.gpu = open_model(path)
        self.about = self.cpu.about
        if self.about.get("inputs") != INTERFACE:
            raise TomdError(f"{path} was trained by another version of tomd; run `tomd train {path.parent}`")
        self.rows_at_once, self.gpu_from = self._rows(CELLS_ON_A_CPU), math.inf
        self.unused = dict[str, str]()  # the devices that `auto` passed over, and why
        if device == "auto":
            for name in AUTO_DEVICES:
                try:
                    self._find_crossover(OnnxSession(model, name))
                    self.unused[name] = "it works, but was not the fastest for this model in a trial"
                except Exception as error:
                    self.unused[name] = cause_of(error)
            self.unused = {name: why for name, why in self.unused.items() if PROVIDERS[name] != self.gpu.provider}
        elif device != "cpu":
            with report_unusable(device):
                self.seconds(gpu := OnnxSession(model, device, self.ranges(self._rows(CELLS_ON_A_GPU))), 1)
            self.gpu, self.gpu_from, self.rows_at_once = gpu, 0, self._rows(CELLS_ON_A_GPU)

    @property
    def provider(self) -> str:
        return (
            self.gpu.provider
            if self.gpu_from in (0, math.inf)
            else f"{CPU}, then {self.gpu.provider} from {self.gpu_from} agents"
        )

    @property
    def quick_rows(self) -> float:
        """The largest batch of trips that takes the CPU only a few milliseconds."""
        return min(self._rows(CELLS_ON_A_CPU) if "evidence" in self.cpu.shapes else 16, self.gpu_from - 1)

    def run(self, inputs: dict[str, Array]) -> StepOutput:
        asked, moved = len(inputs["node"]), len(inputs["count"])
        session = (
            self.gpu if asked >= self.gpu_from and asked and moved else self.cpu
        )  # WebGPU fails on an empty softmax
        return StepOutput(*session.run(inputs | {"doors": self._doors}))

    def ranges(self, rows: int) -> ShapeRanges:
        """The shapes that a GPU may be given, in calls of up to so many trips."""
        places, ranges = len(self._doors), self.cpu.ranges(rows, len(self._doors) + 1)
        own = {"doors": ([places], [places]), "top": ([1], [min(places, MAX_TENSORRT_TOP)]), "whole": ([0], [rows])}
        return {name: own.get(name, shapes) for name, shapes in ranges.items()}

    def example(self, rows: int) -> dict[str, Array]:
        """Inputs in which every trip has just moved."""
        shapes, whole = self.cpu.shapes, {"recent", "count", "latest", "node"}
        sizes = {"evidence": [rows, len(FEATURES), len(self._doors) + 1]}
        inputs = {
            name: np.zeros(sizes.get(name, [rows, *shape[1:]]), np.int64 if name in whole else np.float32)
            for name, shape in shapes.items()
        }
        top = np.zeros(min(5, len(self._doors)), np.float32)
        return inputs | {
            "visits": inputs["visits"] + 1,
            "doors": self._doors,
            "top": top,
            "whole": np.zeros(0, np.int64),
        }

    def seconds(self, session: OnnxSession, rows: int) -> float:
        """Times one call, as the best of a few after a first that warms up."""
        inputs, times = self.example(rows), []
        for _ in range(4):
            began = time.perf_counter()
            session.run(inputs)
            times.append(time.perf_counter() - began)
        return min(times[1:])

    def _find_crossover(self, gpu: OnnxSession) -> None:
        """Finds the smallest batch from which the device beats the CPU. It gives up on one that is falling behind."""
        rows, most, ratio = 1, self._rows(CELLS_ON_A_GPU), math.inf
        while rows <= most and rows < self.gpu_from:
            on_cpu = min(rows, self._rows(CELLS_ON_A_CPU))
            seconds = self.seconds(gpu, rows)
            ratio, before = seconds / (self.seconds(self.cpu, on_cpu) * rows / on_cpu), ratio
            if ratio < MAX_TIME_RATIO:
                self.gpu, self.gpu_from, self.rows_at_once = gpu, rows, most
            elif (ratio > before and rows > 64) or seconds > MAX_TRIAL_SECONDS:
                return
            rows *= 4

    def _rows(self, cells: int) -> int:
        """How many trips fit in one call. A model that reads no features holds far less for each goal."""
        return max(1, cells * (1 if "evidence" in self.cpu.shapes else 32) // (len(self._doors) + 1))
