"""tomd's ONNX step as a model server would hold it. It runs in the server's own environment, without tomd.

It is given every advantage: the evidence is a constant, and a fix's node is a hash of its square on a 20 m grid. So
these peers pay for the model and its state, and nothing for map matching, habits, past routes or the planner.
"""

import json
import os
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnxruntime


class OnnxStep:
    def __init__(self):
        site, options = Path(os.environ["SITE"]), onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(site / "model.onnx", options, ["CPUExecutionProvider"])
        self._shapes = shapes = {entry.name: entry.shape[1:] for entry in self._session.get_inputs()}
        self._doors = np.array([place["doors"][0] for place in json.loads((site / "site.json").read_bytes())["places"]])
        self._evidence = np.zeros((256, shapes["evidence"][0], len(self._doors) + 1), np.float32)
        self._states = defaultdict(lambda: [[0] * shapes["recent"][0], 0, np.zeros(shapes["total"], np.float32)])

    def __call__(self, agents, fixes):
        states, size, nodes = [self._states[agent] for agent in agents], len(agents), int(self._doors.max())
        cells = [hash((int(lat * 5e3), int(lon * 2.5e3))) % nodes for lat, lon in fixes]
        moved, latest = [], np.zeros(size, np.int64)
        for row, (state, node) in enumerate(zip(states, cells)):
            if state[0][-1] != node or not state[1]:
                state[0], state[1] = [*state[0][1:], node], state[1] + 1
                moved.append(state)
                latest[row] = len(moved)
        inputs = {
            "recent": np.array([state[0] for state in moved], np.int64).reshape(-1, *self._shapes["recent"]),
            "count": np.array([state[1] - 1 for state in moved], np.int64),
            "cache": np.zeros((len(moved), *self._shapes["cache"]), np.float32),
            "total": np.array([state[2] for state in states]),
            "latest": latest,
            "visits": np.array([state[1] for state in states], np.float32),
            "node": np.array(cells),
            "evidence": self._evidence[:size],
            "context": np.zeros((size, *self._shapes["context"]), np.float32),
            "doors": self._doors,
            "top": np.zeros(5, np.float32),
            "whole": np.zeros(0, np.int64),
        }
        seen, best_p = self._session.run(["seen", "best_p"], inputs)
        for state, output in zip(moved, seen):
            state[2] += output
        return best_p


class TritonPythonModel:
    def initialize(self, _):
        self._step = OnnxStep()

    def execute(self, requests):
        import triton_python_backend_utils as triton

        fixes = [triton.get_input_tensor_by_name(request, "fix").as_numpy()[0] for request in requests]
        shares = self._step([request.correlation_id() for request in requests], fixes)
        return [triton.InferenceResponse([triton.Tensor("p", row[None])]) for row in shares]
