"""Finds the part of a nest that a table should spell out. The other loops repeat it."""

from collections.abc import Sequence
from functools import lru_cache
from math import gcd, prod

from ..._ir import Loop
from ..program import HALF_VECTOR_BYTES, LINE_BYTES, VECTOR_BYTES
from . import tables
from .tables import CACHED_TABLES, Table

_MOST_LINES = 256
_MOST_MEAN_MOVES = 4.5  # for a line, or for each of its terms
_MOST_RIVALLED_MOVES = 3  # where a transpose or a sum would have whole vectors to work on
_MOST_TERMS = 64
_THIN = 4  # so few steps do not pay for a loop of their own


def _cut(loop: Loop, count: int) -> tuple[list[Loop], Loop]:
    """An outer loop, and an inner one of `count` steps; or none and all, where that fails."""
    extent, valid, src, dst = loop
    if valid < extent or extent % count or count == extent:
        return [], loop
    outer = extent // count
    return [Loop(outer, outer, src * count, dst * count)], Loop(count, count, src, dst)


def _split(loops: Sequence[Loop], lanes: int) -> tuple[list[Loop], list[Loop]] | None:
    """The repeats and the period."""
    repeats, run, most = list(loops), 1, _MOST_LINES * lanes
    period: list[Loop] = []
    # Follow the output until a repeat moves on by whole lines: there, and if it can in the input.
    while repeats and repeats[-1].dst_stride == run:
        src = repeats[-1].src_stride
        outer, inner = _cut(repeats[-1], lanes // gcd(run, lanes, src if src < lanes else 0))
        if inner.extent == 1 or run * inner.extent > most:
            break
        repeats[-1:] = outer
        period.insert(0, inner)
        run *= inner.extent
    if run < lanes:
        return None
    # Padding belongs to it too, and so do thin loops that read the same lines or go on writing.
    for loop in repeats[::-1]:
        near = loop.src_stride < max(period[0].extent * period[0].src_stride, lanes)
        thin = loop.extent <= _THIN and len(repeats) > 1 and (near or loop.dst_stride == run)
        fits = loop.extent * prod(x.extent for x in period) <= most
        if loop.valid < loop.extent and not fits:
            return None
        if loop.valid < loop.extent or (thin and fits):
            repeats.remove(loop)
            period.insert(0, loop)
            run *= loop.extent if loop.dst_stride == run else 1
    return repeats, period


def _pays(table: Table, rivalled: bool, terms: int = 1) -> bool:
    most = _MOST_RIVALLED_MOVES if rivalled else _MOST_MEAN_MOVES
    return len(table.moves) <= most * terms * len(table.lines)


@lru_cache(CACHED_TABLES)
def _permuting(period: tuple[Loop, ...], size: int, rivalled: bool) -> Table | None:
    table = tables.permute(tables.sources_of(period), tables.targets_of(period), size)
    return table if table and _pays(table, rivalled) else None


def periodic_copy(
    loops: Sequence[Loop], size: int, rivalled: bool
) -> tuple[list[Loop], Table] | None:
    """The repeats and the table for simplified loops, if that is a good way to copy them."""
    repeats, period = _split(loops, LINE_BYTES // size) or ([], [])
    table = _permuting(tuple(period), size, rivalled) if period else None
    return (repeats, table) if table else None


@lru_cache(CACHED_TABLES)
def _summing(
    terms: tuple[Loop, ...], period: tuple[Loop, ...], offset: int, size: int
) -> Table | None:
    sources, targets = tables.sources_of(terms + period) - offset, tables.targets_of(period)
    table = tables.permute(sources, targets, size, adds=True)
    rivalled = period[-1].src_stride == 1 and period[-1].extent * size >= HALF_VECTOR_BYTES
    if not table or not _pays(table, rivalled, prod(term.extent for term in terms)):
        return None
    return table._replace(from_zero=True)


def periodic_sum(
    loops: Sequence[Loop], terms: Sequence[Loop], size: int
) -> tuple[int, list[Loop], Table] | None:
    """The same for a sum from +0, after the offset of the lowest term, where the table starts."""
    # Longer runs fill vectors by themselves.
    if loops[-1].extent * size >= VECTOR_BYTES or prod(x.extent for x in terms) > _MOST_TERMS:
        return None
    repeats, period = _split(loops, LINE_BYTES // size) or ([], [])
    offset = sum(min(x.src_stride, 0) * (x.extent - 1) for x in terms)
    table = _summing(tuple(terms), tuple(period), offset, size) if period else None
    return (offset, repeats, table) if table else None
