"""Exports HiVAE as one ONNX step whose cost does not grow with the trip."""

import onnx
import torch
from torch import Tensor, nn

from tomd.export.training.hivae import HiVAE
from tomd.export.training.site_files import to_onnx
from tomd.inference.hivae.features.extractor import CONTEXT, FEATURES
from tomd.inference.hivae.network import StepOutput


class StreamingStep(nn.Module):
    """HiVAE as one incremental step: some trips visit a node, and some, not always the same, get a prediction.

    A trip's encoding is the mean of the encoder's outputs. `total` is their sum before this call, and `latest` is the
    trip's row among this call's visits, counted from 1, or 0 if it has none. `doors` makes the places an input, and the
    length of `top` says how many to rank.
    """

    nodes: Tensor

    def __init__(self, model: HiVAE) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("nodes", model.graph().detach())

    def forward(
        self,
        recent: Tensor,
        count: Tensor,
        cache: Tensor,
        total: Tensor,
        latest: Tensor,
        visits: Tensor,
        node: Tensor,
        evidence: Tensor,
        context: Tensor,
        doors: Tensor,
        top: Tensor,
        whole: Tensor,
    ) -> tuple[Tensor, ...]:
        model, nodes = self.model, self.nodes
        seen, cache = model.trajectory.step(recent, count, cache)
        trajectory = (total + torch.cat([seen.new_zeros(1, seen.shape[1]), seen]).index_select(0, latest)) / visits[
            :, None
        ]
        state = model.infer(trajectory, nodes.index_select(0, node), context)
        p = model.score(state, context, evidence.transpose(1, 2), nodes.index_select(0, doors), None).softmax(1)
        best_p, best = p[:, :-1].topk(top.shape[0])
        p, latents, context = (each.index_select(0, whole) for each in (p, state.latents, context))
        return seen, cache, best, best_p, p, model.grounding.ahead(latents, context), latents


def export(model: HiVAE) -> onnx.ModelProto:
    """Returns the ONNX file's bytes, with `about` as its metadata."""
    shape, any_size = model.shape, torch.export.Dim.DYNAMIC
    moved, asked, places = 3, 4, 7  # they only have to differ
    example = {
        "recent": torch.zeros(moved, shape.window, dtype=torch.long),
        "count": torch.zeros(moved, dtype=torch.long),
        "cache": torch.zeros(moved, shape.layers - 1, shape.window - 1, 2 * shape.width),
        "total": torch.zeros(asked, shape.width),
        "latest": torch.zeros(asked, dtype=torch.long),
        "visits": torch.ones(asked),
        "node": torch.zeros(asked, dtype=torch.long),
        "evidence": torch.zeros(asked, len(FEATURES), places + 1),
        "context": torch.zeros(asked, len(CONTEXT)),
        "doors": torch.zeros(places, dtype=torch.long),
        "top": torch.zeros(2),
        "whole": torch.arange(2),
    }
    outputs = [f"next_{name}" if name in example else name for name in StepOutput._fields]
    shapes = [{0: any_size} | ({2: any_size} if name == "evidence" else {}) for name in example]
    return to_onnx(StreamingStep(model), example, outputs, shapes)
