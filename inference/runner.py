"""Runs a site's exported HiVAE step in ONNX Runtime."""

from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import onnxruntime

from tomd.inference.arrays import Array
from tomd.inference.errors import TomdError
from tomd.inference.evidence import CONTEXT, FEATURES
from tomd.inference.site import Site

MODEL_FILE, CROWD_FILE = "model.onnx", "crowd.npz"
HORIZONS = (10.0, 20.0, 30.0)  # seconds ahead of each waypoint

Device = Literal["auto", "cpu", "cuda", "tensorrt", "webgpu"]
_PROVIDERS: dict[Device, str] = {
    "auto": "CPUExecutionProvider",  # the default model is too small for a GPU to repay the copies
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
    "webgpu": "WebGpuExecutionProvider",
}


class Output(NamedTuple):
    cache: Array
    total: Array
    p: Array  # [asked, goal]
    ahead: Array  # [asked, horizon, 2]: metres north and east of the agent
    latents: Array  # [asked, level, size]


def signature(site: Site) -> dict[str, str]:
    """What a model must have been trained with to serve this site."""
    return {"site": site.fingerprint, "inputs": ",".join(FEATURES + CONTEXT)}


class Runner:
    def __init__(self, path: Path, site: Site, device: Device = "auto") -> None:
        if not path.exists():
            raise TomdError(f"{path.parent} has no model; run `tomd train {path.parent}`")
        self.provider = _PROVIDERS[device]
        unusable = TomdError(f"device {device!r} is not usable here: ONNX Runtime could not start {self.provider}")
        if self.provider not in onnxruntime.get_available_providers():
            raise unusable
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # more threads spin between batches, and cost more than they save
        onnxruntime.set_default_logger_severity(4)
        model = path.read_bytes()
        try:
            self._session = onnxruntime.InferenceSession(model, options, [self.provider], enable_fallback=False)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            damaged = TomdError(f"{path} is damaged; run `tomd train {path.parent}`")
            raise (damaged if self.provider == _PROVIDERS["cpu"] else unusable) from error
        if self._session.get_providers()[0] != self.provider:
            raise unusable
        self.about: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        if not signature(site).items() <= self.about.items():
            raise TomdError(f"{path} was trained for another map or version of tomd; run `tomd train {path.parent}`")
        shapes = {entry.name: entry.shape for entry in self._session.get_inputs()}
        self.record = np.dtype(
            [("count", "i8"), ("node", "i8"), *((name, "f4", tuple(shapes[name][1:])) for name in ("cache", "total"))]
        )

    def step(self, state: Array, nodes: Array, asked: Array, evidence: Array, context: Array) -> Output:
        """Moves each trip to its node, and gives posteriors for the rows in `asked`. The same node again is no move."""
        moved = (nodes != state["node"]) | (state["count"] == 0)
        inputs = {
            "node": nodes,
            "moved": moved.astype(np.float32),
            **{name: state[name] for name in ("count", "cache", "total")},
            "asked": asked,
            "evidence": evidence,
            "context": context,
        }
        output = Output(*self._session.run(None, {name: np.ascontiguousarray(array) for name, array in inputs.items()}))
        state["cache"][moved] = output.cache[moved]
        state["total"], state["node"] = output.total, nodes
        state["count"] += moved
        return output
