"""col2im, as a gather: each pixel sums its taps in registers and is written once.

What differs is the loop that fills the vector:

- dense: some loop is dense in both the columns and the image (taps under a wide stride), or no
  windows overlap. Each stretch of pixels with the same taps is one nest.
- rows: pixels of one residue of pixel % stride read neighbouring windows. Masks drop the windows
  that do not exist, and the residues are interleaved afterwards.
- lanes: rows are shorter than a vector, so it runs across planes.

Columns that are not dense along that loop are transposed into scratch, a tile at a time.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod
from typing import Any

from ..._geometry.checks import Shape, ceil_div
from ..._geometry.windows import Windows
from ..nest import Loop, dense_strides
from .program import Program, Step
from .sliding import (
    Axis,
    Sliding,
    cuts_along,
    describe,
    live_taps,
    phases,
    plane_extents,
    shrink,
    terms_of,
)
from .steps import (
    HALF_VECTOR_BYTES,
    INPUT,
    LINE_BYTES,
    OUTPUT,
    SCRATCH,
    VECTOR_BYTES,
    Element,
    Mask,
    Place,
    full,
)
from .copies import copy_tile
from .tiles import Cut, Piece, Tile, Tiled, assemble, cut_loop, joined, tiled, tiled_piece

_COLUMNS_TILE_BYTES = 192 << 10
_PLANES_TILE_BYTES = 64 << 10
_TRANSPOSED_TILE_BYTES = 128 << 10  # in L2: each window should give whole cache lines
_MAX_SCRATCH_BYTES = 1 << 20


def _gather(src: Place, dst: Place, element: Element, mean: bool, piece: Piece) -> list[Step]:
    src, dst = src.at(piece.src_offset), dst.at(piece.dst_offset)
    if piece.blank:
        return element.zero(dst, piece.loops)
    count = prod(term.extent for term in piece.terms)
    if count == 1:
        return element.copy_from_zero(src, dst, piece.loops)
    return element.sum(src, dst, piece.loops, piece.terms, from_zero=True, divisor=count * mean)


def _summing_tile(element: Element, mean: bool, piece: Piece) -> Tile:
    return Tile(_gather(INPUT, OUTPUT, element, mean, piece), piece.traffic_elems)


def _dense(problem: Sliding, element: Element, mean: bool) -> Iterator[Tiled]:
    for piece in joined(problem.pieces()):
        if piece.blank or any(term.extent > 1 for term in piece.terms):
            yield from tiled_piece(piece, element, partial(_summing_tile, element, mean))
        else:
            yield from tiled_piece(piece, element, partial(copy_tile, element, from_zero=True))


def _row_mask(axis: Axis, taps: range, run: int, size: int) -> Mask:
    """Which of `run` pixels have a window under each tap."""

    def span(first_window: int, count: int) -> bytes:
        low = min(max(-first_window, 0), count)
        high = min(max(axis.windows - first_window, low), count)
        return bytes(low * size) + b"\xff" * ((high - low) * size) + bytes((count - high) * size)

    firsts = [axis.before - tap * axis.dilation for tap in reversed(taps)]
    if axis.dilation <= run:  # one mask slides under all the taps
        step, mask = axis.dilation, span(firsts[0], firsts[-1] - firsts[0] + run)
    else:
        step, mask = run, b"".join(span(first, run) for first in firsts)
    offset, step = (0, step) if axis.descending else ((len(taps) - 1) * step, -step)
    return Mask(run, mask, offset, step)


def _with_image(part: Sliding, steps: Sequence[int]) -> Sliding:
    """The same tile, with other image strides for its planes and then its axes."""
    planes = (x._replace(dst_stride=step) for x, step in zip(part.planes, steps, strict=False))
    axes = zip(part.axes, steps[len(part.planes) :], strict=True)
    return Sliding(tuple(planes), tuple(a._replace(pixel_step=step) for a, step in axes))


def _image_loops(part: Sliding, steps: Sequence[int]) -> list[Loop]:
    """From a scratch image with these strides to the real one."""
    real = [(x.extent, x.dst_stride) for x in part.planes] + [
        (a.size, a.pixel_step) for a in part.axes
    ]
    return [full(n, step, stride) for (n, stride), step in zip(real, steps, strict=True)]


def _by_rows(
    part: Sliding, src: Place, free: Place, element: Element, mean: bool
) -> tuple[list[Step], int]:
    size, row = element.size_bytes, part.axes[-1]
    upper = part._replace(axes=part.axes[:-1])
    stride, run = min(row.stride, row.size), ceil_div(row.size, row.stride)
    in_place = row.stride == row.pixel_step == 1 and run * size >= VECTOR_BYTES
    dst, rows, scratch, after = OUTPUT, upper, 0, []
    if not in_place:
        lanes = max(VECTOR_BYTES // size, 1)
        run = ceil_div(run, lanes) * lanes
        shape = [*(x.extent for x in part.planes), *(a.size for a in upper.axes), stride, run]
        steps = dense_strides(shape)[:-2]
        dst, rows, scratch = free, _with_image(upper, steps), prod(shape)
        whole, left = divmod(row.size, row.stride)
        for start, count, residues in ((0, whole, stride), (whole, 1, left)):
            if count and residues:
                merge = full(count, 1, stride * row.pixel_step), full(residues, run, row.pixel_step)
                to = OUTPUT.at(start * stride * row.pixel_step)
                after += element.copy(free.at(start), to, [*_image_loops(upper, steps), *merge])

    found, stretches = [], list(joined(rows.pieces()))
    for offset, residue, residues, axis in phases(row):
        taps, across = live_taps(axis, 0, axis.size - 1), residues._replace(dst_stride=run)
        if taps:
            first, terms = terms_of(axis, 0, taps)
            mask = _row_mask(axis, taps, run, size)
        for piece in stretches:
            loops, to = [*piece.loops, across], dst.at(piece.dst_offset + residue * run)
            if piece.blank or not taps:
                found += element.zero(to, [*loops, full(run, 1, 1)])
                continue
            at, count = (
                src.at(piece.src_offset + offset + first),
                prod(t.extent for t in piece.terms),
            )
            if 0 in mask.bits:
                found += element.masked_sum(
                    at, to, loops, [*piece.terms, terms], mask, count * mean
                )
            else:
                divisor = count * len(taps) * mean
                loops.append(full(run, 1, 1))
                found += element.sum(
                    at, to, loops, [*piece.terms, terms], from_zero=True, divisor=divisor
                )
    return found + after, scratch


def _lane_order(rank: int, lane: int) -> list[int]:
    return [*(i for i in range(rank) if i != lane), lane]


def _by_lanes(
    part: Sliding, lane: int, src: Place, free: Place, element: Element, mean: bool
) -> tuple[list[Step], int]:
    dst, scratch, after = OUTPUT, 0, []
    if part.planes[lane].dst_stride != 1:
        shape = [*(x.extent for x in part.planes), *(a.size for a in part.axes)]
        steps = dense_strides(shape, _lane_order(len(shape), lane))
        after = element.copy(free, OUTPUT, _image_loops(part, steps))
        dst, scratch, part = free, prod(shape), _with_image(part, steps)
    found = [step for p in joined(part.pieces()) for step in _gather(src, dst, element, mean, p)]
    return found + after, scratch


def _transposed(part: Sliding, lane: int | None, element: Element) -> tuple[list[Step], Sliding]:
    """Copy the tile's columns to scratch, with the windows or the lanes innermost."""
    real = [(x.extent, x.src_stride) for x in part.planes]
    real += [(a.kernel, a.tap_step) for a in part.axes] + [
        (a.windows, a.window_step) for a in part.axes
    ]
    steps = dense_strides(
        [n for n, _ in real], None if lane is None else _lane_order(len(real), lane)
    )
    loops = [full(n, stride, step) for (n, stride), step in zip(real, steps, strict=True)]
    planes = (x._replace(src_stride=step) for x, step in zip(part.planes, steps, strict=False))
    taps, windows = steps[len(part.planes) :], steps[-len(part.axes) :]
    axes = (
        a._replace(tap_step=k, window_step=w)
        for a, k, w in zip(part.axes, taps, windows, strict=False)
    )
    return element.copy(INPUT, SCRATCH, loops), Sliding(tuple(planes), tuple(axes))


def _tile(part: Sliding, lane: int | None, transpose: bool, element: Element, mean: bool) -> Tile:
    src, steps, taken = INPUT, [], 0
    if transpose and part.columns_elems:
        src, taken = SCRATCH, part.columns_elems
        steps, part = _transposed(part, lane, element)
    taken += -taken % LINE_BYTES
    if lane is None:
        sums, scratch = _by_rows(part, src, SCRATCH.at(taken), element, mean)
    else:
        sums, scratch = _by_lanes(part, lane, src, SCRATCH.at(taken), element, mean)
    return Tile(steps + sums, part.columns_elems + part.image_elems, (), taken + scratch)


def _lane_loop(problem: Sliding, element: Element) -> int | None:
    """The plane loop to fill vectors from, or None for rows."""
    size, row = element.size_bytes, problem.axes[-1]
    wide = [i for i, x in enumerate(problem.planes) if x.extent * size >= VECTOR_BYTES]
    if wide and (row.pixel_step != 1 or ceil_div(row.size, row.stride) * size < HALF_VECTOR_BYTES):
        return wide[-1]
    return None


def _tiled(problem: Sliding, element: Element, mean: bool) -> Iterator[Tiled]:
    size, axes, lane = element.size_bytes, problem.axes, _lane_loop(problem, element)
    transpose = (axes[-1].window_step if lane is None else problem.planes[lane].src_stride) != 1
    first = len(problem.planes) - 1 if lane is None else lane
    least = 1 if lane is None else min(problem.planes[lane].extent, LINE_BYTES // size)
    if transpose and lane is None:  # enough planes for a few cache lines from each window
        least = min(
            ceil_div(2 * LINE_BYTES, size * prod(a.kernel for a in axes)),
            problem.plane_count,
        )

    def cost(counts: Sequence[int]) -> int:
        """Of a tile of so many strides along each axis, in bytes: its columns, or its image."""
        halos = [(a.kernel - 1) * a.dilation // a.stride * transpose for a in axes]
        columns = prod(
            a.kernel * min(n + h, a.windows) for a, n, h in zip(axes, counts, halos, strict=True)
        )
        *heights, _ = (min(n * a.stride, a.size) for a, n in zip(axes, counts, strict=True))
        width = max(counts[-1], VECTOR_BYTES // size) * min(axes[-1].stride, axes[-1].size)
        return max(columns, prod(heights) * width) * least * size

    budget = _TRANSPOSED_TILE_BYTES if transpose else _COLUMNS_TILE_BYTES
    floors = [ceil_div(4 * (a.kernel - 1) * a.dilation, a.stride) if transpose else 4 for a in axes]
    floors[-1] = max(floors[-1], 16 * VECTOR_BYTES // size)
    counts = shrink([ceil_div(a.size, a.stride) for a in axes], floors, cost, budget)
    counts = shrink(counts, [1] * len(axes), cost, _MAX_SCRATCH_BYTES)
    if cost(counts) > _MAX_SCRATCH_BYTES:
        return _dense(problem, element, mean)
    extents = plane_extents(
        problem.planes, first, least * max(_PLANES_TILE_BYTES // cost(counts), 1)
    )
    extents[first] = max(extents[first], min(least, problem.planes[first].extent))

    def part(axis: Axis, start: int, count: int) -> tuple[int, int, Any]:
        window, inner = axis.over_pixels(start, count)
        return window * axis.window_step, start * axis.pixel_step, inner

    def make_tile(contents: list[Any]) -> Tile:
        planes, parts = contents[1 : -len(axes)], contents[-len(axes) :]
        return _tile(Sliding(tuple(planes), tuple(parts)), lane, transpose, element, mean)

    dims = [[Cut(problem.columns_offset, problem.image_offset, (), None)]]
    dims += map(cut_loop, problem.planes, extents)
    dims += [
        cuts_along(a.size, n * a.stride, partial(part, a))
        for a, n in zip(axes, counts, strict=True)
    ]
    return tiled(dims, make_tile)


def _tiles(problem: Sliding, element: Element, mean: bool) -> Iterator[Tiled]:
    axes, size = problem.axes, element.size_bytes
    if all(a.kernel == a.stride and a.dilation == 1 for a in axes):
        return _dense(problem, element, mean)
    row = axes[-1]
    wide_stride = row.dilation == 1 and row.stride * size >= VECTOR_BYTES
    inner = problem.planes[-1]
    if (row.dilation == row.tap_step == 1 and row.stride * size >= HALF_VECTOR_BYTES) or (
        inner[2:] == (1, 1) and inner.extent * size >= VECTOR_BYTES
    ):
        return _dense(problem, element, mean)
    parts = problem.peeled() if wide_stride and row.windows * size < VECTOR_BYTES else [problem]
    return (t for p in parts for t in (_tiled if p.columns_elems else _dense)(p, element, mean))


def plan_col2im(windows: Windows, strides: Shape, element: Element) -> Program:
    problem = describe(windows, strides, dense_strides(windows.image_shape))
    tiles = _tiles(problem, element, windows.mean)
    return assemble(tiles, element, windows.columns_shape, strides, windows.image_shape)
