"""A fold whose vector runs along a row of windows.

The pixels of one phase read neighbouring windows, and masks drop the windows that do not exist. The
kernel interleaves a few phases itself. More of them go through scratch.
"""

from array import array
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from math import prod

from ...._geometry.checks import Shape, ceil_div
from ...._geometry.nests import between, dense_strides
from ...._geometry.tasks import Fold
from .. import tuning
from ..job import Job, strategy
from ..lower.element import INPUT, OUTPUT, SCRATCH, Element
from ..lower.tiles import Tile, Tiled
from ..program import LINE_BYTES, MOST_FOLDED_PHASES, Overlap, Packed, Step
from .fold_bands import in_bands, staged
from .windows import Axis, Sliding, by_phase, folded, live_taps, phases, terms_of

_Terms = tuple[int, ...]  # their offsets from the first, in the order of adding
_Row = tuple[int, int, _Terms]  # its offsets in the columns and the image, and its rows of windows


def _pixels(axis: Axis) -> list[_Row]:
    """Of one axis above the row."""
    found: list[_Row] = [(0, i * axis.pixel_step, ()) for i in range(axis.size)]
    for offset, residue, residues, inner in phases(axis):
        for pixel in range(inner.size):
            if taps := live_taps(inner, pixel, pixel):
                first, (count, _, step, _) = terms_of(inner, pixel, taps)
                terms = tuple(i * step for i in range(count))
                for r in range(residues.extent):
                    i = pixel * axis.stride + residue + r
                    found[i] = offset + first + r * axis.tap_step, found[i][1], terms
    return found


def _rows(element: Element, axes: Sequence[Axis]) -> list[_Row]:
    """Of a plane, in the order of their addresses."""
    element.spend(prod(axis.size for axis in axes) * 4 / tuning.STEP_ROWS)
    rows: list[_Row] = [(0, 0, (0,))]
    for pixels in map(_pixels, axes):
        rows = [
            (src + more_src, dst + more_dst, _crossed(terms, more))
            for src, dst, terms in rows
            for more_src, more_dst, more in pixels
        ]
    return rows


@lru_cache(64)
def _crossed(outer: _Terms, inner: _Terms) -> _Terms:
    return tuple(a + b for a in outer for b in inner)


def _packed(records: Sequence[Sequence[int]]) -> Packed:
    return Packed(len(records), array("q", chain.from_iterable(records)).tobytes())


def _masked_taps(axis: Axis, run: int, size: int) -> tuple[list[tuple[int, int]], bytes]:
    """A phase's terms as their offsets in the columns and in its mask; and that mask, which says
    which of `run` pixels have a window under each tap."""
    if not (taps := live_taps(axis, 0, axis.size - 1)):
        return [], b""

    def span(first_window: int, count: int) -> bytes:
        low = min(max(-first_window, 0), count)
        high = min(max(axis.windows - first_window, low), count)
        return bytes(low * size) + b"\xff" * ((high - low) * size) + bytes((count - high) * size)

    firsts = [axis.before - tap * axis.dilation for tap in reversed(taps)]
    if axis.dilation <= run:  # one mask slides under all the taps
        step, mask = axis.dilation, span(firsts[0], firsts[-1] - firsts[0] + run)
    else:
        step, mask = run, b"".join(span(first, run) for first in firsts)
    places = range(0, len(taps) * step, step)[:: 1 if axis.descending else -1]
    first, terms = terms_of(axis, 0, taps)
    return [(first + i * terms.src_stride, place) for i, place in enumerate(places)], mask


def _overlap(
    element: Element, rows: list[_Row], ways: Sequence[tuple[int, Axis]], dense: int, mean: bool
) -> Overlap:
    """`ways` has the offset in the columns and the axis of each phase, the longest first."""
    size, masks, taps_by_way = element.size_bytes, b"", []
    run = ceil_div(ways[0][1].size * size, LINE_BYTES) * LINE_BYTES // size
    for offset, axis in ways:
        taps, mask = _masked_taps(axis, run, size)
        taps_by_way.append([((offset + src) * size, len(masks) + at * size) for src, at in taps])
        masks += mask
    listed: list[tuple[int, int]] = []
    firsts, reaches = {}, {}
    for terms in dict.fromkeys(row[2] for row in rows):
        firsts[terms] = len(listed)
        for taps in taps_by_way:
            listed += [*((term * size + src, at) for term in terms for src, at in taps), (0, -1)]
        offsets = [src for src, at in listed[firsts[terms] :] if at >= 0]
        element.spend(len(offsets) / tuning.STEP_ROWS)
        reaches[terms] = (min(offsets), max(offsets)) if offsets else ()
    ends = [src * size + end for src, _, terms in rows for end in reaches[terms]] or [0]
    table = _packed([(src * size, dst * size, firsts[terms]) for src, dst, terms in rows])
    reach = min(ends), max(ends)
    return Overlap(table, _packed(listed), len(ways), masks, *reach, dense * size, mean)


def _dense_cells(part: Sliding) -> int:
    """Of an image that the kernel writes in the order of its addresses, with no gaps. Or else 0."""
    loops = between(part.image_shape, dense_strides(part.image_shape), part.image_strides)
    return prod(part.image_shape) * all(x.extent == 1 or x[2] == x[3] for x in loops)


def _odd_lines(cells: int, size: int) -> int:
    """A pitch for long rows in scratch, at which a transpose uses every set of L1."""
    lanes = max(LINE_BYTES // size, 1)
    return (ceil_div(cells, lanes) | 1) * lanes if cells >= 4 * lanes else cells


def dense_windows(part: Sliding, size: int) -> Shape:
    """Strides for the columns in scratch, with each tap's windows dense."""
    rank = len(part.axes)
    taps, windows = part.columns_shape[:-rank], part.columns_shape[-rank:]
    return (*dense_strides((*taps, _odd_lines(prod(windows), size)))[:-1], *dense_strides(windows))


def staged_planes(problem: Sliding, size: int) -> int:
    """That a transpose of the columns takes together."""
    return ceil_div(tuning.FOLD_STAGED_READ_BYTES, size * prod(a.kernel for a in problem.axes))


def tiled_rows(problem: Sliding, element: Element, mean: bool) -> Iterator[Tiled]:
    size, transposes = element.size_bytes, problem.axes[-1].window_step != 1
    lanes = max(tuning.VECTOR_BYTES // size, 1)
    most_ways = MOST_FOLDED_PHASES if element.trained and size == element.number_bytes else 1

    def make_tile(part: Sliding) -> Tile:
        steps, src, free = list[Step](), INPUT, SCRATCH
        if transposes and 0 not in part.columns_shape:
            steps, part, src, free = staged(element, part, dense_windows(part, size))
        row, upper = part.axes[-1], part._replace(axes=part.axes[:-1])
        element.spend(row.stretches)
        if row.pixel_step == 1 and row.stride <= min(most_ways, row.size):
            ways = [
                (offset + r * row.tap_step, axis)
                for offset, _, residues, axis in phases(row)
                for r in range(residues.extent)
            ]
            overlap = _overlap(element, _rows(element, upper.axes), ways, _dense_cells(part), mean)
            sums = element.fold_rows(src, OUTPUT, upper.planes, row.size, overlap)
            return Tile([*steps, sums], free.offset)
        run = ceil_div(row.size, row.stride * lanes) * lanes  # whole vectors; the excess is dropped
        *strides, _ = dense_strides((*upper.image_shape, run))
        phase_step = _odd_lines(prod(upper.image_shape) * run, size)
        sums_at = upper.with_image(strides)
        rows = _rows(element, sums_at.axes)
        for offset, residue, residues, axis in phases(row):
            ways = [(offset, axis._replace(size=run))]
            overlap = _overlap(element, rows, ways, residues.extent * phase_step, mean)
            loops = residues._replace(dst_stride=phase_step), *sums_at.planes
            steps.append(element.fold_rows(src, free.at(residue * phase_step), loops, run, overlap))
        planes = between(upper.image_shape, strides, upper.image_strides)
        for box in by_phase(row, phase_step):
            ends = free.at(box.src_offset), OUTPUT.at(box.dst_offset)
            steps += element.copy(*ends, [*planes, *box.loops])
        return Tile(steps, free.offset + min(row.stride, row.size) * phase_step)

    least = staged_planes(problem, size) if transposes else 1
    return in_bands(problem, element, len(problem.planes) - 1, least, transposes, make_tile)


@strategy("windows slide along some axis")
def along_rows(job: Job[Fold]) -> Iterator[Tiled] | None:
    problem = folded(job)
    return tiled_rows(problem, job.element, job.task.windows.mean) if problem.axes else None
