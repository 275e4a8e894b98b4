"""Cuts a fold into bands, each a smaller fold, and transposes their columns where it must."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from typing import Any

from ...._geometry.checks import Shape, ceil_div
from ...._geometry.nests import between
from .. import tuning
from ..lower.element import INPUT, SCRATCH, Element, OverBudget, Place
from ..lower.tiles import Cut, Tile, Tiled, cut_loop, plane_extents, tiled
from ..program import LINE_BYTES, Step
from .windows import Axis, Sliding, cuts_along, shrink


def staged(
    element: Element, part: Sliding, strides: Shape
) -> tuple[list[Step], Sliding, Place, Place]:
    """Copies the columns to scratch: the steps, the part, its place, and the first free line."""
    loops = between(part.columns_shape, part.columns_strides, strides)
    taken = max(loop.extent * loop.dst_stride for loop in loops)
    free = SCRATCH.at(taken + -taken % LINE_BYTES)
    return element.copy(INPUT, SCRATCH, loops), part.with_columns(strides), SCRATCH, free


def in_bands(
    problem: Sliding,
    element: Element,
    inner: int,
    least: int,
    transposes: bool,
    make_tile: Callable[[Sliding], Tile],
) -> Iterator[Tiled]:
    """A tile has at least `least` planes along plane loop `inner`."""
    size, axes, least = element.size_bytes, problem.axes, min(least, problem.planes[inner].extent)
    halos = [(a.kernel - 1) * a.dilation / a.stride * transposes for a in axes]

    def cost(counts: Sequence[int]) -> int:
        """The columns, the sums or the listed rows, whichever is most, of so many strides along
        each axis."""
        columns, pixels = 1, []
        for axis, count, halo in zip(axes, counts, halos, strict=True):
            columns *= axis.kernel * min(count + int(halo), axis.windows)
            pixels.append(min(count * axis.stride, axis.size))
        sums = prod(pixels) * ceil_div(tuning.VECTOR_BYTES, counts[-1] * size)
        return max(least * max(columns, sums) * size, prod(pixels[:-1]) * tuning.FOLD_ROW_BYTES)

    # Neighbouring bands transpose the same halo of windows; keep it a small part.
    floors = [4 * halo if transposes else 4 for halo in halos]
    floors[-1] = max(floors[-1], tuning.LEAST_ROW_BYTES // size)
    budget = tuning.FOLD_STAGED_BAND_BYTES if transposes else tuning.FOLD_BAND_BYTES
    counts = shrink([ceil_div(a.size, a.stride) for a in axes], floors, cost, budget)
    counts = shrink(counts, [1] * len(axes), cost, tuning.MOST_SCRATCH_BYTES)
    if cost(counts) > tuning.MOST_SCRATCH_BYTES:
        raise OverBudget
    extents = plane_extents(problem.planes, inner, least, tuning.FOLD_PLANES_BYTES // cost(counts))

    def band(axis: Axis, start: int, count: int) -> tuple[int, int, Any]:
        window, part = axis.over_pixels(start, count)
        return window * axis.window_step, start * axis.pixel_step, part

    dims = [[Cut(problem.columns_offset, problem.image_offset, (), None)]]
    dims += map(cut_loop, problem.planes, extents)
    for axis, count in zip(axes, counts, strict=True):
        dims.append(cuts_along(element, axis.size, count * axis.stride, partial(band, axis)))
    rank = len(axes)
    return tiled(dims, lambda x: make_tile(Sliding(tuple(x[1:-rank]), tuple(x[-rank:]))))
