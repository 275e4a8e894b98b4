"""Plans from_planes: the taps of a bilinear resize, as csrc/cpu/kernels/resize.h reads them."""

from collections.abc import Sequence
from math import ceil, prod

import numpy
from numpy.typing import NDArray
from torch import Tensor

from ...._geometry.checks import ceil_div
from ...._geometry.nests import reach_elems
from ...._geometry.tasks import FromPlanes
from .. import tuning
from ..lower.element import Element
from ..program import TAP_BLOCK, Form, Plane, Program, Resizing, Taps
from .pixels import frames_of

_QUAD, _FLOAT_BYTES = 4, 4


def _taps(
    size: int, resized: int, antialias: bool
) -> tuple[NDArray[numpy.int64], NDArray[numpy.float32]]:
    """The first source of each cell, and the weights from there on: a triangle over its centre."""
    reach = max(size / resized, 1) if antialias else 1
    count = min(ceil(2 * reach), size)
    centres = (numpy.arange(resized) + 0.5) * size / resized - 0.5
    firsts = (numpy.floor(centres - reach) + 1).clip(0, size - count).astype(numpy.int64)
    weights = (reach - abs((firsts - centres)[:, None] + numpy.arange(count))).clip(0)
    return firsts, (weights / weights.sum(1, keepdims=True)).astype(numpy.float32)


def _across(size: int, resized: int, antialias: bool) -> tuple[Taps | None, int, bytes]:
    """The taps along a row, how many of the source's columns they need, and which if not all."""
    if size == resized:
        return None, size, b""
    (firsts, weights), picks = _taps(size, resized, antialias), b""
    count = weights.shape[1]
    if size >= tuning.PICKING_RATIO * weights.size:
        picks = (firsts[:, None] + numpy.arange(count)).tobytes()
        firsts, size = numpy.arange(resized, dtype=numpy.int64) * count, weights.size
    blocks, quads = ceil_div(resized, TAP_BLOCK), ceil_div(count, _QUAD)
    table = numpy.zeros((blocks * TAP_BLOCK, quads * _QUAD), numpy.float32)
    table[:resized, :count] = weights
    table = table.reshape(blocks, -1, _QUAD, quads, _QUAD).transpose(0, 3, 2, 1, 4)
    spare = bytes(firsts.itemsize * (-resized % TAP_BLOCK))
    return Taps(quads * _QUAD, firsts.tobytes() + spare, table.tobytes()), size, picks


def _plane(x: Tensor, shifts: Sequence[int]) -> Plane:
    """A stride that is never taken may be too large to multiply."""
    strides = [step * x.itemsize * (n > 1) for n, step in zip(x.shape, x.stride(), strict=True)]
    return Plane(*[0, *strides][-3:], *shifts)


def resizing_program(task: FromPlanes, element: Element, planes: Sequence[Tensor]) -> Program:
    pixels, source = task.pixels, task.source
    height, width = pixels.padding.input_shape[2:]
    firsts, weights = _taps(source.size[0], height, source.antialias)
    down = Taps(weights.shape[1], firsts.tobytes(), weights.tobytes())
    across, columns, picks = _across(source.size[1], width, source.antialias)
    pitch = (ceil_div(max(columns, width), TAP_BLOCK) + 3) * TAP_BLOCK * _FLOAT_BYTES
    shifts = (0, 0), source.shifts, source.shifts
    resizing = Resizing(
        tuple(map(_plane, planes, shifts)), source.deep, pitch, columns, picks, down, across
    )
    places = [i if pixels.luma else channel.place for i, channel in enumerate(pixels.channels)]
    frames = frames_of(pixels, 0, 0, _FLOAT_BYTES, [place * pitch for place in places])
    first, second, third = (reach_elems(x.shape, x.stride()) * x.itemsize for x in planes)
    written = prod(task.shape) * element.size_bytes
    threads = ceil_div(written + 3 * planes[0].numel(), tuning.THREAD_BYTES)
    head = first, second, third, written, 6 * pitch, threads
    parts = [frames._replace(resizing=resizing)]
    return Program(*head, Form.PIXELS, element.size_bytes, element.number, 0, parts)
