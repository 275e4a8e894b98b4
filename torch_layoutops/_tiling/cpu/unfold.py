"""im2col.

Without padding it is one loop nest, whose source overlaps itself. With padding, or where that
nest has no long dense loop, each tile first lays its pixels out in scratch, between zeros:

- as rows, split by pixel % stride, so that each tap's share of a row is one dense run; or
- as lanes, with the planes innermost, for channels_last and for rows shorter than a vector. The
  columns are then a transpose of the scratch.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod
from typing import Any

from ..._geometry.checks import Shape, ceil_div
from ..._geometry.windows import Windows
from ..nest import Loop, dense_strides, simplify
from .program import Program, Step
from .sliding import Axis, Sliding, cuts_along, describe, plane_extents, shrink
from .steps import (
    HALF_VECTOR_BYTES,
    INPUT,
    LINE_BYTES,
    OUTPUT,
    SCRATCH,
    VECTOR_BYTES,
    Element,
    Place,
    full,
)
from .copies import copy_tile
from .tiles import Cut, Piece, Tile, Tiled, assemble, cut_loop, joined, tiled, tiled_piece

_COLUMNS_TILE_BYTES = 32 << 10
_LANES_SCRATCH_BYTES = 64 << 10
_MAX_SCRATCH_BYTES = 1 << 20


def _reversed(loop: Loop) -> Loop:
    return Loop(loop.extent, loop.valid, loop.dst_stride, loop.src_stride)


def _window_loops(axis: Axis, pixel_step: int) -> list[Loop]:
    return [
        full(axis.kernel, axis.dilation * pixel_step, axis.tap_step),
        full(axis.windows, axis.stride * pixel_step, axis.window_step),
    ]


def _as_lanes(
    image: Place, free: Place, planes: list[Loop], axes: list[Axis], lane: int, element: Element
) -> tuple[list[Step], int]:
    shape = [*(loop.extent for loop in planes), *(axis.reach for axis in axes)]
    steps = dense_strides(shape, [*(i for i in range(len(shape)) if i != lane), lane])
    load = [full(x.extent, x.src_stride, step) for x, step in zip(planes, steps, strict=False)]
    emit = [full(x.extent, step, x.dst_stride) for x, step in zip(planes, steps, strict=False)]
    corner = 0
    for axis, step in zip(axes, steps[len(planes) :], strict=True):
        load.append(full(axis.size, axis.pixel_step, step))
        emit += _window_loops(axis, step)
        corner += axis.before * step
    return element.copy(image, free.at(corner), load) + element.copy(free, OUTPUT, emit), prod(
        shape
    )


def _as_rows(
    image: Place, free: Place, planes: list[Loop], axes: list[Axis], element: Element
) -> tuple[list[Step], int]:
    *outer, row = axes
    if row.tap_step == 1 != row.window_step:
        row = row.swapped()
    stride, lead = row.stride, ceil_div(row.before, row.stride)
    width = lead + ceil_div(row.reach - row.before, stride)
    shape = [*(loop.extent for loop in planes), stride, *(axis.reach for axis in outer), width]
    steps = dense_strides(shape)
    residue_step = steps[len(planes)]
    load = [full(x.extent, x.src_stride, step) for x, step in zip(planes, steps, strict=False)]
    emit = [full(x.extent, step, x.dst_stride) for x, step in zip(planes, steps, strict=False)]
    corner = lead
    for axis, step in zip(outer, steps[len(planes) + 1 :], strict=False):
        load.append(full(axis.size, axis.pixel_step, step))
        emit += _window_loops(axis, step)
        corner += axis.before * step

    found, (whole, left) = [], divmod(row.size, stride)
    for start, count, residues in ((0, whole, stride), (whole, 1, left)):
        if count and residues:
            split = (
                full(count, stride * row.pixel_step, 1),
                full(residues, row.pixel_step, residue_step),
            )
            src = image.at(start * stride * row.pixel_step)
            found += element.copy(src, free.at(corner + start), [*load, *split])
    taps = [divmod(tap * row.dilation - row.before, stride) for tap in range(row.kernel)]
    offsets = [
        (residue * residue_step + lead + shift, tap * row.tap_step)
        for tap, (shift, residue) in enumerate(taps)
    ]
    if row.window_step != 1:
        emit.append(full(row.windows, 1, row.window_step))
        for src_offset, dst_offset in offsets:
            found += element.copy(free.at(src_offset), OUTPUT.at(dst_offset), emit)
        return found, prod(shape)
    # In the columns' own order, which the hardware prefetches best.
    inside = simplify(loop for loop in emit if loop.dst_stride < row.tap_step or row.kernel == 1)
    around = [loop for loop in emit if loop.dst_stride >= row.tap_step and row.kernel > 1]
    found += element.listed_copy(
        free, OUTPUT, [*around, *inside[:-1]], offsets, inside[-1], row.windows
    )
    return found, prod(shape)


def _averaged(
    planes: list[Loop], covers: list[Axis], dst: Place, element: Element
) -> tuple[list[Step], list[int]]:
    """Write the tile's pixels, each over its cover, to a dense array. Returns its strides too."""
    shape = [*(loop.extent for loop in planes), *(axis.size for axis in covers)]
    dense, found = dense_strides(shape), []
    image = [*(loop.src_stride for loop in planes), *(axis.pixel_step for axis in covers)]
    # Pieces in pixels, which are then scaled for both arrays.
    dims = [[Piece(0, 0, (full(loop.extent, 0, 1),))] for loop in planes]
    dims += Sliding((), tuple(axis._replace(pixel_step=1) for axis in covers)).pieces()[1:]
    scaled = [
        [
            Piece(
                p.dst_offset * src,
                p.dst_offset * to,
                tuple(full(x.extent, x.dst_stride * src, x.dst_stride * to) for x in p.loops),
                p.terms,
            )
            for p in dim
        ]
        for dim, src, to in zip(dims, image, dense, strict=True)
    ]
    for piece in joined(scaled):
        places = INPUT.at(piece.src_offset), dst.at(piece.dst_offset)
        found += element.sum(*places, piece.loops, (), divisor=prod(t.extent for t in piece.terms))
    return found, list(dense)


def _tile(lane: int | None, element: Element, plane_loops: int, contents: list[Any]) -> Tile:
    planes: list[Loop] = contents[:plane_loops]
    axes: list[Axis] = [axis for axis, _ in contents[plane_loops:]]
    covers: list[Axis] = [cover for _, cover in contents[plane_loops:] if cover]
    part = Sliding(tuple(planes), tuple(axes))
    if part.image_elems == 0:
        loops = [*planes, *(loop for axis in axes for loop in _window_loops(axis, 0))]
        return Tile(element.zero(OUTPUT, loops), part.columns_elems)
    image, steps, taken = INPUT, [], 0
    if covers:
        image, taken = SCRATCH, part.image_elems
        steps, dense = _averaged(planes, covers, image, element)
        planes = [x._replace(src_stride=step) for x, step in zip(planes, dense, strict=False)]
        axes = [
            a._replace(pixel_step=step) for a, step in zip(axes, dense[plane_loops:], strict=True)
        ]
    free = SCRATCH.at(taken)
    if lane is None:
        moves, padded = _as_rows(image, free, planes, axes, element)
    else:
        moves, padded = _as_lanes(image, free, planes, axes, lane, element)
    setup = element.zero(free, [full(padded, 1, 1)])
    return Tile(steps + moves, part.image_elems + part.columns_elems, setup, taken + padded)


def _lane_loop(problem: Sliding, element: Element) -> int | None:
    """The plane loop to put innermost in scratch, or None for rows."""
    size, row = element.size_bytes, problem.axes[-1]
    wide = [i for i, x in enumerate(problem.planes) if x.extent * size >= HALF_VECTOR_BYTES]
    if not wide:
        return None
    lane = min(wide, key=lambda i: problem.planes[i].dst_stride)
    run = row.windows if row.window_step == 1 else row.kernel if row.tap_step == 1 else 1
    return (
        lane
        if (
            problem.planes[lane].dst_stride == 1
            and (row.window_step != 1 or row.pixel_step == 1 or run < 16)
        )
        or run * size < 24
        else None
    )


def _staged(problem: Sliding, element: Element, mean: bool) -> Iterator[Tiled] | None:
    """None if even one window is too sparse to lay out."""
    size, lane = element.size_bytes, _lane_loop(problem, element)
    axes = problem.axes
    lanes = 1 if lane is None else min(problem.planes[lane].extent, LINE_BYTES // size)

    if lane is None and problem.planes[-1].dst_stride == 1:
        lanes = min(problem.planes[-1].extent, LINE_BYTES // size)

    def scratch_bytes(counts: Sequence[int]) -> int:
        reaches = (a._replace(windows=n).reach for a, n in zip(axes, counts, strict=True))
        spare = 2 * max(axes[-1].stride, axes[-1].dilation)  # rows are rounded out to whole strides
        *heights, width = reaches
        return prod(heights) * (width + spare) * lanes * size

    def columns_bytes(counts: Sequence[int]) -> int:
        return prod(a.kernel * n for a, n in zip(axes, counts, strict=True)) * lanes * size

    cost, budget = (
        (scratch_bytes, (32 if lanes == 1 else 256) << 10)
        if lane is None
        else (scratch_bytes, _LANES_SCRATCH_BYTES)
    )
    # Neighbouring tiles load the same halo; keep it a small part.
    floors = [ceil_div(2 * (a.kernel - 1) * a.dilation, a.stride) for a in axes]
    floors[-1] = max(floors[-1], 16 * VECTOR_BYTES // size)
    counts = shrink([a.windows for a in axes], floors, cost, budget)
    counts = shrink(counts, [1] * len(axes), scratch_bytes, _MAX_SCRATCH_BYTES)
    if scratch_bytes(counts) > min(_MAX_SCRATCH_BYTES, 16 * max(columns_bytes(counts), 4096)):
        return None
    room = min(
        _COLUMNS_TILE_BYTES // columns_bytes(counts), _MAX_SCRATCH_BYTES // scratch_bytes(counts)
    )
    first = len(problem.planes) - 1 if lane is None else lane
    extents = plane_extents(problem.planes, first, lanes * max(room, 1))
    extents[first] = max(extents[first], lanes)

    def part(axis: Axis, start: int, count: int) -> tuple[int, int, Any]:
        pixel, inner = axis.over_windows(start, count)
        cover = axis.over_pixels(pixel, inner.size)[1] if mean and inner.size else None
        return pixel * axis.pixel_step, start * axis.window_step, (inner, cover)

    dims = [*map(cut_loop, map(_reversed, problem.planes), extents)]
    dims += [cuts_along(a.windows, n, partial(part, a)) for a, n in zip(axes, counts, strict=True)]
    origin = [Cut(problem.image_offset, problem.columns_offset, (), None)]
    return tiled([origin, *dims], lambda c: _tile(lane, element, len(extents), c[1:]))


def _unpadded(problem: Sliding, element: Element) -> Iterator[Tiled]:
    loops = [*map(_reversed, problem.planes)]
    loops += [loop for axis in problem.axes for loop in _window_loops(axis, axis.pixel_step)]
    return tiled_piece(Piece(0, 0, tuple(loops)), element, partial(copy_tile, element))


def _suits_one_nest(problem: Sliding, element: Element) -> bool:
    """Whether the image itself has a dense loop to match the columns', so scratch adds nothing."""
    if any(axis.padded for axis in problem.axes):
        return False
    if not problem.axes or any(loop.dst_stride == 1 for loop in problem.planes):
        return True
    row, size = problem.axes[-1], element.size_bytes
    if row.dilation == 1 and (row.kernel == row.stride or row.kernel * size >= VECTOR_BYTES):
        return True
    return row.stride == row.window_step == 1 and row.windows * size >= HALF_VECTOR_BYTES


def plan_im2col(windows: Windows, strides: Shape, element: Element) -> Program | None:
    """None where the taps lie so far apart that no tile of pixels is worth laying out."""
    problem = describe(windows, dense_strides(windows.columns_shape), strides)
    tiles: list[Tiled] = []
    if not (windows.mean and problem.axes) and _suits_one_nest(problem, element):
        tiles += _unpadded(problem, element)
    else:
        row = problem.axes[-1]
        for part in problem.peeled() if row.windows < row.stride else [problem]:
            if part.columns_elems:
                found = _staged(part, element, windows.mean)
                if found is None:
                    return None
                tiles += found
    return assemble(tiles, element, windows.image_shape, strides, windows.columns_shape)
