"""circular_pad and its gradient.

Each padded dim falls into a few affine pieces. A tile runs all the pieces inside it, the bulk
first, so the thin edges find their lines in cache.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from math import prod

from ..._geometry.checks import Shape, ceil_div
from ..._geometry.padding import PadAxis, Padding
from ..._ir import Loop, channels_last_order, dense_strides, simplify
from ..avx512.pads import pad_backward_by_table, pad_by_table, pad_by_transpose
from ..lower.steps import INPUT, OUTPUT, Element, Place, full
from ..lower.tiles import (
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
    without_leftover,
)
from ..program import LINE_BYTES, Kind, Program, Step

_ROW_TILE_BYTES = 256 << 10
_LEAST_ROW_TILES = 256  # so that many threads still get even shares
_LEAST_UNSLICED_ROW = 32  # such rows fill a transpose's tiles, and their edges are a small part

_Lowering = Callable[[Element, Place, Place, Piece], list[Step]]


def _blank(start: int, end: int, dst: int) -> Piece:
    return Piece(0, start * dst, (Loop(end - start, 0, 0, dst),))


def _forward_pieces(axis: PadAxis, src: int, dst: int, in_one_tile: bool) -> list[Piece]:
    _, padded, start, kept, lead, wrap = axis
    head = lead % kept if wrap else lead
    copies = (padded - head) // kept if wrap else 1
    end = head + copies * kept
    middle = Piece(start * src, head * dst, (full(copies, 0, kept * dst), full(kept, src, dst)))
    if not wrap:
        return [_blank(0, head, dst), middle, _blank(end, padded, dst)]
    before = Piece((start + kept - head) * src, 0, (full(head, src, dst),))
    return [before, middle, Piece(start * src, end * dst, (full(padded - end, src, dst),))]


def _backward_pieces(axis: PadAxis, src: int, dst: int, in_one_tile: bool) -> list[Piece]:
    size, padded, start, kept, lead, wrap = axis
    # A kept cell's first term, and its number of terms, change only where the output's ends land.
    ends = {0, kept, -lead % kept, (padded - lead) % kept} if wrap else {0, kept}
    pieces = [_blank(0, start, dst)]
    for low, high in pairwise(sorted(ends)):
        first = (low + lead) % kept if wrap else lead
        terms = full(ceil_div(padded - first, kept) if wrap else 1, kept * src, 0)
        if in_one_tile and dst == terms.extent == 1 and 2 * (high - low) > kept:
            # Whole rows store aligned. The edges, being smaller, come later and overwrite theirs.
            first, low, high = lead, 0, kept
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
    return [element.row_step(Kind.WRAP, src, dst.at(row.lead), piece.loops, row.size, row.lead)]


def _backward_steps(element: Element, src: Place, dst: Place, piece: Piece) -> list[Step]:
    if piece.blank or piece.term_count == 1:
        return element.copy(src, dst, piece.loops)
    # The outermost axis is reduced first, so its terms are the innermost loop.
    return element.sum(src, dst, piece.loops, piece.terms[::-1], nested=True)


def _unwrapping_steps(
    row: PadAxis, element: Element, src: Place, dst: Place, piece: Piece
) -> list[Step]:
    """Each point of the piece is a whole row. Rows that are sums themselves go piece by piece."""
    if piece.term_count == 1 and not piece.blank:
        return [
            element.row_step(Kind.UNWRAP, src.at(row.lead), dst, piece.loops, row.size, row.lead)
        ]
    parts = _paired([part for part in _backward_pieces(row, 1, 1, True) if part.points])
    return _steps(
        _backward_steps,
        element,
        src,
        dst,
        joined([[piece._replace(src_offset=0, dst_offset=0)], parts]),
    )


def _corner_steps(
    element: Element, axes: Sequence[PadAxis], loops: Sequence[Loop], planes: tuple[Loop, ...]
) -> list[Step]:
    """The gradient's cells that wrap on more than two axes, in whole planes."""
    dims = [[Piece(0, 0, planes)]]
    for axis, loop in zip(axes, loops[-len(axes) :], strict=True):
        dims.append(_paired([p for p in _backward_pieces(axis, *loop[2:], False) if p.points]))
    corners = (p for p in joined(dims) if sum(term.extent > 1 for term in p.terms) > 2)
    return _steps(_backward_steps, element, INPUT, OUTPUT, corners)


def _steps(
    lower: _Lowering, element: Element, src: Place, dst: Place, pieces: Iterable[Piece]
) -> list[Step]:
    return [
        step
        for piece in sorted(pieces, key=lambda piece: -piece.points)
        for step in lower(element, src.at(piece.src_offset), dst.at(piece.dst_offset), piece)
    ]


def _paired(pieces: list[Piece]) -> list[Piece]:
    """Equal edges as one piece with a loop over the two, for fewer steps."""
    first, last = pieces[0], pieces[-1]
    if first is last or (first.loops, first.terms) != (last.loops, last.terms):
        return pieces
    both = full(2, last.src_offset - first.src_offset, last.dst_offset - first.dst_offset)
    return [first._replace(loops=(both, *first.loops)), *pieces[1:-1]]


def _cuts(pieces: list[Piece], extent: int) -> Iterator[Cut]:
    """A dim that a tile does not span is cut piece by piece. Each content is a list of pieces."""
    for piece in pieces:
        *copies, run = piece.loops
        for outer in cut_loop(copies[0] if copies else full(1, 0, 0), max(extent // run.extent, 1)):
            for inner in cut_loop(run, without_leftover(run, extent)):
                yield Cut(
                    piece.src_offset + outer.src_offset + inner.src_offset,
                    piece.dst_offset + outer.dst_offset + inner.dst_offset,
                    outer.grid + inner.grid,
                    [Piece(0, 0, (outer.content, inner.content), piece.terms)],
                )


def _plan(
    element: Element,
    axes: Sequence[PadAxis],
    loops: Sequence[Loop],
    split: Callable[[PadAxis, int, int, bool], list[Piece]],
    lower: _Lowering,
    point_elems: int = 1,
) -> Iterator[Tiled]:
    """`loops` run over the output's dims, of which `axes` are the last."""
    first = len(loops) - len(axes)
    changed = {i: a for i, a in enumerate(axes, first) if not a.size == a.kept == a.padded}
    planes = simplify(loop for i, loop in enumerate(loops) if i not in changed)
    tile_elems = TILE_BYTES // element.size_bytes
    if point_elems > 1:  # a row kernel reuses nothing, and is faster the longer it runs
        share = point_elems * prod(loop.extent for loop in loops) // _LEAST_ROW_TILES
        tile_elems = min(max(share, tile_elems), _ROW_TILE_BYTES // element.size_bytes)
    budget = max(tile_elems // point_elems, 1)
    extents = tile_extents([*planes, *(loops[i] for i in changed)], budget)

    dims = [
        [cut._replace(content=[Piece(0, 0, (cut.content,))]) for cut in cut_loop(loop, extent)]
        for loop, extent in zip(planes, extents, strict=False)
    ]
    for (i, axis), extent in zip(changed.items(), extents[len(planes) :], strict=True):
        spanned = 2 * extent > loops[i].extent  # worth a larger tile: its edges are then in cache
        pieces = [p for p in split(axis, *loops[i][2:], spanned) if p.points]
        dims.append([Cut(0, 0, (), _paired(pieces))] if spanned else list(_cuts(pieces, extent)))

    def make_tile(contents: list[list[Piece]]) -> Tile:
        pieces = list(joined(contents))
        traffic_elems = point_elems * sum(piece.traffic_elems for piece in pieces)
        return Tile(_steps(lower, element, INPUT, OUTPUT, pieces), traffic_elems)

    return tiled(dims, make_tile)


def _loops(dst_shape: Shape, strides: Shape, channels_last: bool) -> list[Loop]:
    order = channels_last_order(len(dst_shape)) if channels_last else None
    return list(map(full, dst_shape, strides, dense_strides(dst_shape, order)))


def _has_row_kernel(
    axes: Sequence[PadAxis], loops: Sequence[Loop], size: int, edge_bytes: Sequence[int]
) -> bool:
    """Whether the last dim is dense, fits a tile, and wraps by one small width on each side."""
    if not axes or loops[-1][2:] != (1, 1):
        return False
    row = axes[-1]
    symmetric = row.wrap and row.padded - 2 * row.lead == row.kept == row.size >= 2 * row.lead
    return symmetric and row.lead * size in edge_bytes and 8 <= row.size * size <= TILE_BYTES


def _transposed(
    element: Element, axes: Sequence[PadAxis], loops: Sequence[Loop]
) -> Iterator[Tiled] | None:
    """A volume that is too large to list goes a slice at a time."""
    whole = pad_by_transpose(element, axes, loops, [Piece(0, 0, ())])
    if whole or len(axes) != 3 or not axes[0].wrap or axes[-1].kept >= _LEAST_UNSLICED_ROW:
        return whole
    slices = [p for p in _forward_pieces(axes[0], *loops[-3][2:], False) if p.points]
    return pad_by_transpose(element, axes[1:], [*loops[:-3], *loops[-2:]], slices)


def plan_pad(padding: Padding, strides: Shape, element: Element, channels_last: bool) -> Program:
    shape, output_shape, axes = padding
    loops = _loops(output_shape, strides, channels_last)
    by_rows = _has_row_kernel(axes, loops, element.size_bytes, (2, 4, 8, 16))
    long_rows = by_rows and axes[-1].size * element.size_bytes >= LINE_BYTES
    small = None if long_rows else pad_by_table(element, axes, loops)
    if planes := small or _transposed(element, axes, loops):
        tiles = planes
    elif by_rows:
        lower = partial(_wrapping_steps, axes[-1])
        tiles = _plan(element, axes[:-1], loops[:-1], _forward_pieces, lower, axes[-1].padded)
    else:
        tiles = _plan(element, axes, loops, _forward_pieces, _forward_steps)
    return assemble(tiles, element, shape, strides, output_shape)


def plan_pad_backward(
    padding: Padding, strides: Shape, element: Element, channels_last: bool
) -> Program:
    output_shape, shape, axes = padding
    loops = _loops(output_shape, strides, channels_last)
    by_rows = element.trained and _has_row_kernel(axes, loops, element.size_bytes, (2, 4, 8))
    long_rows = by_rows and axes[-1].size * element.size_bytes >= LINE_BYTES
    corners = partial(_corner_steps, element, axes, loops)
    if not long_rows and (planes := pad_backward_by_table(element, axes, loops, corners)):
        tiles = planes
    elif by_rows:
        lower = partial(_unwrapping_steps, axes[-1])
        tiles = _plan(element, axes[:-1], loops[:-1], _backward_pieces, lower, axes[-1].size)
    else:
        tiles = _plan(element, axes, loops, _backward_pieces, _backward_steps)
    return assemble(tiles, element, shape, strides, output_shape)
