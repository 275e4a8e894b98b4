"""from_pixels and from_planes as the chain of ATen calls that they stand for."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ..._geometry.checks import always
from ..._geometry.pixels import Pixels, Source
from ..._geometry.tasks import FromPixels, FromPlanes
from .blank import on_device
from .layouts import reordered
from .padding import gathered_pad


def _colours(pixels: Pixels, source: Source, planes: Sequence[Tensor]) -> list[Tensor]:
    """One plane for each of the result's channels, in units of bytes."""
    if not pixels.luma:
        return [planes[c.place] for c in pixels.channels]
    luma, first, second = [x.int() >> 6 if source.deep else x.int() for x in planes]
    for dim, (n, shift) in enumerate(zip(source.size, source.shifts, strict=True), 1):
        if shift:
            places = torch.arange(n, device=luma.device) >> shift
            first, second = first.index_select(dim, places), second.index_select(dim, places)
    luma = luma * pixels.luma
    sums = [luma + first * c.chroma[0] + second * c.chroma[1] + c.bias for c in pixels.channels]
    return [x.clamp(0, 255 << 10) / 1024 if source.deep else x.clamp(0, 65535) >> 8 for x in sums]


def _converted(
    pixels: Pixels, source: Source, planes: Sequence[Tensor], fill: Tensor | None
) -> Tensor:
    colours = _colours(pixels, source, [x if pixels.batched else x.unsqueeze(0) for x in planes])
    size = pixels.padding.input_shape[2:]
    if not all(a is b or always(a == b) for a, b in zip(size, source.size, strict=True)):
        image = torch.stack(colours, 1).float()
        resized = partial(interpolate, mode="bilinear", antialias=source.antialias)
        # With antialiasing, stock gives wrong values for a result that is one cell wide.
        image = resized(image.mT, size[::-1]).mT if always(size[1] == 1) else resized(image, size)
        colours = [*image.unbind(1)]
    values = [(v.float() - c.mean) * c.scale for v, c in zip(colours, pixels.channels, strict=True)]
    padded = gathered_pad(torch.stack(values, 1).to(pixels.dtype), pixels.padding, fill)
    return reordered(padded, pixels.packing).reshape(pixels.output_shape)


def from_pixels(task: FromPixels, x: Tensor) -> Tensor:
    pixels, size = task.pixels, task.padding.input_shape[2:]
    planes = x.unbind(-1) if pixels.has_byte_dim else (x,)
    if pixels.luma:  # by index, since strided slices of symbolic sizes are slow to export
        rows, columns = (torch.arange(n, device=x.device) >> 1 for n in size)
        pairs = x.index_select(x.dim() - 2, rows + size[0])
        chroma = [pairs.index_select(x.dim() - 1, 2 * columns + i) for i in range(2)]
        planes = x.narrow(-2, 0, size[0]), *chroma
    return _converted(pixels, Source(size, (0, 0), False, False), planes, task.fill)


def from_planes(task: FromPlanes, *planes: Tensor) -> Tensor:
    like = planes[0].new_empty((), dtype=task.dtype)
    fills = torch.stack([on_device(fill, like) for fill in task.fills]).unsqueeze(1)
    return _converted(task.pixels, task.source, planes, fills)
