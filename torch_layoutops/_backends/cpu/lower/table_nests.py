"""Finds the unit of a nest: the part that a table should spell out. The other loops repeat it."""

from collections.abc import Callable, Sequence
from math import gcd, prod

from ...._geometry.nests import Loop
from .. import tuning
from ..program import LINE_BYTES
from . import tables
from .tables import Gather


def _cut(loop: Loop, count: int) -> tuple[list[Loop], Loop]:
    """An outer loop, and an inner one of `count` steps; or none and all, where that fails."""
    extent, valid, src, dst = loop
    if valid < extent or extent % count or count == extent:
        return [], loop
    outer = extent // count
    return [Loop(outer, outer, src * count, dst * count)], Loop(count, count, src, dst)


def _split(loops: Sequence[Loop], lanes: int) -> tuple[list[Loop], list[Loop]] | None:
    """The repeats and the unit."""
    repeats, run, most = list(loops), 1, tuning.TABLE_UNIT_LINES * lanes
    unit: list[Loop] = []
    # Follow the output until a repeat moves on by whole lines: there, and if it can in the input.
    while repeats and repeats[-1].dst_stride == run:
        src = repeats[-1].src_stride
        outer, inner = _cut(repeats[-1], lanes // gcd(run, lanes, src if src < lanes else 0))
        if inner.extent == 1 or run * inner.extent > most:
            break
        repeats[-1:] = outer
        unit.insert(0, inner)
        run *= inner.extent
    if run < lanes:
        return None
    # Padding belongs to it too, and so do thin loops that read the same lines or go on writing.
    for loop in repeats[::-1]:
        near = loop.src_stride < max(unit[0].extent * unit[0].src_stride, lanes)
        thin = (
            loop.extent <= tuning.TABLE_THIN_STEPS
            and len(repeats) > 1
            and (near or loop.dst_stride == run)
        )
        fits = loop.extent * prod(x.extent for x in unit) <= most
        if loop.valid < loop.extent and not fits:
            return None
        if loop.valid < loop.extent or (thin and fits):
            repeats.remove(loop)
            unit.insert(0, loop)
            run *= loop.extent if loop.dst_stride == run else 1
    return repeats, unit


def by_unit(
    loops: Sequence[Loop], size: int, rivalled: bool, spend: Callable[[float], None]
) -> tuple[list[Loop], Gather] | None:
    """The repeats and the table for simplified loops, if that is a good way to copy them."""
    if not (found := _split(loops, LINE_BYTES // size)):
        return None
    repeats, unit = found
    spend(tuning.TABLE_STEPS)
    gather = tables.permute(tables.sources_of(unit), tables.targets_of(unit), size)
    most = tuning.TABLE_RIVALLED_MOVES if rivalled else tuning.TABLE_MOVES
    pays = gather and len(gather.table.moves) <= most * len(gather.table.lines)
    return (repeats, gather) if gather and pays else None
