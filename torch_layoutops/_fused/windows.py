"""im2col as one gather, and col2im as a short sum of masked ones."""

from itertools import product
from math import prod

import torch
from torch import Tensor

from .._geometry.checks import ceil_div
from .._geometry.windows import WindowAxis, Windows
from .._portable.dtypes import fresh
from .gathers import MOST_TERMS, along, always, gathered, within


def im2col(x: Tensor, windows: Windows) -> Tensor | None:
    if windows.mean:
        return None
    rank, pixels, masks = len(windows.axes), [], []
    for d, a in enumerate(windows.axes):
        taps, starts = along(a.kernel, d, 2 * rank, x), along(a.windows, rank + d, 2 * rank, x)
        pixels.append(pixel := taps * a.dilation + starts * a.stride - a.before)
        unpadded = always(a.before == 0) and always(a.after == 0)
        masks.append(None if unpadded else within(pixel, a.size, a.size + a.before + a.after))
    columns = gathered(x, pixels, masks).flatten(-rank).flatten(-rank - 2, -2)
    return fresh(columns.mT if windows.tokens else columns)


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


def col2im(x: Tensor, windows: Windows) -> Tensor | None:
    axes, rank = windows.axes, len(windows.axes)
    if windows.mean or not all(
        type(n) is int for a in axes for n in (a.kernel, a.dilation, a.stride)
    ):
        return None
    if any(min(a.stride, a.dilation) > 1 for a in axes):
        return None
    if prod(ceil_div(a.kernel, a.stride) for a in axes) > MOST_TERMS:
        return None
    columns = x.mT if windows.tokens else x
    shape = *windows.image_shape[:-rank], *(a.kernel for a in axes), *(a.windows for a in axes)
    columns, sums = (columns.float() if x.itemsize < 4 else columns).reshape(shape), None
    for term in product(*(_terms(a, along(a.size, d, rank, x)) for d, a in enumerate(axes))):
        taps, places, masks = zip(*term, strict=True)
        value = gathered(columns, [*taps, *places], masks)
        sums = value if sums is None else sums + value
    assert sums is not None
    # The kernels start from +0. A compiler would drop that addition, which only ever changes a -0.
    return fresh(torch.where(sums == 0, 0, sums).to(x.dtype))
