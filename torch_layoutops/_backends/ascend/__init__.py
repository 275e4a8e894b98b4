"""The back end for Ascend NPUs. It is imported on the first call with an NPU tensor."""

import warnings
from functools import cache

import torch
from torch import Tensor

from ..._geometry.padding import Padding
from .. import portable
from ..task import Run, Task
from . import fold, pad, reorder
from .formats import in_base_format
from .runtime import library

_MODULES = {"col2im": fold, "im2col": fold, "pad": pad, "pad_backward": pad, "reorder": reorder}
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


def has_kernel(dtype: torch.dtype, adds: bool) -> bool:
    return dtype in _SUM_DTYPES if adds else dtype.itemsize <= _MAX_ELEMENT_BYTES


def prepare(task: Task, x: Tensor) -> Run:
    geometry = task.args[0]
    too_many_dims = isinstance(geometry, Padding) and len(geometry.axes) > _MAX_PADDED_DIMS
    native = has_kernel(x.dtype, task.adds) and not too_many_dims
    functions = _MODULES[task.function] if native else portable
    return lambda x: task.run_on(functions, in_base_format(x))
