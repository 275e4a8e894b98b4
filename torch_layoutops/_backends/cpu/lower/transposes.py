"""Chooses the kernel for a copy whose dense loops differ in src and dst. All is in bytes."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import prod
from operator import attrgetter
from typing import NamedTuple

from ...._geometry.checks import ceil_div
from ...._geometry.nests import Loop
from .. import tuning
from ..program import HALF_VECTOR_BYTES, LINE_BYTES, Kind, Rows, Step, Ways

_GROUP_WAYS = {4: 2, 8: 4, 9: 3, 16: 4}  # kGroupWays in zip.h


class Transposing(NamedTuple):
    kind: Kind
    run_bytes: int
    loops: list[Loop]  # those that the kernel does not take
    details: Rows | Ways

    @property
    def zips_lines(self) -> bool:
        """Whether it is a zip that no table beats. Two paired ways do too little for their loop."""
        ways = self.details
        whole = isinstance(ways, Ways) and self.run_bytes >= LINE_BYTES
        return whole and not (ways[0] == 2 and ways[-1])

    def fills_tiles(self, item: int) -> bool:
        """Whether it is a transpose that uses all of its register tiles."""
        if not isinstance(rows := self.details, Rows):
            return False
        return (
            rows.src_count * item >= LINE_BYTES and rows.dst_count * item % HALF_VECTOR_BYTES == 0
        )


def _fills_lines(run: int) -> bool:
    """Whether the last line of a run, which steps back to fit, repeats only a small part of it."""
    return run == LINE_BYTES or run >= 2 * LINE_BYTES


def _zip(
    along_src: Loop, along_dst: Loop, rest: list[Loop], item: int, wide: bool
) -> Transposing | None:
    if along_dst.valid < along_dst.extent:
        return None
    src, dst = attrgetter("src_stride"), attrgetter("dst_stride")
    for kind, thin, long, joined, apart in (
        (Kind.ZIP, along_dst, along_src, dst, src),
        (Kind.UNZIP, along_src, along_dst, src, dst),
    ):
        ways, others, run = thin.extent, list(rest), long.extent * item
        group_stride, pair_stride = _GROUP_WAYS.get(ways, 1) * apart(thin), 0
        groups = [x for x in others if (x.extent, joined(x)) == (ways, ways * item)]
        if groups and (ways in (2, 3) or (ways == 4 and wide and _fills_lines(run))):
            others.remove(groups[0])
            ways, group_stride = ways * ways, apart(groups[0])
        pairs = [x for x in others if apart(x) == run and x.extent % 2 == 0 and joined(x)]
        if pairs and wide and 2 * run == LINE_BYTES:
            half = pairs[0].extent // 2
            others[others.index(pairs[0])] = Loop(half, half, 2 * src(pairs[0]), 2 * dst(pairs[0]))
            run, pair_stride = LINE_BYTES, joined(pairs[0])
        many = wide and ways in (8, 16) and _fills_lines(run)
        if (ways in (2, 3, 4, 9) or many) and joined(long) == ways * item and run >= 8:
            return Transposing(
                kind, run, others, Ways(ways, apart(thin), group_stride, pair_stride)
            )
    return None


def _items(group: Sequence[Loop]) -> int:
    return prod(loop.extent for loop in group)


def _wants_more(items: int, tile_items: int) -> bool:
    """A longer row needs a table, so it must pay: by filling tiles, or cache lines, better."""
    return items < 2 * tile_items or (items % tile_items > 0 and items < 8 * tile_items)


def _offsets(
    group: Sequence[Loop], strides: Sequence[int], listed: bool, spend: Callable[[float], None]
) -> Sequence[int]:
    """Of each point of some loops, given innermost first. Padding repeats a valid point."""
    if not listed and len(group) == 1 and strides[0]:
        return range(0, group[0].extent * strides[0], strides[0])
    spend(_items(group) / tuning.STEP_ROWS)
    rows = [0]
    for loop, stride in zip(group, strides, strict=True):
        rows = [row + i % loop.valid * stride for i in range(loop.extent) for row in rows]
    return tuple(rows)


def _spill(rows: Sequence[int]) -> bool:
    """Whether more lines of these rows fall in one set of L1 than it has ways."""
    sets = [line * LINE_BYTES % tuning.L1_WAY_BYTES for line in {row // LINE_BYTES for row in rows}]
    return max(map(sets.count, set(sets))) > tuning.L1_WAYS


def thrashes(step: Step) -> bool:
    """Whether the source rows that are in use at one time evict each other."""
    if step.kind is not Kind.TRANSPOSE or (rows := step.rows) is None:
        return False
    return _spill(rows.src[:16] or [j * rows.src_pitch for j in range(min(rows.src_count, 16))])


def _suits_lines(src_rows: Sequence[int], dst_rows: Sequence[int], item: int) -> bool:
    """Whether a transpose does better storing a whole line at a time than half of one."""
    lanes = LINE_BYTES // item
    halves = ceil_div(2 * len(src_rows) - 2, lanes)  # a last lone row goes by itself
    if len(src_rows) < lanes or (halves % 2 and halves < 8):
        return False
    streams = len({row // tuning.STREAM_BYTES for row in src_rows[:lanes]})
    return item >= 4 or (streams <= 16 and not any(row % LINE_BYTES for row in dst_rows[:64]))


def _is_tall(src_count: int, dst_count: int, item: int) -> bool:
    """Whether a transpose takes a line or two from each of many rows, as from channels_last."""
    return dst_count * item in (LINE_BYTES, 2 * LINE_BYTES) and src_count >= 4 * dst_count


def _along_src(src_rows: Sequence[int], dst_rows: Sequence[int], item: int) -> bool:
    pitches, column_bytes = {b - a for a, b in pairwise(dst_rows[:256])}, len(src_rows) * item
    if len(pitches) == 1 and _is_tall(len(src_rows), len(dst_rows), item):
        return True
    # Following one side's rows comes back to each line of the other's, which should still be in L1.
    src_spills, dst_spills = (_spill(rows[:64]) for rows in (src_rows, dst_rows))
    if (
        pitches == {column_bytes}
        and column_bytes % tuning.VECTOR_BYTES
        and len(src_rows) <= tuning.MOST_HELD_ROWS
        and not src_spills
    ):
        return False  # stores that straddle lines are cheapest in the order of their addresses
    # Short source rows are better read many at a time, so that their misses overlap.
    long_rows = len(dst_rows) * item >= 2 * LINE_BYTES or 2 * len(dst_rows) > len(src_rows)
    return long_rows and (src_spills or not dst_spills)


def sweeping(
    src_rows: Sequence[int], dst_rows: Sequence[int], item: int, wide: bool
) -> tuple[bool, bool]:
    """The `along_src` and `wide` of these rows."""
    return _along_src(src_rows, dst_rows, item), wide and _suits_lines(src_rows, dst_rows, item)


def _transpose(
    along_src: Loop,
    along_dst: Loop,
    rest: list[Loop],
    item: int,
    wide: bool,
    spend: Callable[[float], None],
) -> Transposing | None:
    src_group, dst_group, rest = [along_src], [along_dst], list(rest)
    while True:  # lengthen both kinds of row with the loops that continue them, the shorter first
        src_items, dst_items = _items(src_group), _items(dst_group)
        small, options = src_items * dst_items * item < tuning.LEAST_MATRIX_BYTES, []
        if small or _wants_more(dst_items, tuning.VECTOR_BYTES // item):
            options += [(dst_items, dst_group, x) for x in rest if x.dst_stride == dst_items * item]
        if small or _wants_more(src_items, HALF_VECTOR_BYTES // item):
            options += [(src_items, src_group, x) for x in rest if x.src_stride == src_items * item]
        if not options:
            break
        _, group, loop = min(options, key=lambda option: option[0])
        group.append(loop)
        rest.remove(loop)
    padded, narrow = along_dst.valid < along_dst.extent, dst_items * item < tuning.VECTOR_BYTES
    if 2 * dst_items * item <= HALF_VECTOR_BYTES or (padded and narrow):
        return None

    src_rows = _offsets(dst_group, [x.src_stride for x in dst_group], padded or narrow, spend)
    dst_rows = _offsets(src_group, [x.dst_stride for x in src_group], padded or narrow, spend)
    src, src_pitch = (src_rows, 0) if isinstance(src_rows, tuple) else ((), src_rows[1])
    dst, dst_pitch = (dst_rows, 0) if isinstance(dst_rows, tuple) else ((), dst_rows[1])
    lanes = (b"\xff" * (along_dst.valid * item)).ljust(along_dst.extent * item, b"\0")
    mask = lanes * (dst_items // along_dst.extent) if padded else b""
    sweep = sweeping(src_rows, dst_rows, item, wide and not padded)
    rows = Rows(src, dst, dst_items, src_items, src_pitch, dst_pitch, *sweep, mask)
    return Transposing(Kind.TRANSPOSE, max(src or src_rows[:: len(src_rows) - 1]), rest, rows)


def transposing(
    loops: list[Loop], item: int, wide: bool, spend: Callable[[float], None]
) -> Transposing | None:
    """A zip or a transpose of simplified loops, or None if neither fits. `wide` is AVX-512."""
    *outer, along_dst = loops
    along_src = next((loop for loop in outer if loop.src_stride == item), None)
    if not along_src or item > 8 or along_dst.dst_stride != item or along_dst.src_stride == item:
        return None
    outer.remove(along_src)
    thin = _zip(along_src, along_dst, outer, item, wide)
    if thin and thin.run_bytes >= HALF_VECTOR_BYTES:
        return thin
    square = _transpose(along_src, along_dst, outer, item, wide, spend)
    return (
        square if square and not (thin and square.details[3] * item < HALF_VECTOR_BYTES) else thin
    )
