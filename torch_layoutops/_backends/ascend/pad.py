"""circular_pad and its gradient on an NPU."""

from math import gcd

import torch

from ..._geometry.checks import Shape
from ..._geometry.padding import Padding
from ..._tiling.ascend.pad import plan_pad, plan_pad_backward
from .runtime import chip_of, launch


def _dense_pair(
    x: torch.Tensor, shape: Shape, memory_format: torch.memory_format
) -> tuple[torch.Tensor, torch.Tensor, tuple[int, ...]]:
    """`x` and a new tensor, both dense in this format, and the order of their dims in memory."""
    dims = tuple(range(len(shape)))
    if memory_format == torch.contiguous_format:
        return x.contiguous(), x.new_empty(shape), dims
    # torch_npu takes no memory format but the contiguous one, so the strides are spelled out.
    dims = (0, *dims[2:], 1)
    strides = torch.empty(shape, device="meta", memory_format=memory_format).stride()
    return x.permute(dims).contiguous(), x.new_empty_strided(shape, strides), dims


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
