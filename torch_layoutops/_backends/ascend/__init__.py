"""The back end for Ascend NPUs. It is imported on the first call with an NPU tensor."""

import warnings
from functools import cache
from importlib import import_module

import torch
from torch import Tensor

from ..._geometry.layouts import Reorder
from ..._geometry.padding import Padding
from ..._geometry.windows import Windows
from .. import portable
from .formats import in_base_format
from .runtime import library

# Imported by name: this package's functions `pad` and `reorder` hide the modules so called.
_fold, _pad, _reorder = (import_module(f".{name}", __name__) for name in ("fold", "pad", "reorder"))

_SUM_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_MAX_ELEMENT_BYTES = 4
_MAX_PADDED_DIMS = 3


@cache
def available() -> bool:
    try:
        library()
    except (OSError, RuntimeError) as error:
        warnings.warn(
            f"torch_layoutops cannot load its Ascend kernels, so NPU tensors take the slower "
            f"portable path: {error}",
            RuntimeWarning,
            stacklevel=2,
        )
        return False
    return True


def _can_move(x: Tensor) -> bool:
    return x.itemsize <= _MAX_ELEMENT_BYTES


def _can_sum(x: Tensor) -> bool:
    return x.dtype in _SUM_DTYPES


def col2im(x: Tensor, windows: Windows) -> Tensor:
    return (_fold if _can_sum(x) else portable).col2im(in_base_format(x), windows)


def im2col(x: Tensor, windows: Windows) -> Tensor:
    native = _can_sum(x) if windows.mean else _can_move(x)
    return (_fold if native else portable).im2col(in_base_format(x), windows)


def pad(x: Tensor, padding: Padding, fill: Tensor | None, layout: torch.memory_format) -> Tensor:
    native = _can_move(x) and len(padding.axes) <= _MAX_PADDED_DIMS
    return (_pad if native else portable).pad(in_base_format(x), padding, fill, layout)


def pad_backward(grad: Tensor, padding: Padding, layout: torch.memory_format) -> Tensor:
    native = _can_sum(grad) and len(padding.axes) <= _MAX_PADDED_DIMS
    return (_pad if native else portable).pad_backward(in_base_format(grad), padding, layout)


def reorder(x: Tensor, reorder: Reorder) -> Tensor:
    return (_reorder if _can_move(x) else portable).reorder(in_base_format(x), reorder)
