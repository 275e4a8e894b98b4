"""col2im and im2col as a scatter and a gather through one table of pixel indices."""

from math import prod

import torch
from torch import Tensor

from ..._geometry.checks import is_whole
from ..._geometry.windows import Windows
from .dtypes import fresh, movable, moved, summable, summed
from .integers import limbs, rounded_mean

_STOCK_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_STOCK_LIMIT = 2**31  # some of stock's kernels index in 32 bits


def _stock_arguments(x: Tensor, windows: Windows) -> list[list[int]] | None:
    """(kernel_size, dilation, padding, stride), where stock's 2-D kernels can do the job."""
    if len(windows.axes) != 2 or x.dtype not in _STOCK_DTYPES:
        return None
    numbers = [prod(windows.columns_shape), prod(windows.image_shape)]
    numbers += [n for a in windows.axes for n in (*a, a.size + a.before + a.after)]
    if not all(isinstance(n, int) and n < _STOCK_LIMIT for n in numbers):
        return None
    if any(a.before != a.after for a in windows.axes):
        return None
    per_axis = [(a.kernel, a.dilation, a.before, a.stride) for a in windows.axes]
    return [list(pair) for pair in zip(*per_axis, strict=True)]


def _as_batch(x: Tensor, windows: Windows) -> Tensor:
    """The ONNX exporter mistranslates stock's kernels on an input with no batch dim."""
    return x if windows.batched else x.unsqueeze(0)


def _pixel_count(windows: Windows) -> int:
    return prod(a.size for a in windows.axes)


def _pixel_table(windows: Windows, device: torch.device) -> Tensor:
    """The flat pixel under each (tap, window); one past the last pixel stands for the padding."""
    rank = len(windows.axes)
    flat = torch.zeros((), dtype=torch.int64, device=device)
    inside = torch.ones((), dtype=torch.bool, device=device)
    for dim, a in enumerate(windows.axes):
        taps = torch.arange(a.kernel, device=device) * a.dilation
        starts = torch.arange(a.windows, device=device) * a.stride - a.before
        shape = [1] * (2 * rank)
        shape[dim], shape[rank + dim] = a.kernel, a.windows
        pixel = (taps.unsqueeze(1) + starts).reshape(shape)
        flat, inside = flat * a.size + pixel, inside & (pixel >= 0) & (pixel < a.size)
    return torch.where(inside, flat, _pixel_count(windows)).flatten()


def _scatter(terms: Tensor, table: Tensor, pixels: int) -> Tensor:
    """Sum (planes, taps * windows, ...) into (planes, pixels, ...)."""
    index = table.reshape(1, -1, *[1] * (terms.dim() - 2)).expand(terms.shape)
    sums = terms.new_zeros((terms.shape[0], pixels + 1, *terms.shape[2:]))
    return sums.scatter_add(1, index, terms).narrow(1, 0, pixels)


def _cover(table: Tensor, windows: Windows) -> Tensor:
    """The number of windows on each pixel, or 1 for none."""
    return _scatter(torch.ones_like(table).unsqueeze(0), table, _pixel_count(windows)).clamp(min=1)


def _over_cover(planes: Tensor, windows: Windows) -> Tensor:
    """Divide (planes, pixels, ...) by that number."""
    cover = _cover(_pixel_table(windows, planes.device), windows)
    return planes / cover.to(planes.dtype).reshape(1, -1, *[1] * (planes.dim() - 2))


def _integer_mean(terms: Tensor, windows: Windows) -> Tensor:
    table = _pixel_table(windows, terms.device)
    sums = [_scatter(limb, table, _pixel_count(windows)) for limb in limbs(terms)]
    return rounded_mean(sums, _cover(table, windows), terms)


def col2im(x: Tensor, windows: Windows) -> Tensor:
    columns = x.transpose(-1, -2) if windows.tokens else x
    planes, pixels = windows.batch * windows.channels, _pixel_count(windows)
    stock = _stock_arguments(x, windows)
    if stock:
        size = [a.size for a in windows.axes]
        sums = torch.ops.aten.col2im(summable(_as_batch(columns, windows)), size, *stock)
        sums = sums.reshape(planes, pixels)
    else:
        terms = columns.reshape(planes, prod(a.kernel * a.windows for a in windows.axes))
        if windows.mean and is_whole(x.dtype):
            return fresh(_integer_mean(terms, windows).reshape(windows.image_shape))
        sums = _scatter(summable(terms), _pixel_table(windows, x.device), pixels)
    if windows.mean:
        sums = _over_cover(sums, windows)
    image = summed(sums, x.dtype).reshape(windows.image_shape)
    return image if stock else fresh(image)


def im2col(x: Tensor, windows: Windows) -> Tensor:
    flat_shape = windows.batch * windows.channels, _pixel_count(windows)
    if windows.mean:
        x = summed(_over_cover(summable(x.reshape(flat_shape)), windows), x.dtype).reshape(x.shape)
    stock = _stock_arguments(x, windows)
    if stock:
        columns = torch.ops.aten.im2col(_as_batch(x, windows), *stock)
        columns = columns if windows.batched else columns.squeeze(0)
    else:
        planes = torch.constant_pad_nd(movable(x).reshape(flat_shape), (0, 1))
        *leading, first, second = windows.columns_shape
        shape = (*leading, second, first) if windows.tokens else windows.columns_shape
        columns = planes.index_select(1, _pixel_table(windows, x.device)).reshape(shape)
    return moved(fresh(columns.transpose(-1, -2)) if windows.tokens else columns, x.dtype)
