"""transdata and confusion_transpose on the NPU."""

import torch
from torch import Tensor

from ..._geometry.checks import Shape
from ..._geometry.layouts import Reorder
from ..._geometry.nests import dense_strides
from .reorder.plan import plan_reorder
from .runtime import Write, after_copy, bind, chip_of


def in_place(
    reorder: Reorder, itemsize: int, device: torch.device, strides: Shape | None = None
) -> Write:
    """Reads the source where it lies. Without `strides`, it is dense."""
    strides = dense_strides(reorder.src.shape) if strides is None else strides
    return bind(plan_reorder(reorder, strides, itemsize, chip_of(device)), device)


def reorder(like: Tensor, device: torch.device, reorder: Reorder) -> Write:
    # A row that repeats takes a DMA instruction each time, and a gradient may be one cell expanded.
    if any(step == 0 and size > 1 for size, step in zip(like.shape, like.stride(), strict=True)):
        return after_copy(in_place(reorder, like.itemsize, device), tuple(range(like.dim())))
    return in_place(reorder, like.itemsize, device, like.stride())
