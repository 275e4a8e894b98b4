"""Reads a tensor's last dims at indices that broadcast together."""

import sys
from collections.abc import Sequence
from functools import reduce
from math import prod
from operator import and_
from typing import Any

import torch
from torch import Tensor

from ..._compat.compilers import unchecked_index, unchecked_masked_index
from .blank import on_device

MOST_TERMS = 27  # of a fused sum. Each is code of its own
Masks = Sequence[Tensor | None]  # nothing is read where any of these is false


def exporting_to_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def assumed(condition: Any) -> bool:
    """Whether it holds for the traced sizes, under a guard. False if they depend on data."""
    return (type(condition) is bool or condition.node.has_hint()) and bool(condition)


def along(count: int, dim: int, dims: int, like: Tensor) -> Tensor:
    """The indices below `count`, shaped to broadcast along dim `dim` of `dims`."""
    return torch.arange(count, device=like.device).view(-1, *[1] * (dims - dim - 1))


def within(index: Tensor, end: int, reach: int | None = None) -> Tensor:
    """Whether `0 <= index < end`. For fusing, say that the indices are nearer to 0 than `reach`.

    Comparing 32-bit lanes is quicker, and worth a guard, which Inductor puts on GPU code too.
    """
    index = index.int() if reach is not None and assumed(reach < 2**31) else index
    return (index >= 0) & (index < end)


def _all(masks: Masks) -> Tensor | None:
    needed = [mask for mask in masks if mask is not None]
    return reduce(and_, needed) if needed else None


def flat_table(sizes: Sequence[int], indices: Sequence[Tensor], masks: Masks) -> Tensor:
    """Flatten indices into dims of these sizes. A masked cell gets the index past the last."""
    table = indices[0]
    for size, index in zip(sizes[1:], indices[1:], strict=True):
        table = table * size + index
    return table if (mask := _all(masks)) is None else torch.where(mask, table, prod(sizes))


def gathered(x: Tensor, indices: Sequence[Tensor], masks: Masks, fill: Tensor | None) -> Tensor:
    leading, sizes = x.shape[: -len(indices)], x.shape[-len(indices) :]
    table, cells = flat_table(sizes, indices, masks), x.reshape(*leading, prod(sizes))
    if any(mask is not None for mask in masks):
        spare = x.new_zeros(()) if fill is None else on_device(fill, x)
        cells = torch.cat([cells, spare.expand(*leading, 1)], -1)
    return cells.index_select(len(leading), table.flatten()).reshape(*leading, *table.shape)


def fused_gather(x: Tensor, indices: Sequence[Tensor], masks: Masks, fill: Any = 0) -> Tensor:
    """As `gathered`, with no table, and with no check of the indices in the compiled loop."""
    every = [*[None] * (x.dim() - len(indices)), *indices]
    if (mask := _all(masks)) is None:
        return unchecked_index(x, every)
    shape = *x.shape[: -len(indices)], *torch.broadcast_shapes(*(index.shape for index in indices))
    return unchecked_masked_index(x, mask.expand(shape), every, fill)
