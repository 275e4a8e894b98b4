"""col2im and im2col, each the other's adjoint."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from .._backends.aten import fused_fold
from .._backends.aten import windows as aten
from .._geometry.checks import Shape, known_empty, require_mean, require_summable
from .._geometry.tasks import Fold, Unfold
from .._geometry.windows import Windows, fold_windows, unfold_windows
from .launches import Op
from .registration import register
from .spec import Example, OpSpec, Outline, Passage

_WINDOW_ARGUMENTS = (
    "SymInt[] kernel_size, SymInt[] dilation, SymInt[] padding, SymInt[] stride, "
    'str reduce="sum", str layout="ncl"'
)
_EXAMPLE_WINDOW = (3, 3), (1, 1), (1, 1), (2, 2)


def _check_col2im(x: Tensor, *args: Any) -> Fold:
    windows = fold_windows(x.shape, *args)
    if windows.mean:
        require_mean("col2im", x.dtype)
    require_summable("col2im", x.dtype)
    return Fold(windows, shape=windows.image_shape, reads=not known_empty(x.shape), adds=True)


def _check_im2col(x: Tensor, *args: Any) -> Unfold:
    windows = unfold_windows(x.shape, *args)
    if adds := windows.mean:
        require_mean("im2col", x.dtype)
        require_summable("im2col", x.dtype)
    return Unfold(windows, shape=windows.columns_shape, reads=not known_empty(x.shape), adds=adds)


def _im2col_gradient(grad: Tensor, image: Outline, kernel_size: Shape, *args: Any) -> Tensor:
    return col2im(grad, tuple(image.shape[-len(kernel_size) :]), kernel_size, *args)


def _as_batch(op: Op, unbatched_rank: int, x: Tensor, *args: Any) -> Tensor:
    if x.dim() == unbatched_rank + 1:
        return op(x, *args)
    if x.dim() != unbatched_rank + 2:
        op(x.new_empty(x.shape[1:]), *args)  # raises the error that one sample would get
    return op(x.flatten(0, 1), *args).unflatten(0, x.shape[:2])


def _passages(windows: Windows, folds: bool) -> list[Passage]:
    image = int(windows.batched)  # the dim of the channels, on each side
    columns = image + windows.tokens
    source, result = (columns, image) if folds else (image, columns)
    return [Passage((0,), 0)] * windows.batched + [Passage((source,), result, windows.channels)]


col2im: Op = register(
    OpSpec(
        schema=f"col2im(Tensor input, SymInt[] output_size, {_WINDOW_ARGUMENTS}) -> Tensor",
        check=_check_col2im,
        in_aten=aten.col2im,
        fused=fused_fold.fused_col2im,
        gradients=[lambda grad, columns, output_size, *args: im2col(grad, *args)],
        batched=lambda x, *args: _as_batch(col2im, 2, x, *args),
        passages=lambda task, *args: _passages(task.windows, True),
        example=Example(
            "fold",
            [(4, 576, 784)],
            ((56, 56), *_EXAMPLE_WINDOW),
            lambda x: F.fold(x, 56, *_EXAMPLE_WINDOW),
        ),
    )
)
im2col: Op = register(
    OpSpec(
        schema=f"im2col(Tensor input, {_WINDOW_ARGUMENTS}) -> Tensor",
        check=_check_im2col,
        in_aten=aten.im2col,
        fused=aten.fused_im2col,
        gradients=[_im2col_gradient],
        batched=lambda x, *args: _as_batch(im2col, len(args[0]) + 1, x, *args),
        passages=lambda task, *args: _passages(task.windows, False),
        example=Example(
            "unfold", [(4, 64, 56, 56)], _EXAMPLE_WINDOW, lambda x: F.unfold(x, *_EXAMPLE_WINDOW)
        ),
    )
)
