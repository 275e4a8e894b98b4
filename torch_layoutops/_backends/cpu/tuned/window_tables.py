"""fold and unfold of small planes by tables.

A phase plane holds the pixels of one plane that share their phase on every axis. A tap's windows
are then one phase plane, shifted, so whole lines move between it and the columns however short the
rows are. A second table permutes between the phase planes and the image; with stride 1 they are the
same thing.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from ...._geometry.checks import ceil_div
from ...._geometry.nests import Loop, between, dense_strides
from ...._geometry.tasks import Fold, Unfold
from .. import tuning
from ..job import Job, strategy
from ..lower import tables
from ..lower.cells import NOTHING, Cells, crossed, ramp
from ..lower.element import INPUT, OUTPUT, SCRATCH, Element, Place
from ..lower.tables import Gather
from ..lower.tiles import Tile, Tiled, tiled_planes
from ..program import LINE_BYTES, Step
from .fold_bands import staged
from .fold_rows import dense_windows, staged_planes
from .windows import Axis, Sliding, folded, unfolded

_MOST_REACH = 1 << 30  # padding, strides and dilations may be huge, and must not overflow


class _Phased(NamedTuple):
    """Pixel `p` of an axis lies at `p % stride * phase_step + p // stride * step`."""

    axis: Axis
    phase_step: int
    step: int
    length: int  # of a phase

    def place(self, pixels: Cells) -> Cells:
        stride = self.axis.stride
        places = pixels % stride * self.phase_step + pixels // stride * self.step
        return np.where((pixels >= 0) & (pixels < self.axis.size), places, NOTHING)

    def pixels(self) -> Cells:
        """As [phase][index in it], like the next two. Some lie past the image."""
        a = self.axis
        return crossed([ramp(min(a.stride, a.size), 1), ramp(self.length, a.stride)])

    def places(self) -> Cells:
        a = self.axis
        return crossed([ramp(min(a.stride, a.size), self.phase_step), ramp(self.length, self.step)])

    def terms(self) -> Cells:
        """The cells of the columns that add up, with one more dim in front for the terms."""
        a, pixels = self.axis, self.pixels()
        taps = np.arange(a.kernel)
        shifts, phases = divmod(taps * a.dilation - a.before, a.stride)
        taps, shifts, phases = (x[phases < a.size] for x in (taps, shifts, phases))
        windows = np.arange(self.length) - shifts[:, None]
        real = (windows >= 0) & (windows < a.windows) & (pixels[phases] < a.size)
        terms = np.full((ceil_div(a.kernel, a.period), *pixels.shape), NOTHING)
        cells = taps[:, None] * a.tap_step + windows * a.window_step
        terms[taps // a.period, phases] = np.where(real, cells, NOTHING)
        return terms[::-1] if a.descending else terms


def _phased(axes: Sequence[Axis], size: int) -> tuple[tuple[_Phased, ...], int]:
    """With the elements that one plane takes in scratch: 0 where the image itself serves."""
    if all(a.stride == 1 for a in axes):
        return tuple(_Phased(a, 0, a.pixel_step, a.size) for a in axes), 0
    lengths = [ceil_div(a.size, a.stride) for a in axes]
    if lengths[-1] < axes[-1].windows <= 2 * lengths[-1]:  # then rows join up as the columns' do
        lengths[-1] = axes[-1].windows
    shape = (*(min(a.stride, a.size) for a in axes), *lengths)
    steps, elems = dense_strides(shape), prod(shape)
    phased = tuple(map(_Phased, axes, steps, steps[len(axes) :], lengths))
    return phased, elems + -elems % (LINE_BYTES // size)


def _planes(job: Job[Fold | Unfold], problem: Sliding, least: int) -> int:
    """That a tile takes. 0 if tables do not suit them."""
    axes, size = problem.axes, job.element.size_bytes
    if not job.element.tables or job.task.windows.mean or not axes or axes[-1].pixel_step != 1:
        return 0
    if axes[-1].stride > tuning.TABLE_STRIDE * (
        1 + (axes[-1].windows * size < tuning.VECTOR_BYTES)
    ):
        return 0
    if any(max(a.reach, abs(a.before), a.stride, a.dilation) > _MOST_REACH for a in axes):
        return 0
    cells = prod(max(a.kernel * max(a.windows, ceil_div(a.size, a.stride)), a.size) for a in axes)
    slots = prod(ceil_div(a.kernel, a.period) * a.size for a in axes)  # for terms, filled or not
    if max(cells, slots // 2) * size > tuning.TABLE_PLANE_BYTES:
        return 0
    return max(tuning.TABLE_TILE_BYTES // (cells * size), least)


def _passes(
    element: Element, src: Place, free: Place, planes: Sequence[Loop], elems: int, *passes: Gather
) -> Tile:
    """One table from src to the output, or two through planes of `elems` at `free`."""
    if not elems:
        return Tile([element.gather(src, OUTPUT, planes, passes[0])], free.offset)
    extents, _, src_strides, dst_strides = zip(*planes, strict=True)
    packed = dense_strides((*extents, elems))[:-1]
    first = element.gather(src, free, between(extents, src_strides, packed), passes[0])
    second = element.gather(free, OUTPUT, between(extents, packed, dst_strides), passes[1])
    return Tile([first, second], free.offset + prod(extents) * elems)


@strategy("AVX-512 runs, and small planes of a float type have a stride of 1, or short rows")
def fold_by_tables(job: Job[Fold | Unfold]) -> Iterator[Tiled] | None:
    """Columns that are not dense along the windows are transposed into scratch first."""
    problem, element, size = folded(job), job.element, job.element.size_bytes
    if not element.sums_by_tables or not (count := _planes(job, problem, tuning.TABLE_FOLD_PLANES)):
        return None
    row = problem.axes[-1]
    transposes = row.window_step != 1
    if not transposes and row.stride > 1 and row.windows * size > tuning.TABLE_ROW_BYTES:
        return None
    dense = problem.with_columns(dense_windows(problem, size)) if transposes else problem
    axes, elems = _phased(dense.axes, size)
    if transposes:
        count = max(count, 2 * staged_planes(problem, size))
        cells = prod(a.kernel * a.windows for a in problem.axes)
        if count * (cells + elems) * size > tuning.MOST_SCRATCH_BYTES:
            return None
    terms = np.moveaxis(
        crossed(a.terms() for a in axes), range(0, 3 * len(axes), 3), range(len(axes))
    )
    passes = [tables.splice(terms, crossed(a.places() for a in axes), size, adds=True)]
    if elems:
        sources = crossed(a.place(np.arange(a.axis.size)) for a in axes)
        targets = crossed(ramp(a.axis.size, a.axis.pixel_step) for a in axes)
        passes.append(tables.permute(sources, targets, size))
    if None in passes:
        return None

    def make_tile(planes: tuple[Loop, ...]) -> Tile:
        steps, part, src, free = list[Step](), Sliding(planes, problem.axes), INPUT, SCRATCH
        if transposes:
            steps, part, src, free = staged(element, part, dense_windows(part, size))
        tile = _passes(element, src, free, part.planes, elems, *filter(None, passes))
        return tile._replace(steps=[*steps, *tile.steps])

    return tiled_planes(problem.planes, len(problem.planes) - 1, count, make_tile)


@strategy("AVX-512 runs, and small planes have overlapping windows in short rows")
def unfold_by_tables(job: Job[Fold | Unfold]) -> Iterator[Tiled] | None:
    problem, element, size = unfolded(job), job.element, job.element.size_bytes
    if not (count := _planes(job, problem, tuning.TABLE_PLANES)) or not any(
        a.kernel > a.stride for a in problem.axes
    ):
        return None
    if (
        problem.axes[-1].window_step != 1
        or problem.axes[-1].windows * size > tuning.TABLE_ROW_BYTES
    ):
        return None
    (axes, elems), passes, sources, targets = _phased(problem.axes, size), [], [], []
    if elems:
        pixels = (
            np.where(a.pixels() < a.axis.size, a.pixels() * a.axis.pixel_step, NOTHING)
            for a in axes
        )
        passes.append(tables.permute(crossed(pixels), crossed(a.places() for a in axes), size))
    for phased in axes:
        a = phased.axis
        under = crossed([ramp(a.kernel, a.dilation), ramp(a.windows, a.stride)]) - a.before
        sources.append(phased.place(under))
        targets.append(crossed([ramp(a.kernel, a.tap_step), ramp(a.windows, a.window_step)]))
    passes.append(tables.splice(crossed(sources), crossed(targets), size))
    if None in passes:
        return None
    planes, found = [loop.flipped() for loop in problem.planes], [*filter(None, passes)]
    return tiled_planes(
        planes, len(planes) - 1, count, lambda x: _passes(element, INPUT, SCRATCH, x, elems, *found)
    )
