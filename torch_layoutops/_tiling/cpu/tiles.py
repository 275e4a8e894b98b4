"""Cuts loop nests into cache-sized tiles, and groups the tiles that are alike into stages."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

from ..._geometry.checks import Shape, ceil_div
from ..nest import Loop, reach_elems, simplify
from .program import LINE_BYTES, Buffer, Kind, Nest, Program, Stage, Step
from .steps import Element, full

# A tile's input and output stay in L1 together while its steps run.
TILE_BYTES = 16 << 10
_THREAD_BYTES = 128 << 10  # the traffic that is worth waking one more thread for
# Prefetching what is in cache costs about a tenth, and saves up to half where it is not. So it
# starts at some amount of traffic: soonest for sums, which have load slots to spare.
_SUMS_AHEAD_BYTES = 1 << 20
_SCATTERED_AHEAD_BYTES = 4 << 20
_ALL_AHEAD_BYTES = 16 << 20
_FAR_BYTES = 1024  # a run this long is a stream to the hardware, and a gap this long ends one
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


def tiled_piece(
    piece: Piece, element: Element, make_tile: Callable[[Piece], Tile]
) -> Iterator[Tiled]:
    """Tile one nest by itself."""
    loops, terms = simplify(piece.loops), piece.term_count
    # A copy of runs uses each line once or twice, and does better on fewer rows at a time.
    budget = TILE_BYTES // (2 if loops[-1][2:] == (1, 1) and terms == 1 else min(terms, 4))
    extents = tile_extents(loops, max(budget // element.size_bytes, 1))
    origin = [Cut(piece.src_offset, piece.dst_offset, (), full(1, 0, 0))]
    dims = [origin, *map(cut_loop, loops, extents)]
    return tiled(dims, lambda inner: make_tile(Piece(0, 0, tuple(inner), piece.terms)))


def _scattered(step: Step, side: int) -> bool:
    """Whether src (1) or dst (2) has more separate runs than the hardware can follow."""
    table, pitch = (step.src_rows, step.src_pitch) if side == 1 else (step.dst_rows, step.dst_pitch)
    count = step.src_count if side == 1 else step.dst_count
    apart = (step.kind is Kind.ZIP) == (side == 1)
    dims = [(loop[0], loop[side]) for loop in step.loops]
    dims += [(count, pitch), (step.ways, step.way_stride * apart)]
    runs = prod(n for n, stride in dims if abs(stride) >= _FAR_BYTES)
    return runs * max(len({row // _FAR_BYTES for row in table}), 1) >= 16


def _looking_ahead(step: Step, grid: Nest, traffic_bytes: int) -> Step:
    """Prefetch the next tile, except along a few long runs, which the hardware follows better."""
    few_runs = step.kind is Kind.COPY or (step.kind in (Kind.ZIP, Kind.UNZIP) and step.ways <= 4)
    if traffic_bytes < _SUMS_AHEAD_BYTES or (few_runs and step.run_bytes >= _FAR_BYTES):
        return step
    cold = step.kind is Kind.SUM or traffic_bytes >= _ALL_AHEAD_BYTES
    # Runs shorter than a line would ask for each line more than once.
    whole_lines = step.kind is not Kind.COPY or step.run_bytes >= LINE_BYTES
    cool = whole_lines and traffic_bytes >= _SCATTERED_AHEAD_BYTES
    reads = step.src is Buffer.INPUT and (cold or (cool and _scattered(step, 1)))
    writes = step.dst is Buffer.OUTPUT and (cold or (cool and _scattered(step, 2)))
    return step._replace(src_ahead=grid[-1][1] * reads, dst_ahead=grid[-1][2] * writes)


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
        steps = (_looking_ahead(step, grid, traffic_bytes * (count > 1)) for step in tile.steps)
        stage = Stage(
            input_offset=cut.src_offset * size,
            output_offset=cut.dst_offset * size,
            tiles=count,
            grid=grid,
            setup=tuple(tile.setup),
            steps=tuple(steps),
        )
        stages.append((count * tile_bytes, stage))
        scratch_elems = max(scratch_elems, tile.scratch_elems)
    # The bulk goes first, so that it is what touches fresh pages, and the crumbs even out the end.
    ordered = tuple(stage for _, stage in sorted(stages, key=lambda entry: -entry[0]))
    threads = ceil_div(sum(stage_bytes for stage_bytes, _ in stages), _THREAD_BYTES)
    return Program(input_bytes, output_bytes, scratch_elems * size, threads, ordered)
