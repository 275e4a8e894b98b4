"""im2col.

Without padding it is one loop nest, whose source overlaps itself. With padding, or where that
nest has no long dense loop, each tile first lays its pixels out in scratch, between zeros:

- as rows, split by pixel % stride, so that each tap's share of a row is one dense run (tokens
  take whole taps from a row, and need no split);
- as sheets, split that way on every axis, so that each tap's share of a large plane is one run; or
- as lanes, with the planes innermost, for channels_last and for rows shorter than a vector. The
  columns are then a transpose of the scratch.

With AVX-512, small planes go by sheets.py instead.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod
from typing import Any

from ..._geometry.checks import Shape, ceil_div
from ..._geometry.windows import Windows
from ..._ir import Loop, dense_strides
from ..avx512.windows import unfold_by_sheets
from ..lower.copies import copy_tile
from ..lower.planes import plane_extents
from ..lower.steps import Element
from ..lower.tiles import (
    MAX_SCRATCH_BYTES,
    Cut,
    Piece,
    Tile,
    Tiled,
    assemble,
    cut_loop,
    tiled,
    tiled_piece,
)
from ..program import HALF_VECTOR_BYTES, LINE_BYTES, VECTOR_BYTES, Program
from .sliding import Axis, Sliding, describe, peels_well
from .sliding_tiles import LEAST_ROW_BYTES, cuts_along, shrink
from .unfold_steps import joins_rows, unfold_tile

_BAND_BYTES = 32 << 10  # of one plane in scratch: what is read several times stays in L1
# Of sheets, or of a cache line of planes. These stay in L2, so that columns are long streams.
_WIDE_BAND_BYTES = 256 << 10
_LANES_BAND_BYTES = 64 << 10
_PLANES_BYTES = 32 << 10  # planes with fewer columns than this are taken together
# Rows below these lengths do better as lanes: from a planar image, and from channels_last.
_SHORT_ROW_BYTES = 24
_SHORT_ROW_ELEMS = 16


def _lane_loop(problem: Sliding, size: int) -> int | None:
    """The plane loop to put innermost in scratch, or None for rows."""
    planes, row = problem.planes, problem.axes[-1]
    wide = [i for i, loop in enumerate(planes) if loop.extent * size >= HALF_VECTOR_BYTES]
    if not wide:
        return None
    lane = min(wide, key=lambda i: planes[i].dst_stride)
    if planes[lane].dst_stride == 1:
        return None if row.window_step == 1 and row.windows >= _SHORT_ROW_ELEMS else lane
    run = row.windows if row.window_step == 1 else row.kernel if row.tap_step == 1 else 1
    return None if run * size >= _SHORT_ROW_BYTES else lane


def _banded(problem: Sliding, element: Element, mean: bool) -> Iterator[Tiled] | None:
    """None if even one window is too sparse to lay out."""
    size, axes, lane = element.size_bytes, problem.axes, _lane_loop(problem, element.size_bytes)
    inner = len(problem.planes) - 1 if lane is None else lane
    least, budget = 1, _BAND_BYTES
    if lane is not None or problem.planes[inner].dst_stride == 1:
        least = min(problem.planes[inner].extent, LINE_BYTES // size)
        budget = _WIDE_BAND_BYTES if lane is None else _LANES_BAND_BYTES
    elif joins_rows(axes, size):
        budget = _WIDE_BAND_BYTES

    def scratch_bytes(counts: Sequence[int]) -> int:
        *heights, width = (a._replace(windows=n).reach for a, n in zip(axes, counts, strict=True))
        spare = 2 * axes[-1].stride  # rows are rounded out to whole strides
        return prod(heights) * (width + spare) * least * size

    # Neighbouring bands load the same halo; keep it a small part.
    floors = [ceil_div(2 * (a.kernel - 1) * a.dilation, a.stride) for a in axes]
    floors[-1] = max(floors[-1], LEAST_ROW_BYTES // size)
    counts = shrink([axis.windows for axis in axes], floors, scratch_bytes, budget)
    counts = shrink(counts, [1] * len(axes), scratch_bytes, MAX_SCRATCH_BYTES)
    scratch = scratch_bytes(counts)
    columns = prod(counts) * prod(axis.kernel for axis in axes) * least * size
    if scratch > min(MAX_SCRATCH_BYTES, max(16 * columns, _LANES_BAND_BYTES)):
        return None
    times = min(_PLANES_BYTES // columns, MAX_SCRATCH_BYTES // scratch)
    extents = plane_extents(problem.planes, inner, least, times)

    def band(axis: Axis, start: int, count: int) -> tuple[int, int, Any]:
        pixel, part = axis.over_windows(start, count)
        cover = axis.over_pixels(pixel, part.size)[1] if mean and part.size else None
        return pixel * axis.pixel_step, start * axis.window_step, (part, cover)

    def make_tile(contents: list[Any]) -> Tile:
        parts, covers = zip(*contents[-len(axes) :], strict=True)
        part = Sliding(tuple(map(Loop.flipped, contents[1 : -len(axes)])), parts)
        return unfold_tile(element, part, lane, covers if mean else ())

    dims = [[Cut(problem.image_offset, problem.columns_offset, (), None)]]
    dims += map(cut_loop, map(Loop.flipped, problem.planes), extents)
    for axis, count in zip(axes, counts, strict=True):
        dims.append(cuts_along(axis.windows, count, partial(band, axis)))
    return tiled(dims, make_tile)


def _is_one_nest(problem: Sliding, size: int, mean: bool) -> bool:
    """Whether the image itself has a dense loop to match the columns', so scratch adds nothing."""
    if not problem.axes:
        return True
    if mean or any(axis.padded for axis in problem.axes):
        return False
    row = problem.axes[-1]
    along_planes = any(loop.dst_stride == 1 for loop in problem.planes)
    along_taps = row.dilation == 1 and (
        row.kernel == row.stride or row.kernel * size >= VECTOR_BYTES
    )
    along_windows = row.stride == row.window_step == 1 and row.windows * size >= HALF_VECTOR_BYTES
    return along_planes or along_taps or along_windows


def plan_im2col(windows: Windows, strides: Shape, element: Element) -> Program | None:
    """None where the taps lie so far apart that no tile of pixels is worth laying out."""
    problem = describe(windows, dense_strides(windows.columns_shape), strides)
    tiles: list[Tiled] = []
    one_nest = _is_one_nest(problem, element.size_bytes, windows.mean)
    overlapping = any(axis.kernel > axis.stride for axis in problem.axes)
    by_tables = element.tables and not windows.mean and (overlapping or not one_nest)
    if by_tables and (sheets := unfold_by_sheets(problem, element)):
        tiles += sheets
    elif one_nest:
        nest = Piece(0, 0, tuple(problem.unfolding()))
        tiles += tiled_piece(nest, element, partial(copy_tile, element))
    else:
        row = problem.axes[-1]
        lanes = HALF_VECTOR_BYTES // element.size_bytes
        peel = row.windows < row.stride and peels_well(row, lanes)
        for part in problem.peeled() if peel else [problem]:
            found = () if 0 in part.columns_shape else _banded(part, element, windows.mean)
            if found is None:
                return None
            tiles += found
    return assemble(tiles, element, windows.image_shape, strides, windows.columns_shape)
