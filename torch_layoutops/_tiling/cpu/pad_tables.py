"""circular_pad of small planes by one table, for AVX-512."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod

from ..._geometry.padding import PadAxis
from ..nest import Loop, simplify
from .planes import tiled_planes
from .program import LINE_BYTES
from .steps import INPUT, OUTPUT, Element
from .tables import CACHED_TABLES, Table, crossed, permute, ramp
from .tiles import TILE_BYTES, Tile, Tiled

_LEAST_PLANE_BYTES = 3 * LINE_BYTES  # below this, too much of the last line is stored twice
_MOST_PLANE_BYTES = 32 << 10
_LEAST_PLANES = 4  # in a tile, to share the cost of reading the table


@lru_cache(CACHED_TABLES)
def _table(axes: tuple[PadAxis, ...], loops: tuple[Loop, ...], size: int) -> Table | None:
    cells = (a.start + (ramp(a.padded, 1) - a.lead % a.kept) % a.kept for a in axes)
    sources = crossed(cell * loop.src_stride for cell, loop in zip(cells, loops, strict=True))
    return permute(sources, crossed(ramp(loop.extent, loop.dst_stride) for loop in loops), size)


def pad_by_table(
    element: Element, axes: Sequence[PadAxis], loops: Sequence[Loop]
) -> Iterator[Tiled] | None:
    """`loops` run over the output's dims, of which `axes` are the last. They must all wrap."""
    first, plane_elems = len(loops) - len(axes), prod(axis.padded for axis in axes)
    plane_bytes, inside = plane_elems * element.size_bytes, tuple(loops[first:])
    if not (
        _LEAST_PLANE_BYTES <= plane_bytes <= _MOST_PLANE_BYTES
        and inside[-1][2:] == (1, 1)
        and all(axis.wrap for axis in axes)
        and (table := _table(tuple(axes), inside, element.size_bytes))
    ):
        return None

    def make_tile(planes: tuple[Loop, ...]) -> Tile:
        traffic_elems = 2 * plane_elems * prod(loop.extent for loop in planes)
        return Tile([element.gather(INPUT, OUTPUT, planes, table)], traffic_elems)

    planes, count = simplify(loops[:first]), max(TILE_BYTES // plane_bytes, _LEAST_PLANES)
    return tiled_planes(planes, len(planes) - 1, count, make_tile)
