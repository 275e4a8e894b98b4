"""A pad from channels_last: each cell of the result is one source row of a transpose.

The rows of the inner padded dims are listed, edges and all. The outer ones are loops, which wrap.
"""

from collections.abc import Iterator
from itertools import chain
from math import prod

from ...._geometry.modes import CIRCULAR, CONSTANT, PadAxis
from ...._geometry.nests import Box, Loop, full, joined
from ...._geometry.tasks import Pad
from .. import tuning
from ..job import Job, strategy
from ..lower.element import INPUT, OUTPUT
from ..lower.tiles import Cut, Tile, Tiled, tiled_planes
from ..program import LINE_BYTES
from .pad_cells import planes_and_cells, sources


def _wrapped(axis: PadAxis, loop: Loop) -> list[Box]:
    (_, padded, start, kept, lead, _), (_, _, src, dst) = axis, loop
    head = lead % kept
    copies = (padded - head) // kept
    end = head + copies * kept
    boxes = (
        Box(start * src, head * dst, (full(copies, 0, kept * dst), full(kept, src, dst))),
        Box((start + kept - head) * src, 0, (full(head, src, dst),)),
        Box(start * src, end * dst, (full(padded - end, src, dst),)),
    )
    return [box for box in boxes if box.points]


@strategy("the input is channels_last, the result is contiguous, and no dim has a fill or a pole")
def listed_transpose(job: Job[Pad]) -> Iterator[Tiled] | None:
    if not (found := planes_and_cells(job)):
        return None
    ((*batch, across), inside), size, axes = found, job.element.size_bytes, job.task.padding.axes
    counts = [prod(loop.extent for loop in inside[d:]) for d in range(len(axes))]
    first = next((d for d, n in enumerate(counts) if n <= tuning.MOST_LISTED_CELLS), None)
    if first is None or across.src_stride != 1 or size > 8:
        return None
    modes, cells = [axis.mode for axis in axes], counts[first]
    if CONSTANT in modes or set(modes[:first]) - {CIRCULAR}:
        return None
    if min(cells, across.extent) * size < tuning.VECTOR_BYTES:
        return None
    rows = sources(axes[first:], inside[first:]).ravel().tolist()

    def make_tile(loops: tuple[Loop, ...]) -> Tile:
        return Tile([job.element.listed_transpose(INPUT, OUTPUT, loops[:-1], rows, loops[-1])])

    def tiles(box: Box) -> Iterator[Tiled]:
        lines = 2 if 2 * cells <= tuning.MOST_LISTED_CELLS else 1  # from each cell, in a tile
        count = max(tuning.TILE_BYTES // (cells * size), lines * LINE_BYTES // size)
        planes = [*batch, *box.loops, across]
        for (src, dst, grid, _), tile in tiled_planes(planes, len(planes) - 1, count, make_tile):
            yield Cut(box.src_offset + src, box.dst_offset + dst, grid, None), tile

    return chain.from_iterable(map(tiles, joined(map(_wrapped, axes[:first], inside))))
