"""The ops as index expressions, which a compiler can fuse with their neighbours.

Each form reads its input through indices that are arithmetic on `arange`, so no table and no
partial copy exists. It gives the kernels' bits, or else None. Sizes may be symbolic.
"""

import torch
from torch import Tensor

from ..._geometry.tasks import Task
from . import from_pixels, reorder  # these two need no table as they are
from .fused_padding import pad, pad_backward
from .fused_windows import col2im, im2col

_FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
_MOVED = *_FLOATS, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
_FORMS = {"pad_backward": pad_backward, "col2im": col2im, "im2col": im2col, "reorder": reorder}


def form(task: Task, x: Tensor, value: float | None) -> Tensor | None:
    """`value` is a pad's."""
    if x.dtype not in (_FLOATS if task.adds else _MOVED):
        return None
    if task.function == "from_pixels":
        return from_pixels(x, *task.args)
    if task.function != "pad":
        return _FORMS[task.function](x, *task.args)  # type: ignore[operator]
    fill = 0.0 if value is None else value
    if x.dtype not in _FLOATS[2:] and not (fill.is_integer() and 0 <= fill < 128):
        return None  # it would have to be cast as stock casts it
    return pad(x, task.args[0], fill if x.is_floating_point() else int(fill), task.layout)
