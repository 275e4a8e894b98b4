"""The calls that are only loop nests to copy: reorders, and unfolds that touch no padding."""

from collections.abc import Iterator
from math import gcd, lcm

from ...._geometry.nests import Box, boxes
from ...._geometry.tasks import Move, Unfold
from .. import tuning
from ..job import Job, strategy
from ..lower.copies import tiled_copy
from ..lower.tiles import Tiled
from ..program import HALF_VECTOR_BYTES
from .windows import unfolded


@strategy("the layouts meet in few enough boxes")
def tiled_boxes(job: Job[Move]) -> Iterator[Tiled] | None:
    _, src, dst, groups, _ = job.task.reorder
    pieces = min(groups, lcm(src.diagonal, dst.diagonal))
    for (_, span, a), (_, _, b) in zip(src.splits, dst.splits, strict=True):
        pieces *= max(min(span // max(a, b), min(a, b) // gcd(a, b)), 1)  # of unrelated blocks
    if pieces > tuning.MOST_STEPS // 3:
        return None
    return (x for box in boxes(job.task.reorder, job.strides) for x in tiled_copy(job.element, box))


@strategy("no window touches padding, and the image has a dense loop to match the columns'")
def one_copy(job: Job[Unfold]) -> Iterator[Tiled] | None:
    problem, size = unfolded(job), job.element.size_bytes
    if problem.axes:
        row = problem.axes[-1]
        along_planes = any(loop.dst_stride == 1 for loop in problem.planes)
        long_taps = row.kernel == row.stride or row.kernel * size >= tuning.VECTOR_BYTES
        long_rows = row.stride == row.window_step == 1 and row.windows * size >= HALF_VECTOR_BYTES
        dense = along_planes or long_rows or (row.dilation == 1 and long_taps)
        if not dense or job.task.windows.mean or any(axis.padded for axis in problem.axes):
            return None
    return tiled_copy(job.element, Box(0, 0, tuple(problem.unfolding())))
