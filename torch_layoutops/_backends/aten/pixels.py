"""from_pixels as the chain of ATen calls that it stands for."""

import torch
from torch import Tensor

from ..._geometry.pixels import Pixels
from ..._geometry.tasks import FromPixels
from .layouts import reordered
from .padding import gathered_pad


def _from_yuv(frames: Tensor, pixels: Pixels) -> list[Tensor]:
    height, width = pixels.padding.input_shape[2:]
    luma = frames.narrow(1, 0, height).int() * pixels.luma
    rows, columns = (torch.arange(n, device=frames.device) >> 1 for n in (height, width))
    pairs = frames.index_select(1, rows + height).int()
    first, second = (pairs.index_select(2, 2 * columns + i) for i in range(2))
    sums = [luma + first * c.chroma[0] + second * c.chroma[1] + c.bias for c in pixels.channels]
    return [each.clamp(0, 65535) >> 8 for each in sums]


def from_pixels(task: FromPixels, x: Tensor) -> Tensor:
    pixels = task.pixels
    frames = x if pixels.batched else x.unsqueeze(0)
    if pixels.luma:
        planes = _from_yuv(frames, pixels)
    else:
        planes = [frames[..., c.place] if pixels.has_byte_dim else frames for c in pixels.channels]
    values = [(v.float() - c.mean) * c.scale for v, c in zip(planes, pixels.channels, strict=True)]
    image = torch.stack(values, 1).to(pixels.dtype)
    padded = gathered_pad(image, pixels.padding, task.fill)
    return reordered(padded, pixels.packing).reshape(pixels.output_shape)
