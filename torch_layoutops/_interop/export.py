"""The ops in ATen calls that other runtimes know, for `decompositions()` and for ONNX.

These are the portable path, except where ONNX has a node for the job: Col2Im and Pad.
"""

import sys
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from .._api.stock_calls import EDGE_MODES
from .._backends import aten
from .._backends.aten.dtypes import fresh, summable, summed
from .._compat.names import FUNCTIONALIZING_MODE
from .._geometry.checks import always
from .._geometry.padding import PadAxis
from .._geometry.tasks import Task
from .._geometry.windows import WindowAxis, Windows
from .._ops.launches import Op
from .._ops.registration import LIBRARY, OPS, frozen

_COL2IM_DTYPES = (torch.float16, torch.bfloat16, torch.float32)  # onnxruntime's takes only float32


def exporting_to_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def _plain(*numbers: Any) -> bool:
    return all(isinstance(n, int) for n in numbers)


def _whole_axis(size: int) -> WindowAxis:
    """One that every cell passes through as it is."""
    return WindowAxis(size, 1, 1, 0, 0, 1, size)


def _fold_plane(columns: Tensor, axes: tuple[WindowAxis, ...]) -> Tensor:
    """(N, C*K, L) to (N, C, H, W). Padding that stock cannot express is cut off afterwards."""
    even = [_plain(a.before, a.after) and a.before == a.after for a in axes]
    per_axis = [
        (
            a.size if fits else a.size + a.before + a.after,
            a.kernel,
            a.dilation,
            a.before if fits else 0,
            a.stride,
        )
        for a, fits in zip(axes, even, strict=True)
    ]
    image = torch.ops.aten.col2im(columns, *map(list, zip(*per_axis, strict=True)))
    for dim, (a, fits) in enumerate(zip(axes, even, strict=True), 2):
        image = image if fits else image.narrow(dim, a.before, a.size)
    return image


def _fold(columns: Tensor, axes: tuple[WindowAxis, ...]) -> Tensor:
    """(planes, taps, windows) to (planes, 1, ...). A volume is its slices, then its depth."""
    if len(axes) < 3:
        return _fold_plane(columns, axes if len(axes) == 2 else (_whole_axis(1), *axes))
    depth, *plane = axes
    taps, windows = prod(a.kernel for a in plane), prod(a.windows for a in plane)
    pixels = prod(a.size for a in plane)
    slices = columns.reshape(-1, depth.kernel, taps, depth.windows, windows).transpose(2, 3)
    slices = _fold_plane(slices.reshape(-1, taps, windows), tuple(plane))
    return _fold_plane(
        slices.reshape(-1, depth.kernel, depth.windows * pixels), (depth, _whole_axis(pixels))
    )


def _col2im(x: Tensor, windows: Windows) -> Tensor | None:
    axes = windows.axes
    if x.dtype not in _COL2IM_DTYPES or not all(
        _plain(a.kernel, a.dilation, a.stride) for a in axes
    ):
        return None
    if len(axes) == 3 and not exporting_to_onnx():  # two passes add in another order
        return None
    taps, count = prod(a.kernel for a in axes), prod(a.windows for a in axes)
    columns = summable(x.transpose(-1, -2) if windows.tokens else x).reshape(-1, taps, count)
    sums = _fold(columns, axes)
    if windows.mean:
        sums = sums / _fold(columns.new_ones(1, taps, count), axes).clamp(min=1)
    return fresh(summed(sums, x.dtype).reshape(windows.image_shape))


def _stock_pad(x: Tensor, sides: list[int], mode: str) -> Tensor:
    """It wants one or two dims in front of the padded ones."""
    leading = x.dim() - len(sides) // 2
    if leading in (1, 2):
        return torch.ops.aten.pad(x, sides, mode)
    out = torch.ops.aten.pad(x.reshape(-1, *x.shape[leading:]), sides, mode)
    return out.reshape(*x.shape[:leading], *out.shape[1:])


def _has_node(axis: PadAxis, x: Tensor) -> bool:
    # Stock wraps only once, but ONNX as often as it needs to, so there the example will do.
    holds, sides = bool if exporting_to_onnx() else always, (axis.lead, axis.trail)
    if axis.mode in EDGE_MODES:
        fits = (axis.mode == "replicate" or holds(side < axis.size) for side in sides)
        return x.dtype in _COL2IM_DTYPES and all(fits) and all(always(n >= 0) for n in sides)
    once = axis.mode == "circular" and all(holds(side <= axis.kept) for side in sides)
    return once or axis.mode == "constant"


def _pad(x: Tensor, task: Task, value: float | None) -> Tensor | None:
    """One of stock's pads for each mode."""
    axes = task.args[0].axes
    if not all(_has_node(axis, x) for axis in axes):
        return None
    by_mode: dict[str, list[int]] = {}
    for back, axis in enumerate(reversed(axes), 1):
        if not always(axis.kept == axis.size):
            x = x.narrow(-back, axis.start, axis.kept)
        if not (always(axis.lead == 0) and always(axis.trail == 0)):
            grown = by_mode.setdefault(axis.mode, [])
            grown += [*[0] * (2 * back - 2 - len(grown)), axis.lead, axis.trail]
    filled = by_mode.pop("constant", None)
    if any(len(sides) > 6 for sides in by_mode.values()):
        return None
    for mode, sides in by_mode.items():
        x = _stock_pad(x, sides, mode)
    return fresh(torch.constant_pad_nd(x, filled, value or 0) if filled else x, task.layout)


def _decompose(op: Op, x: Tensor, *args: Any) -> Tensor:
    task, out = op.check(x, *frozen(args)), None
    if task.reads and task.function == "col2im":
        out = _col2im(x, *task.args)
    elif task.reads and task.function == "pad":
        out = _pad(x, task, value=args[2] if len(args) > 2 else None)
    return task.run_on(aten, x) if out is None else out


def decompositions() -> dict[Any, Callable[..., Any]]:
    """A fresh table for `ExportedProgram.run_decompositions` that turns our ops into ATen ops."""
    return {op.overload: partial(_decompose, op) for op in OPS}


def _decompose_for_onnx(op: Op, mode: Any, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """The ONNX exporter decomposes a program by a table of its own, which has no entry for ours."""
    if not exporting_to_onnx():
        return mode.__torch_dispatch__(func, types, args, kwargs)
    with mode:
        return _decompose(op, *args)


if FUNCTIONALIZING_MODE:
    for _op in OPS:
        _rule = partial(_decompose_for_onnx, _op)
        torch.library.register_torch_dispatch(
            _op.overload, FUNCTIONALIZING_MODE, _rule, lib=LIBRARY
        )
