"""col2im and im2col, each the other's adjoint."""

from typing import Any

from torch import Tensor

from .._geometry.checks import Shape, known_empty, require_mean, require_summable
from .._geometry.tasks import Task
from .._geometry.windows import Windows, fold_windows, unfold_windows
from .launches import Call, Op
from .registration import register_linear

_WINDOW_ARGUMENTS = (
    "SymInt[] kernel_size, SymInt[] dilation, SymInt[] padding, SymInt[] stride, "
    'str reduce="sum", str layout="ncl"'
)


def _task(op: str, x: Tensor, windows: Windows, shape: Shape) -> Task:
    if windows.mean:
        require_mean(op, x.dtype)
    if adds := windows.mean or op == "col2im":
        require_summable(op, x.dtype)
    return Task(op, (windows,), not known_empty(x.shape), adds, shape)


def _check_col2im(x: Tensor, *args: Any) -> Task:
    windows = fold_windows(x.shape, *args)
    return _task("col2im", x, windows, windows.image_shape)


def _check_im2col(x: Tensor, *args: Any) -> Task:
    windows = unfold_windows(x.shape, *args)
    return _task("im2col", x, windows, windows.columns_shape)


def _col2im_adjoint(shape: Shape, itemsize: int, output_size: Shape, *args: Any) -> Call:
    return im2col, args


def _im2col_adjoint(shape: Shape, itemsize: int, kernel_size: Shape, *args: Any) -> Call:
    return col2im, (tuple(shape[-len(kernel_size) :]), kernel_size, *args)


def _as_batch(op: Op, unbatched_rank: int, x: Tensor, *args: Any) -> Tensor:
    if x.dim() == unbatched_rank + 1:
        return op(x, *args)
    if x.dim() != unbatched_rank + 2:
        op(x.new_empty(x.shape[1:]), *args)  # raises the error that one sample would get
    return op(x.flatten(0, 1), *args).unflatten(0, x.shape[:2])


col2im: Op = register_linear(
    f"col2im(Tensor input, SymInt[] output_size, {_WINDOW_ARGUMENTS}) -> Tensor",
    _check_col2im,
    adjoint=_col2im_adjoint,
    batched=lambda x, *args: _as_batch(col2im, 2, x, *args),
)
im2col: Op = register_linear(
    f"im2col(Tensor input, {_WINDOW_ARGUMENTS}) -> Tensor",
    _check_im2col,
    adjoint=_im2col_adjoint,
    batched=lambda x, *args: _as_batch(im2col, len(args[0]) + 1, x, *args),
)
