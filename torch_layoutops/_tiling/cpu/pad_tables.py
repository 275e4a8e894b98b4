"""circular_pad of small planes, and its gradient, by one table. For AVX-512.

`loops` run over the output's dims, of which `axes` are the last.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from math import prod

import numpy as np

from ..._geometry.padding import PadAxis
from ..nest import Loop, simplify
from .planes import tiled_planes
from .program import LINE_BYTES, Step
from .steps import INPUT, OUTPUT, Element
from .tables import CACHED_TABLES, NOTHING, Table, crossed, permute, ramp, targets_of
from .tiles import TILE_BYTES, Tile, Tiled

_LEAST_PLANE_BYTES = 2 * LINE_BYTES  # below this, too much of the last line is stored twice
_MOST_PLANE_BYTES = 32 << 10
_LEAST_PLANES = 4  # in a tile, to share the cost of reading the table

_Finish = Callable[[tuple[Loop, ...]], list[Step]]


@lru_cache(CACHED_TABLES)
def _forward(axes: tuple[PadAxis, ...], loops: tuple[Loop, ...], size: int) -> Table | None:
    cells = (a.start + (ramp(a.padded, 1) - a.lead % a.kept) % a.kept for a in axes)
    sources = crossed(cell * loop.src_stride for cell, loop in zip(cells, loops, strict=True))
    return permute(sources, targets_of(loops), size)


@lru_cache(CACHED_TABLES)
def _backward(axes: tuple[PadAxis, ...], loops: tuple[Loop, ...], size: int) -> Table | None:
    if any(a.kept < a.size or a.padded > 2 * a.size for a in axes):
        return None
    own, other = [], []
    for a, loop in zip(axes, loops, strict=True):
        cells = ramp(a.size, 1) + a.lead
        twins = np.where(cells >= a.size, cells - a.size, cells + a.size)
        own.append(cells * loop.src_stride)
        other.append(np.where(twins < a.padded, twins * loop.src_stride, NOTHING))
    # Each cell's own copy, and a term for each axis. Only corners have more than two of them.
    wrapped = (crossed([*own[:i], twins, *own[i + 1 :]]) for i, twins in enumerate(other))
    return permute(np.stack([crossed(own), *wrapped]), targets_of(loops), size, adds=True)


def _tiles(
    tabulate: Callable[..., Table | None],
    element: Element,
    axes: Sequence[PadAxis],
    loops: Sequence[Loop],
    finish: _Finish,
) -> Iterator[Tiled] | None:
    first = len(loops) - len(axes)
    inside = tuple(loops[first:])
    plane_elems = prod(loop.extent for loop in inside)
    plane_bytes = plane_elems * element.size_bytes
    if not (
        _LEAST_PLANE_BYTES <= plane_bytes <= _MOST_PLANE_BYTES
        and inside[-1][2:] == (1, 1)
        and all(axis.wrap for axis in axes)
        and (table := tabulate(tuple(axes), inside, element.size_bytes))
    ):
        return None

    def make_tile(planes: tuple[Loop, ...]) -> Tile:
        steps = [element.gather(INPUT, OUTPUT, planes, table), *finish(planes)]
        return Tile(steps, 2 * plane_elems * prod(loop.extent for loop in planes))

    planes, count = simplify(loops[:first]), max(TILE_BYTES // plane_bytes, _LEAST_PLANES)
    return tiled_planes(planes, len(planes) - 1, count, make_tile)


def pad_by_table(
    element: Element, axes: Sequence[PadAxis], loops: Sequence[Loop]
) -> Iterator[Tiled] | None:
    return _tiles(_forward, element, axes, loops, lambda planes: []) if element.tables else None


def pad_backward_by_table(
    element: Element, axes: Sequence[PadAxis], loops: Sequence[Loop], corners: _Finish
) -> Iterator[Tiled] | None:
    """A table cannot nest sums, so the cells that wrap on several axes are written again.

    `corners` gives the steps for those cells of some planes.
    """
    return _tiles(_backward, element, axes, loops, corners) if element.sums_by_tables else None
