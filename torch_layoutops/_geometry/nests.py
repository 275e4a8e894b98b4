"""Turns any pair of layouts into loop nests, for the reorder engines of every back end.

Each logical axis is cut into pieces over which both layouts are affine; a box is one piece from
every axis. For (8, 20, 7, 7) float32 from NCHW to NC1HWC0 the channels give two pieces, two whole
blocks and a tail, so there are two boxes. As (extent, valid, src_stride, dst_stride):

    at 0 -> 0:      (8, 8, 980, 1176) (2, 2, 392, 392) (49, 49, 1, 8) (8, 8, 49, 1)
    at 784 -> 784:  (8, 8, 980, 1176)                  (49, 49, 1, 8) (8, 4, 49, 1)
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, product
from math import lcm, prod
from operator import mul
from typing import NamedTuple

from .checks import Shape, ceil_div
from .layouts import BLOCK, GROUP, LANE, Layout, Reorder


class Loop(NamedTuple):
    """Strides are in elements. Indices from `valid` on read nothing and write zeros."""

    extent: int
    valid: int
    src_stride: int
    dst_stride: int

    def flipped(self) -> "Loop":
        return Loop(self.extent, self.valid, self.dst_stride, self.src_stride)


def full(extent: int, src_stride: int, dst_stride: int) -> Loop:
    """A loop with no padding."""
    return Loop(extent, extent, src_stride, dst_stride)


def between(shape: Iterable[int], src: Iterable[int], dst: Iterable[int]) -> list[Loop]:
    """The loops that copy an array from some strides to others."""
    return [full(*dim) for dim in zip(shape, src, dst, strict=True)]


class Box(NamedTuple):
    """An affine part of one dim, or of several. With a `valid` of 0, it reads nothing."""

    src_offset: int
    dst_offset: int
    loops: tuple[Loop, ...]
    terms: tuple[Loop, ...] = ()  # what each point adds up, outermost first

    @property
    def blank(self) -> bool:
        return any(loop.valid == 0 for loop in self.loops)

    @property
    def points(self) -> int:
        return prod(loop.extent for loop in self.loops)

    @property
    def term_count(self) -> int:
        return prod(term.extent for term in self.terms)


class _AxisMap(NamedTuple):
    """Index to offset, as a mixed-radix number. The last unit is 1."""

    units: Shape
    strides: Shape
    span: int = 1  # zeros follow every `span` indices,
    zeros: int = 0  # this many of them

    def offset(self, index: int) -> int:
        total = 0
        for unit, stride in zip(self.units, self.strides, strict=True):
            digit, index = divmod(index, unit)
            total += digit * stride
        return total

    def room(self, level: int, index: int) -> int:
        """How many indices, from this one on, share its digit at this level."""
        for unit in self.units[: level + 1]:
            index %= unit
        return self.units[level] - index


_NOWHERE = _AxisMap((1,), (0,))


def channels_last_order(rank: int) -> Shape:
    """The dims of a channels_last tensor as they lie in memory, outermost first."""
    return (0, *range(2, rank), 1)


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> Shape:
    """Strides of a dense tensor whose dims lie in memory in `order`, outermost first."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(range(len(shape)) if order is None else order):
        strides[dim] = step
        step *= shape[dim]
    return tuple(strides)


def reach_elems(shape: Shape, strides: Shape) -> int:
    """From a tensor's first element to just past its last. It must not be empty."""
    return 1 + sum(map(mul, shape, strides)) - sum(strides)


def _axis_maps(layout: Layout, strides: Shape) -> list[_AxisMap]:
    steps, maps = layout.strides(strides), []
    for axis, (groups, span, lanes) in enumerate(layout.splits):
        levels = [(span, steps[axis, GROUP])] if groups > 1 else []
        block, lane = steps[axis, BLOCK], steps.get((axis, LANE), 0)
        if lanes == 1:
            levels.append((1, block))
        elif span <= lanes or block == lanes * lane:
            levels.append((1, lane))
        else:
            levels += [(lanes, block), (1, lane)]
        units, level_strides = zip(*levels, strict=True)
        maps.append(_AxisMap(units, level_strides, span, -span % lanes))
    return maps


class _Cutter(NamedTuple):
    """Cuts a range of one axis into affine pieces. Index `i` of dst is `i + shift` of src."""

    src: _AxisMap
    dst: _AxisMap
    shift: int = 0

    def cut(self, start: int, length: int, src_level: int = 0, dst_level: int = 0) -> list[Box]:
        """The range must stay within one digit at every level above the two given."""
        if length == 0:
            return []
        src, dst = self.src, self.dst
        src_last, dst_last = len(src.units) - 1, len(dst.units) - 1
        while src_level < src_last and length <= src.room(src_level, start + self.shift):
            src_level += 1
        while dst_level < dst_last and length <= dst.room(dst_level, start):
            dst_level += 1
        if dst_level == dst_last and dst.zeros and (start + length) % dst.span == 0:
            unpadded = self._replace(dst=dst._replace(zeros=0))
            return self._padded(unpadded.cut(start, length, src_level, dst_level), start + length)
        if src_level == src_last and dst_level == dst_last:
            loop = Loop(length, length, src.strides[-1], dst.strides[-1])
            return [Box(src.offset(start + self.shift), dst.offset(start), (loop,))]

        pieces, end = [], start + length
        src_unit, dst_unit = src.units[src_level], dst.units[dst_level]
        period = lcm(src_unit, dst_unit)
        while start < end:
            src_room = src.room(src_level, start + self.shift) if src_level < src_last else end
            dst_room = dst.room(dst_level, start) if dst_level < dst_last else end
            aligned = dst_room == dst_unit if dst_level < dst_last else src_room == src_unit
            repeats = (end - start) // period if aligned else 0
            if repeats > 1:
                src_step = period // src_unit * src.strides[src_level]
                dst_step = period // dst_unit * dst.strides[dst_level]
                loop = Loop(repeats, repeats, src_step, dst_step)
                body = self.cut(start, period, src_level, dst_level)
                pieces += [piece._replace(loops=(loop, *piece.loops)) for piece in body]
                start += repeats * period
            else:
                coarser = dst_room if dst_unit >= src_unit and dst_level < dst_last else src_room
                step = min(coarser if aligned or dst_level == dst_last else dst_room, end - start)
                pieces += self.cut(start, step, src_level, dst_level)
                start += step
        return pieces

    def _padded(self, pieces: list[Box], end: int) -> list[Box]:
        """Append the zeros that follow index `end - 1`, in the same loop where there is one."""
        zeros, stride = self.dst.zeros, self.dst.strides[-1]
        *others, last = pieces
        if len(last.loops) == 1:
            loop = last.loops[0]
            return [*others, last._replace(loops=(loop._replace(extent=loop.extent + zeros),))]
        return [*pieces, Box(0, self.dst.offset(end - 1) + stride, (Loop(zeros, 0, 0, stride),))]


def simplify(loops: Iterable[Loop]) -> tuple[Loop, ...]:
    """Drop loops of one step, order the rest by dst_stride, and fuse neighbours that can be."""
    loops = list(loops)
    blank = any(loop.valid == 0 for loop in loops)
    if blank:
        loops = [Loop(loop.extent, loop.extent, 0, loop.dst_stride) for loop in loops]
    fused: list[Loop] = []
    for loop in sorted((x for x in loops if x.extent > 1), key=lambda x: -x.dst_stride):
        n = loop.extent
        if (
            fused
            and loop.valid == n
            and fused[-1][2:] == (n * loop.src_stride, n * loop.dst_stride)
        ):
            outer = fused.pop()
            loop = loop._replace(extent=outer.extent * n, valid=outer.valid * n)
        fused.append(loop)
    fused = fused or [Loop(1, 1, 1, 1)]
    if blank:
        fused[0] = fused[0]._replace(valid=0)
    return tuple(fused)


def joined(dims: Iterable[Sequence[Box]]) -> Iterator[Box]:
    """One box for each way to take a box from every dim."""
    for parts in product(*dims):
        yield Box(
            sum(part.src_offset for part in parts),
            sum(part.dst_offset for part in parts),
            tuple(loop for part in parts for loop in part.loops),
            tuple(term for part in parts for term in part.terms),
        )


def _combined(axes: Iterable[Sequence[Box]]) -> Iterator[Box]:
    return (box._replace(loops=simplify(box.loops)) for box in joined(axes))


def _diagonal_copies(reorder: Reorder, src: list[_AxisMap], dst: list[_AxisMap]) -> Iterator[Box]:
    """Groups a period apart sit at the same place in their matrices, so they share boxes."""
    groups, src_shared, dst_shared = reorder.groups, reorder.src.diagonal, reorder.dst.diagonal
    rows, columns = reorder.sizes[0] // groups, reorder.sizes[1]
    period = min(lcm(src_shared, dst_shared), groups)
    if dst_shared > 1:
        dst = [axis._replace(zeros=0) for axis in dst]
    spatial = [_Cutter(src[a], dst[a]).cut(0, reorder.sizes[a]) for a in range(2, len(src))]
    steps = src[0].offset(period * rows), dst[0].offset(period * rows)
    for group in range(period):
        src_column, dst_column = group % src_shared * columns, group % dst_shared * columns
        yield from _combined(
            [
                [Box(0, 0, (full(ceil_div(groups - group, period), *steps),))],
                _Cutter(src[0], dst[0]).cut(group * rows, rows),
                _Cutter(src[1], dst[1], src_column - dst_column).cut(dst_column, columns),
                *spatial,
            ]
        )


def _diagonal_zeros(reorder: Reorder, dst: list[_AxisMap]) -> Iterator[Box]:
    """Everything in the block-diagonal matrices that no group covers."""
    groups, shared = reorder.groups, reorder.dst.diagonal
    rows, columns = reorder.sizes[0] // groups, reorder.sizes[1]
    matrices = reorder.dst.splits[0].groups
    height, width = (axis.span + axis.zeros for axis in dst[:2])
    step = dst[0].offset(shared * rows)
    if matrices > 1:  # address the rows of one matrix, its padding included
        dst = [_AxisMap(dst[0].units[1:], dst[0].strides[1:]), *dst[1:]]
    cutters = [_Cutter(_NOWHERE, axis._replace(zeros=0)) for axis in dst]
    spatial = [cutter.cut(0, n) for cutter, n in zip(cutters, reorder.sizes, strict=True)][2:]

    def blank(first: int, count: int, row_range: range, column_range: range) -> Iterator[Box]:
        stack = [Box(0, first * step, (Loop(count, 0, 0, step),))] if count else []
        row_pieces = cutters[0].cut(row_range.start, len(row_range))
        column_pieces = cutters[1].cut(column_range.start, len(column_range))
        return _combined([stack, row_pieces, column_pieces, *spatial])

    for place in range(shared):
        count, own = ceil_div(groups - place, shared), range(place * rows, (place + 1) * rows)
        yield from blank(0, count, own, range(place * columns))
        yield from blank(0, count, own, range((place + 1) * columns, width))
    in_last = groups - (matrices - 1) * shared
    yield from blank(0, matrices - 1, range(shared * rows, height), range(width))
    yield from blank(matrices - 1, 1, range(in_last * rows, height), range(width))


def boxes(reorder: Reorder, strides: Shape) -> Iterator[Box]:
    """Simplified nests that together write each cell of the contiguous output exactly once.

    `strides` are the input's. No logical size may be zero.
    """
    src = _axis_maps(reorder.src, strides)
    dst = _axis_maps(reorder.dst, dense_strides(reorder.output_shape))
    if reorder.src.diagonal == reorder.dst.diagonal == 1:
        axes = zip(src, dst, reorder.sizes, strict=True)
        return _combined(_Cutter(a, b).cut(0, size) for a, b, size in axes)
    zeros = _diagonal_zeros(reorder, dst) if reorder.dst.diagonal > 1 else ()
    return chain(_diagonal_copies(reorder, src, dst), zeros)
