"""A linear layer in 8-bit integers, which a CPU multiplies twice as fast as bfloat16.

Each row of weights and each token's input has a scale of its own, so a token's result does not depend on what else is
in the pass. A few input features of a language model are far larger than the rest, and would use up the 8 bits. So both
sides first go through a Hadamard transform, which spreads those features out and leaves the product as it was.
"""

import numpy as np
import torch
from torch import Tensor

from tomd.inference.arrays import Array
from tomd.inference.kernels import kernel

ZERO = 128  # of an unsigned input
ROWS_AT_ONCE = 256  # of weights, which then stay in the CPU's cache


class Int8Linear:
    """A matrix of 8-bit integers, packed for oneDNN. The number of its input features must be a multiple of 4."""

    def __init__(self, weight: Tensor) -> None:
        rows, scales = map(torch.cat, zip(*(quantised(part.float()) for part in weight.split(ROWS_AT_ONCE))))
        self._weight = torch.ops.onednn.qlinear_prepack(rows.sub_(ZERO).view(torch.int8), None)
        self._scales, self._zeros = scales.flatten(), torch.zeros(len(scales), dtype=torch.long)

    def __call__(self, x: Tensor) -> Tensor:
        rows, scales = quantised(x)
        y: Tensor = torch.ops.onednn.qlinear_pointwise(
            rows, 1.0, ZERO, self._weight, self._scales, self._zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return y.mul_(scales)


def has_vnni() -> bool:
    """Whether the CPU has the instructions for it. One without them adds in 16 bits, which overflow."""
    can = torch.cpu.get_capabilities()
    return bool(can.get("avx512_vnni") or can.get("avx_vnni"))


def quantised(x: Tensor) -> tuple[Tensor, Tensor]:
    """The transformed rows as bytes, and the scale of each, [row, 1]."""
    rows, scales = torch.empty(x.shape, dtype=torch.uint8), torch.empty(len(x), 1)
    _quantise(x.contiguous().numpy(), rows.numpy(), scales.numpy())
    return rows, scales


@kernel
def _quantise(x: Array, rows: Array, scales: Array) -> None:
    mixed, spare = np.empty(x.shape[1], np.float32), np.empty(x.shape[1], np.float32)
    bits = mixed.view(np.int32)  # without its sign, a float sorts as an integer does, and that loop is vectorised
    for n in range(len(x)):
        _mix(x[n], mixed)
        _mix(mixed, spare)
        _mix(spare, mixed)
        largest = np.int32(0)
        for each in range(len(bits)):
            largest = np.int32(max(largest, np.int32(bits[each] & np.int32(0x7FFFFFFF))))
        scale = np.int32(largest).view(np.float32) / np.float32(127) + np.float32(1e-30)
        row, scales[n, 0] = rows[n], scale
        for each in range(len(row)):
            row[each] = np.int32(mixed[each] / scale + np.float32(ZERO + 0.5))


@kernel
def _mix(x: Array, out: Array) -> None:
    """One stage of the transform, which mixes features four at a time. Three stages mix each with 63 others."""
    size, half = len(x) // 4, np.float32(0.5)
    a, b, c, d = x[:size], x[size : 2 * size], x[2 * size : 3 * size], x[3 * size :]
    for n in range(size):
        out[4 * n] = ((a[n] + b[n]) + (c[n] + d[n])) * half
        out[4 * n + 1] = ((a[n] - b[n]) + (c[n] - d[n])) * half
        out[4 * n + 2] = ((a[n] + b[n]) - (c[n] + d[n])) * half
        out[4 * n + 3] = ((a[n] - b[n]) - (c[n] - d[n])) * half
