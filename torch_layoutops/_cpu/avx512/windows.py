"""fold and unfold of small planes by tables, for AVX-512.

A sheet holds the pixels of one plane that share their residue of pixel % stride on every axis. A
tap's windows are then one sheet, shifted, so whole lines move between the columns and the sheets
however short the rows are. A second table permutes between the sheets and the image; with stride 1
they are the same thing.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from ..._geometry.checks import ceil_div
from ..._ir import Loop, dense_strides
from ..lower.planes import tiled_planes
from ..lower.steps import INPUT, OUTPUT, SCRATCH, Element, between
from ..lower.tiles import MAX_SCRATCH_BYTES, Tile, Tiled
from ..plan.fold_steps import staged
from ..plan.sliding import Axis, Sliding, staged_columns
from ..plan.unfold_steps import into_sheets
from ..program import HALF_VECTOR_BYTES, LINE_BYTES, VECTOR_BYTES
from . import tables
from .tables import CACHED_TABLES, NOTHING, Cells, Table, crossed, ramp

_PLANE_BYTES = 160 << 10  # of columns or image; the time to build a table grows with it
_MOST_ROW_STRIDE = 4  # a line of a sheet takes about this many moves; twice it for short rows
_PERMUTE_SHARE = 0.8  # of a splice's moves: with no more than this, a permuted sum is faster
_MOST_DIRECT_MOVES = 3.2  # for a line of columns
_DIRECT_PLANE_BYTES = 10 << 10  # every tap reads a tile's image again, so that must stay near L1
_MOST_REACH = 1 << 30  # padding, strides and dilations may be huge, and must not overflow
# A tile takes small planes together, and a few of any size to share the cost of reading the tables.
_FOLD_TILE_BYTES, _LEAST_FOLDED_PLANES = 64 << 10, 2
_UNFOLD_TILE_BYTES, _LEAST_UNFOLDED_PLANES = 64 << 10, 4


class _Sheeted(NamedTuple):
    """Pixel `p` of an axis lies at `p % stride * residue_step + p // stride * step`."""

    axis: Axis
    residue_step: int
    step: int
    length: int  # of a sheet

    def place(self, pixels: Cells) -> Cells:
        stride = self.axis.stride
        places = pixels % stride * self.residue_step + pixels // stride * self.step
        return np.where((pixels >= 0) & (pixels < self.axis.size), places, NOTHING)

    def pixels(self) -> Cells:
        """As [residue][index in the sheet], like the next two. Some lie past the image."""
        a = self.axis
        return crossed([ramp(min(a.stride, a.size), 1), ramp(self.length, a.stride)])

    def places(self) -> Cells:
        a = self.axis
        return crossed(
            [ramp(min(a.stride, a.size), self.residue_step), ramp(self.length, self.step)]
        )

    def terms(self) -> Cells:
        """The cells of the columns that add up, with one more dim in front for the terms."""
        a, pixels = self.axis, self.pixels()
        terms = np.full((ceil_div(a.kernel, a.period), *pixels.shape), NOTHING)
        counts = [0] * len(pixels)
        for tap in reversed(range(a.kernel)) if a.descending else range(a.kernel):
            shift, residue = divmod(tap * a.dilation - a.before, a.stride)
            if residue < a.size:
                window = np.arange(self.length) - shift
                real = (window >= 0) & (window < a.windows) & (pixels[residue] < a.size)
                terms[counts[residue], residue, real] = (
                    tap * a.tap_step + window[real] * a.window_step
                )
                counts[residue] += 1
        return terms[: max(1, *counts)]


class _Sheets(NamedTuple):
    axes: tuple[_Sheeted, ...]
    plane_elems: int  # in scratch; 0 where the image itself serves


def _sheets(axes: Sequence[Axis], size: int) -> _Sheets:
    if axes[-1].pixel_step == 1 and all(a.stride == 1 for a in axes):
        return _Sheets(tuple(_Sheeted(a, 0, a.pixel_step, a.size) for a in axes), 0)
    lengths = [ceil_div(a.size, a.stride) for a in axes]
    if lengths[-1] < axes[-1].windows <= 2 * lengths[-1]:  # then rows join up as the columns' do
        lengths[-1] = axes[-1].windows
    shape = (*(min(a.stride, a.size) for a in axes), *lengths)
    steps, elems = dense_strides(shape), prod(shape)
    sheeted = tuple(map(_Sheeted, axes, steps, steps[len(axes) :], lengths))
    return _Sheets(sheeted, elems + -elems % (LINE_BYTES // size))


@lru_cache(CACHED_TABLES)
def _columns_to_sheets(axes: tuple[_Sheeted, ...], size: int) -> Table | None:
    dims = range(3 * len(axes))
    terms = np.moveaxis(crossed(a.terms() for a in axes), dims[::3], range(len(axes)))
    targets = crossed(a.places() for a in axes)
    spliced = tables.splice(terms, targets, size, adds=True)
    if not spliced or axes[-1].length == axes[-1].axis.windows:
        return spliced
    # The rows do not join up, so a splice takes a move for each row in a line.
    permuted = tables.permute(terms, targets, size, adds=True)
    if permuted and len(permuted.moves) < _PERMUTE_SHARE * len(spliced.moves):
        return permuted._replace(from_zero=True)
    return spliced


@lru_cache(CACHED_TABLES)
def _sheets_to_image(axes: tuple[_Sheeted, ...], size: int) -> Table | None:
    sources = crossed(a.place(np.arange(a.axis.size)) for a in axes)
    targets = crossed(ramp(a.axis.size, a.axis.pixel_step) for a in axes)
    return tables.permute(sources, targets, size)


@lru_cache(CACHED_TABLES)
def _image_to_sheets(axes: tuple[_Sheeted, ...], size: int) -> Table | None:
    sources = crossed(
        np.where(a.pixels() < a.axis.size, a.pixels() * a.axis.pixel_step, NOTHING) for a in axes
    )
    return tables.permute(sources, crossed(a.places() for a in axes), size)


def _unfolding(axes: Sequence[_Sheeted]) -> tuple[Cells, Cells]:
    """The map from the sheets to the columns."""
    sources, targets = [], []
    for sheeted in axes:
        a = sheeted.axis
        pixels = crossed([ramp(a.kernel, a.dilation), ramp(a.windows, a.stride)]) - a.before
        sources.append(sheeted.place(pixels))
        targets.append(crossed([ramp(a.kernel, a.tap_step), ramp(a.windows, a.window_step)]))
    return crossed(sources), crossed(targets)


@lru_cache(CACHED_TABLES)
def _sheets_to_columns(axes: tuple[_Sheeted, ...], size: int) -> Table | None:
    return tables.splice(*_unfolding(axes), size)


@lru_cache(CACHED_TABLES)
def _image_to_columns(axes: tuple[Axis, ...], size: int) -> Table | None:
    """With no sheets, where that takes few enough moves to beat two passes."""
    if axes[-1].pixel_step != 1 or axes[-1].stride > 2 or all(a.stride == 1 for a in axes):
        return None
    if prod(a.size for a in axes) * size > _DIRECT_PLANE_BYTES:
        return None
    in_place = [_Sheeted(a, a.pixel_step, a.stride * a.pixel_step, 0) for a in axes]
    table = tables.permute(*_unfolding(in_place), size)
    return table if table and len(table.moves) <= _MOST_DIRECT_MOVES * len(table.lines) else None


def _plane_bytes(problem: Sliding, size: int) -> int | None:
    """Of a plane's columns, or its image if that is more. None if tables do not suit it."""
    axes = problem.axes
    if not axes or 0 in problem.columns_shape:
        return None
    if axes[-1].stride > _MOST_ROW_STRIDE * (2 if axes[-1].windows * size < VECTOR_BYTES else 1):
        return None
    if any(max(a.reach, abs(a.before), a.stride, a.dilation) > _MOST_REACH for a in axes):
        return None
    cells = prod(max(a.kernel * max(a.windows, ceil_div(a.size, a.stride)), a.size) for a in axes)
    slots = prod(ceil_div(a.kernel, a.period) * a.size for a in axes)  # for terms, filled or not
    return cells * size if max(cells, slots // 4) * size <= _PLANE_BYTES else None


def _through_scratch(planes: Sequence[Loop], plane_elems: int) -> tuple[list[Loop], list[Loop]]:
    """The loops from src to planes packed in scratch, and those from there to dst."""
    extents, _, src, dst = zip(*planes, strict=True)
    packed = dense_strides((*extents, plane_elems))[:-1]
    return between(extents, src, packed), between(extents, packed, dst)


def fold_by_sheets(problem: Sliding, element: Element) -> Iterator[Tiled] | None:
    """Columns that are not dense along the windows are transposed into scratch first."""
    size, plane_bytes = element.size_bytes, _plane_bytes(problem, element.size_bytes)
    if not plane_bytes or problem.axes[-1].pixel_step != 1:
        return None
    transpose = problem.axes[-1].window_step != 1
    dense = problem.with_columns(staged_columns(problem, size)[0]) if transpose else problem
    axes, plane_elems = _sheets(dense.axes, size)
    summing = _columns_to_sheets(axes, size)
    zipping = _sheets_to_image(axes, size) if summing and plane_elems else None
    if not summing or (plane_elems and not zipping):
        return None

    def make_tile(planes: tuple[Loop, ...]) -> Tile:
        part, src = Sliding(planes, problem.axes), SCRATCH if transpose else INPUT
        steps, part, sheets = staged(element, part, None) if transpose else ([], part, SCRATCH)
        if not zipping:
            steps.append(element.gather(src, OUTPUT, part.planes, summing))
            return Tile(steps, part.traffic_elems, scratch_elems=sheets.offset)
        to_sheets, to_image = _through_scratch(part.planes, plane_elems)
        steps.append(element.gather(src, sheets, to_sheets, summing))
        steps.append(element.gather(sheets, OUTPUT, to_image, zipping))
        sheets_elems = prod(loop.extent for loop in planes) * plane_elems
        return Tile(steps, part.traffic_elems, scratch_elems=sheets.offset + sheets_elems)

    count = max(_FOLD_TILE_BYTES // plane_bytes, _LEAST_FOLDED_PLANES)
    if transpose:  # it takes enough planes for eight cache lines from each window
        count = max(count, ceil_div(8 * LINE_BYTES, size * prod(a.kernel for a in problem.axes)))
    if count * (plane_bytes * transpose + plane_elems * size) > MAX_SCRATCH_BYTES:
        return None
    return tiled_planes(problem.planes, len(problem.planes) - 1, count, make_tile)


def unfold_by_sheets(problem: Sliding, element: Element) -> Iterator[Tiled] | None:
    """A channels_last image is transposed into the sheets."""
    size, plane_bytes = element.size_bytes, _plane_bytes(problem, element.size_bytes)
    if not plane_bytes or problem.axes[-1].window_step != 1:
        return None
    axes, plane_elems = _sheets(problem.axes, size)
    if direct := _image_to_columns(problem.axes, size):
        plane_elems = 0
    if not (splicing := direct or _sheets_to_columns(axes, size)):
        return None
    planes = [loop.flipped() for loop in problem.planes]
    across = next((i for i, x in enumerate(planes) if x.src_stride == 1 and x.extent > 1), None)
    unzipping = _image_to_sheets(axes, size) if plane_elems and across is None else None
    row = problem.axes[-1]
    if plane_elems and not unzipping and row.size // row.stride * size < HALF_VECTOR_BYTES:
        return None  # too short to transpose into

    def make_tile(planes: tuple[Loop, ...]) -> Tile:
        count = prod(loop.extent for loop in planes)
        traffic_elems = Sliding(planes, problem.axes).traffic_elems
        if not plane_elems:
            return Tile([element.gather(INPUT, OUTPUT, planes, splicing)], traffic_elems)
        to_sheets, to_columns = _through_scratch(planes, plane_elems)
        if unzipping:
            steps = [element.gather(INPUT, SCRATCH, to_sheets, unzipping)]
        else:
            steps = into_sheets(element, INPUT, SCRATCH, to_sheets, (a[:3] for a in axes))
        steps.append(element.gather(SCRATCH, OUTPUT, to_columns, splicing))
        return Tile(steps, traffic_elems, scratch_elems=count * plane_elems)

    count = max(_UNFOLD_TILE_BYTES // plane_bytes, _LEAST_UNFOLDED_PLANES)
    if across is not None:
        count = max(count, LINE_BYTES // size)
    if count * plane_elems * size > MAX_SCRATCH_BYTES:
        return None
    return tiled_planes(planes, len(planes) - 1 if across is None else across, count, make_tile)
