"""A pad's gradient: a scatter along each axis in turn, or for fusing a short sum of gathers."""

from collections.abc import Sequence
from functools import reduce
from math import inf, prod
from operator import add, and_
from typing import NamedTuple

import torch
from torch import Tensor

from ..._geometry.checks import always
from ..._geometry.modes import PadAxis, Stretch
from ..._geometry.tasks import PadGradient
from .blank import fresh
from .dtypes import summable, summed
from .gathers import MOST_TERMS, along, fused_gather, within
from .padding import as_operand


def _sum_order(axes: Sequence[PadAxis]) -> list[int]:
    return sorted(range(len(axes)), key=lambda d: axes[d].mode.rolls)


def _reduced(sums: Tensor, dim: int, axis: PadAxis) -> Tensor:
    if axis.mode.fills:
        sums = sums.narrow(dim, axis.lead, axis.kept)
    else:
        places = along(axis.padded, dim, sums.dim(), sums) - axis.lead
        if axis.mode.rolls:
            half = sums.shape[dim + 1] // 2
            halves = [sums.narrow(dim + 1, start, half) for start in (half, 0)]
            sums = torch.where(within(places, axis.kept), sums, torch.cat(halves, dim + 1))
        sources = axis.sources(places, as_operand(sums)) - axis.start
        # -0.0 is the one start that leaves every first term as it is. A cell with none gets +0.
        start = sums.new_zeros((axis.kept, *sources.shape[1:]))
        start = start.scatter(0, sources, sums.new_full(sources.shape, -0.0))
        shape = (*sums.shape[:dim], axis.kept, *sums.shape[dim + 1 :])
        sums = start.expand(shape).scatter_add(dim, sources.expand(sums.shape), sums)
    if always(axis.kept == axis.size):
        return sums
    cropped = [axis.start, axis.size - axis.start - axis.kept]
    return torch.constant_pad_nd(sums, [0, 0] * (sums.dim() - dim - 1) + cropped)


def pad_gradient(task: PadGradient, grad: Tensor) -> Tensor:
    axes, sums = task.padding.axes, summable(grad)
    for d in _sum_order(axes):
        sums = _reduced(sums, grad.dim() - len(axes) + d, axes[d])
    return fresh(summed(sums, grad.dtype), task.layout)


class _Copy(NamedTuple):
    """One term of each cell along an axis."""

    source: Tensor  # its index in the gradient
    exists: Tensor | None
    rolls: bool = False


def _read_back(edge: Stretch, cell: Tensor, size: int) -> list[_Copy]:
    at, count, first, step, rolls = edge
    if step == 0:
        return [_Copy(cell - first + at + i, cell == first) for i in range(count)]
    low = first if step > 0 else first + 1 - count
    bounds = [cell >= low] * (not always(low <= 0))
    bounds += [cell < low + count] * (not always(low + count >= size))
    exists = reduce(and_, bounds) if bounds else None
    return [_Copy(at + (cell - first) * step, exists, rolls)] * (not always(count == 0))


def _copies(axis: PadAxis, cell: Tensor) -> list[_Copy]:
    """List the padded cells that copy each cell, in ascending order."""
    before, after = [_read_back(edge, cell, axis.size) for edge in axis.edges()] or ([], [])
    return [*before, _Copy(cell + axis.lead, None), *after]


def _term_count(a: PadAxis) -> float:
    """The most terms that a cell has, or infinity where `_copies` cannot list them."""
    if not (always(a.kept == a.size) and always(a.lead >= 0) and always(a.trail >= 0)):
        return inf
    if a.mode.step == 0:
        return a.lead + 1 + a.trail if type(a.lead) is type(a.trail) is int else inf
    return 1 if a.mode.fills else 3 if a.is_narrow else inf


def fused_pad_gradient(task: PadGradient, grad: Tensor) -> Tensor | None:
    axes, wide = task.padding.axes, summable(grad)
    if not axes or prod(map(_term_count, axes)) > MOST_TERMS:
        return None

    def total(dims: Sequence[int], chosen: dict[int, _Copy]) -> Tensor:
        """Sum over these dims, of which the first is summed last."""
        if not dims:
            terms = [chosen[d] for d in range(len(axes))]
            return fused_gather(wide, [x.source for x in terms], [x.exists for x in terms], -0.0)
        d, *rest = dims
        cell = along(axes[d].size, d, len(axes), grad)
        if d - 1 in chosen and chosen[d - 1].rolls:
            cell = (cell + axes[d].size // 2) % axes[d].size
        return reduce(add, [total(rest, chosen | {d: copy}) for copy in _copies(axes[d], cell)])

    return fresh(total(_sum_order(axes)[::-1], {}).to(grad.dtype), task.layout)
