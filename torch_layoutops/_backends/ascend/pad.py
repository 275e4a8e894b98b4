"""circular_pad and its gradient on an NPU."""

from math import gcd

import torch

from ..._geometry.checks import Shape
from ..._geometry.padding import Padding
from ..._tiling.ascend.pad import plan_pad, plan_pad_backward
from ..._tiling.nest import channels_last_order
from ..blank import allocate
from .runtime import chip_of, launch


def _dense_pair(
    x: torch.Tensor, shape: Shape, memory_format: torch.memory_format
) -> tuple[torch.Tensor, torch.Tensor, tuple[int, ...]]:
    """`x` and a new tensor, both dense in this format, and the order of their dims in memory."""
    out = allocate(x, shape, memory_format)
    if memory_format == torch.contiguous_format:
        return x.contiguous(), out, tuple(range(len(shape)))
    dims = channels_last_order(len(shape))
    return x.permute(dims).contiguous(), out, dims


def pad(
    x: torch.Tensor, padding: Padding, fill: torch.Tensor | None, memory_format: torch.memory_format
) -> torch.Tensor:
    x, out, dims = _dense_pair(x, padding.output_shape, memory_format)
    element = bytes(x.itemsize if fill is None else fill.reshape(1).view(torch.uint8).tolist())
    launch(plan_pad(padding, dims, element, gcd(x.data_ptr(), 4), chip_of(x)), x, out)
    return out


def pad_backward(
    grad: torch.Tensor, padding: Padding, memory_format: torch.memory_format
) -> torch.Tensor:
    grad, out, dims = _dense_pair(grad, padding.input_shape, memory_format)
    launch(plan_pad_backward(padding, dims, grad.dtype, chip_of(grad)), grad, out)
    return out
