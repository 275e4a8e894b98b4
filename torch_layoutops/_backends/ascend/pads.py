"""A pad and its gradient on an NPU."""

from functools import cache
from math import gcd

import torch
from torch import Tensor

from ..._geometry.nests import channels_last_order
from ..._geometry.padding import Padding
from .pad.axes import fits_kernels
from .pad.plan import plan_pad, plan_pad_backward
from .runtime import Write, after_copy, bind, chip_of

_WORD_BYTES = 4


def _order(like: Tensor, layout: torch.memory_format) -> tuple[int, ...]:
    """That of the dims in memory, on both sides."""
    contiguous = layout == torch.contiguous_format
    return tuple(range(like.dim())) if contiguous else channels_last_order(like.dim())


def has_kernel(like: Tensor, padding: Padding, layout: torch.memory_format) -> bool:
    return fits_kernels(padding, _order(like, layout))


def pad(
    like: Tensor,
    device: torch.device,
    padding: Padding,
    fill: Tensor | None,
    layout: torch.memory_format,
) -> Write:
    dims = _order(like, layout)
    element = bytes(like.itemsize if fill is None else fill.reshape(1).view(torch.uint8).tolist())

    @cache
    def aligned_to(alignment_bytes: int) -> Write:
        return bind(plan_pad(padding, dims, element, alignment_bytes, chip_of(device)), device)

    def write(src: Tensor, dst: Tensor) -> None:
        aligned_to(gcd(src.data_ptr(), _WORD_BYTES))(src, dst)

    aligned_to(_WORD_BYTES)  # the usual case is planned with the call, like every other op's

    return write if like.permute(dims).is_contiguous() else after_copy(write, dims)


def pad_backward(
    like: Tensor, device: torch.device, padding: Padding, layout: torch.memory_format
) -> Write:
    dims = _order(like, layout)
    write = bind(plan_pad_backward(padding, dims, like.dtype, chip_of(device)), device)
    return write if like.permute(dims).is_contiguous() else after_copy(write, dims)
