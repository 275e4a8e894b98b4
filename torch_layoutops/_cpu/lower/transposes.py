"""Chooses the kernel for a copy whose dense loops differ in src and dst. All is in bytes."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from operator import attrgetter
from typing import Any, NamedTuple

from ..._geometry.checks import ceil_div
from ..._ir import Loop
from ..program import HALF_VECTOR_BYTES, LINE_BYTES, VECTOR_BYTES, Kind, Step
from .streams import STREAM_BYTES

_GROUP_WAYS = {4: 2, 8: 4, 9: 3, 16: 4}  # kGroupWays in zip.h
_LEAST_MATRIX_BYTES = 4096  # starting on a smaller one costs more than a table of its rows
_MOST_HELD_ROWS = 128  # a line of each stays in L1, beside the output
_L1_WAYS = 8
_L1_WAY_BYTES = 4096  # addresses this far apart compete for the ways of one set


class Transposing(NamedTuple):
    kind: Kind
    run_bytes: int
    loops: list[Loop]  # those that the kernel does not take
    details: dict[str, Any]  # more fields of the Step

    @property
    def zips_lines(self) -> bool:
        """Whether it is a zip that no table beats. Two paired ways do too little for their loop."""
        thin = self.details.get("ways") == 2 and "pair_stride" in self.details
        return self.kind is not Kind.TRANSPOSE and self.run_bytes >= LINE_BYTES and not thin

    def fills_tiles(self, item: int) -> bool:
        """Whether it is a transpose that uses all of its register tiles."""
        rows, items = (self.details.get(name, 0) * item for name in ("src_count", "dst_count"))
        return rows >= LINE_BYTES and items % HALF_VECTOR_BYTES == 0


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
        details = {
            "way_stride": apart(thin),
            "group_stride": _GROUP_WAYS.get(ways, 1) * apart(thin),
        }
        groups = [x for x in others if (x.extent, joined(x)) == (ways, ways * item)]
        if groups and (ways in (2, 3) or (ways == 4 and wide and _fills_lines(run))):
            others.remove(groups[0])
            ways, details["group_stride"] = ways * ways, apart(groups[0])
        pairs = [x for x in others if apart(x) == run and x.extent % 2 == 0 and joined(x)]
        if pairs and wide and 2 * run == LINE_BYTES:
            half = pairs[0].extent // 2
            others[others.index(pairs[0])] = Loop(half, half, 2 * src(pairs[0]), 2 * dst(pairs[0]))
            run, details["pair_stride"] = LINE_BYTES, joined(pairs[0])
        many = wide and ways in (8, 16) and _fills_lines(run)
        if (ways in (2, 3, 4, 9) or many) and joined(long) == ways * item and run >= 8:
            return Transposing(kind, run, others, {"ways": ways, **details})
    return None


def _items(group: Sequence[Loop]) -> int:
    return prod(loop.extent for loop in group)


def _wants_more(items: int, tile_items: int) -> bool:
    """A longer row needs a table, so it must pay: by filling tiles, or cache lines, better."""
    return items < 2 * tile_items or (items % tile_items > 0 and items < 8 * tile_items)


def _offsets(group: Sequence[Loop], strides: Sequence[int]) -> tuple[int, ...]:
    """Of each point of some loops, given innermost first. Padding repeats a valid point."""
    rows = [0]
    for loop, stride in zip(group, strides, strict=True):
        rows = [row + i % loop.valid * stride for i in range(loop.extent) for row in rows]
    return tuple(rows)


def _spill(rows: Sequence[int]) -> bool:
    """Whether more lines of these rows fall in one set of L1 than it has ways."""
    sets = [line * LINE_BYTES % _L1_WAY_BYTES for line in {row // LINE_BYTES for row in rows}]
    return max(map(sets.count, set(sets))) > _L1_WAYS


def thrashes(step: Step) -> bool:
    """Whether the source rows that are in use at one time evict each other."""
    rows = step.src_rows[:16] or [j * step.src_pitch for j in range(min(step.src_count, 16))]
    return step.kind is Kind.TRANSPOSE and _spill(rows)


def _suits_lines(src_rows: Sequence[int], dst_rows: Sequence[int], item: int) -> bool:
    """Whether a transpose does better storing a whole line at a time than half of one."""
    lanes = LINE_BYTES // item
    halves = ceil_div(2 * len(src_rows) - 2, lanes)  # a last lone row goes by itself
    if len(src_rows) < lanes or (halves % 2 and halves < 8):
        return False
    streams = len({row // STREAM_BYTES for row in src_rows[:lanes]})
    return item >= 4 or (streams <= 16 and not any(row % LINE_BYTES for row in dst_rows))


def is_tall(src_count: int, dst_count: int, item: int) -> bool:
    """Whether a transpose takes a line or two from each of many rows, as from channels_last."""
    return dst_count * item in (LINE_BYTES, 2 * LINE_BYTES) and src_count >= 4 * dst_count


def _along_src(src_rows: Sequence[int], dst_rows: Sequence[int], item: int) -> bool:
    pitches, column_bytes = {b - a for a, b in pairwise(dst_rows)}, len(src_rows) * item
    if len(pitches) == 1 and is_tall(len(src_rows), len(dst_rows), item):
        return True
    # Following one side's rows comes back to each line of the other's, which should still be in L1.
    src_spills, dst_spills = (_spill(rows[:64]) for rows in (src_rows, dst_rows))
    if (
        pitches == {column_bytes}
        and column_bytes % VECTOR_BYTES
        and len(src_rows) <= _MOST_HELD_ROWS
        and not src_spills
    ):
        return False  # stores that straddle lines are cheapest in the order of their addresses
    # Short source rows are better read many at a time, so that their misses overlap.
    long_rows = len(dst_rows) * item >= 2 * LINE_BYTES or 2 * len(dst_rows) > len(src_rows)
    return long_rows and (src_spills or not dst_spills)


def sweeping(
    src_rows: Sequence[int], dst_rows: Sequence[int], item: int, wide: bool
) -> dict[str, bool]:
    """The fields of a Step that say how a transpose goes through these rows."""
    return {
        "along_src": _along_src(src_rows, dst_rows, item),
        "wide": wide and _suits_lines(src_rows, dst_rows, item),
    }


def _transpose(
    along_src: Loop, along_dst: Loop, rest: list[Loop], item: int, wide: bool
) -> Transposing | None:
    src_group, dst_group, rest = [along_src], [along_dst], list(rest)
    while True:  # lengthen both kinds of row with the loops that continue them, the shorter first
        src_items, dst_items = _items(src_group), _items(dst_group)
        small, options = src_items * dst_items * item < _LEAST_MATRIX_BYTES, []
        if small or _wants_more(dst_items, VECTOR_BYTES // item):
            options += [(dst_items, dst_group, x) for x in rest if x.dst_stride == dst_items * item]
        if small or _wants_more(src_items, HALF_VECTOR_BYTES // item):
            options += [(src_items, src_group, x) for x in rest if x.src_stride == src_items * item]
        if not options:
            break
        _, group, loop = min(options, key=lambda option: option[0])
        group.append(loop)
        rest.remove(loop)
    padded, narrow = along_dst.valid < along_dst.extent, dst_items * item < VECTOR_BYTES
    if 2 * dst_items * item <= HALF_VECTOR_BYTES or (padded and narrow):
        return None

    src_rows = _offsets(dst_group, [loop.src_stride for loop in dst_group])
    dst_rows = _offsets(src_group, [loop.dst_stride for loop in src_group])
    details: dict[str, Any] = {"src_count": dst_items, "dst_count": src_items}
    for side, rows, group in (("src", src_rows, dst_group), ("dst", dst_rows, src_group)):
        if padded or narrow or len(group) > 1:
            details[f"{side}_rows"] = rows
        else:
            details[f"{side}_pitch"] = rows[1]
    if padded:
        lanes = (b"\xff" * (along_dst.valid * item)).ljust(along_dst.extent * item, b"\0")
        details["mask"] = lanes * (dst_items // along_dst.extent)
    details |= sweeping(src_rows, dst_rows, item, wide and not padded)
    return Transposing(Kind.TRANSPOSE, max(src_rows), rest, details)


def transposing(loops: list[Loop], item: int, wide: bool) -> Transposing | None:
    """A zip or a transpose of simplified loops, or None if neither fits. `wide` is AVX-512."""
    *outer, along_dst = loops
    along_src = next((loop for loop in outer if loop.src_stride == item), None)
    if not along_src or item > 8 or along_dst.dst_stride != item or along_dst.src_stride == item:
        return None
    outer.remove(along_src)
    thin = _zip(along_src, along_dst, outer, item, wide)
    if thin and thin.run_bytes >= HALF_VECTOR_BYTES:
        return thin
    square = _transpose(along_src, along_dst, outer, item, wide)
    return (
        square
        if square and not (thin and square.details["dst_count"] * item < HALF_VECTOR_BYTES)
        else thin
    )
