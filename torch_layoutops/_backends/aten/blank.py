"""The back end for results that read no input: empty ones, all-fill ones, and fake tensors."""

from collections.abc import Callable
from operator import methodcaller

import torch
from torch import Tensor

from ..._geometry.checks import Shape
from ..._geometry.layouts import Reorder
from ..._geometry.nests import channels_last_order, dense_strides
from ..._geometry.padding import Padding
from ..._geometry.pixels import Pixels
from ..._geometry.windows import Windows


def allocator(
    shape: Shape, layout: torch.memory_format, dtype: torch.dtype | None = None
) -> Callable[[Tensor], Tensor]:
    """Of tensors with the device of its argument, and by default its dtype."""
    if dtype is not None:
        return methodcaller("new_empty", shape, dtype=dtype)
    if layout is torch.contiguous_format:
        return methodcaller("new_empty", *(shape or [()]))  # unpacked sizes parse faster
    # By strides, since torch_npu refuses to allocate in a memory format.
    strides = dense_strides(shape, channels_last_order(len(shape)))
    return methodcaller("new_empty_strided", shape, strides)


def allocate(x: Tensor, shape: Shape, layout: torch.memory_format) -> Tensor:
    return allocator(shape, layout)(x)


def col2im(x: Tensor, windows: Windows) -> Tensor:
    return x.new_empty(windows.image_shape)


def im2col(x: Tensor, windows: Windows) -> Tensor:
    return x.new_empty(windows.columns_shape)


def pad(x: Tensor, padding: Padding, fill: Tensor | None, layout: torch.memory_format) -> Tensor:
    out = allocate(x, padding.output_shape, layout)
    return out.zero_() if fill is None else out.fill_(fill)  # a copy could not be captured


def pad_backward(grad: Tensor, padding: Padding, layout: torch.memory_format) -> Tensor:
    return allocate(grad, padding.input_shape, layout).zero_()


def from_pixels(x: Tensor, pixels: Pixels, fill: Tensor | None) -> Tensor:
    out = x.new_zeros(pixels.dst.shape, dtype=pixels.dtype)
    if fill is not None and len(pixels.dst.dims) == 4:
        out.fill_(fill)
    elif fill is not None:  # the lanes beyond the channels stay zero
        for channel in range(len(pixels.channels)):
            out[:, channel // out.shape[-1], ..., channel % out.shape[-1]].fill_(fill)
    return out.view(pixels.output_shape)


def reorder(x: Tensor, reorder: Reorder) -> Tensor:
    return x.new_empty(reorder.output_shape)
