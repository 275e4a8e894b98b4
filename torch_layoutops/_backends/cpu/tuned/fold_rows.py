"""A fold whose vector runs along a row of windows.

The pixels of one phase read neighbouring windows. Masks drop the windows that do not exist, and the
phases are interleaved afterwards.
"""

from collections.abc import Iterator
from math import prod

from ...._geometry.checks import Shape, ceil_div
from ...._geometry.nests import Box, between, dense_strides, full, joined
from ...._geometry.tasks import Fold
from .. import tuning
from ..job import Job, strategy
from ..lower.element import INPUT, OUTPUT, SCRATCH, Element, Mask, Place
from ..lower.tiles import Tile, Tiled
from ..program import LINE_BYTES, Step
from .fold_bands import in_bands, staged
from .fold_runs import gather
from .windows import Axis, Sliding, by_phase, folded, live_taps, phases, terms_of


def _row_mask(axis: Axis, taps: range, run: int, size: int) -> Mask:
    """Which of `run` pixels have a window under each tap."""

    def span(first_window: int, count: int) -> bytes:
        low = min(max(-first_window, 0), count)
        high = min(max(axis.windows - first_window, low), count)
        return bytes(low * size) + b"\xff" * ((high - low) * size) + bytes((count - high) * size)

    firsts = [axis.before - tap * axis.dilation for tap in reversed(taps)]
    if axis.dilation <= run:  # one mask slides under all the taps
        step, bits = axis.dilation, span(firsts[0], firsts[-1] - firsts[0] + run)
    else:
        step, bits = run, b"".join(span(first, run) for first in firsts)
    offset, step = (0, step) if axis.descending else ((len(taps) - 1) * step, -step)
    return Mask(run, bits, offset, step)


def _phase_sums(
    element: Element, mean: bool, src: Place, dst: Place, upper: Sliding, row: Axis, run: int
) -> list[Step]:
    """For each row that `upper` ranges over, `run` sums for each phase, end to end."""
    element.spend(row.stretches)
    steps, stretches = [], upper.boxes(element)
    for offset, residue, residues, axis in phases(row):
        taps, across = live_taps(axis, 0, axis.size - 1), residues._replace(dst_stride=run)
        if taps:
            first, terms = terms_of(axis, 0, taps)
            mask = _row_mask(axis, taps, run, element.size_bytes)
        for box in joined(stretches):
            rows, to = (*box.loops, across), dst.at(box.dst_offset + residue * run)
            if box.blank or not taps:
                steps += element.zero(to, [*rows, full(run, 1, 1)])
                continue
            at, all_terms = src.at(box.src_offset + offset + first), (*box.terms, terms)
            if 0 in mask.bits:
                steps += element.masked_sum(at, to, rows, all_terms, mask, box.term_count * mean)
            else:
                steps += gather(
                    element, mean, at, to, Box(0, 0, (*rows, full(run, 1, 1)), all_terms)
                )
    return steps


def dense_windows(part: Sliding, size: int) -> Shape:
    """Strides for the columns in scratch, with each tap's windows dense.

    Taps lie an odd number of lines apart, so that a transpose into them uses every set of L1.
    """
    rank, lanes = len(part.axes), max(LINE_BYTES // size, 1)
    taps, windows = part.columns_shape[:-rank], part.columns_shape[-rank:]
    pitch = prod(windows)
    if pitch >= 4 * lanes:
        pitch = (ceil_div(pitch, lanes) | 1) * lanes
    return (*dense_strides((*taps, pitch))[:-1], *dense_strides(windows))


def staged_planes(problem: Sliding, size: int) -> int:
    """That a transpose of the columns takes together."""
    return ceil_div(tuning.FOLD_STAGED_READ_BYTES, size * prod(a.kernel for a in problem.axes))


def tiled_rows(problem: Sliding, element: Element, mean: bool) -> Iterator[Tiled]:
    size, transposes = element.size_bytes, problem.axes[-1].window_step != 1
    lanes = max(tuning.VECTOR_BYTES // size, 1)

    def make_tile(part: Sliding) -> Tile:
        steps, src, free = list[Step](), INPUT, SCRATCH
        if transposes and 0 not in part.columns_shape:
            steps, part, src, free = staged(element, part, dense_windows(part, size))
        row, upper = part.axes[-1], part._replace(axes=part.axes[:-1])
        if row.stride == row.pixel_step == 1 and row.size >= lanes:
            sums = _phase_sums(element, mean, src, OUTPUT, upper, row, row.size)
            return Tile(steps + sums, free.offset)
        run = ceil_div(row.size, row.stride * lanes) * lanes  # whole vectors; the excess is dropped
        shape = (*upper.image_shape, min(row.stride, row.size), run)
        strides = dense_strides(shape)[:-2]
        steps += _phase_sums(element, mean, src, free, upper.with_image(strides), row, run)
        rows = between(upper.image_shape, strides, upper.image_strides)
        for box in by_phase(row, run):
            ends = free.at(box.src_offset), OUTPUT.at(box.dst_offset)
            steps += element.copy(*ends, [*rows, *box.loops])
        return Tile(steps, free.offset + prod(shape))

    least = staged_planes(problem, size) if transposes else 1
    return in_bands(problem, element, len(problem.planes) - 1, least, transposes, make_tile)


@strategy("windows slide along some axis")
def along_rows(job: Job[Fold]) -> Iterator[Tiled] | None:
    problem = folded(job)
    return tiled_rows(problem, job.element, job.task.windows.mean) if problem.axes else None
