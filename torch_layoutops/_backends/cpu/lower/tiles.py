"""Cuts loop nests into tiles, and groups the tiles that are alike."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from ...._geometry.nests import Loop, full
from ..program import Step


class Cut(NamedTuple):
    """Tiles along one dim that have the same content."""

    src_offset: int
    dst_offset: int
    grid: tuple[Loop, ...]
    content: Any


class Tile(NamedTuple):
    steps: Sequence[Step]
    scratch_elems: int = 0
    setup: Sequence[Step] = ()
    rereads: bool = False  # a small block of the input many times, so that needs no prefetch


Tiled = tuple[Cut, Tile]  # the cut is that of all dims together


def cut_loop(loop: Loop, extent: int) -> list[Cut]:
    """Each content is the part of the loop inside a tile."""
    _, valid, src, dst = loop
    cuts, start = [], 0
    while start < loop.extent:
        size = min(extent, loop.extent - start)
        inside = min(max(valid - start, 0), size)
        count = max(((valid if inside else loop.extent) - start) // size, 1)
        step = src if inside else 0
        grid = (full(count, size * step, size * dst),)
        cuts.append(Cut(start * step, start * dst, grid, Loop(size, inside, src, dst)))
        start += count * size
    return cuts


def tiled(dims: Iterable[Sequence[Cut]], make_tile: Callable[[list[Any]], Tile]) -> Iterator[Tiled]:
    """One kind of tile for each way to take a cut from every dim."""
    for cuts in product(*dims):
        src, dst = sum(cut.src_offset for cut in cuts), sum(cut.dst_offset for cut in cuts)
        grid = tuple(loop for cut in cuts for loop in cut.grid)
        yield Cut(src, dst, grid, None), make_tile([cut.content for cut in cuts])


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
