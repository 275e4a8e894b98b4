"""Chooses the shape of a tile for one box, and the steps that copy it."""

from collections.abc import Callable, Iterator, Sequence
from math import prod

from ...._geometry.checks import ceil_div
from ...._geometry.nests import Box, Loop, dense_strides, full, simplify
from .. import tuning
from .element import INPUT, OUTPUT, SCRATCH, Element
from .tiles import Cut, Tile, Tiled, cut_loop, tiled
from .transposes import thrashes


def square_extents(loops: Sequence[Loop], budget_elems: int) -> list[int]:
    """Of a tile whose dense runs are about as long in src as in dst."""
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


def streaming_extents(loops: Sequence[Loop], size: int, budget_elems: int) -> list[int] | None:
    """Of a tile that reads a few long streams, which the hardware prefetches, if there is one.

    Packing a matrix into FRACTAL_NZ, it is 8 whole rows, where a square one is 512 bytes of 16.
    """
    extents, run, stream = [1] * len(loops), 1, tuning.STREAM_BYTES
    for i, loop in reversed(list(enumerate(loops))):
        if loop.dst_stride != run or run * size >= stream // 2:
            return None
        if loop.extent * run * size >= 4 * stream:  # too long for a square tile to finish
            extents[i] = ceil_div(tuning.STREAMED_WRITE_BYTES, run * size)
            break
        extents[i], run = loop.extent, run * loop.extent
    run, streams, spare_loops = 1, 1, 1  # a kernel sweeps along just one loop outside that run
    for i, loop in sorted(enumerate(loops), key=lambda entry: entry[1].src_stride):
        spare_loops -= extents[i] == 1
        if 0 < loop.src_stride <= run and spare_loops >= 0:
            extents[i] = min(loop.extent, extents[i] * max(budget_elems // prod(extents), 1))
            run += (min(extents[i], loop.valid) - 1) * loop.src_stride
        else:
            streams *= min(extents[i], loop.valid)
    long = run * size >= stream and 4 * prod(extents) >= budget_elems
    # Short writes that lie whole pages apart evict each other, as in a matrix of 1,024 rows.
    pitches = [
        x.dst_stride * size for x, n in zip(loops, extents, strict=True) if n > 2 * tuning.L1_WAYS
    ]
    if any(pitch % tuning.L1_WAY_BYTES == 0 for pitch in pitches):
        return None
    return extents if long and streams <= tuning.MOST_STREAMS else None


def rereading_extents(loops: Sequence[Loop], size: int) -> list[int] | None:
    """Of a tile that is one run of the output, for a copy that reads a small block many times.

    The block stays in L1 in any order, so a square tile would only scatter the writes.
    """
    extents, points, reach = [1] * len(loops), 1, 1
    for i, loop in reversed(list(enumerate(loops))):
        grown = reach + (loop.extent - 1) * abs(loop.src_stride)
        if grown * size > tuning.TILE_BYTES or points * loop.extent * size > tuning.LONG_TILE_BYTES:
            extents[i] = min(ceil_div(tuning.TILE_BYTES, points * size), loop.extent)
            break
        extents[i], points, reach = loop.extent, points * loop.extent, grown
    return extents if points >= 2 * reach else None


def _whole_pixels(loop: Loop, extent: int) -> int:
    whole = tuning.WHOLE_PIXELS
    few_channels = 1 < loop.src_stride < whole < extent // 2 and extent < loop.extent
    return extent - extent % whole * few_channels


def tiled_box(element: Element, box: Box, make_tile: Callable[[Box], Tile]) -> Iterator[Tiled]:
    loops, terms, size = simplify(box.loops), box.term_count, element.size_bytes
    runs = terms == 1 and loops[-1][2:] == (1, 1)
    extents = rereading_extents(loops, size) if runs else None
    rereads = extents is not None
    if not extents and terms == 1:
        share = max(box.points * size // tuning.LEAST_LONG_TILES, tuning.TILE_BYTES)
        extents = streaming_extents(loops, size, min(share, tuning.LONG_TILE_BYTES) // size)
    # A copy of runs uses each line once or twice, and does better on fewer rows at a time.
    budget = tuning.TILE_BYTES // (2 if runs else min(terms, 4))
    extents = extents or square_extents(loops, max(budget // size, 1))
    origin = [Cut(box.src_offset, box.dst_offset, (), full(1, 0, 0))]
    return tiled(
        [origin, *map(cut_loop, loops, map(_whole_pixels, loops, extents))],
        lambda inner: make_tile(Box(0, 0, tuple(inner), box.terms))._replace(rereads=rereads),
    )


def tiled_copy(element: Element, box: Box, from_zero: bool = False) -> Iterator[Tiled]:
    """Source rows that would evict each other from L1 go to scratch first, as whole runs.

    That is the rule for packed weights, whose sizes are powers of two.
    """
    copy = element.copy_from_zero if from_zero else element.copy

    def make_tile(part: Box) -> Tile:
        steps = copy(INPUT, OUTPUT, part.loops)
        if not thrashes(steps[0]):
            return Tile(steps)
        loops = sorted(part.loops, key=lambda loop: -loop.src_stride)
        dense = list(zip(loops, dense_strides([loop.valid for loop in loops]), strict=True))
        steps = element.copy(INPUT, SCRATCH, [full(x.valid, x.src_stride, n) for x, n in dense])
        steps += copy(SCRATCH, OUTPUT, [x._replace(src_stride=n) for x, n in dense])
        return Tile(steps, part.points)

    return tiled_box(element, box, make_tile)
