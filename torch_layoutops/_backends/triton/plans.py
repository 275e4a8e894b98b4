"""From a task and its inputs' strides to the launches that write its result."""

from collections.abc import Callable, Sequence
from itertools import islice
from math import gcd, prod
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from ..._geometry.checks import Shape, ceil_div
from ..._geometry.modes import CONSTANT, Mode, PadAxis
from ..._geometry.nests import Loop, boxes, dense_strides, reach_elems
from ..._geometry.tasks import (
    Aggregate,
    Correlate,
    Fold,
    Move,
    Pad,
    PadGradient,
    Product,
    Splat,
    Task,
    Unfold,
)
from ..._geometry.windows import WindowAxis, Windows, canonical, whole_axis
from . import kernels
from .indexing import FILLS, ROLLS
from .launch import Dims, Launch, TooLarge, launch

_MOST_BOXES, _ROW_LOOPS = 64, 6
_REORDER_TILE = 16, 64


def _strides(x: Tensor) -> Shape:
    """A dim of one cell gets 0: it may be broadcast, or have a stride too large to pass."""
    return tuple([step * (n > 1) for n, step in zip(x.shape, x.stride(), strict=True)])


def _largest(tensors: Sequence[Tensor], axes: Sequence[WindowAxis] = ()) -> int:
    padded = [a.size + a.before + a.after for a in axes]
    return max(*padded, 1, *[reach_elems(x.shape, x.stride()) for x in tensors])


def _dims(*lists: Sequence[int]) -> list[Shape]:
    return [*zip(*lists, strict=True)] or [(1, *[0] * (len(lists) - 1))]


def _sum_type(x: Tensor) -> Any:
    return tl.float64 if x.dtype == torch.float64 else tl.float32


def _boundary(mode: Mode) -> int:
    return FILLS.value if mode.fills else ROLLS.value if mode.rolls else mode.step


def _edges(p: PadAxis) -> Shape:
    return p.lead, p.size, p.start, p.kept, p.period, p.mirror


def _sliding(
    axes: Sequence[WindowAxis], pads: Sequence[PadAxis], strides: Shape
) -> tuple[Dims, tuple[int, ...]]:
    """The axes and the modes that `under` takes."""
    axes = [*map(canonical, axes)]
    taps = dense_strides([a.kernel for a in axes])
    windows = dense_strides([a.windows for a in axes])
    numbers = [
        (tap, window, a.dilation, a.stride, *_edges(p), step)
        for tap, window, a, p, step in zip(taps, windows, axes, pads, strides, strict=True)
    ]
    return numbers, tuple([_boundary(p.mode) for p in pads])


def _column_strides(windows: Windows, columns: Tensor) -> Shape:
    """The columns' strides along images, channels, taps and windows."""
    image, outer, inner = (0, *_strides(columns))[-3:]
    tap, window = (inner, outer) if windows.tokens else (outer, inner)
    channel = tap * prod(a.kernel for a in windows.axes) * (windows.channels > 1)
    return image, channel, tap, window


def _unfold(task: Unfold, out: Tensor, x: Tensor) -> list[Launch]:
    windows, axes = task.windows, task.windows.axes
    image, channel, *steps = (0, *_strides(x))[-len(axes) - 2 :]
    *planes, tap, window = _column_strides(windows, out)
    rows = _dims((windows.batch, windows.channels), planes, (image, channel))
    taps, count = prod(a.kernel for a in axes), prod(a.windows for a in axes)
    columns = [(count, window, 0, 1), (taps, tap, 1, 0)][:: -1 if windows.tokens else 1]
    pads = [PadAxis(a.size, 0, 0, a.size, a.before, CONSTANT) for a in axes]
    numbers, modes = _sliding(axes, pads, tuple(steps))
    plan = columns, numbers, [0]
    return [launch(kernels.gather, rows, taps * count, plan, _largest((out, x), axes), MODES=modes)]


def _pad(task: Pad, out: Tensor, x: Tensor) -> list[Launch]:
    pads, own, read = task.padding.axes, _strides(out), _strides(x)
    rank, sizes = len(pads), [p.padded for p in pads]
    rows = _dims(out.shape[:-rank], own[:-rank], read[:-rank])
    columns = _dims(sizes, own[-rank:], [0] * rank, dense_strides(sizes))[::-1]
    numbers, modes = _sliding([*map(whole_axis, sizes)], pads, read[-rank:])
    cell = b"" if task.fill is None else bytes(task.fill.reshape(1).view(torch.uint8).tolist())
    fill = [int.from_bytes(cell[i : i + 2], "little") for i in range(0, x.itemsize, 2)]
    plan = columns, numbers, fill
    return [launch(kernels.gather, rows, prod(sizes), plan, _largest((out, x)), MODES=modes)]


def _pad_gradient(task: PadGradient, out: Tensor, x: Tensor) -> list[Launch]:
    pads, own, read = task.padding.axes, _strides(out), _strides(x)
    if (rank := len(pads)) > 3:
        raise TooLarge
    rows, sizes = _dims(out.shape[:-rank], own[:-rank], read[:-rank]), [p.size for p in pads]
    numbers = [
        (inner, p.size, p.padded, p.lead, p.start, p.kept, p.period, p.mirror, step)
        for inner, p, step in zip(dense_strides(sizes), pads, read[-rank:], strict=True)
    ]
    order = sorted(range(rank), key=lambda d: (pads[d].mode.rolls, d), reverse=True)
    plan = _dims(sizes, own[-rank:])[::-1], [numbers[d] for d in order]
    constants = {
        "MODES": tuple([_boundary(pads[d].mode) for d in order]),
        "ROLLED": order.index(order[0] + 1) if pads[order[0]].mode.rolls else -1,
        "SUM": _sum_type(x),
    }
    return [launch(kernels.pad_gradient, rows, prod(sizes), plan, _largest((out, x)), **constants)]


def _landing(
    axes: Sequence[WindowAxis],
    tensors: Sequence[Tensor],
    rows: Dims,
    strides: Sequence[tuple[int, Shape]],
    sets: Shape,
    mean: bool = False,
) -> list[Launch]:
    """For the kernel `fold`. Each input has the stride of a tap, and those of the windows' dims.

    A pixel's taps solve `tap * dilation = pixel` modulo the stride, so they lie a period apart.
    """
    axes = [*map(canonical, axes)]
    pixels, taps = dense_strides([a.size for a in axes]), dense_strides([a.kernel for a in axes])
    numbers, most, largest = [], [1, 1, 1], _largest(tensors, axes)
    steps = [[(0, 0, 0)] * 3 for _ in range(2)]
    for d, a in enumerate(axes):
        common = gcd(a.stride, a.dilation)
        period, back = a.stride // common, a.dilation // common
        solving = common, period, pow(back, -1, period), (a.windows - 1) * a.stride, a.kernel - 1
        numbers.append((pixels[d], a.size, a.before, a.dilation, a.stride, *solving))
        most[d] = min(ceil_div(a.kernel, period), ceil_div(a.windows, back))
        largest = max(largest, period * solving[2])
        for each, (tap, windows) in zip(steps, strides, strict=False):
            onward = (period * tap * taps[d] - back * windows[d]) * (most[d] > 1)
            each[d] = tap * taps[d], windows[d], onward
    plan, cells = (numbers, most, *steps, sets), prod(a.size for a in axes)
    constants = {"WEIGHTED": len(strides) > 1, "MEAN": mean, "SUM": _sum_type(tensors[1])}
    return [launch(kernels.fold, rows, cells, plan, max(largest, prod(most)), **constants)]


def _fold(task: Fold, out: Tensor, x: Tensor) -> list[Launch]:
    windows, axes = task.windows, task.windows.axes
    *planes, tap, window = _column_strides(windows, x)
    counts = windows.batch, windows.channels
    own = dense_strides((*counts, prod(a.size for a in axes)))[:2]
    steps = tuple([window * inner for inner in dense_strides([a.windows for a in axes])])
    rows = _dims(counts, own, planes, (0, 0))
    return _landing(axes, (out, x), rows, [(tap, steps)], (1, 0, 0), windows.mean)


def _named(task: Product, x: Tensor, letters: str) -> dict[str, Any]:
    """Its strides along N, G, C (of a group), M and T, and as L those of the spatial dims."""
    rank, strides = len(task.products.axes), _strides(x)
    letters = letters if task.products.sets else letters.replace("M", "")
    named = dict.fromkeys("GCMT", 0) | dict(zip(letters, strides[:-rank], strict=True))
    if "C" in letters:
        named["G"] = named["C"] * task.products.channels
    return named | {"L": strides[-rank:]}


def _planes(task: Product, letters: str, *strides: dict[str, Any]) -> list[Shape]:
    p = task.products
    extents = {"N": p.batch, "G": p.groups, "C": p.channels, "M": prod(p.sets), "T": p.taps}
    return [(extents[at], *[each.get(at, 0) for each in strides]) for at in letters]


def _splat(task: Splat, out: Tensor, x: Tensor, weights: Tensor) -> list[Launch]:
    named = _named(task, out, "NC"), _named(task, x, "NCM"), _named(task, weights, "NGMT")
    strides, [sets] = [(each["T"], each["L"]) for each in named[1:]], _planes(task, "M", *named[1:])
    rows = _planes(task, "NGC", *named)
    return _landing(task.products.axes, (out, x, weights), rows, strides, sets)


def _products(task: Product, out: Tensor, x: Tensor, other: Tensor) -> list[Launch]:
    over_taps, axes = isinstance(task, Aggregate), task.products.axes
    own, theirs = ("NCM", "NGMT") if over_taps else ("NGMT", "NCM")
    named = _named(task, out, own), _named(task, x, "NC"), _named(task, other, theirs)
    rows = _planes(task, "NGMC" if over_taps else "NGMT", *named, {"T": 1})
    counts = [a.windows for a in axes]
    columns = _dims(counts, named[0]["L"], [0] * len(axes), named[2]["L"])[::-1]
    numbers, modes = _sliding(axes, task.padding.axes, named[1]["L"])
    plan = columns, numbers, _planes(task, "T" if over_taps else "C", *named[1:])[0]
    constants = {"MODES": modes, "OVER_TAPS": over_taps, "SUM": _sum_type(x)}
    largest = _largest((out, x, other), axes)
    return [launch(kernels.products, rows, prod(counts), plan, largest, **constants)]


def _loops(loops: Sequence[Loop], count: int) -> Dims:
    """Pad the loops to a fixed count, so that a new shape needs no new kernel."""
    if len(loops) > count:
        raise TooLarge
    spare = [(1, 0, 0, 1)] * (count - len(loops))
    return spare + [(x.extent, x.dst_stride, x.src_stride, x.valid) for x in loops]


def _move(task: Move, out: Tensor, x: Tensor) -> list[Launch]:
    """Columns follow the result, and neighbouring rows the input, so a tile uses whole lines."""
    launches = []
    for box in islice(boxes(task.reorder, _strides(x)), _MOST_BOXES + 1):
        inner = 1 if box.loops[-1].extent >= _REORDER_TILE[1] else 2
        outer = sorted(box.loops[:-inner], key=lambda loop: -loop.src_stride)
        rows, columns = _loops(outer, _ROW_LOOPS), _loops(box.loops[-inner:], 2)
        plan = columns[::-1], (box.dst_offset, box.src_offset)
        count = columns[0][0] * columns[1][0]
        launches.append(
            launch(kernels.reorder, rows, count, plan, _largest((out, x)), _REORDER_TILE)
        )
    if len(launches) > _MOST_BOXES:
        raise TooLarge
    return launches


PLANNERS: dict[type[Task], Callable[..., list[Launch]]] = {
    Fold: _fold,
    Unfold: _unfold,
    Pad: _pad,
    PadGradient: _pad_gradient,
    Move: _move,
    Aggregate: _products,
    Correlate: _products,
    Splat: _splat,
}
