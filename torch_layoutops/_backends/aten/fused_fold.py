"""col2im for a compiler to fuse: a short sum of masked gathers."""

from collections.abc import Callable
from functools import reduce
from itertools import product
from math import inf, prod
from operator import add, and_
from typing import NamedTuple

import torch
from torch import Tensor

from ..._geometry.checks import always, ceil_div
from ..._geometry.tasks import Fold
from ..._geometry.windows import WindowAxis, Windows
from .blank import fresh
from .gathers import MOST_TERMS, along, fused_gather, within


def _terms(a: WindowAxis, pixel: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
    """(tap, window, whether there is one) for each of a pixel's terms, by ascending tap."""
    place, terms = pixel + a.before, []
    for j in range(ceil_div(a.kernel, a.stride)):
        if a.stride == 1:
            tap, window = torch.full_like(place, j), place - j * a.dilation
        else:
            tap, window = place % a.stride + j * a.stride, place // a.stride - j
        exists = within(window, a.windows, a.size + a.before + a.after)
        terms.append(
            (tap, window, exists if (j + 1) * a.stride <= a.kernel else exists & (tap < a.kernel))
        )
    return terms


class Term(NamedTuple):
    """One of the values that add up to a pixel, for all pixels at once."""

    indices: tuple[Tensor, ...]  # its tap along each axis, and then its window
    exists: Tensor


def term_count(windows: Windows) -> float:
    """The most terms that a pixel has, or infinity where `summed` cannot list them."""
    axes = windows.axes
    is_plain = all(type(n) is int for a in axes for n in (a.kernel, a.dilation, a.stride))
    if windows.mean or not is_plain or any(min(a.stride, a.dilation) > 1 for a in axes):
        return inf
    return prod(ceil_div(a.kernel, a.stride) for a in axes)


def cells_at(columns: Tensor, windows: Windows, term: Term) -> Tensor:
    """Read a term, or 0 where it does not exist. `columns` may be reshaped in any way."""
    rank, (*batch, channels) = len(windows.axes), windows.image_shape[: -len(windows.axes)]
    taps, counts = [a.kernel for a in windows.axes], [a.windows for a in windows.axes]
    if windows.tokens:
        cells = columns.reshape(*batch, *counts, channels, *taps)
        cells = cells.movedim([*range(len(batch), len(batch) + rank)], [*range(-rank, 0)])
    else:
        cells = columns.reshape(*batch, channels, *taps, *counts)
    # Inductor would compute an index along an expanded dim, only to drop it.
    steps = zip(term.indices, cells.stride()[-2 * rank :], strict=True)
    indices = [torch.zeros_like(index) if always(step == 0) else index for index, step in steps]
    return fused_gather(cells, indices, [term.exists])


def summed(windows: Windows, like: Tensor, value_of: Callable[[Term], Tensor]) -> Tensor:
    """Add up each pixel's terms. `value_of` must give 0 for a term that does not exist."""
    rank, values = len(windows.axes), []
    for each in product(
        *(_terms(a, along(a.size, d, rank, like)) for d, a in enumerate(windows.axes))
    ):
        taps, places, masks = zip(*each, strict=True)
        values.append(value_of(Term((*taps, *places), reduce(and_, masks))))
    sums = reduce(add, values)
    # The kernels start from +0. A compiler would drop that addition, which only ever changes a -0.
    return fresh(torch.where(sums == 0, 0, sums))


def fused_col2im(task: Fold, x: Tensor) -> Tensor | None:
    if term_count(windows := task.windows) > MOST_TERMS:
        return None
    columns = x.float() if x.itemsize < 4 else x
    return summed(windows, x, lambda term: cells_at(columns, windows, term)).to(x.dtype)
