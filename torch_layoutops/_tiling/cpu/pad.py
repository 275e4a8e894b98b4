"""circular_pad and its gradient.

Each padded dim falls into a few affine pieces. A tile runs all the pieces inside it, the bulk
first, so the thin edges find their lines in cache. Small planes are nearly all edge: they are
transposed so that every cell is a vector of planes, and transposed back.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

from ..._geometry.checks import Shape, ceil_div
from ..._geometry.padding import PadAxis, Padding
from ..nest import Loop, dense_strides, simplify
from .program import LINE_BYTES, VECTOR_BYTES, Program, Step
from .steps import INPUT, OUTPUT, SCRATCH, Element, Place, full
from .tiles import (
    K,
    TILE_BYTES,
    Cut,
    Piece,
    Tile,
    Tiled,
    assemble,
    cut_loop,
    joined,
    tile_extents,
    tiled,
)

_SMALL_PLANE_CELLS = 512  # at a cache line of planes for each cell, this fills L1


def _blank(start: int, end: int, dst: int) -> Piece:
    return Piece(0, start * dst, (Loop(end - start, 0, 0, dst),))


def _forward_pieces(axis: PadAxis, src: int, dst: int) -> list[Piece]:
    _, padded, start, kept, lead, wrap = axis
    head = lead % kept if wrap else lead
    copies = (padded - head) // kept if wrap else 1
    end = head + copies * kept
    middle = Piece(start * src, head * dst, (full(copies, 0, kept * dst), full(kept, src, dst)))
    if not wrap:
        return [_blank(0, head, dst), middle, _blank(end, padded, dst)]
    before = Piece((start + kept - head) * src, 0, (full(head, src, dst),))
    return [before, middle, Piece(start * src, end * dst, (full(padded - end, src, dst),))]


def _backward_pieces(axis: PadAxis, src: int, dst: int) -> list[Piece]:
    size, padded, start, kept, lead, wrap = axis
    # A kept cell's first term, and its number of terms, change only where the output's ends land.
    ends = {0, kept, -lead % kept, (padded - lead) % kept} if wrap else {0, kept}
    pieces = [_blank(0, start, dst)]
    for low, high in pairwise(sorted(ends)):
        first = (low + lead) % kept if wrap else lead
        terms = full(ceil_div(padded - first, kept) if wrap else 1, kept * src, 0)
        pieces.append(
            Piece(first * src, (start + low) * dst, (full(high - low, src, dst),), (terms,))
        )
    return [*pieces, _blank(start + kept, size, dst)]


def _forward_steps(element: Element, src: Place, dst: Place, piece: Piece) -> list[Step]:
    return element.fill(dst, piece.loops) if piece.blank else element.copy(src, dst, piece.loops)


def _wrapping_steps(
    row: PadAxis, element: Element, src: Place, dst: Place, piece: Piece
) -> list[Step]:
    """Each point of the piece is a whole row."""
    if piece.blank:
        return element.fill(dst, (*piece.loops, full(row.padded, 1, 1)))
    return [element.wrap(src.at(row.start), dst.at(row.lead), piece.loops, row.kept, row.lead)]


def _backward_steps(element: Element, src: Place, dst: Place, piece: Piece) -> list[Step]:
    if piece.blank or all(term.extent == 1 for term in piece.terms):
        return element.copy(src, dst, piece.loops)
    # The outermost axis is reduced first, so its terms are the innermost loop.
    return element.sum(src, dst, piece.loops, piece.terms[::-1], nested=True)


def _paired(pieces: list[Piece]) -> list[Piece]:
    """Equal edges as one piece with a loop over the two, for fewer steps."""
    first, last = pieces[0], pieces[-1]
    if first is last or (first.loops, first.terms) != (last.loops, last.terms):
        return pieces
    both = full(2, last.src_offset - first.src_offset, last.dst_offset - first.dst_offset)
    return [first._replace(loops=(both, *first.loops)), *pieces[1:-1]]


def _cuts(pieces: list[Piece], extent: int) -> Iterator[Cut]:
    """A dim that a tile does not span is cut piece by piece. Each content is a list of pieces."""
    if extent >= sum(piece.points for piece in pieces):
        yield Cut(0, 0, (), _paired(pieces))
        return
    for piece in pieces:
        *copies, run = piece.loops
        for outer in cut_loop(copies[0] if copies else full(1, 0, 0), max(extent // run.extent, 1)):
            for inner in cut_loop(run, extent):
                yield Cut(
                    piece.src_offset + outer.src_offset + inner.src_offset,
                    piece.dst_offset + outer.dst_offset + inner.dst_offset,
                    outer.grid + inner.grid,
                    [Piece(0, 0, (outer.content, inner.content), piece.terms)],
                )


class _Dim(NamedTuple):
    axis: PadAxis
    src_size: int
    loop: Loop  # over the output


class _Job(NamedTuple):
    element: Element
    split: Callable[[PadAxis, int, int], list[Piece]]
    lower: Callable[[Element, Place, Place, Piece], list[Step]]
    planes: tuple[Loop, ...]
    dims: list[_Dim]  # those that the pad changes
    point_elems: int = 1

    def pieces(self, dim: _Dim, src: int, dst: int) -> list[Piece]:
        return [piece for piece in self.split(dim.axis, src, dst) if piece.points]

    def tile(self, src: Place, dst: Place, dims: Sequence[Sequence[Piece]]) -> Tile:
        pieces = sorted(joined(dims), key=lambda piece: -piece.points)
        steps = [
            step
            for piece in pieces
            for step in self.lower(
                self.element, src.at(piece.src_offset), dst.at(piece.dst_offset), piece
            )
        ]
        return Tile(steps, self.point_elems * sum(piece.traffic_elems for piece in pieces))

    def in_place(self) -> Iterator[Tiled]:
        budget = max(TILE_BYTES // self.element.size_bytes // self.point_elems, 1)
        extents = tile_extents([*self.planes, *(dim.loop for dim in self.dims)], budget)
        pieces = [[Piece(0, 0, (loop,))] for loop in self.planes]
        pieces += [self.pieces(dim, dim.loop.src_stride, dim.loop.dst_stride) for dim in self.dims]
        cuts = [list(_cuts(*dim)) for dim in zip(pieces, extents, strict=True)]
        return tiled(cuts, partial(self.tile, INPUT, OUTPUT))

    def _lanes_tile(self, planes: list[Any]) -> Tile:
        lanes, copy = planes[-1], self.element.copy
        src_shape = [*(dim.src_size for dim in self.dims), lanes.extent]
        dst_shape = [*(dim.loop.extent for dim in self.dims), lanes.extent]
        src_steps, dst_steps = dense_strides(src_shape), dense_strides(dst_shape)
        real, padded = [*(dim.loop for dim in self.dims), lanes], SCRATCH.at(prod(src_shape))
        load = copy(
            INPUT, SCRATCH, list(map(full, src_shape, (x.src_stride for x in real), src_steps))
        )
        store = copy(
            padded, OUTPUT, list(map(full, dst_shape, dst_steps, (x.dst_stride for x in real)))
        )
        dims = list(map(_paired, map(self.pieces, self.dims, src_steps, dst_steps)))
        inner = self.tile(SCRATCH, padded, [*dims, [Piece(0, 0, (full(lanes.extent, 1, 1),))]])
        elems = prod(src_shape) + prod(dst_shape)
        return Tile([*load, *inner.steps, *store], elems, scratch_elems=elems)

    def tiles(self, short_row_bytes: int) -> Iterator[Tiled]:
        size, (*outer, lanes) = self.element.size_bytes, self.planes
        cells = prod(max(dim.src_size, dim.loop.extent) for dim in self.dims)
        row = self.dims[-1] if self.dims else None
        short = row and row.loop.dst_stride == 1 and row.axis.kept * size < short_row_bytes
        if not short or cells > _SMALL_PLANE_CELLS or lanes.extent * size < VECTOR_BYTES:
            return self.in_place()
        lines = max(K("PL", 128) // cells, 1)
        cuts = [
            *(cut_loop(loop, 1) for loop in outer),
            cut_loop(lanes, lines * K("PB", 64) // size),
        ]
        return tiled(cuts, self._lanes_tile)


def _dims(
    axes: Sequence[PadAxis], src_shape: Shape, loops: Sequence[Loop]
) -> tuple[tuple[Loop, ...], list[_Dim]]:
    """The loops that the pad leaves alone, and the dims that it changes."""
    first = len(loops) - len(axes)
    changed = {i: a for i, a in enumerate(axes, first) if not a.size == a.kept == a.padded}
    planes = simplify(loop for i, loop in enumerate(loops) if i not in changed)
    return planes, [_Dim(axis, src_shape[i], loops[i]) for i, axis in changed.items()]


def _loops(dst_shape: Shape, strides: Shape, channels_last: bool) -> list[Loop]:
    order = (0, *range(2, len(dst_shape)), 1) if channels_last else None
    return list(map(full, dst_shape, strides, dense_strides(dst_shape, order)))


def _wraps_in_one_step(row: PadAxis, loop: Loop, size: int) -> bool:
    symmetric = row.wrap and row.padded == row.kept + 2 * row.lead
    fits = row.lead * size in (2, 4, 8, 16) and VECTOR_BYTES <= row.kept * size <= TILE_BYTES
    return symmetric and fits and loop.src_stride == loop.dst_stride == 1


def plan_pad(padding: Padding, strides: Shape, element: Element, channels_last: bool) -> Program:
    shape, output_shape, axes = padding
    loops = _loops(output_shape, strides, channels_last)
    if axes and _wraps_in_one_step(axes[-1], loops[-1], element.size_bytes):
        lower, rows = partial(_wrapping_steps, axes[-1]), _dims(axes[:-1], shape, loops[:-1])
        tiles = _Job(element, _forward_pieces, lower, *rows, axes[-1].padded).in_place()
    else:
        tiles = _Job(element, _forward_pieces, _forward_steps, *_dims(axes, shape, loops)).tiles(
            K("PF", 32)
        )
    return assemble(tiles, element, shape, strides, output_shape)


def plan_pad_backward(
    padding: Padding, strides: Shape, element: Element, channels_last: bool
) -> Program:
    output_shape, shape, axes = padding
    dims = _dims(axes, shape, _loops(output_shape, strides, channels_last))
    tiles = _Job(element, _backward_pieces, _backward_steps, *dims).tiles(K("PG", 64))
    return assemble(tiles, element, shape, strides, output_shape)
