"""from_pixels on an NPU."""

import torch
from torch import Tensor

from ..._geometry.layouts import plain
from ..._geometry.pixels import Pixels
from . import layouts as reorder
from .pixels.plan import MOST_PIXEL_BYTES, plan_pixels
from .runtime import Write, after_copy, bind, chip_of


def from_pixels(like: Tensor, device: torch.device, pixels: Pixels, fill: Tensor | None) -> Write:
    step = pixels.source_strides(like.stride())[2]
    if pixels.padding.input_shape[-1] > 1 and not 0 < step <= MOST_PIXEL_BYTES:
        dense = from_pixels(like.contiguous(), device, pixels, fill)
        return after_copy(dense, tuple(range(like.dim())))
    value = 0.0 if fill is None else fill.item()
    if launch := plan_pixels(pixels, like.stride(), value, chip_of(device)):
        return bind(launch, device)
    sizes = pixels.padding.output_shape
    planar = pixels._replace(dst=plain(sizes, (0, 1, 2, 3)), output_shape=sizes)
    convert = from_pixels(like, device, planar, fill)
    pack = reorder.in_place(pixels.packing, pixels.dtype.itemsize, device)

    def write(src: Tensor, dst: Tensor) -> None:
        convert(src, planes := dst.new_empty(sizes))
        pack(planes, dst)

    return write
