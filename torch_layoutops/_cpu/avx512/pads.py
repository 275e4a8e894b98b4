"""circular_pad of small planes, and its gradient, from a table of every cell's source.

`loops` run over the output's dims, of which `axes` are the last.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, combinations
from math import gcd, prod

import numpy as np

from ..._geometry.padding import PadAxis
from ..._ir import Loop, dense_strides, simplify
from ..lower.planes import tiled_planes
from ..lower.steps import INPUT, OUTPUT, Element, full
from ..lower.streams import STREAM_BYTES
from ..lower.tiles import TILE_BYTES, Cut, Piece, Tile, Tiled
from ..program import LINE_BYTES, VECTOR_BYTES, Step
from .tables import CACHED_TABLES, NOTHING, Cells, Table, crossed, permute, ramp, targets_of

_LEAST_TABLE_BYTES = 2 * LINE_BYTES  # below this, too much of the last line is stored twice
_MOST_TABLE_BYTES = 32 << 10
_MOST_GROUP_BYTES = 8 << 10
_LEAST_GROUPS = 4  # in a tile, to share the cost of reading the table
# Beyond these, a pad's edges are a small part of a transpose, and its tiles outgrow L2's share.
_MOST_LISTED_CELLS, _MOST_LISTED_ROW = 1280, 64
_MOST_TWO_LINE_CELLS = _MOST_LISTED_CELLS // 2

_Finish = Callable[[tuple[Loop, ...]], list[Step]]


def _sources(axes: Sequence[PadAxis], loops: Sequence[Loop]) -> Cells:
    cells = (a.start + (ramp(a.padded, 1) - a.lead % a.kept) % a.kept for a in axes)
    return crossed(cell * loop.src_stride for cell, loop in zip(cells, loops, strict=True))


@lru_cache(CACHED_TABLES)
def _forward(axes: tuple[PadAxis, ...], loops: tuple[Loop, ...], size: int) -> Table | None:
    return permute(_sources(axes, loops), targets_of(loops), size)


@lru_cache(CACHED_TABLES)
def _backward(axes: tuple[PadAxis, ...], loops: tuple[Loop, ...], size: int) -> Table | None:
    if any(a.kept < a.size or a.padded > 2 * a.size for a in axes):
        return None
    own, other = [], []
    for a, loop in zip(axes, loops, strict=True):
        cells = ramp(a.size, 1) + a.lead
        twins = np.where(cells >= a.size, cells - a.size, cells + a.size)
        own.append(cells * loop.src_stride)
        other.append(np.where(twins < a.padded, twins * loop.src_stride, NOTHING))

    def wrapped(*dims: int) -> Cells:
        return crossed(other[i] if i in dims else own[i] for i in range(len(axes)))

    # A cell's own copy and its twin on one axis; then the same for its twin on an inner axis. Any
    # terms will do for a cell that wraps on more than two.
    terms = np.stack([wrapped(), *[np.full_like(wrapped(), NOTHING)] * 3])
    padded = [i for i, a in enumerate(axes) if a.padded > a.size]
    for dim in reversed(padded):
        np.copyto(terms[1], wrapped(dim), where=wrapped(dim) < NOTHING)
    for outer, inner in combinations(padded, 2):
        both = wrapped(outer, inner)
        np.copyto(terms[2:], np.stack([wrapped(inner), both]), where=both < NOTHING)
    return permute(terms, targets_of(loops), size, adds=True)


def _tiles(
    tabulate: Callable[..., Table | None],
    element: Element,
    axes: Sequence[PadAxis],
    loops: Sequence[Loop],
    finish: _Finish,
) -> Iterator[Tiled] | None:
    first, size = len(loops) - len(axes), element.size_bytes
    (*outer, last), inside = simplify(loops[:first]), loops[first:]
    cells = prod(loop.extent for loop in inside)
    if not axes or inside[-1][2:] != (1, 1) or not all(axis.wrap for axis in axes):
        return None
    if inside[-1].extent * size >= STREAM_BYTES:  # such rows copy as fast without one
        return None
    # One table takes enough planes to end on a line, so that every store is aligned.
    count = gcd(LINE_BYTES // gcd(cells * size, LINE_BYTES), last.extent)
    if count * cells * size > _MOST_GROUP_BYTES or last.dst_stride != cells:
        count = 1
    group, group_bytes = full(count, *last[2:]), count * cells * size
    if group_bytes > _MOST_TABLE_BYTES or LINE_BYTES != group_bytes < _LEAST_TABLE_BYTES:
        return None
    unpadded = PadAxis(count, count, 0, count, 0, True)
    if not (table := tabulate((unpadded, *axes), (group, *inside), size)):
        return None

    def make_tile(groups: tuple[Loop, ...]) -> Tile:
        steps = [element.gather(INPUT, OUTPUT, groups, table), *finish((*groups, group))]
        return Tile(steps, 2 * count * cells * prod(loop.extent for loop in groups))

    groups = *outer, full(last.extent // count, count * last.src_stride, count * last.dst_stride)
    return tiled_planes(
        groups, len(outer), max(TILE_BYTES // group_bytes, _LEAST_GROUPS), make_tile
    )


def pad_by_table(
    element: Element, axes: Sequence[PadAxis], loops: Sequence[Loop]
) -> Iterator[Tiled] | None:
    return _tiles(_forward, element, axes, loops, lambda planes: []) if element.tables else None


def pad_by_transpose(
    element: Element, axes: Sequence[PadAxis], loops: Sequence[Loop], slices: Sequence[Piece]
) -> Iterator[Tiled] | None:
    """From channels_last: each cell of a plane is one source row of a transpose.

    A volume comes as `slices`, the pieces of its depth, and `loops` then leave that dim out.
    """
    first, size = len(loops) - len(axes), element.size_bytes
    (*batch, across), inside = simplify(loops[:first]), loops[first:]
    cells = prod(loop.extent for loop in inside)
    small = cells * size >= VECTOR_BYTES and cells <= _MOST_LISTED_CELLS and size <= 8
    if not small or inside[-1].extent > _MOST_LISTED_ROW or not all(axis.wrap for axis in axes):
        return None
    dense = tuple(x.dst_stride for x in inside) == dense_strides([x.extent for x in inside])
    if not dense or across.src_stride != 1 or across.extent * size < VECTOR_BYTES:
        return None
    rows = _sources(axes, inside).ravel().tolist()

    def make_tile(planes: tuple[Loop, ...]) -> Tile:
        step = element.listed_transpose(INPUT, OUTPUT, planes[:-1], rows, planes[-1])
        return Tile([step], 2 * cells * prod(loop.extent for loop in planes))

    lines = 2 if cells <= _MOST_TWO_LINE_CELLS else 1  # from each cell, in a tile
    count = max(TILE_BYTES // (cells * size), lines * LINE_BYTES // size)

    def tiles(piece: Piece) -> Iterator[Tiled]:
        planes = [*batch, *piece.loops, across]
        for (src, dst, grid, _), tile in tiled_planes(planes, len(planes) - 1, count, make_tile):
            yield Cut(piece.src_offset + src, piece.dst_offset + dst, grid, None), tile

    return chain.from_iterable(map(tiles, slices))


def pad_backward_by_table(
    element: Element, axes: Sequence[PadAxis], loops: Sequence[Loop], corners: _Finish
) -> Iterator[Tiled] | None:
    """A table nests sums only two deep, so cells that wrap on more axes are written again.

    `corners` gives the steps for those cells of some planes.
    """
    return _tiles(_backward, element, axes, loops, corners) if element.sums_by_tables else None
