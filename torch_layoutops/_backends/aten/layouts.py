"""Any reorder as reshape, permute and slice, then pad, reshape and permute."""

import torch
from torch import Tensor

from ..._geometry.checks import Shape
from ..._geometry.layouts import Layout, Reorder
from ..._geometry.tasks import Move
from .blank import fresh
from .dtypes import movable, moved


def _resized(x: Tensor, dim: int, size: int) -> Tensor:
    """Append zeros along a dim, up to `size`."""
    return torch.constant_pad_nd(x, [0, 0] * (x.dim() - dim - 1) + [0, size - x.shape[dim]])


def _unpack(x: Tensor, layout: Layout) -> Tensor:
    stored = [digit for dim in layout.dims for digit in dim]
    x = x.reshape([layout.extent(digit) for digit in stored])
    x = x.permute([stored.index(digit) for digit in sorted(stored)])
    x = x.reshape([n for s in layout.splits for n in (s.groups, s.extents[1] * s.lanes)])
    for axis, split in enumerate(layout.splits):
        x = x.narrow(2 * axis + 1, 0, split.span)
    return x.reshape([split.groups * split.span for split in layout.splits])


def _pack(x: Tensor, layout: Layout) -> Tensor:
    for axis, split in enumerate(layout.splits):
        if not (isinstance(split.lanes, int) and split.lanes == 1):
            # Not by unflatten, whose sizes the TorchScript exporter to ONNX takes as fixed.
            outer, inner, span = x.shape[:axis], x.shape[axis + 1 :], split.extents[1] * split.lanes
            x = _resized(x.reshape(*outer, split.groups, split.span, *inner), axis + 1, span)
            x = x.reshape(*outer, split.groups * span, *inner)
    stored = [digit for dim in layout.dims for digit in dim]
    logical = sorted(stored)
    x = x.reshape([layout.extent(digit) for digit in logical])
    return fresh(x.permute([logical.index(digit) for digit in stored])).reshape(layout.shape)


def _from_matrices(x: Tensor, sizes: Shape, groups: int, shared: int) -> Tensor:
    """Take each group's block off the diagonal of its matrix."""
    rows, columns, *spatial = sizes[0] // groups, *sizes[1:]
    x = x.reshape(-1, shared, rows, shared, columns, *spatial).diagonal(0, 1, 3).movedim(-1, 1)
    return x.flatten(0, 2).narrow(0, 0, sizes[0])


def _to_matrices(x: Tensor, layout: Layout) -> Tensor:
    shared, (matrices, height, _) = layout.diagonal, layout.splits[0]
    x = _resized(x, 0, matrices * height).unflatten(0, (matrices, shared, height // shared, 1))
    place = torch.arange(shared, device=x.device)
    own = (place.unsqueeze(1) == place).reshape(shared, 1, shared, *[1] * (x.dim() - 4))
    return torch.where(own, x, x.new_zeros(())).flatten(3, 4).flatten(0, 2)


def reordered(x: Tensor, reorder: Reorder) -> Tensor:
    logical = _unpack(movable(x), reorder.src)
    if reorder.src.diagonal > 1:
        logical = _from_matrices(logical, reorder.sizes, reorder.groups, reorder.src.diagonal)
    if reorder.dst.diagonal > 1:
        logical = _to_matrices(logical, reorder.dst)
    return moved(_pack(logical, reorder.dst), x.dtype)


def move(task: Move, x: Tensor) -> Tensor:
    return reordered(x, task.reorder)
