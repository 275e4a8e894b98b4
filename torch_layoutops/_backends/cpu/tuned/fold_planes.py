"""A fold whose vector runs across planes, because its rows are too short to fill one."""

from collections.abc import Iterator
from itertools import chain
from math import prod

from ...._geometry.checks import ceil_div
from ...._geometry.nests import between, joined
from ...._geometry.tasks import Fold
from .. import tuning
from ..job import Job, strategy
from ..lower.element import INPUT, OUTPUT, SCRATCH, Element
from ..lower.tiles import Tile, Tiled
from ..program import HALF_VECTOR_BYTES, LINE_BYTES, Step
from .fold_bands import in_bands, staged
from .fold_rows import tiled_rows
from .fold_runs import gather, tiled_runs
from .windows import Sliding, folded, innermost, peels_well


def _tiled(problem: Sliding, element: Element, mean: bool) -> Iterator[Tiled] | None:
    if not problem.axes:
        return None
    size, row, planes = element.size_bytes, problem.axes[-1], problem.planes
    least = [HALF_VECTOR_BYTES if x.dst_stride == 1 else tuning.VECTOR_BYTES for x in planes]
    wide = [i for i, loop in enumerate(planes) if loop.extent * size >= least[i]]
    short = ceil_div(row.size, row.stride) * size < HALF_VECTOR_BYTES
    if not wide or not (short or row.pixel_step != 1):
        return None
    lane = wide[-1]
    transposes = planes[lane].src_stride != 1

    def make_tile(part: Sliding) -> Tile:
        steps, src, free, last = list[Step](), INPUT, SCRATCH, []
        if transposes and 0 not in part.columns_shape:
            steps, part, src, free = staged(element, part, innermost(part.columns_shape, lane))
        dst, taken, shape = OUTPUT, free.offset, part.image_shape
        if planes[lane].dst_stride != 1:
            strides = innermost(shape, lane)
            last = element.copy(free, OUTPUT, between(shape, strides, part.image_strides))
            dst, taken, part = free, taken + prod(shape), part.with_image(strides)
        for box in joined(part.boxes(element)):
            steps += gather(element, mean, src, dst, box)
        return Tile(steps + last, taken)

    return in_bands(problem, element, lane, LINE_BYTES // size, transposes, make_tile)


@strategy("a row's phases are shorter than half a vector, and there are planes to fill one")
def across_planes(job: Job[Fold]) -> Iterator[Tiled] | None:
    return _tiled(folded(job), job.element, job.task.windows.mean)


@strategy("a row has few or very long windows, and a stride that fills a vector")
def phases_as_planes(job: Job[Fold]) -> Iterator[Tiled] | None:
    problem, element, mean = folded(job), job.element, job.task.windows.mean
    size, row = element.size_bytes, problem.axes[-1] if problem.axes else None
    if not row or row.stride * size < tuning.VECTOR_BYTES:
        return None
    if row.windows * size >= tuning.VECTOR_BYTES and row.kernel * size < tuning.LONG_WINDOW_BYTES:
        return None
    if row.dilation > 1 or not peels_well(row, LINE_BYTES // size):
        return None
    return chain.from_iterable(
        tiled_runs(part, element, mean)
        if 0 in part.columns_shape
        else _tiled(part, element, mean) or tiled_rows(part, element, mean)
        for part in problem.peeled()
    )
