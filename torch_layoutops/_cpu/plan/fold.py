"""col2im, as a gather: each pixel sums its taps in registers and is written once.

What differs is the loop that fills the vector:

- dense: some loop is dense in both the columns and the image (taps under a wide stride), or no
  windows overlap. Each stretch of pixels with the same taps is one nest.
- rows: pixels of one residue of pixel % stride read neighbouring windows. Masks drop the windows
  that do not exist, and the residues are interleaved afterwards.
- lanes: rows are shorter than a vector, so it runs across planes.

Columns that are not dense along that loop are transposed into scratch, a tile at a time.
With AVX-512, small planes that are not dense go by sheets.py instead.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod
from typing import Any

from ..._geometry.checks import Shape, ceil_div
from ..._geometry.windows import Windows
from ..._ir import dense_strides
from ..avx512.windows import fold_by_sheets
from ..lower.copies import copy_tile
from ..lower.planes import plane_extents
from ..lower.steps import INPUT, OUTPUT, Element
from ..lower.tiles import (
    MAX_SCRATCH_BYTES,
    Cut,
    Piece,
    Tile,
    Tiled,
    assemble,
    cut_loop,
    joined,
    tiled,
    tiled_piece,
)
from ..program import HALF_VECTOR_BYTES, LINE_BYTES, VECTOR_BYTES, Program
from .fold_steps import fold_tile, gather
from .sliding import Axis, Sliding, describe, peels_well, phases
from .sliding_tiles import LEAST_ROW_BYTES, cuts_along, shrink

# A tile has a step for every residue and edge, so it must be large enough to pay for them. Its
# columns are read once and need not stay in L1.
_BAND_BYTES = 192 << 10  # a plane larger than this is cut into bands
_TRANSPOSED_BAND_BYTES = 320 << 10
_PLANES_BYTES = 64 << 10  # smaller planes are taken together


def _dense(problem: Sliding, element: Element, mean: bool) -> Iterator[Tiled]:
    def make_tile(piece: Piece) -> Tile:
        if piece.term_count == 1 and not piece.blank:
            return copy_tile(element, piece, from_zero=True)
        return Tile(gather(element, mean, INPUT, OUTPUT, piece), piece.traffic_elems)

    for piece in joined(problem.pieces()):
        yield from tiled_piece(piece, element, make_tile)


def _lane_loop(problem: Sliding, size: int) -> int | None:
    """The plane loop to fill vectors from, or None for rows."""
    row = problem.axes[-1]
    wide = [i for i, loop in enumerate(problem.planes) if loop.extent * size >= VECTOR_BYTES]
    short = ceil_div(row.size, row.stride) * size < HALF_VECTOR_BYTES
    return wide[-1] if wide and (short or row.pixel_step != 1) else None


def _plane_bytes(axes: Sequence[Axis], size: int, transpose: bool, counts: Sequence[int]) -> int:
    """The columns or the sums, whichever is more, of so many strides along each axis."""
    columns = sums = 1
    for axis, count in zip(axes, counts, strict=True):
        halo = (axis.kernel - 1) * axis.dilation // axis.stride if transpose else 0
        columns *= axis.kernel * min(count + halo, axis.windows)
        sums *= min(count * axis.stride, axis.size)
    return max(columns, sums * ceil_div(VECTOR_BYTES, counts[-1] * size)) * size


def _banded(problem: Sliding, element: Element, mean: bool) -> Iterator[Tiled]:
    size, axes, row = element.size_bytes, problem.axes, problem.axes[-1]
    lane = _lane_loop(problem, size)
    transpose = (row.window_step if lane is None else problem.planes[lane].src_stride) != 1
    if lane is not None:
        inner, least = lane, LINE_BYTES // size
    else:  # a transpose takes enough planes for four cache lines from each window
        window_bytes = size * prod(axis.kernel for axis in axes)
        inner, least = (
            len(problem.planes) - 1,
            ceil_div(4 * LINE_BYTES, window_bytes) if transpose else 1,
        )
    least = min(least, problem.planes[inner].extent)

    def cost(counts: Sequence[int]) -> int:
        return least * _plane_bytes(axes, size, transpose, counts)

    # Neighbouring bands transpose the same halo of windows; keep it a small part.
    floors = [ceil_div(4 * (a.kernel - 1) * a.dilation, a.stride) if transpose else 4 for a in axes]
    floors[-1] = max(floors[-1], LEAST_ROW_BYTES // size)
    whole = [ceil_div(axis.size, axis.stride) for axis in axes]
    counts = shrink(whole, floors, cost, _TRANSPOSED_BAND_BYTES if transpose else _BAND_BYTES)
    # Where no such band fits, the vector can follow the taps instead, a kernel's width at a time.
    along_taps = (
        transpose and row.tap_step == row.dilation == 1 and cost(counts) > MAX_SCRATCH_BYTES
    )
    if along_taps:
        lane, transpose, least = None, False, 1
        narrow = [*whole[:-1], ceil_div(max(row.kernel, VECTOR_BYTES // size), row.stride)]
        counts = shrink(narrow, narrow[-1:] * len(axes), cost, _BAND_BYTES)
    else:
        counts = shrink(counts, [1] * len(axes), cost, MAX_SCRATCH_BYTES)
        if cost(counts) > MAX_SCRATCH_BYTES:
            return _dense(problem, element, mean)
    extents = plane_extents(problem.planes, inner, least, _PLANES_BYTES // cost(counts))

    def band(axis: Axis, start: int, count: int) -> tuple[int, int, Any]:
        window, part = axis.over_pixels(start, count)
        return window * axis.window_step, start * axis.pixel_step, part

    def make_tile(contents: list[Any]) -> Tile:
        part = Sliding(tuple(contents[1 : -len(axes)]), tuple(contents[-len(axes) :]))
        return fold_tile(
            element, mean, part.with_row_swapped() if along_taps else part, lane, transpose
        )

    dims = [[Cut(problem.columns_offset, problem.image_offset, (), None)]]
    dims += map(cut_loop, problem.planes, extents)
    for axis, count in zip(axes, counts, strict=True):
        dims.append(cuts_along(axis.size, count * axis.stride, partial(band, axis)))
    return tiled(dims, make_tile)


def _is_dense(problem: Sliding, size: int) -> bool:
    if 0 in problem.columns_shape or not problem.axes:
        return True
    row, plane = problem.axes[-1], problem.planes[-1]
    if all(a.kernel == a.stride and a.dilation == 1 for a in problem.axes):
        run = row.kernel * size  # a transpose can take a run of 2, 4 or 8 bytes as one item
        return row.tap_step != 1 or run >= HALF_VECTOR_BYTES or run & (run - 1) == 0
    # Each phase is a run of its own, and a sweep of its own over the columns.
    along_taps = row.dilation == row.tap_step == 1 and (
        row.stride * size >= HALF_VECTOR_BYTES * len(list(phases(row))) ** 2
    )
    return along_taps or (plane[2:] == (1, 1) and plane.extent * size >= VECTOR_BYTES)


def _tiles(problem: Sliding, element: Element, mean: bool) -> Iterator[Tiled]:
    size = element.size_bytes
    if _is_dense(problem, size):
        yield from _dense(problem, element, mean)
        return
    if element.sums_by_tables and not mean and (sheets := fold_by_sheets(problem, element)):
        yield from sheets
        return
    row = problem.axes[-1]
    few_wide_windows = row.dilation == 1 and row.windows * size < VECTOR_BYTES <= row.stride * size
    peel = few_wide_windows and peels_well(row, VECTOR_BYTES // size)
    for part in problem.peeled() if peel else [problem]:
        yield from (_dense if 0 in part.columns_shape else _banded)(part, element, mean)


def plan_col2im(windows: Windows, strides: Shape, element: Element) -> Program:
    problem = describe(windows, strides, dense_strides(windows.image_shape))
    tiles = _tiles(problem, element, windows.mean)
    return assemble(tiles, element, windows.columns_shape, strides, windows.image_shape)
