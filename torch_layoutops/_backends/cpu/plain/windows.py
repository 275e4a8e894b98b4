"""Plain plans: the geometry as it is, and the extents of a tile. csrc/cpu/plain_*.cpp run them.

One takes microseconds to make, and its size depends on nothing but the number of dims. Every new
shape pays for this code, so it calls and allocates as little as it can.
"""

from collections.abc import Sequence
from math import prod

from ...._geometry.checks import Shape
from ...._geometry.layouts import BLOCK, GROUP, LANE, Layout
from ...._geometry.nests import channels_last_order, dense_strides
from ...._geometry.padding import PadAxis
from ...._geometry.windows import Windows
from .. import tuning
from ..job import Job, strategy
from ..lower.element import Element
from ..program import LINE_BYTES, PAD_SUMS, Form, Mode, PadDim, Program, WindowDim

_Side = tuple[int, int, int]  # the count, spacing and stride of taps or of windows
_Sliding = tuple[int, int, int, _Side, _Side, bool]  # a WindowDim before it is tiled
_ONE: _Side = 1, 1, 0
MODES = {mode.name.lower(): mode for mode in Mode}


def _extents(loops: Sequence[tuple[int, int, int]], size: int) -> list[int]:
    """Of a tile, for loops as (dst_stride, src_stride, count). It takes a few lines of the input in
    a row, and then grows in the output's order."""
    extents, cells = [1] * len(loops), 1
    for _, i in sorted([(src, i) for i, (_, src, n) in enumerate(loops) if src and n > 1]):
        if (wanted := -(-tuning.PLAIN_READ_BYTES // (cells * size))) == 1:
            break
        extents[i] = count if (count := loops[i][2]) < 2 * wanted else wanted
        cells *= extents[i]
    for (_, _, count), i in sorted(zip(loops, range(len(loops)), strict=True)):
        cells //= extents[i]
        room = tuning.PLAIN_TILE_BYTES // (cells * size)
        extents[i] = count if count < 2 * room else max(room, extents[i])
        cells *= extents[i]
    return extents


def has_thin_edges(before: int, after: int, element: Element, backward: bool) -> bool:
    """Whether one kernel can take a dense row with its edges, in one pass."""
    widest = max(before, after) * element.size_bytes
    return min(before, after) >= 0 < widest <= tuning.EDGE_BYTES and (
        element.trained or not backward
    )


def rides_along(row: PadAxis, element: Element, backward: bool) -> bool:
    whole = row.kept == row.size <= tuning.TILE_BYTES // element.size_bytes
    return whole and has_thin_edges(row.lead, row.trail, element, backward)


def sums_bytes(element: Element, padded_dims: int) -> int:
    """A gradient with a mirror may need a running sum for each."""
    return padded_dims * PAD_SUMS * element.size_bytes * element.sum_bytes // element.number_bytes


def _pad(job: Job, backward: bool) -> Program:
    (shape, _, axes), strides, element = job[:3]
    size, rank = element.size_bytes, len(shape)
    first, room = rank - len(axes), tuning.LONG_TILE_BYTES // size
    dims: list[PadDim] = []
    pitch, summed = 1, 0
    for d in reversed(channels_last_order(rank) if job.channels_last else range(rank)):
        n = shape[d]
        *axis, mode = axes[d - first] if d >= first else (n, n, 0, n, 0, "circular")
        extent, order = n if backward else axis[1], d + rank * (mode == "pole")
        if n > 1 or axis[1] > 1 or mode == "pole":
            whole = not dims and d >= first and strides[d] == 1
            whole = whole and (d == rank - 1 or not backward)  # the row must be summed last
            whole = whole and rides_along(axes[d - first], element, backward)
            tile = extent if extent < 2 * room or whole else room or 1
            dims.append(PadDim._make((tile, strides[d], pitch, *axis, MODES[mode], whole, order)))
            room, pitch, summed = room // extent, pitch * extent, summed + (d >= first)
    if dims and dims[0].src_stride > 1:
        loops = [(x.dst_stride, x.src_stride, x.size if backward else x.padded) for x in dims]
        dims = [PadDim(n, *x[1:]) for n, x in zip(_extents(loops, size), dims, strict=True)]
    if job.channels_last and any(axis.mode == "pole" for axis in axes[: max(2 - first, 0)]):
        dims.sort(key=lambda dim: -(dim.order % rank))  # the channels are next to a pole
        dims = [dim._replace(whole_rows=False) for dim in dims]
    ahead = tuning.RUNS_AHEAD_BYTES * (job.traffic_bytes >= tuning.PREFETCH_RUNS_BYTES)
    if backward:
        return job.program(Form.PAD_BACKWARD, dims[::-1], sums_bytes(element, summed), size, ahead)
    return job.program(Form.PAD, dims[::-1], 0, size, ahead)


@strategy("nothing else does")
def plain_pad(job: Job) -> Program:
    return _pad(job, False)


@strategy("nothing else does")
def plain_pad_backward(job: Job) -> Program:
    return _pad(job, True)


def _plane(size: int, pixel_stride: int, stride: int) -> _Sliding:
    return size, 0, pixel_stride, _ONE, (size, 1, stride), False


def _sliding(windows: Windows, columns: Shape, image: Shape, parts: int = 1) -> list[_Sliding]:
    """Innermost first. Runs follow the taps if those are dense, or far more than the windows."""
    tap, window = columns[-1:-3:-1] if windows.tokens else columns[-2:]
    tap, window = tap * parts, window * parts
    dims, along_taps = [], None
    for axis, pixel in zip(windows.axes[::-1], image[::-1], strict=False):
        size, kernel, dilation, before, _, stride, count = axis
        if size == kernel == count == 1 and not before:
            continue
        if along_taps is None:
            few = count < min(kernel, tuning.PLAIN_FEW_WINDOWS)
            along_taps = few or (kernel > 1 and tap < window)
        taps = kernel, dilation if kernel > 1 else 1, tap
        places = count, stride if count > 1 else 1, window
        outer, inner = (places, taps) if along_taps else (taps, places)
        dims.append((size, before, pixel * parts, outer, inner, along_taps))
        tap, window = tap * kernel, window * count
    dims.append(_plane(windows.channels, image[-len(windows.axes) - 1] * parts, tap))
    if windows.batch > 1:
        dims.append(_plane(windows.batch, image[0] * parts, columns[0] * parts))
    return dims


def _copying(job: Job, dims: list[_Sliding], form: Form) -> Program:
    loops = [
        (stride, spacing * dim[2], count)
        if form is Form.UNFOLD
        else (spacing * dim[2], stride, count)
        for dim in dims
        for count, spacing, stride in dim[3:5]
    ]
    extents = iter(_extents(loops, job.element.size_bytes))
    tiled = [
        WindowDim(size, before, pixel, *outer, *inner, descending, next(extents), next(extents))
        for size, before, pixel, outer, inner, descending in dims
    ]
    return job.program(form, tiled[::-1])


@strategy("nothing else does, and it is no mean's adjoint")
def plain_unfold(job: Job) -> Program | None:
    windows = job.geometry
    dims = _sliding(windows, dense_strides(windows.columns_shape), job.strides)
    return None if windows.mean else _copying(job, dims, Form.UNFOLD)


@strategy("nothing else does, and the sums of an integer mean fit a wider type")
def plain_fold(job: Job) -> Program | None:
    """A tile takes small planes together, to stay in L1. One plane may fill much of L2."""
    windows, strides, element = job[:3]
    item, sum_bytes = element.number_bytes, element.sum_bytes
    if element.exact:
        most_terms = prod(min(axis.kernel, axis.windows) for axis in windows.axes)
        if most_terms >= 256 ** (sum_bytes - item) // 2:
            return None
    parts = element.size_bytes // item
    if parts > 1:  # a stride that is never taken may be too large to scale
        strides = tuple(
            step * (n > 1) for step, n in zip(strides, windows.columns_shape, strict=True)
        )
    dims = _sliding(windows, strides, dense_strides(windows.image_shape), parts)
    if parts > 1:
        dims.append(_plane(parts, 1, 1))
    least = min(windows.channels, tuning.PLAIN_CHANNELS) if dims[0][5] else 1
    tiled, cells, extents = [], 1, 0
    for size, before, pixel, outer, inner, descending in dims:
        if outer is _ONE:
            room, least = max(tuning.TILE_BYTES // (sum_bytes * cells), least), 1
        else:
            room = tuning.PLAIN_PLANE_BYTES // (sum_bytes * cells * least) or 1
        tile = size if size <= room else -(-size // -(-size // room))
        tiled.append(WindowDim(size, before, pixel, *outer, *inner, descending, 1, tile))
        cells, extents = cells * tile, extents + tile
    # Rounding each phase up to a whole row at most doubles the sums. A mean's counts follow them.
    scratch_bytes = 2 * cells * sum_bytes + LINE_BYTES + 8 * extents * windows.mean
    return job.program(
        Form.FOLD_MEAN if windows.mean else Form.FOLD, tiled[::-1], scratch_bytes, item
    )


def _is_split(layout: Layout) -> bool:
    return any(groups > 1 or lanes > 1 for groups, _, lanes in layout.splits)


@strategy("nothing else does, one layout is plain, and no groups are diagonal")
def plain_reorder(job: Job) -> Program | None:
    """The plain layout is the image, and the other one's blocks are the windows."""
    _, src, dst, _, output_shape = job.geometry
    unpacks = _is_split(src)
    if (unpacks and _is_split(dst)) or src.diagonal > 1 or dst.diagonal > 1:
        return None
    ends = src.strides(job.strides), dst.strides(dense_strides(output_shape))
    pixels, cells = ends[::-1] if unpacks else ends
    dims = []
    for axis, (groups, span, lanes) in enumerate((src if unpacks else dst).splits):
        pixel, block, lane = pixels[axis, BLOCK], cells[axis, BLOCK], cells.get((axis, LANE), 0)
        if groups > 1:
            dims.append(_plane(groups, span * pixel, cells[axis, GROUP]))
        blocks = -(-span // lanes)
        if lanes > 1 and block == lanes * lane:  # the axis is only padded
            dims.append((span, 0, pixel, _ONE, (blocks * lanes, 1, lane), False))
        elif lanes > 1:
            dims.append((span, 0, pixel, (blocks, lanes, block), (lanes, 1, lane), False))
        elif span > 1:
            dims.append(_plane(span, pixel, block))
    dims.sort(key=lambda dim: dim[2])
    return _copying(job, dims, Form.UNPACK if unpacks else Form.UNFOLD)
