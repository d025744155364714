"""Runs a model's linear layers in 8-bit integers, which is faster on a CPU and takes less memory.

Each row of weights and each token's input has a scale of its own, so a token's result does not depend on what else is
in the pass. A few input features of a language model are far larger than the rest, and would use up the 8 bits. So both
sides are first multiplied by a Hadamard matrix, which spreads those features out and leaves the product as it was.
"""

from collections.abc import Callable, Iterable
from typing import cast

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn
from transformers import PreTrainedModel

BLOCK = 64  # features that are mixed with one another
ZERO = 128  # of an unsigned input
ARCHITECTURES = {"granite"}  # those whose answers have been measured in 8 bits

_ROTATION = torch.tensor(hadamard(BLOCK) / BLOCK**0.5, dtype=torch.float32)


class Int8Linear(nn.Module):
    """A linear layer whose weights are 8-bit integers, packed for oneDNN."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        parts = map(_scaled, layer.weight.detach().split(BLOCK))  # a few rows at a time stay in the CPU's cache
        weight, scale = map(torch.cat, zip(*((rows.to(torch.int8), scale) for rows, scale in parts)))
        self._weight = torch.ops.onednn.qlinear_prepack(weight, None)
        self._scale, self._zeros = scale.flatten(), torch.zeros(len(scale), dtype=torch.long)
        self._bias = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        rows, scale = _scaled(x)
        unsigned = rows.add_(ZERO).to(torch.uint8)
        y: Tensor = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, ZERO, self._weight, self._scale, self._zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        y = y.mul_(scale).to(x.dtype).unflatten(0, x.shape[:-1])
        return y if self._bias is None else y + self._bias


def suits(model: PreTrainedModel) -> bool:
    """Whether to quantise the model. A CPU without VNNI adds in 16 bits, which overflow."""
    can = torch.cpu.get_capabilities()
    has_vnni = bool(can.get("avx512_vnni") or can.get("avx_vnni"))
    return has_vnni and model.device.type == "cpu" and model.config.model_type in ARCHITECTURES


def quantise(model: nn.Module, bar: Callable[[list[str]], Iterable[str]] = list) -> None:
    """Replaces the model's linear layers, one at a time, so that no second copy of them is held."""
    for name in bar([name for name, layer in model.named_modules() if type(layer) is nn.Linear]):
        if (layer := cast(nn.Linear, model.get_submodule(name))).in_features % BLOCK == 0:
            model.set_submodule(name, Int8Linear(layer))
    for parameter in model.parameters():  # what is left would keep the whole file of weights mapped
        parameter.data = parameter.data.clone()


def _scaled(x: Tensor) -> tuple[Tensor, Tensor]:
    """The rotated rows as whole numbers from -127 to 127, and the scale of each."""
    rows = (x.reshape(-1, BLOCK) @ _ROTATION.to(x.dtype)).view(-1, x.shape[-1]).float()
    scale = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp_min(1e-12) / 127
    return rows.div_(scale).round_(), scale
