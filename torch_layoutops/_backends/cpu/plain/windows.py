"""The plain plans of folds, unfolds and reorders, which csrc/cpu/plain/windows.cpp runs."""

from math import prod

from ...._geometry.checks import Shape
from ...._geometry.layouts import BLOCK, GROUP, LANE, Layout
from ...._geometry.nests import dense_strides
from ...._geometry.tasks import Fold, Move, Task, Unfold
from ...._geometry.windows import WindowAxis, Windows
from .. import tuning
from ..job import Job, strategy
from ..program import LINE_BYTES, Form, Program, WindowDim
from .tiles import tile_extents

_Index = tuple[int, int, int]  # the count, spacing and stride of taps or of windows
_Sliding = tuple[int, int, int, _Index, _Index, bool]  # a WindowDim before it is tiled
_ONE: _Index = 1, 1, 0


def _plane(size: int, pixel_stride: int, stride: int) -> _Sliding:
    return size, 0, pixel_stride, _ONE, (size, 1, stride), False


def _follows_taps(axis: WindowAxis, taps_are_denser: bool) -> bool:
    """Runs follow whichever lie closer in the columns, unless a tile has too few of those."""
    taps, windows = (axis.kernel, axis.dilation), (axis.windows, axis.stride)
    denser, other = (taps, windows) if taps_are_denser else (windows, taps)
    least = (
        tuning.PLAIN_LEAST_RUN
        if denser[1] > 1
        else tuning.PLAIN_FEW_WINDOWS * (not taps_are_denser)
    )
    run = min(denser[0], tuning.PLAIN_ROW_CELLS // denser[1])
    is_short = run < least and run < min(other[0], tuning.PLAIN_ROW_CELLS // other[1]) // 2
    return taps_are_denser != is_short


def _sliding(windows: Windows, columns: Shape, image: Shape, parts: int = 1) -> list[_Sliding]:
    """Innermost first."""
    tap, window = columns[-1:-3:-1] if windows.tokens else columns[-2:]
    tap, window = tap * parts, window * parts
    dims, along_taps = [], None
    for axis, pixel in zip(windows.axes[::-1], image[::-1], strict=False):
        size, kernel, dilation, before, _, stride, count = axis
        if size == kernel == count == 1 and not before:
            continue
        if along_taps is None:
            along_taps = _follows_taps(axis, kernel > 1 and tap < window)
        taps = kernel, dilation if kernel > 1 else 1, tap
        places = count, stride if count > 1 else 1, window
        outer, inner = (places, taps) if along_taps else (taps, places)
        dims.append((size, before, pixel * parts, outer, inner, along_taps))
        tap, window = tap * kernel, window * count
    dims.append(_plane(windows.channels, image[-len(windows.axes) - 1] * parts, tap))
    if windows.batch > 1:
        dims.append(_plane(windows.batch, image[0] * parts, columns[0] * parts))
    return dims


def _copying(job: Job[Task], dims: list[_Sliding], form: Form) -> Program:
    loops = [
        (stride, spacing * dim[2], count)
        if form is Form.UNFOLD
        else (spacing * dim[2], stride, count)
        for dim in dims
        for count, spacing, stride in dim[3:5]
    ]
    extents = iter(tile_extents(loops, job.element.size_bytes))
    tiled = [
        WindowDim(size, before, pixel, *outer, *inner, descending, next(extents), next(extents))
        for size, before, pixel, outer, inner, descending in dims
    ]
    return job.program(form, tiled[::-1])


@strategy("nothing else does, and it is no mean's adjoint")
def plain_unfold(job: Job[Unfold]) -> Program | None:
    windows = job.task.windows
    dims = _sliding(windows, dense_strides(windows.columns_shape), job.strides)
    return None if windows.mean else _copying(job, dims, Form.UNFOLD)


@strategy("nothing else does, and the sums of an integer mean fit a wider type")
def plain_fold(job: Job[Fold]) -> Program | None:
    """A tile takes small planes together, to stay in L1. One plane may fill much of L2."""
    windows, strides, element = job.task.windows, job.strides, job.element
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
    least, plane_bytes, ahead = 1, tuning.PLAIN_PLANE_BYTES, 0
    *_, (tokens, _, token_stride), _, along_taps = dims[0]
    if along_taps:
        rows = prod(axis.kernel for axis in windows.axes[:-1])
        least = min(windows.channels, -(-tuning.PLAIN_TOKEN_ROWS // rows))
        plane_bytes *= 2 if least > 1 else 1
        ahead = -tuning.PLAIN_TOKENS_AHEAD * token_stride * item * (tokens > 1)
    tiled, cells, extents = [], 1, 0
    for size, before, pixel, outer, inner, descending in dims:
        if outer is _ONE:
            room, least = max(tuning.TILE_BYTES // (sum_bytes * cells), least), 1
        else:
            room = plane_bytes // (sum_bytes * cells * least) or 1
        tile = size if size <= room else -(-size // -(-size // room))
        tiled.append(WindowDim(size, before, pixel, *outer, *inner, descending, 1, tile))
        cells, extents = cells * tile, extents + tile
    # Rounding each phase up to a whole row at most doubles the sums. A mean's counts follow them.
    scratch_bytes = 2 * cells * sum_bytes + LINE_BYTES + 8 * extents * windows.mean
    form = Form.FOLD_MEAN if windows.mean else Form.FOLD
    return job.program(form, tiled[::-1], scratch_bytes, item, ahead)


def _is_split(layout: Layout) -> bool:
    return any(groups > 1 or lanes > 1 for groups, _, lanes in layout.splits)


@strategy("nothing else does, one layout is plain, and no groups are diagonal")
def plain_reorder(job: Job[Move]) -> Program | None:
    """The plain layout is the image, and the other one's blocks are the windows."""
    _, src, dst, _, output_shape = job.task.reorder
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
