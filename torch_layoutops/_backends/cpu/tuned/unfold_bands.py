"""Unfolds that first lay each tile's pixels out in scratch, between zeros.

Along rows, they lie by phase, so that each tap's share of a row is one dense run; tokens take whole
taps from a row, and need no split. Across planes, the planes lie innermost, and the columns are a
transpose of the scratch.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from math import prod
from typing import Any

from ...._geometry.checks import Shape, ceil_div
from ...._geometry.nests import Box, Loop, between, dense_strides, full, joined, simplify
from ...._geometry.tasks import Unfold
from .. import tuning
from ..job import Job, strategy
from ..lower.element import INPUT, OUTPUT, SCRATCH, Element, OverBudget, Place
from ..lower.tiles import Cut, Tile, Tiled, cut_loop, plane_extents, tiled
from ..program import HALF_VECTOR_BYTES, LINE_BYTES, Step
from .windows import (
    Axis,
    Sliding,
    by_phase,
    cuts_along,
    innermost,
    peels_well,
    shrink,
    stretches,
    unfolded,
)


def _padded_shape(part: Sliding) -> Shape:
    return (*(loop.extent for loop in part.planes), *(axis.reach for axis in part.axes))


def _corner(padded: Sliding) -> int:
    """Where the first real pixel lies."""
    return sum(axis.before * axis.pixel_step for axis in padded.axes)


def _as_pixels(
    element: Element, image: Place, free: Place, part: Sliding, lane: int | None
) -> tuple[list[Step], int]:
    padded = part.with_image(innermost(_padded_shape(part), lane))
    load = between(part.image_shape, part.image_strides, padded.image_strides)
    steps = element.copy(image, free.at(_corner(padded)), load)
    return steps + element.copy(free, OUTPUT, padded.unfolding()), prod(_padded_shape(part))


def _as_rows(element: Element, image: Place, free: Place, part: Sliding) -> tuple[list[Step], int]:
    row, upper = part.axes[-1], part._replace(axes=part.axes[:-1])
    element.spend(row.kernel * 4 / tuning.STEP_ROWS)
    lead = ceil_div(row.before, row.stride)
    shape = (row.stride, *_padded_shape(upper), lead + ceil_div(row.reach - row.before, row.stride))
    phase_step, *strides, _ = dense_strides(shape)
    padded, steps = upper.with_image(strides), []
    load = between(upper.image_shape, upper.image_strides, strides)
    for box in by_phase(row, phase_step):
        to = free.at(_corner(padded) + lead + box.src_offset)
        steps += element.copy(image.at(box.dst_offset), to, [*load, *map(Loop.flipped, box.loops)])

    offsets, emit = [], padded.unfolding()
    for tap in range(row.kernel):
        shift, residue = divmod(tap * row.dilation - row.before, row.stride)
        offsets.append((residue * phase_step + lead + shift, tap * row.tap_step))
    # In the columns' own order, which the hardware prefetches best.
    around = [loop for loop in emit if loop.dst_stride >= row.tap_step and row.kernel > 1]
    *inside, rows = simplify(loop for loop in emit if loop not in around)
    steps += element.listed_copy(free, OUTPUT, [*around, *inside], offsets, rows, row.windows)
    return steps, prod(shape)


def _averaged(element: Element, part: Sliding, covers: Sequence[Axis]) -> list[Step]:
    """Write the tile's pixels, each divided by its number of windows, densely to scratch."""
    loops = between(part.image_shape, part.image_strides, dense_strides(part.image_shape))
    dims = [[Box(0, 0, tuple(loops[: len(part.planes)]))]]
    for cover, (_, _, src, dst) in zip(covers, loops[len(part.planes) :], strict=True):
        dims.append([])
        for _, pixel, in_pixels, terms in stretches(element, cover._replace(pixel_step=1)):
            scaled = (full(x.extent, x.dst_stride * src, x.dst_stride * dst) for x in in_pixels)
            dims[-1].append(Box(pixel * src, pixel * dst, tuple(scaled), terms))
    steps = []
    for box in joined(dims):
        places = INPUT.at(box.src_offset), SCRATCH.at(box.dst_offset)
        steps += element.sum(*places, box.loops, (), False, box.term_count)
    return steps


def _tile(element: Element, part: Sliding, lane: int | None, covers: Sequence[Axis]) -> Tile:
    """For a mean, `covers` has all the windows on the tile's pixels, its neighbours' too."""
    if 0 in part.image_shape:
        return Tile(element.zero(OUTPUT, part.unfolding()))
    image, free, steps = INPUT, SCRATCH, []
    if covers:
        image, free = SCRATCH, SCRATCH.at(prod(part.image_shape))
        steps = _averaged(element, part, covers)
        part = part.with_image(dense_strides(part.image_shape))
    if lane is None and part.axes[-1].window_step == 1:
        moves, padded_elems = _as_rows(element, image, free, part)
    else:
        moves, padded_elems = _as_pixels(element, image, free, part, lane)
    # Every tile of a stage overwrites the same cells, so the zeros around them are written once.
    setup = element.zero(free, [full(padded_elems, 1, 1)])
    return Tile(steps + moves, free.offset + padded_elems, setup)


def _lane_loop(problem: Sliding, size: int) -> int | None:
    """The plane loop to put innermost in scratch, or None to go along rows."""
    planes, row = problem.planes, problem.axes[-1]
    wide = [i for i, loop in enumerate(planes) if loop.extent * size >= HALF_VECTOR_BYTES]
    if not wide:
        return None
    lane = min(wide, key=lambda i: planes[i].dst_stride)
    if planes[lane].dst_stride == 1:
        return None if row.window_step == 1 and row.windows >= tuning.SHORT_ROW_ELEMS else lane
    run = row.windows if row.window_step == 1 else row.kernel if row.tap_step == 1 else 1
    return None if run * size >= tuning.SHORT_ROW_BYTES else lane


def _in_bands(job: Job[Unfold], problem: Sliding, lane: int | None) -> Iterator[Tiled]:
    element, mean, axes = job.element, job.task.windows.mean, problem.axes
    size, inner = element.size_bytes, len(problem.planes) - 1 if lane is None else lane
    least, budget = 1, tuning.UNFOLD_BAND_BYTES
    if lane is not None or problem.planes[inner].dst_stride == 1:
        least = min(problem.planes[inner].extent, LINE_BYTES // size)
        budget = tuning.UNFOLD_WIDE_BAND_BYTES if lane is None else tuning.UNFOLD_ACROSS_BAND_BYTES

    def scratch_bytes(counts: Sequence[int]) -> int:
        *heights, width = (a._replace(windows=n).reach for a, n in zip(axes, counts, strict=True))
        spare = 2 * axes[-1].stride  # rows are rounded out to whole strides
        return prod(heights) * (width + spare) * least * size

    # Neighbouring bands load the same halo; keep it a small part.
    floors = [2 * (a.kernel - 1) * a.dilation / a.stride for a in axes]
    floors[-1] = max(floors[-1], tuning.LEAST_ROW_BYTES // size)
    counts = shrink([axis.windows for axis in axes], floors, scratch_bytes, budget)
    counts = shrink(counts, [1] * len(axes), scratch_bytes, tuning.MOST_SCRATCH_BYTES)
    scratch, columns = (
        scratch_bytes(counts),
        prod([*counts, *(a.kernel for a in axes), least, size]),
    )
    if scratch > min(tuning.MOST_SCRATCH_BYTES, max(16 * columns, tuning.UNFOLD_ACROSS_BAND_BYTES)):
        raise OverBudget  # even one window is too sparse to lay out
    times = min(tuning.UNFOLD_PLANES_BYTES // columns, tuning.MOST_SCRATCH_BYTES // scratch)
    extents = plane_extents(problem.planes, inner, least, times)

    def band(axis: Axis, start: int, count: int) -> tuple[int, int, Any]:
        pixel, part = axis.over_windows(start, count)
        cover = axis.over_pixels(pixel, part.size)[1] if mean and part.size else None
        return pixel * axis.pixel_step, start * axis.window_step, (part, cover)

    def make_tile(contents: list[Any]) -> Tile:
        parts, covers = zip(*contents[-len(axes) :], strict=True)
        part = Sliding(tuple(map(Loop.flipped, contents[1 : -len(axes)])), parts)
        return _tile(element, part, lane, covers if mean else ())

    dims = [[Cut(problem.image_offset, problem.columns_offset, (), None)]]
    dims += map(cut_loop, map(Loop.flipped, problem.planes), extents)
    for axis, count in zip(axes, counts, strict=True):
        dims.append(cuts_along(element, axis.windows, count, partial(band, axis)))
    return tiled(dims, make_tile)


@strategy("a row has fewer windows than its stride")
def phases_as_planes(job: Job[Unfold]) -> Iterator[Tiled] | None:
    problem, size = unfolded(job), job.element.size_bytes
    lanes, rows = HALF_VECTOR_BYTES // size, problem.axes[-1:]
    if not any(row.windows < row.stride >= lanes and peels_well(row, lanes) for row in rows):
        return None
    parts = (part for part in problem.peeled() if 0 not in part.columns_shape)
    return chain.from_iterable(_in_bands(job, part, _lane_loop(part, size)) for part in parts)


@strategy("rows are short, and there are planes to fill half a vector")
def across_planes(job: Job[Unfold]) -> Iterator[Tiled] | None:
    problem = unfolded(job)
    lane = _lane_loop(problem, job.element.size_bytes) if problem.axes else None
    return None if lane is None else _in_bands(job, problem, lane)


@strategy("windows slide along some axis")
def along_rows(job: Job[Unfold]) -> Iterator[Tiled] | None:
    problem = unfolded(job)
    return _in_bands(job, problem, None) if problem.axes else None
