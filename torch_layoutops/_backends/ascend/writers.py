"""For each kind of task, the launches that write its result. A source that they cannot read where
it lies is first made dense.

`like` is a twin of the input that holds no memory. None means that no kernel takes the call.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from math import gcd
from typing import Any

import torch
from torch import Tensor

from ..._geometry.checks import Shape
from ..._geometry.layouts import Reorder, plain
from ..._geometry.nests import channels_last_order, dense_strides
from ..._geometry.tasks import Fold, FromPixels, Move, Pad, PadGradient, Task, Unfold
from .choice import plan_pad, plan_pad_gradient, plan_reorder, plan_windows
from .pad.axes import fits_kernels
from .pixels.plan import MOST_PIXEL_BYTES, plan_pixels
from .runtime import Write, bind, chip_of

_WORD_BYTES = 4


def _from_dense(write: Write, like: Tensor, order: Shape | None = None) -> Write:
    """For a `write` that needs its source dense, with the dims in this order in memory."""
    dims = order or tuple(range(like.dim()))
    if like.permute(dims).is_contiguous():
        return write
    return lambda src, dst: write(src.permute(dims).contiguous(), dst)


def _fold(task: Fold, like: Tensor, device: torch.device) -> Write:
    windows = task.windows
    if not like.is_contiguous() and like.mT.is_contiguous():
        # Transposed columns are the other layout, which the kernels read where it lies.
        like = like.mT
        windows = windows._replace(tokens=not windows.tokens, columns_shape=tuple(like.shape))
    return _from_dense(bind(plan_windows(windows, like.dtype, chip_of(device), True), device), like)


def _unfold(task: Unfold, like: Tensor, device: torch.device) -> Write:
    channel_dim = int(task.windows.batched)
    channels_last = not like.is_contiguous() and like.movedim(channel_dim, -1).is_contiguous()
    write = bind(
        plan_windows(task.windows, like.dtype, chip_of(device), False, channels_last), device
    )
    return write if channels_last else _from_dense(write, like)


def _pad(task: Pad | PadGradient, like: Tensor, device: torch.device) -> Write | None:
    padding, fill, rank = task.padding, task.fill, like.dim()
    dims = (
        tuple(range(rank)) if task.layout == torch.contiguous_format else channels_last_order(rank)
    )
    if not fits_kernels(padding, dims):
        return None
    if task.adds:
        launches = plan_pad_gradient(padding, dims, like.dtype, chip_of(device))
        return _from_dense(bind(launches, device), like, dims)
    element = bytes(like.itemsize if fill is None else fill.reshape(1).view(torch.uint8).tolist())

    @cache
    def aligned_to(alignment_bytes: int) -> Write:
        return bind(plan_pad(padding, dims, element, alignment_bytes, chip_of(device)), device)

    def write(src: Tensor, dst: Tensor) -> None:
        aligned_to(gcd(src.data_ptr(), _WORD_BYTES))(src, dst)

    aligned_to(_WORD_BYTES)  # the usual case is planned with the call, like every other op's
    return _from_dense(write, like, dims)


def reordering(
    reorder: Reorder, itemsize: int, device: torch.device, strides: Shape | None = None
) -> Write:
    """Reads the source where it lies. Without `strides`, it is dense."""
    strides = dense_strides(reorder.src.shape) if strides is None else strides
    return bind(plan_reorder(reorder, strides, itemsize, chip_of(device)), device)


def _move(task: Move, like: Tensor, device: torch.device) -> Write:
    # A row that repeats takes a DMA instruction each time, and a gradient may be one cell expanded.
    repeats = any(step == 0 and n > 1 for n, step in zip(like.shape, like.stride(), strict=True))
    if repeats and task.format_id is None:  # a cast is always one launch
        return _from_dense(reordering(task.reorder, like.itemsize, device), like)
    return reordering(task.reorder, like.itemsize, device, like.stride())


def _from_pixels(task: FromPixels, like: Tensor, device: torch.device) -> Write:
    pixels = task.pixels
    step = pixels.source_strides(like.stride())[2]
    if pixels.padding.input_shape[-1] > 1 and not 0 < step <= MOST_PIXEL_BYTES:
        return _from_dense(_from_pixels(task, like.contiguous(), device), like)
    value = 0.0 if task.fill is None else task.fill.item()
    if launch := plan_pixels(pixels, like.stride(), value, chip_of(device)):
        return bind((launch,), device)
    sizes = pixels.padding.output_shape
    planar = pixels._replace(dst=plain(sizes, (0, 1, 2, 3)), output_shape=sizes)
    convert = _from_pixels(replace(task, pixels=planar), like, device)
    pack = reordering(pixels.packing, pixels.dtype.itemsize, device)

    def write(src: Tensor, dst: Tensor) -> None:
        convert(src, planes := dst.new_empty(sizes))
        pack(planes, dst)

    return write


WRITERS: dict[type[Task], Callable[[Any, Tensor, torch.device], Write | None]] = {
    Fold: _fold,
    Unfold: _unfold,
    Pad: _pad,
    PadGradient: _pad,
    Move: _move,
    FromPixels: _from_pixels,
}
