"""from_pixels as the chain of ATen calls that it stands for."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ..._geometry.checks import always
from ..._geometry.pixels import Pixels
from ..._geometry.tasks import FromPixels, FromPlanes
from .layouts import reordered
from .padding import gathered_pad


def _colours(pixels: Pixels, luma: Tensor, first: Tensor, second: Tensor) -> list[Tensor]:
    """From ints, in 256ths of their unit."""
    luma = luma * pixels.luma
    return [luma + first * c.chroma[0] + second * c.chroma[1] + c.bias for c in pixels.channels]


def _from_yuv(frames: Tensor, pixels: Pixels) -> list[Tensor]:
    height, width = pixels.padding.input_shape[2:]
    rows, columns = (torch.arange(n, device=frames.device) >> 1 for n in (height, width))
    pairs = frames.index_select(1, rows + height).int()
    first, second = (pairs.index_select(2, 2 * columns + i) for i in range(2))
    sums = _colours(pixels, frames.narrow(1, 0, height).int(), first, second)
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


def from_planes(task: FromPlanes, *given: Tensor) -> Tensor:
    pixels, source = task.pixels, task.source
    planes = [x if pixels.batched else x.unsqueeze(0) for x in given]
    if pixels.luma:
        luma, *chroma = [x.int() >> 6 if source.deep else x.int() for x in planes]
        for dim, (n, shift) in enumerate(zip(source.size, source.shifts, strict=True), 1):
            places = torch.arange(n, device=luma.device) >> shift
            chroma = [x.index_select(dim, places) for x in chroma]
        sums = torch.stack(_colours(pixels, luma, *chroma), 1)
        image = sums.clamp(0, 255 << 10) / 1024 if source.deep else sums.clamp(0, 65535) >> 8
    else:
        image = torch.stack([planes[c.place] for c in pixels.channels], 1)
    image, size = image.float(), pixels.padding.input_shape[2:]
    if not all(always(a == b) for a, b in zip(size, source.size, strict=True)):
        resized = partial(interpolate, mode="bilinear", antialias=source.antialias)
        # With antialiasing, stock gives wrong values for a result that is one cell wide.
        image = resized(image.mT, size[::-1]).mT if always(size[1] == 1) else resized(image, size)
    padded = [
        gathered_pad(((v - c.mean) * c.scale).to(pixels.dtype), pixels.padding, fill)
        for v, c, fill in zip(image.split(1, 1), pixels.channels, task.fills, strict=True)
    ]
    return reordered(torch.cat(padded, 1), pixels.packing).reshape(pixels.output_shape)
