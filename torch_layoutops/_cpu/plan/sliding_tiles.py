"""Cuts sliding windows into tiles, each a smaller problem of the same form."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any

from ..._geometry.checks import ceil_div
from ..lower.steps import full
from ..lower.tiles import Cut
from ..program import VECTOR_BYTES

# A row is cut only down to this, so that its edges stay a small part of it.
LEAST_ROW_BYTES = 16 * VECTOR_BYTES


def cuts_along(
    total: int, extent: int, part: Callable[[int, int], tuple[int, int, Any]]
) -> list[Cut]:
    """Cut [0, total) into tiles. `part(start, count)` gives a tile's offsets and content."""

    def tile(index: int) -> tuple[int, int, Any]:
        return part(index * extent, min(extent, total - index * extent))

    cuts, index, count = [], 0, ceil_div(total, extent)
    while index < count:
        src, dst, content = tile(index)
        # Equal tiles are neighbours, so a bisection finds their end.
        end = bisect_left(range(count), True, index + 1, key=lambda i: tile(i)[2] != content)
        next_src, next_dst, _ = tile(min(index + 1, end - 1))
        cuts.append(Cut(src, dst, (full(end - index, next_src - src, next_dst - dst),), content))
        index = end
    return cuts


def shrink(
    extents: Sequence[int], floors: Sequence[int], cost: Callable[[list[int]], int], budget: int
) -> list[int]:
    """Halve the extents, outermost first and not below their floors, until the cost fits."""
    extents = list(extents)
    for i, floor in enumerate(floors):
        while cost(extents) > budget and ceil_div(extents[i], 2) >= floor and extents[i] > 1:
            extents[i] = ceil_div(extents[i], 2)
    return extents
