"""Exports HiVAE as one ONNX step whose cost does not grow with the trip."""

import logging
import warnings

import onnx
import torch
from torch import Tensor, nn

from tomd.export.training.hivae import HiVAE
from tomd.inference.evidence import CONTEXT, FEATURES
from tomd.inference.runner import Output


class StreamingStep(nn.Module):
    """A trip's state is its attention window and the sum of its outputs so far. Every trip in the batch takes its next
    node, and those that are `asked` about also get a posterior."""

    nodes: Tensor

    def __init__(self, model: HiVAE) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("nodes", model.graph().detach())

    def forward(
        self,
        node: Tensor,
        moved: Tensor,
        count: Tensor,
        cache: Tensor,
        total: Tensor,
        asked: Tensor,
        evidence: Tensor,
        context: Tensor,
    ) -> tuple[Tensor, ...]:
        model = self.model
        output, cache = model.trajectory.step(node, count, cache)
        total = total + moved[:, None] * output
        trajectory = (total / (count + moved)[:, None]).index_select(0, asked)
        mind = model.infer(trajectory, self.nodes.index_select(0, node.index_select(0, asked)), context)
        logits = model.score(mind, context, evidence.transpose(1, 2), self.nodes.index_select(0, model.doors), None)
        return cache, total, logits.softmax(1), model.grounding.ahead(mind.latents, context), mind.latents


def export(model: HiVAE, about: dict[str, str]) -> bytes:
    shape, trips, asked = model.shape, torch.export.Dim("trips"), torch.export.Dim("asked")
    example = {
        "node": torch.zeros(3, dtype=torch.long),
        "moved": torch.ones(3),
        "count": torch.zeros(3, dtype=torch.long),
        "cache": torch.zeros(3, shape.layers, shape.window - 1, 2 * shape.width),
        "total": torch.zeros(3, shape.width),
        "asked": torch.arange(2),
        "evidence": torch.zeros(2, len(FEATURES), len(model.doors) + 1),
        "context": torch.zeros(2, len(CONTEXT)),
    }
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            StreamingStep(model).eval(),
            tuple(example.values()),
            input_names=list(example),
            output_names=[f"next_{name}" if name in example else name for name in Output._fields],
            dynamic_shapes=[{0: trips if len(tensor) == 3 else asked} for tensor in example.values()],
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    # The exporter notes a stack trace, with this machine's paths, on everything.
    graph = proto.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]
    onnx.helper.set_model_props(proto, about)
    return bytes(proto.SerializeToString())
