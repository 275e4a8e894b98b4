"""col2im and im2col: torch's own where they can do the job, or else a scatter and a gather."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from ..._geometry.checks import always, is_whole
from ..._geometry.tasks import Fold, Unfold
from ..._geometry.windows import WindowAxis, whole_axis
from .blank import as_new, fresh
from .dtypes import ONNX_FLOATS, movable, moved, summable, summed
from .gathers import along, exporting_to_onnx, flat_table, fused_gather, gathered, within
from .integers import limbs, rounded_mean

_Axes = Sequence[WindowAxis]
_STOCK_LIMIT = 2**31  # some of stock's kernels index in 32 bits


def _suits_stock(x: Tensor, axes: _Axes, cells: int) -> bool:
    """Whether stock's own op can take the call. `cells` is the size of the result."""
    if x.dtype not in ONNX_FLOATS and (x.dtype != torch.float64 or exporting_to_onnx()):
        return False
    if torch.jit.is_tracing():  # the ONNX exporter that traces gets some of their paddings wrong
        return False
    numbers = x.numel(), cells, *(n for a in axes for n in (*a, a.size + a.before + a.after))
    is_plain = all(type(n) is int for a in axes for n in (a.kernel, a.dilation, a.stride))
    return is_plain and not any(type(n) is int and n >= _STOCK_LIMIT for n in numbers)


def _is_even(a: WindowAxis) -> bool:
    return type(a.before) is type(a.after) is int and a.before == a.after


def _stock_window(axes: _Axes) -> list[list[int]]:
    """(kernel_size, dilation, padding, stride), with no padding where its two sides differ."""
    per_axis = [(a.kernel, a.dilation, a.before if _is_even(a) else 0, a.stride) for a in axes]
    return [list(pair) for pair in zip(*per_axis, strict=True)]


def _stock_fold(columns: Tensor, axes: _Axes) -> Tensor:
    """Fold by stock's 2-D op: a line as a plane of one row, a volume by slices and then depth."""
    if len(axes) == 3:
        depth, *plane = axes
        taps, windows = prod(a.kernel for a in plane), prod(a.windows for a in plane)
        slices = columns.reshape(-1, depth.kernel, taps, depth.windows, windows).transpose(2, 3)
        pixels = prod(a.size for a in plane)
        columns = _stock_fold(slices.reshape(-1, taps, windows), plane)
        columns = columns.reshape(-1, depth.kernel, depth.windows * pixels)
        axes = depth, whole_axis(pixels)
    axes = (whole_axis(1), *axes)[-2:]
    size = [a.size if _is_even(a) else a.size + a.before + a.after for a in axes]
    image = torch.ops.aten.col2im(columns, size, *_stock_window(axes))
    for dim, a in enumerate(axes, 2):
        image = image if _is_even(a) else image.narrow(dim, a.before, a.size)
    return image


def _pixels(
    axes: _Axes, like: Tensor, fusing: bool = False
) -> tuple[list[Tensor], list[Tensor | None]]:
    """The pixel under each tap of each window along each axis, and whether that is in the image."""
    rank, pixels, masks = len(axes), [], []
    for d, a in enumerate(axes):
        taps = along(a.kernel, d, 2 * rank, like)
        starts = along(a.windows, rank + d, 2 * rank, like)
        pixels.append(pixel := taps * a.dilation + starts * a.stride - a.before)
        unpadded = always(a.before == 0) and always(a.after == 0)
        reach = a.size + a.before + a.after
        masks.append(None if unpadded else within(pixel, a.size, reach if fusing else None))
    return pixels, masks


def _sums(columns: Tensor, planes: int, axes: _Axes) -> Tensor:
    """From (N, C*K, L) to (planes, pixels). The parts of complex numbers are one more dim."""
    sizes, parts = [a.size for a in axes], columns.shape[3:]
    in_one_pass = len(axes) < 3 or exporting_to_onnx()  # two passes add in another order
    if in_one_pass and not parts and _suits_stock(columns, axes, planes * prod(sizes)):
        return _stock_fold(columns, axes).reshape(planes, prod(sizes))
    terms = columns.reshape(planes, prod(a.kernel * a.windows for a in axes), *parts)
    table = flat_table(sizes, *_pixels(axes, columns)).reshape(1, -1, *[1] * len(parts))
    sums = terms.new_zeros((planes, prod(sizes) + 1, *parts))
    return sums.scatter_add(1, table.expand(terms.shape), terms).narrow(1, 0, prod(sizes))


def _cover(like: Tensor, axes: _Axes) -> Tensor:
    """The number of windows on each pixel, or 1 for none. `like` is (planes, pixels, ...)."""
    taps, windows = prod(a.kernel for a in axes), prod(a.windows for a in axes)
    exact = like.dtype if always(taps < 2**24) else torch.int64
    cover = _sums(like.new_ones((1, taps, windows), dtype=exact), 1, axes).clamp(min=1)
    return cover.to(like.dtype).reshape(1, -1, *[1] * (like.dim() - 2))


def col2im(task: Fold, x: Tensor) -> Tensor:
    windows, axes = task.windows, task.windows.axes
    # The ONNX exporter mistranslates stock's kernels on an input with no batch dim.
    columns, planes = x if windows.batched else x.unsqueeze(0), windows.batch * windows.channels
    columns = columns.transpose(1, 2) if windows.tokens else columns
    if windows.mean and is_whole(x.dtype):
        totals = [_sums(limb, planes, axes) for limb in limbs(columns)]
        return as_new(rounded_mean(totals, _cover(totals[0], axes), x).reshape(task.shape))
    sums = _sums(summable(columns), planes, axes)
    sums = sums / _cover(sums, axes) if windows.mean else sums
    return as_new(summed(sums, x.dtype).reshape(task.shape))


def _as_columns(task: Unfold, cells: Tensor) -> Tensor:
    """Flatten cells that have a dim for each axis's taps, then one for each axis's windows."""
    rank = len(task.windows.axes)
    columns = cells.flatten(-rank).flatten(-rank - 2, -2)
    return columns.transpose(-1, -2) if task.windows.tokens else columns


def im2col(task: Unfold, x: Tensor) -> Tensor:
    windows, axes = task.windows, task.windows.axes
    if windows.mean:
        planes = summable(x.reshape(windows.batch * windows.channels, prod(a.size for a in axes)))
        x = summed(planes / _cover(planes, axes), x.dtype).reshape(x.shape)
    # Stock's would tie an exported program to its example's sizes.
    fits = len(axes) == 2 and all(map(_is_even, axes)) and all(type(n) is int for n in task.shape)
    if fits and _suits_stock(x, axes, prod(task.shape)):
        columns = torch.ops.aten.im2col(x if windows.batched else x[None], *_stock_window(axes))
        return as_new((columns.mT if windows.tokens else columns).reshape(task.shape))
    return moved(as_new(_as_columns(task, gathered(movable(x), *_pixels(axes, x), None))), x.dtype)


def fused_im2col(task: Unfold, x: Tensor) -> Tensor | None:
    if task.windows.mean:
        return None
    return fresh(_as_columns(task, fused_gather(x, *_pixels(task.windows.axes, x, True))))
