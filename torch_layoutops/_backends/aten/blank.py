"""New tensors, and the results that read no input."""

from collections.abc import Callable
from operator import methodcaller

import torch
from torch import Tensor

from ..._geometry.checks import Shape, known_empty
from ..._geometry.nests import channels_last_order, dense_strides
from ..._geometry.tasks import FromPixels, Task
from .dtypes import movable, moved


def allocator(
    shape: Shape, layout: torch.memory_format, dtype: torch.dtype | None = None
) -> Callable[[Tensor], Tensor]:
    """Makes tensors on the device of its argument, and by default with its dtype."""
    if dtype is not None:
        return methodcaller("new_empty", shape, dtype=dtype)
    if layout is torch.contiguous_format:
        return methodcaller("new_empty", *(shape or [()]))  # unpacked sizes parse faster
    # By strides, since torch_npu refuses to allocate in a memory format.
    strides = dense_strides(shape, channels_last_order(len(shape)))
    return methodcaller("new_empty_strided", shape, strides)


def meta_twin(x: Tensor) -> Tensor:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")


def uninitialised(task: Task, x: Tensor) -> Tensor:
    return allocator(task.shape, task.layout, task.dtype)(x)


def on_device(fill: Tensor, like: Tensor) -> Tensor:
    """Put a fill on `like`'s device without a copy, which a device's graph could not capture."""
    return fill if fill.device == like.device else torch.fill(like.new_empty(()), fill)


def all_fill(task: Task, x: Tensor, *_: Tensor) -> Tensor:
    if known_empty(task.shape):
        return uninitialised(task, x)
    zero = movable(x.new_empty((), dtype=task.dtype)).new_zeros(())
    cells = zero if task.fill is None else on_device(movable(task.fill), zero)
    if isinstance(task, FromPixels) and len(task.shape) == 5:  # the spare lanes are zero
        lanes = torch.arange(task.shape[1] * task.shape[4], device=x.device)
        is_channel = lanes < len(task.pixels.channels)
        cells = torch.where(is_channel.view(-1, 1, 1, task.shape[4]), cells, zero)
    return moved(fresh(cells.expand(task.shape), task.layout), task.dtype or x.dtype)


def fresh(result: Tensor, layout: torch.memory_format = torch.contiguous_format) -> Tensor:
    """A copy with the exact strides of a new tensor, on dims of size 1 too."""
    if layout is not torch.contiguous_format and result.device.type == "npu":
        return allocator(result.shape, layout)(result).copy_(result)  # its clone takes no format
    return result.clone(memory_format=layout)


def as_new(result: Tensor, layout: torch.memory_format = torch.contiguous_format) -> Tensor:
    """As `fresh`, for a result on memory of its own. It is copied only if its strides differ."""
    layout_now = result.storage_offset(), *result.stride()
    concrete = all(type(n) is int for n in (*result.shape, *layout_now))
    fits = concrete and layout_now == (0, *dense_strides(result.shape))
    return result if fits and layout is torch.contiguous_format else fresh(result, layout)
