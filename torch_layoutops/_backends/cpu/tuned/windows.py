"""Sliding windows over strided memory, and the rewrites that fold and unfold share.

In every Loop and Box here, "src" is the columns and "dst" is the image, as in a fold.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, product
from math import gcd, prod
from typing import Any, NamedTuple

from ...._geometry.checks import Shape, ceil_div
from ...._geometry.nests import Box, Loop, between, dense_strides, full, simplify
from ...._geometry.tasks import Fold, Unfold
from ...._geometry.windows import Windows
from .. import tuning
from ..job import Job
from ..lower.element import Element
from ..lower.tiles import Cut


class Axis(NamedTuple):
    """Tap `k` of window `w` lies on pixel `w * stride + k * dilation - before`."""

    size: int
    kernel: int
    dilation: int
    before: int
    stride: int
    windows: int
    pixel_step: int  # in elements of the image,
    tap_step: int  # and of the columns
    window_step: int
    descending: bool = False  # the order in which taps add

    @property
    def reach(self) -> int:
        """Pixels from the first tap of the first window to the last tap of the last."""
        return (self.windows - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    @property
    def padded(self) -> bool:
        return self.before > 0 or self.reach - self.before > self.size

    @property
    def wide(self) -> bool:
        """Whether the stride's residues are enough to make a loop of planes."""
        return self.dilation == 1 and 4 < self.stride <= self.size

    @property
    def period(self) -> int:
        """Taps this far apart land on the same residue of pixel % stride."""
        return self.stride // gcd(self.stride, self.dilation)

    @property
    def stretches(self) -> int:
        """About how many runs of pixels have the same taps."""
        groups = 1 if self.dilation == 1 else min(self.kernel, self.period)
        return groups * ceil_div(self.kernel, self.period)

    def swapped(self) -> "Axis":
        """Taps and windows trade places. On one pixel, rising taps are falling windows."""
        size, kernel, dilation, before, stride, windows, pixel, tap, window, descending = self
        return Axis(
            size, windows, stride, before, dilation, kernel, pixel, window, tap, not descending
        )

    def over_pixels(self, start: int, count: int) -> tuple[int, "Axis"]:
        """The first window that touches some pixels, and the axis of just those."""
        before = self.before + start
        first = max(ceil_div(before - (self.kernel - 1) * self.dilation, self.stride), 0)
        end = min((before + count - 1) // self.stride + 1, self.windows)
        if end <= first:  # `before` only tells the two sides apart
            return 0, self._replace(size=count, before=min(first, 1), windows=0)
        return first, self._replace(
            size=count, before=before - first * self.stride, windows=end - first
        )

    def over_windows(self, start: int, count: int) -> tuple[int, "Axis"]:
        """The first pixel under some windows, and the axis of just those."""
        part, origin = self._replace(windows=count), start * self.stride - self.before
        first, end = max(origin, 0), min(origin + part.reach, self.size)
        if end <= first:
            return 0, part._replace(size=0, before=min(first, 1))
        return first, part._replace(size=end - first, before=first - origin)


class Phase(NamedTuple):
    """Neighbouring residues of pixel % stride. Each is the same axis of stride 1."""

    columns_offset: int
    residue: int
    residues: Loop
    axis: Axis  # with no kernel where no tap lands


def phases(axis: Axis) -> Iterator[Phase]:
    size, kernel, dilation, before, stride = axis[:5]
    common, count, period = gcd(stride, dilation), min(stride, size), axis.period
    if dilation == 1:  # neighbouring residues take neighbouring taps
        ends = {-before % stride, (kernel - before) % stride}
    else:
        hit = [(k * dilation - before) % stride for k in range(min(kernel, period))]
        ends = {*hit, *(residue + 1 for residue in hit)}
    for low, high in pairwise(sorted(e for e in ends | {0, count, size % stride} if e <= count)):
        tap = (low + before) // common * pow(dilation // common, -1, period) % period
        taps = 0 if (low + before) % common else max(ceil_div(kernel - tap, period), 0)
        inner = axis._replace(
            size=ceil_div(size - low, stride),
            kernel=taps,
            dilation=dilation // common,
            before=(low + before - tap * dilation) // stride,
            stride=1,
            pixel_step=stride * axis.pixel_step,
            tap_step=period * axis.tap_step,
        )
        residues = full(high - low, axis.tap_step, axis.pixel_step)
        yield Phase(tap * axis.tap_step if taps else 0, low, residues, inner)


def peels_well(row: Axis, lanes: int) -> bool:
    """Whether `Sliding.peeled` suits a row of few windows.

    Padding splits a stride into phases, and those thinner than `lanes` fill vectors badly.
    """
    if not row.wide or row.stride > tuning.MOST_ZIPPED_STRIDE:
        return True
    return all(phase.residues.extent >= min(lanes, row.stride) for phase in phases(row))


def live_taps(axis: Axis, first_pixel: int, last_pixel: int) -> range:
    """On an axis of stride 1, the taps that land between two pixels."""
    low = ceil_div(first_pixel + axis.before - axis.windows + 1, axis.dilation)
    high = (last_pixel + axis.before) // axis.dilation + 1
    return range(max(low, 0), min(high, axis.kernel) if axis.windows else 0)


def terms_of(axis: Axis, pixel: int, taps: range) -> tuple[int, Loop]:
    """On an axis of stride 1, a pixel's first term in the columns, and the loop over all."""
    tap, sign = (taps[-1], -1) if axis.descending else (taps[0], 1)
    window = pixel + axis.before - tap * axis.dilation
    step = sign * (axis.tap_step - axis.dilation * axis.window_step) if len(taps) > 1 else 0
    return tap * axis.tap_step + window * axis.window_step, full(len(taps), step, 0)


def stretches(element: Element, axis: Axis) -> list[Box]:
    """The axis as runs of pixels that have the same taps."""
    element.spend(axis.stretches / 4)
    found = []
    for offset, residue, residues, inner in phases(axis):
        pixel = 0
        while pixel < inner.size:
            taps = live_taps(inner, pixel, pixel)
            # The next tap to arrive, and the next to leave.
            changes = [(max(taps.stop, 0), 0), (taps.start, inner.windows)] if inner.windows else []
            ends = (k * inner.dilation + n - inner.before for k, n in changes if k < inner.kernel)
            count = min((inner.size, *ends)) - pixel
            image_offset = residue * axis.pixel_step + pixel * inner.pixel_step
            if taps:
                first, terms = terms_of(inner, pixel, taps)
                loops = residues, full(count, inner.window_step, inner.pixel_step)
                found.append(Box(offset + first, image_offset, loops, (terms,)))
            else:
                found.append(Box(0, image_offset, (residues, Loop(count, 0, 0, inner.pixel_step))))
            pixel += count
    return found


class Sliding(NamedTuple):
    planes: tuple[Loop, ...]  # everything that is not a window axis
    axes: tuple[Axis, ...]
    columns_offset: int = 0
    image_offset: int = 0

    @property
    def image_shape(self) -> Shape:
        return (*(loop.extent for loop in self.planes), *(axis.size for axis in self.axes))

    @property
    def image_strides(self) -> Shape:
        return (*(loop.dst_stride for loop in self.planes), *(a.pixel_step for a in self.axes))

    @property
    def columns_shape(self) -> Shape:
        """Planes, then taps, then windows."""
        taps, windows = (a.kernel for a in self.axes), (a.windows for a in self.axes)
        return (*(loop.extent for loop in self.planes), *taps, *windows)

    @property
    def columns_strides(self) -> Shape:
        taps, windows = (a.tap_step for a in self.axes), (a.window_step for a in self.axes)
        return (*(loop.src_stride for loop in self.planes), *taps, *windows)

    def with_image(self, strides: Sequence[int]) -> "Sliding":
        """The same windows, on an image laid out otherwise."""
        steps = iter(strides)
        planes = tuple(loop._replace(dst_stride=next(steps)) for loop in self.planes)
        return Sliding(planes, tuple(a._replace(pixel_step=next(steps)) for a in self.axes))

    def with_columns(self, strides: Sequence[int]) -> "Sliding":
        steps = iter(strides)
        planes = tuple(loop._replace(src_stride=next(steps)) for loop in self.planes)
        axes = [axis._replace(tap_step=next(steps)) for axis in self.axes]
        return Sliding(planes, tuple(a._replace(window_step=next(steps)) for a in axes))

    def unfolding(self) -> list[Loop]:
        """From the image to the columns, as if no window touched padding."""
        taps = (a.dilation * a.pixel_step for a in self.axes)
        windows = (a.stride * a.pixel_step for a in self.axes)
        image = (*(loop.dst_stride for loop in self.planes), *taps, *windows)
        return between(self.columns_shape, image, self.columns_strides)

    def boxes(self, element: Element) -> list[list[Box]]:
        """For `joined`."""
        planes = [Box(self.columns_offset, self.image_offset, self.planes)]
        return [planes, *(stretches(element, axis) for axis in self.axes)]

    def peeled(self) -> Iterator["Sliding"]:
        """The same work, with the residues of each wide stride as more planes.

        A 512-pixel kernel at stride 256 becomes 256 planes with a kernel of 2.
        """
        options = [
            list(phases(a)) if a.wide else [Phase(0, 0, full(1, 0, 0), a)] for a in self.axes
        ]
        for parts in product(*options):
            yield Sliding(
                simplify([*self.planes, *(part.residues for part in parts)]),
                tuple(part.axis for part in parts),
                self.columns_offset + sum(part.columns_offset for part in parts),
                self.image_offset + sum(part.residue * part.residues.dst_stride for part in parts),
            )


def _describe(windows: Windows, columns_strides: Shape, image_strides: Shape) -> Sliding:
    """Axes on which nothing slides become planes, and steps that are never taken become 1."""
    columns_batch, *matrix = (0,) * (not windows.batched) + columns_strides
    row, column = reversed(matrix) if windows.tokens else matrix
    image_batch, image_channel, *pixel_steps = (0,) * (not windows.batched) + image_strides
    kernel, counts = [a.kernel for a in windows.axes], [a.windows for a in windows.axes]
    planes = [
        full(windows.batch, columns_batch, image_batch),
        full(windows.channels, row * prod(kernel), image_channel),
    ]
    axes = []
    for a, pixel, tap, window in zip(
        windows.axes, pixel_steps, dense_strides(kernel), dense_strides(counts), strict=True
    ):
        dilation, stride = a.dilation if a.kernel > 1 else 1, a.stride if a.windows > 1 else 1
        steps = pixel, tap * row, window * column
        axis = Axis(a.size, a.kernel, dilation, a.before, stride, a.windows, *steps)
        if a.windows == 1 or 8 * axis.swapped().stretches < axis.stretches:
            axis = axis.swapped()
        if axis[:6] == (a.size, 1, 1, 0, 1, a.size):
            planes.append(full(a.size, axis.window_step, pixel))
        else:
            axes.append(axis)
    return Sliding(simplify(planes), tuple(axes))


def folded(job: Job[Fold | Unfold]) -> Sliding:
    return _describe(job.task.windows, job.strides, dense_strides(job.task.windows.image_shape))


def unfolded(job: Job[Fold | Unfold]) -> Sliding:
    return _describe(job.task.windows, dense_strides(job.task.windows.columns_shape), job.strides)


def innermost(shape: Shape, lane: int | None) -> Shape:
    """Strides of a dense array that has dim `lane` innermost."""
    order = None if lane is None else [*(i for i in range(len(shape)) if i != lane), lane]
    return dense_strides(shape, order)


def by_phase(axis: Axis, phase_step: int) -> Iterator[Box]:
    """From pixels stored as [pixel % stride][pixel // stride] to the image."""
    whole, left = divmod(axis.size, axis.stride)
    apart = axis.stride * axis.pixel_step
    for start, count, residues in ((0, whole, axis.stride), (whole, 1, left)):
        if count and residues:
            loops = full(count, 1, apart), full(residues, phase_step, axis.pixel_step)
            yield Box(start, start * apart, loops)


def cuts_along(
    element: Element, total: int, extent: int, part: Callable[[int, int], tuple[int, int, Any]]
) -> list[Cut]:
    """Cut [0, total) into tiles. `part(start, count)` gives a tile's offsets and content."""

    def tile(index: int) -> tuple[int, int, Any]:
        return part(index * extent, min(extent, total - index * extent))

    cuts, index, count = [], 0, ceil_div(total, extent)
    while index < count:
        element.spend(1)
        src, dst, content = tile(index)
        # Equal tiles are neighbours, so a bisection finds their end.
        end = bisect_left(range(count), True, index + 1, key=lambda i: tile(i)[2] != content)
        next_src, next_dst, _ = tile(min(index + 1, end - 1))
        cuts.append(Cut(src, dst, (full(end - index, next_src - src, next_dst - dst),), content))
        index = end
    return cuts


def shrink(
    extents: Sequence[int], floors: Sequence[float], cost: Callable[[list[int]], int], budget: int
) -> list[int]:
    """Halve the extents, outermost first and not below their floors, until the cost fits."""
    extents = list(extents)
    for i, floor in enumerate(floors):
        while cost(extents) > budget and ceil_div(extents[i], 2) >= floor and extents[i] > 1:
            extents[i] = ceil_div(extents[i], 2)
    return extents
