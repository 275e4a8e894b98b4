"""A fold whose vector runs along a row of windows.

The pixels of one phase read neighbouring windows, and masks drop the windows that do not exist. The
kernel interleaves a few phases itself. More of them go through scratch.
"""

from collections.abc import Iterator
from math import prod

from ...._geometry.checks import Shape, ceil_div
from ...._geometry.nests import between, dense_strides
from ...._geometry.tasks import Fold
from .. import tuning
from ..job import Job, strategy
from ..lower.element import INPUT, OUTPUT, SCRATCH, Element
from ..lower.tiles import Tile, Tiled
from ..program import LINE_BYTES, MOST_FOLDED_PHASES, Step
from .fold_bands import in_bands, staged
from .fold_terms import image_rows, overlap_of
from .windows import Sliding, by_phase, folded, phases


def _dense_cells(part: Sliding) -> int:
    """Of an image that the kernel writes in the order of its addresses, with no gaps. Or else 0."""
    loops = between(part.image_shape, dense_strides(part.image_shape), part.image_strides)
    return prod(part.image_shape) * all(x.extent == 1 or x[2] == x[3] for x in loops)


def _odd_lines(cells: int, size: int) -> int:
    """A pitch for long rows in scratch, at which a transpose uses every set of L1."""
    lanes = max(LINE_BYTES // size, 1)
    return (ceil_div(cells, lanes) | 1) * lanes if cells >= 4 * lanes else cells


def dense_windows(part: Sliding, size: int) -> Shape:
    """Strides for the columns in scratch, with each tap's windows dense."""
    rank = len(part.axes)
    taps, windows = part.columns_shape[:-rank], part.columns_shape[-rank:]
    return (*dense_strides((*taps, _odd_lines(prod(windows), size)))[:-1], *dense_strides(windows))


def staged_planes(problem: Sliding, size: int) -> int:
    """That a transpose of the columns takes together."""
    return ceil_div(tuning.FOLD_STAGED_READ_BYTES, size * prod(a.kernel for a in problem.axes))


def tiled_rows(problem: Sliding, element: Element, mean: bool) -> Iterator[Tiled]:
    size, transposes = element.size_bytes, problem.axes[-1].window_step != 1
    lanes = max(tuning.VECTOR_BYTES // size, 1)
    most_ways = MOST_FOLDED_PHASES if element.trained and size == element.number_bytes else 1

    def make_tile(part: Sliding) -> Tile:
        steps, src, free = list[Step](), INPUT, SCRATCH
        if transposes and 0 not in part.columns_shape:
            steps, part, src, free = staged(element, part, dense_windows(part, size))
        row, upper = part.axes[-1], part._replace(axes=part.axes[:-1])
        element.spend(row.stretches)
        if row.pixel_step == 1 and row.stride <= min(most_ways, row.size):
            ways = [
                (offset + r * row.tap_step, axis)
                for offset, _, residues, axis in phases(row)
                for r in range(residues.extent)
            ]
            overlap = overlap_of(
                element, image_rows(element, upper.axes), ways, _dense_cells(part), mean
            )
            sums = element.fold_rows(src, OUTPUT, upper.planes, row.size, overlap)
            return Tile([*steps, sums], free.offset)
        run = ceil_div(row.size, row.stride * lanes) * lanes  # whole vectors; the excess is dropped
        *strides, _ = dense_strides((*upper.image_shape, run))
        phase_step = _odd_lines(prod(upper.image_shape) * run, size)
        sums_at = upper.with_image(strides)
        rows = image_rows(element, sums_at.axes)
        for offset, residue, residues, axis in phases(row):
            ways = [(offset, axis._replace(size=run))]
            overlap = overlap_of(element, rows, ways, residues.extent * phase_step, mean)
            loops = residues._replace(dst_stride=phase_step), *sums_at.planes
            steps.append(element.fold_rows(src, free.at(residue * phase_step), loops, run, overlap))
        planes = between(upper.image_shape, strides, upper.image_strides)
        for box in by_phase(row, phase_step):
            ends = free.at(box.src_offset), OUTPUT.at(box.dst_offset)
            steps += element.copy(*ends, [*planes, *box.loops])
        return Tile(steps, free.offset + min(row.stride, row.size) * phase_step)

    least = staged_planes(problem, size) if transposes else 1
    return in_bands(problem, element, len(problem.planes) - 1, least, transposes, make_tile)


@strategy("windows slide along some axis")
def along_rows(job: Job[Fold]) -> Iterator[Tiled] | None:
    problem = folded(job)
    return tiled_rows(problem, job.element, job.task.windows.mean) if problem.axes else None
