"""Cuts loop nests into cache-sized tiles, and groups the tiles that are alike into stages."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

from ..._geometry.checks import Shape, ceil_div
from ..._ir import Loop, reach_elems, simplify
from ..program import Program, Stage, Step
from .fetches import FETCHED_TILE_BYTES, can_fetch, fetching, fits, is_short_zip, scatters
from .lookahead import COLD_BYTES, looking_ahead
from .steps import Element, full
from .streams import streaming_extents

# A tile's input and output stay in L1 together while its steps run.
TILE_BYTES = 16 << 10
# One that streams reuses nothing, so it may be larger, while many threads still get even shares.
_STREAMING_BYTES, _LEAST_STREAMING_TILES = 128 << 10, 128
_THREAD_BYTES = 128 << 10  # the traffic that is worth waking one more thread for
_WHOLE_VECTORS_ELEMS = 32  # a dense loop is cut at multiples of this
MAX_SCRATCH_BYTES = 1 << 20  # about; for each thread


class Piece(NamedTuple):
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

    @property
    def traffic_elems(self) -> int:
        return self.points * (1 + self.term_count)


class Cut(NamedTuple):
    """Tiles along one dim that have the same content."""

    src_offset: int
    dst_offset: int
    grid: tuple[Loop, ...]
    content: Any


class Tile(NamedTuple):
    steps: Sequence[Step]
    traffic_elems: int
    setup: Sequence[Step] = ()
    scratch_elems: int = 0
    streams: bool = False  # whether the hardware can follow its reads
    fetched: Sequence[Loop] = ()  # what it copies, if that is prefetched by fetches.py


Tiled = tuple[Cut, Tile]  # the cut is that of all dims together


def joined(dims: Iterable[Sequence[Piece]]) -> Iterator[Piece]:
    """One piece for each way to take a piece from every dim."""
    for parts in product(*dims):
        yield Piece(
            sum(part.src_offset for part in parts),
            sum(part.dst_offset for part in parts),
            tuple(loop for part in parts for loop in part.loops),
            tuple(term for part in parts for term in part.terms),
        )


def tile_extents(loops: Sequence[Loop], budget_elems: int) -> list[int]:
    """Extents for a tile whose dense runs are about as long in src as in dst."""
    if prod(loop.extent for loop in loops) <= budget_elems:
        return [loop.extent for loop in loops]
    extents, indices = [1] * len(loops), range(len(loops))
    by_dst = sorted(indices, key=lambda i: loops[i].dst_stride)
    by_src = sorted(indices, key=lambda i: (loops[i].src_stride == 0, abs(loops[i].src_stride)))

    def frontier(order: list[int]) -> tuple[int, int]:
        run = 1
        for i in order:
            run *= extents[i]
            if extents[i] < loops[i].extent:
                break
        return run, i

    while 3 * prod(extents) <= 2 * budget_elems:
        _, i = min(frontier(by_dst), frontier(by_src), key=lambda found: found[0])
        # Take all of a loop rather than leave a sliver of it.
        extents[i] = loops[i].extent if loops[i].extent <= 3 * extents[i] else 2 * extents[i]
    return extents


def without_leftover(loop: Loop, extent: int) -> int:
    """A nearby extent that divides the loop. Leftover tiles are a second sweep over the memory."""
    if extent >= loop.extent or loop.valid < loop.extent:
        return extent
    unit = min(extent, _WHOLE_VECTORS_ELEMS) if 1 in loop[2:] else 1
    if 1 < loop.src_stride < _WHOLE_VECTORS_ELEMS < extent // 2:
        unit = _WHOLE_VECTORS_ELEMS  # pixels of a few channels, which a table's period must divide
        extent -= extent % unit
    if loop.extent % extent == 0:
        return extent
    near = range(ceil_div(2 * extent, 3 * unit) * unit, 3 * extent // 2 + 1, unit)
    divisors = (n for n in near if loop.extent % n == 0)
    return min(divisors, key=lambda n: abs(n - extent), default=extent)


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


def _even(loops: Sequence[Loop], extents: Sequence[int]) -> list[int]:
    return list(map(without_leftover, loops, extents))


def _fetched_extents(
    loops: Sequence[Loop], size: int, make_tile: Callable[[Sequence[Loop]], Tile]
) -> list[int] | None:
    """Of a tile for a large copy that is worth prefetching in address order."""
    if 2 * prod(loop.valid for loop in loops) * size < COLD_BYTES:
        return None

    def first_tile(budget_bytes: int) -> list[Loop]:
        extents = _even(loops, tile_extents(loops, budget_bytes // size))
        return [cut_loop(loop, n)[0].content for loop, n in zip(loops, extents, strict=True)]

    first = first_tile(FETCHED_TILE_BYTES)
    steps = make_tile(first).steps
    if is_short_zip(steps[0]):
        first = first_tile(TILE_BYTES)
    elif not scatters(first, size):
        return None
    return [loop.extent for loop in first] if fits(first, size) and can_fetch(steps) else None


def _rereading_extents(loops: Sequence[Loop], size: int) -> list[int] | None:
    """Of a tile that is one run of the output, for a copy that reads a small block many times.

    The block stays in L1 in any order, so a square tile would only scatter the writes.
    """
    extents, points, reach = [1] * len(loops), 1, 1
    for i, loop in reversed(list(enumerate(loops))):
        grown = reach + (loop.extent - 1) * abs(loop.src_stride)
        if grown * size > TILE_BYTES or points * loop.extent * size > _STREAMING_BYTES:
            extents[i] = min(ceil_div(TILE_BYTES, points * size), loop.extent)
            break
        extents[i], points, reach = loop.extent, points * loop.extent, grown
    return extents if points >= 2 * reach else None


def tiled_piece(
    piece: Piece, element: Element, make_tile: Callable[[Piece], Tile]
) -> Iterator[Tiled]:
    """Tile one nest by itself."""
    loops, terms, size = simplify(piece.loops), piece.term_count, element.size_bytes

    def tile(inner: Sequence[Loop]) -> Tile:
        return make_tile(Piece(0, 0, tuple(inner), piece.terms))

    def cut(extents: Sequence[int], make: Callable[[list[Loop]], Tile]) -> Iterator[Tiled]:
        origin = [Cut(piece.src_offset, piece.dst_offset, (), full(1, 0, 0))]
        return tiled([origin, *map(cut_loop, loops, extents)], make)

    runs = terms == 1 and loops[-1][2:] == (1, 1)
    if runs and (extents := _rereading_extents(loops, size)):
        return cut(_even(loops, extents), tile)
    if terms == 1 and (extents := _fetched_extents(loops, size, tile)):
        return cut(extents, lambda inner: tile(inner)._replace(fetched=inner))
    share = min(max(piece.points * size // _LEAST_STREAMING_TILES, TILE_BYTES), _STREAMING_BYTES)
    if terms == 1 and (extents := streaming_extents(loops, size, share // size)):
        return cut(_even(loops, extents), lambda inner: tile(inner)._replace(streams=True))
    # A copy of runs uses each line once or twice, and does better on fewer rows at a time.
    budget = TILE_BYTES // (2 if runs else min(terms, 4))
    return cut(_even(loops, tile_extents(loops, max(budget // size, 1))), tile)


def _prefetching(stage: Stage, tile: Tile, size: int, traffic_bytes: int) -> Stage:
    if stage.tiles == 1:
        return stage
    if tile.fetched and can_fetch(stage.steps):
        return fetching(stage, tile.fetched, size)
    steps = (looking_ahead(step, stage.grid, traffic_bytes, tile.streams) for step in stage.steps)
    return stage._replace(steps=tuple(steps))


def assemble(
    tiles: Iterable[Tiled], element: Element, shape: Shape, strides: Shape, output_shape: Shape
) -> Program:
    """The program for these tiles, on an input of this shape and these strides."""
    size = element.size_bytes
    input_bytes, output_bytes = reach_elems(shape, strides) * size, prod(output_shape) * size
    traffic_bytes = prod(shape) * size + output_bytes
    stages, scratch_elems = [], 0
    for cut, tile in tiles:
        grid = tuple((n, src * size, dst * size) for n, _, src, dst in simplify(cut.grid))
        count, tile_bytes = prod(loop[0] for loop in grid), max(tile.traffic_elems, 1) * size
        stage = Stage(
            input_offset=cut.src_offset * size,
            output_offset=cut.dst_offset * size,
            tiles=count,
            grid=grid,
            setup=tuple(tile.setup),
            steps=tuple(tile.steps),
        )
        stages.append((count * tile_bytes, _prefetching(stage, tile, size, traffic_bytes)))
        scratch_elems = max(scratch_elems, tile.scratch_elems)
    # The bulk goes first, so that it is what touches fresh pages, and the crumbs even out the end.
    ordered = tuple(stage for _, stage in sorted(stages, key=lambda entry: -entry[0]))
    threads = ceil_div(sum(stage_bytes for stage_bytes, _ in stages), _THREAD_BYTES)
    return Program(input_bytes, output_bytes, scratch_elems * size, threads, ordered)
