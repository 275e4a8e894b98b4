"""A pad of small planes, and its gradient, from a table of every cell's source."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from math import gcd, prod

import numpy as np

from ...._geometry.modes import CIRCULAR, PadAxis, unpadded
from ...._geometry.nests import Box, Loop, full, joined
from ...._geometry.tasks import Pad, PadGradient
from .. import tuning
from ..job import Job, strategy
from ..lower.cells import NOTHING, Cells, crossed, ramp
from ..lower.element import INPUT, OUTPUT
from ..lower.tables import permute, targets_of
from ..lower.tiles import Tile, Tiled, tiled_planes
from ..plain.pads import rides_along
from ..program import LINE_BYTES, Program
from .pad_cells import planes_and_cells, sources, sources_along


def _terms(axes: Sequence[PadAxis], loops: Sequence[Loop]) -> Cells | None:
    """A cell's own copy and its twin on one axis; then the same for its twin on an inner axis."""
    own, other = [], []
    for a, loop in zip(axes, loops, strict=True):
        cells, twins = sources_along(a), np.full(a.size, NOTHING)
        added = np.r_[: a.lead, a.lead + a.size : a.padded][: a.padded * (not a.mode.fills)]
        twins[cells[added]] = added * loop.src_stride
        if np.count_nonzero(twins < NOTHING) < len(added):
            return None  # some cell has more
        own.append((ramp(a.size, 1) + a.lead) * loop.src_stride)
        other.append(twins)

    def wrapped(*dims: int) -> Cells:
        return crossed(other[i] if i in dims else own[i] for i in range(len(axes)))

    terms = np.stack([wrapped(), *[np.full_like(wrapped(), NOTHING)] * 3])
    padded = [i for i, a in enumerate(axes) if a.padded > a.size]
    for dim in reversed(padded):
        np.copyto(terms[1], wrapped(dim), where=wrapped(dim) < NOTHING)
    for outer, inner in combinations(padded, 2):
        both = wrapped(outer, inner)
        np.copyto(terms[2:], np.stack([wrapped(inner), both]), where=both < NOTHING)
    return terms


def _edges(axis: PadAxis, loop: Loop) -> list[Box]:
    """The gradient's cells that have two terms along a circular axis."""
    size, padded, _, _, lead, _ = axis
    (_, _, src, dst), terms = loop, (full(2, size * loop.src_stride, 0),)
    head = Box(lead * src, 0, (full(padded - size - lead, src, dst),), terms)
    tail = Box(0, (size - lead) * dst, (full(lead, src, dst),), terms)
    if head.loops == tail.loops and lead:  # one box, for fewer steps
        return [head._replace(loops=(full(2, -lead * src, tail.dst_offset), *head.loops))]
    return [box for box in (head, tail) if box.points]


@strategy(
    "AVX-512 runs, and small planes with no pole or value have wide items or edges, or short rows"
)
def pad_by_table(job: Job[Pad | PadGradient]) -> Iterator[Tiled] | None:
    axes, element, size = job.task.padding.axes, job.element, job.element.size_bytes
    found, backward = planes_and_cells(job), job.task.adds
    if not element.tables or not found or len(axes) > 3 or job.task.fill is not None:
        return None
    (*outer, last), inside = found
    cells, row_bytes = prod(loop.extent for loop in inside), inside[-1].extent * size
    if inside[-1].src_stride != 1 or row_bytes >= tuning.STREAM_BYTES:
        return None
    long = row_bytes >= (LINE_BYTES if size < 4 else tuning.TABLE_PAD_ROW_BYTES)
    if long and rides_along(axes[-1], element, backward):
        return None
    if not any(a.lead or a.trail for a in axes):  # then it is a copy of long runs
        return None
    # One table takes enough planes to end on a line, so that every store is aligned.
    count = gcd(LINE_BYTES // gcd(cells * size, LINE_BYTES), last.extent)
    if count * cells * size > tuning.TABLE_GROUP_BYTES or last.dst_stride != cells:
        count = 1
    group, group_bytes = full(count, *last[2:]), count * cells * size
    # Of less than two lines, too much would be stored twice.
    if group_bytes > tuning.TABLE_PAD_BYTES or LINE_BYTES != group_bytes < 2 * LINE_BYTES:
        return None
    spelled = (unpadded(count), *axes), (group, *inside)
    read = _terms(*spelled) if backward else sources(*spelled)
    if read is None or not (table := permute(read, targets_of(spelled[1]), size, adds=backward)):
        return None

    def make_tile(groups: tuple[Loop, ...]) -> Tile:
        steps = [element.gather(INPUT, OUTPUT, groups, table)]
        if backward and len(axes) == 3:  # a table nests sums two deep, so corners are written again
            for box in joined([[Box(0, 0, (*groups, group))], *map(_edges, axes, inside)]):
                ends = INPUT.at(box.src_offset), OUTPUT.at(box.dst_offset)
                steps += element.sum(*ends, box.loops, box.terms[::-1], nested=True)
        return Tile(steps)

    groups = *outer, full(last.extent // count, count * last.src_stride, count * last.dst_stride)
    together = max(tuning.TILE_BYTES // group_bytes, tuning.TABLE_PLANES)
    return tiled_planes(groups, len(outer), together, make_tile)


@strategy("AVX-512 runs, and such planes of a float type have no crop, and few copies of a cell")
def pad_backward_by_table(job: Job[PadGradient]) -> Program | Iterable[Tiled] | None:
    axes = job.task.padding.axes
    once = all(a.kept == a.size >= a.padded / 2 and min(a.lead, a.trail) >= 0 for a in axes)
    corners_fit = len(axes) < 3 or all(a.mode == CIRCULAR for a in axes)
    return pad_by_table.plan(job) if once and corners_fit and job.element.sums_by_tables else None
