"""circular_pad and its gradient.

Each padded dim falls into a few affine pieces. A tile runs all the pieces inside it, the bulk
first, so the thin edges find their lines in cache.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from math import prod

from ..._geometry.checks import Shape, ceil_div
from ..._geometry.padding import PadAxis, Padding
from ..nest import Loop, dense_strides, simplify
from .program import VECTOR_BYTES, Program, Step
from .steps import INPUT, OUTPUT, Element, full
from .tiles import TILE_BYTES, Cut, Piece, Tile, assemble, cut_loop, joined, tile_extents, tiled

_Splitter = Callable[[PadAxis, int, int], list[Piece]]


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


def _points(piece: Piece) -> int:
    return prod(loop.extent for loop in piece.loops)


def _paired(pieces: list[Piece]) -> list[Piece]:
    """Equal edges as one piece with a loop over the two, for fewer steps."""
    first, *_, last = pieces if len(pieces) > 1 else [pieces[0], None]
    if last is None or first[2:] != last[2:] or len(first.loops) > 1:
        return pieces
    both = full(2, last.src_offset - first.src_offset, last.dst_offset - first.dst_offset)
    return [first._replace(loops=(both, *first.loops)), *pieces[1:-1]]


def _cuts(pieces: list[Piece], extent: int) -> Iterator[Cut]:
    """A dim that a tile does not span is cut piece by piece. Each content is a list of pieces."""
    if extent >= sum(map(_points, pieces)):
        yield Cut(0, 0, (), _paired(pieces))
        return
    for piece in pieces:
        *copies, run = piece.loops
        outers = cut_loop(copies[0] if copies else full(1, 0, 0), max(extent // run.extent, 1))
        for outer in outers:
            for inner in cut_loop(run, extent):
                yield Cut(
                    piece.src_offset + outer.src_offset + inner.src_offset,
                    piece.dst_offset + outer.dst_offset + inner.dst_offset,
                    outer.grid + inner.grid,
                    [Piece(0, 0, (outer.content, inner.content), piece.terms)],
                )


def _plan(
    shapes: tuple[Shape, Shape],
    axes: tuple[PadAxis, ...],
    strides: Shape,
    channels_last: bool,
    element: Element,
    split: _Splitter,
    lower: Callable[[Piece], list[Step]],
    whole_rows: bool = False,
) -> Program:
    """With `whole_rows`, pieces leave out the last dim: each of their points is a row."""
    shape, output_shape = shapes
    rank = len(shape)
    dst_strides = dense_strides(output_shape, (0, *range(2, rank), 1) if channels_last else None)
    loops = list(map(full, output_shape, strides, dst_strides))
    row_elems = loops.pop().extent if whole_rows else 1
    padded = {
        dim: axis
        for dim, axis in enumerate(axes, rank - len(axes))
        if dim < len(loops) and not axis.size == axis.kept == axis.padded
    }
    plain = simplify(loop for dim, loop in enumerate(loops) if dim not in padded)
    dims = [[Piece(0, 0, (loop,))] for loop in plain]
    for dim, axis in padded.items():
        dims.append([p for p in split(axis, strides[dim], dst_strides[dim]) if _points(p)])
    extents = tile_extents(
        [*plain, *(loops[dim] for dim in padded)],
        max(TILE_BYTES // element.size_bytes // row_elems, 1),
    )

    def make_tile(contents: list[list[Piece]]) -> Tile:
        pieces = sorted(joined(contents), key=_points, reverse=True)
        traffic = sum(_points(p) * (1 + prod(t.extent for t in p.terms)) for p in pieces)
        return Tile([step for piece in pieces for step in lower(piece)], traffic * row_elems)

    tiles = tiled([list(_cuts(*dim)) for dim in zip(dims, extents, strict=True)], make_tile)
    return assemble(tiles, element, shape, strides, output_shape)


def _wraps_in_one_step(axis: PadAxis, element: Element) -> bool:
    """Whether the WRAP kernel can pad this axis, were it dense in both tensors."""
    symmetric = axis.wrap and axis.padded == axis.kept + 2 * axis.lead
    size = element.size_bytes
    return (
        symmetric
        and axis.lead * size in (2, 4, 8, 16)
        and VECTOR_BYTES <= axis.kept * size <= TILE_BYTES // 2
    )


def plan_pad(padding: Padding, strides: Shape, element: Element, channels_last: bool) -> Program:
    row = padding.axes[-1] if padding.axes else PadAxis(1, 1, 0, 1, 0, False)
    whole_rows = _wraps_in_one_step(row, element) and strides[-1] == 1 and not channels_last

    def lower(piece: Piece) -> list[Step]:
        dst = OUTPUT.at(piece.dst_offset)
        if piece.blank:
            return element.fill(dst, (*piece.loops, full(row.padded if whole_rows else 1, 1, 1)))
        src = INPUT.at(piece.src_offset)
        if whole_rows:
            return [
                element.wrap(src.at(row.start), dst.at(row.lead), piece.loops, row.kept, row.lead)
            ]
        return element.copy(src, dst, piece.loops)

    shapes = padding.input_shape, padding.output_shape
    return _plan(
        shapes, padding.axes, strides, channels_last, element, _forward_pieces, lower, whole_rows
    )


def plan_pad_backward(
    padding: Padding, strides: Shape, element: Element, channels_last: bool
) -> Program:
    def lower(piece: Piece) -> list[Step]:
        src, dst = INPUT.at(piece.src_offset), OUTPUT.at(piece.dst_offset)
        if piece.blank or all(term.extent == 1 for term in piece.terms):
            return element.copy(src, dst, piece.loops)
        # The outermost axis is reduced first, so its terms are the innermost loop.
        return element.sum(src, dst, piece.loops, piece.terms[::-1], nested=True)

    shapes = padding.output_shape, padding.input_shape
    return _plan(shapes, padding.axes, strides, channels_last, element, _backward_pieces, lower)
