"""Tiles that take several planes: the loops on which an op does the same thing at every step."""

from collections.abc import Callable, Iterator, Sequence

from ..._ir import Loop
from .tiles import Tile, Tiled, cut_loop, tiled


def plane_extents(planes: Sequence[Loop], inner: int, least: int, times: int) -> list[int]:
    """A tile of `least` planes from loop `inner`, grown up to `times` times from the inside out."""
    extents, count = [1] * len(planes), least << max(times, 1).bit_length() - 1
    for i in [inner, *(i for i in reversed(range(len(planes))) if i != inner)]:
        extents[i] = min(planes[i].extent, count)
        count //= extents[i]
    return extents


def tiled_planes(
    planes: Sequence[Loop], inner: int, count: int, make_tile: Callable[[tuple[Loop, ...]], Tile]
) -> Iterator[Tiled]:
    """Tiles of whole planes: `count` of them, rounded down to a power of two."""
    cuts = map(cut_loop, planes, plane_extents(planes, inner, 1, count))
    return tiled(cuts, lambda loops: make_tile(tuple(loops)))
