"""col2im and im2col, each the other's adjoint."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._backends import blank
from .._geometry.checks import Shape, known_empty, require_summable
from .._geometry.windows import Windows, fold_windows, unfold_windows
from .registration import Call, Kernel, Mode, register_linear

_Ints = Sequence[int]
_WINDOW_ARGUMENTS = (
    "SymInt[] kernel_size, SymInt[] dilation, SymInt[] padding, SymInt[] stride, "
    'str reduce="sum", str layout="ncl"'
)


def _checked(op: str, dtype: torch.dtype, shape: Shape, *args: Any) -> tuple[Windows, bool]:
    windows = (fold_windows if op == "col2im" else unfold_windows)(shape, *args)
    if windows.mean and not (dtype.is_floating_point or dtype.is_complex):
        raise RuntimeError(f"{op}: expected a float or complex input for 'mean', but got {dtype}")
    if windows.mean or op == "col2im":
        require_summable(op, dtype)
    return windows, known_empty(shape)


def _col2im_kernel(mode: Mode) -> Kernel:
    checked, select = mode.memoize(_checked), mode.select

    def kernel(
        x: Tensor,
        output_size: _Ints,
        kernel_size: _Ints,
        dilation: _Ints,
        padding: _Ints,
        stride: _Ints,
        reduce: str = "sum",
        layout: str = "ncl",
    ) -> Tensor:
        lists = map(tuple, (output_size, kernel_size, dilation, padding, stride))
        windows, empty = checked("col2im", x.dtype, x.shape, *lists, reduce, layout)
        return (blank if empty else select("col2im", x)).col2im(x, windows)

    return kernel


def _im2col_kernel(mode: Mode) -> Kernel:
    checked, select = mode.memoize(_checked), mode.select

    def kernel(
        x: Tensor,
        kernel_size: _Ints,
        dilation: _Ints,
        padding: _Ints,
        stride: _Ints,
        reduce: str = "sum",
        layout: str = "ncl",
    ) -> Tensor:
        lists = map(tuple, (kernel_size, dilation, padding, stride))
        windows, empty = checked("im2col", x.dtype, x.shape, *lists, reduce, layout)
        return (blank if empty else select("im2col", x)).im2col(x, windows)

    return kernel


def _col2im_adjoint(shape: Shape, itemsize: int, output_size: _Ints, *args: Any) -> Call:
    return im2col, args


def _im2col_adjoint(shape: Shape, itemsize: int, kernel_size: _Ints, *args: Any) -> Call:
    return col2im, (shape[-len(kernel_size) :], kernel_size, *args)


def _as_batch(op: Kernel, unbatched_rank: int, x: Tensor, *args: Any) -> Tensor:
    if x.dim() == unbatched_rank + 1:
        return op(x, *args)
    if x.dim() != unbatched_rank + 2:
        op(x.new_empty(x.shape[1:]), *args)  # raises the error that one sample would get
    return op(x.flatten(0, 1), *args).unflatten(0, x.shape[:2])


col2im: Kernel = register_linear(
    f"col2im(Tensor input, SymInt[] output_size, {_WINDOW_ARGUMENTS}) -> Tensor",
    _col2im_kernel,
    adjoint=_col2im_adjoint,
    batched=lambda x, *args: _as_batch(col2im, 2, x, *args),
)
im2col: Kernel = register_linear(
    f"im2col(Tensor input, {_WINDOW_ARGUMENTS}) -> Tensor",
    _im2col_kernel,
    adjoint=_im2col_adjoint,
    batched=lambda x, *args: _as_batch(im2col, len(args[0]) + 1, x, *args),
)
