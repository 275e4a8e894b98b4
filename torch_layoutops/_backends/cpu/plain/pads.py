"""The plain plan of a pad and of its gradient, which csrc/cpu/plain/pad.cpp runs."""

import torch

from ...._geometry.modes import CIRCULAR, PadAxis
from ...._geometry.nests import channels_last_order
from ...._geometry.tasks import Pad, PadGradient
from .. import core, tuning
from ..job import Job, strategy
from ..lower.element import Element
from ..program import PAD_SUMS, Form, PadDim, Program
from .tiles import tile_extents


def pad_dim(
    axis: PadAxis,
    src: int = 0,
    dst: int = 0,
    tile: int = 0,
    whole_rows: bool = False,
    order: int = 0,
) -> PadDim:
    return PadDim._make((tile, src, dst, *axis[:5], *axis.mode, whole_rows, order))


def has_thin_edges(before: int, after: int, element: Element, backward: bool) -> bool:
    """Whether one kernel can take a dense row with its edges, in one pass."""
    widest = max(before, after) * element.size_bytes
    return min(before, after) >= 0 < widest <= tuning.EDGE_BYTES and (
        element.trained or not backward
    )


def rides_along(row: PadAxis, element: Element, backward: bool) -> bool:
    whole = row.kept == row.size <= tuning.TILE_BYTES // element.size_bytes
    return whole and has_thin_edges(row.lead, row.trail, element, backward)


def sums_bytes(element: Element, padded_dims: int) -> int:
    """A gradient with a mirror may need a running sum for each."""
    return padded_dims * PAD_SUMS * element.size_bytes * element.sum_bytes // element.number_bytes


@strategy("nothing else does")
def plain_pad(job: Job[Pad | PadGradient]) -> Program:
    (shape, _, axes), strides, element = job.task.padding, job.strides, job.element
    backward, channels_last = job.task.adds, job.task.layout is not torch.contiguous_format
    size, rank = element.size_bytes, len(shape)
    first, room = rank - len(axes), tuning.LONG_TILE_BYTES // size
    dims: list[PadDim] = []
    pitch, summed = 1, 0
    for d in reversed(channels_last_order(rank) if channels_last else range(rank)):
        n = shape[d]
        *axis, mode = axes[d - first] if d >= first else (n, n, 0, n, 0, CIRCULAR)
        extent, order = n if backward else axis[1], d + rank * mode.rolls
        if n > 1 or axis[1] > 1 or mode.rolls:
            whole = not dims and d >= first and strides[d] == 1
            whole = whole and (d == rank - 1 or not backward)  # the row must be summed last
            whole = whole and rides_along(axes[d - first], element, backward)
            tile = extent if extent < 2 * room or whole else room or 1
            dims.append(PadDim._make((tile, strides[d], pitch, *axis, *mode, whole, order)))
            room, pitch, summed = room // extent, pitch * extent, summed + (d >= first)
    if dims and dims[0].src_stride > 1:
        loops = [(x.dst_stride, x.src_stride, x.size if backward else x.padded) for x in dims]
        dims = [PadDim(n, *x[1:]) for n, x in zip(tile_extents(loops, size), dims, strict=True)]
    if channels_last and any(axis.mode.rolls for axis in axes[: max(2 - first, 0)]):
        dims.sort(key=lambda dim: -(dim.order % rank))  # the channels are next to a pole
        dims = [dim._replace(whole_rows=False) for dim in dims]
    fetches = job.traffic_bytes >= tuning.PREFETCH_RUNS_BYTES and not core.is_amd
    ahead = tuning.RUNS_AHEAD_BYTES * fetches
    if backward:
        return job.program(Form.PAD_BACKWARD, dims[::-1], sums_bytes(element, summed), size, ahead)
    return job.program(Form.PAD, dims[::-1], 0, size, ahead)
