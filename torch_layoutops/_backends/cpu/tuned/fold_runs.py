"""Folds that need no scratch for their columns.

Every tuned fold but `running_sums` is a gather: a pixel adds its terms in a register and is written
once. They differ in the loop that fills the vector. Here it is dense on both sides.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from math import prod

from ...._geometry.checks import ceil_div
from ...._geometry.nests import Box, joined
from ...._geometry.tasks import Fold
from .. import tuning
from ..job import Job, strategy
from ..lower.copies import tiled_box, tiled_copy
from ..lower.element import INPUT, OUTPUT, Element, Place
from ..lower.tiles import Tile, Tiled
from ..plain.windows import plain_fold
from ..program import HALF_VECTOR_BYTES, Program, Step
from .windows import Sliding, folded, phases


def gather(element: Element, mean: bool, src: Place, dst: Place, box: Box) -> list[Step]:
    """Pixels that all have the same taps."""
    src, dst = src.at(box.src_offset), dst.at(box.dst_offset)
    if box.blank:
        return element.zero(dst, box.loops)
    if box.term_count == 1:
        return element.copy_from_zero(src, dst, box.loops)
    return element.sum(src, dst, box.loops, box.terms, True, box.term_count * mean)


def tiled_runs(problem: Sliding, element: Element, mean: bool) -> Iterator[Tiled]:
    """Each stretch of pixels with the same taps is one nest."""
    sums = partial(gather, element, mean, INPUT, OUTPUT)
    for box in joined(problem.boxes(element)):
        if box.term_count == 1 and not box.blank:
            yield from tiled_copy(element, box, from_zero=True)
        else:
            yield from tiled_box(element, box, lambda part: Tile(sums(part)))


def _has_runs(problem: Sliding, size: int) -> bool:
    row, plane = problem.axes[-1], problem.planes[-1]
    if all(a.kernel == a.stride and a.dilation == 1 for a in problem.axes):
        run = row.kernel * size  # a transpose can take a run of 2, 4 or 8 bytes as one item
        return row.tap_step != 1 or run >= HALF_VECTOR_BYTES or run & (run - 1) == 0
    # Each phase is a run of its own, and a sweep of its own over the columns.
    along_taps = row.dilation == row.tap_step == 1 and (
        row.stride * size >= HALF_VECTOR_BYTES * len(list(phases(row))) ** 2
    )
    return along_taps or (plane[2:] == (1, 1) and plane.extent * size >= tuning.VECTOR_BYTES)


def _has_wide_tokens(job: Job[Fold], problem: Sliding) -> bool:
    windows, size = job.task.windows, job.element.size_bytes
    if not problem.axes or _has_runs(problem, size) or size != job.element.number_bytes:
        return False
    row, rows = problem.axes[-1], prod(axis.kernel for axis in windows.axes[:-1]) * windows.channels
    dense = row.tap_step == row.dilation == row.pixel_step == 1 and not row.descending
    return (
        dense and rows >= tuning.LEAST_TOKEN_ROWS and row.kernel * size >= tuning.LEAST_TAPS_BYTES
    )


@strategy("a pixel has too many terms to gather in a register, or tokens have long rows of taps")
def running_sums(job: Job[Fold]) -> Program | Iterable[Tiled] | None:
    problem = folded(job)
    terms = prod(min(ceil_div(a.kernel, a.period), a.windows) for a in problem.axes)
    applies = terms > tuning.MOST_TERMS or _has_wide_tokens(job, problem)
    return plain_fold.plan(job) if applies else None


@strategy("no windows overlap, or some loop is dense in both the columns and the image")
def dense_runs(job: Job[Fold]) -> Iterator[Tiled] | None:
    problem = folded(job)
    applies = not problem.axes or _has_runs(problem, job.element.size_bytes)
    return tiled_runs(problem, job.element, job.task.windows.mean) if applies else None
