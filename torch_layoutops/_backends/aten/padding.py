"""A pad and its gradient, one axis at a time."""

import torch
from torch import Tensor

from ..._geometry.padding import MIRRORS, PadAxis, Padding
from .dtypes import fresh, laid_out_as_new, movable, moved, summable, summed


def _places(axis: PadAxis, device: torch.device) -> Tensor:
    """For each output index, its distance from the first kept cell."""
    return torch.arange(axis.padded, device=device) - axis.lead


def _sources(axis: PadAxis, device: torch.device) -> Tensor:
    """For each output index, the kept cell that it reads. The fill reads any of them."""

    def number(n: int) -> Tensor:  # the ONNX exporter rejects a tensor modulo a symbolic int
        return torch.full((), n, dtype=torch.int64, device=device)

    places = _places(axis, device)
    if axis.mode == "replicate":
        return places.clamp(min=0).minimum(number(axis.size - 1))
    places = places.remainder(number(axis.period))
    return places.minimum(axis.mirror - places) if axis.mode in MIRRORS else places


def _inside(axis: PadAxis, dim: int, like: Tensor) -> Tensor:
    places = _along(_places(axis, like.device), dim, like.dim())
    return (places >= 0) & (places < axis.kept)


def _across_pole(x: Tensor, dim: int, axis: PadAxis) -> Tensor:
    """Roll the added rows by half the next dim, which is its own inverse."""
    half = x.shape[dim + 1] // 2
    rolled = torch.cat([x.narrow(dim + 1, half, half), x.narrow(dim + 1, 0, half)], dim + 1)
    return torch.where(_inside(axis, dim, x), x, rolled)


def _along(vector: Tensor, dim: int, rank: int) -> Tensor:
    return vector.reshape(-1, *[1] * (rank - dim - 1))


def _numbered(padding: Padding) -> list[tuple[int, PadAxis]]:
    return list(enumerate(padding.axes, len(padding.input_shape) - len(padding.axes)))


def _padded(x: Tensor, dim: int, axis: PadAxis, fill: Tensor | None) -> Tensor:
    """Pad one dim that is already cropped."""
    *numbers, mode = axis
    kept, lead, trail = axis.kept, axis.lead, axis.trail
    # Joining slices is several times faster than a gather, but would put guards on symbolic sizes.
    if mode == "circular" and all(type(n) is int for n in numbers) and max(lead, trail) <= kept:
        return torch.cat([x.narrow(dim, kept - lead, lead), x, x.narrow(dim, 0, trail)], dim)
    out = x.index_select(dim, _sources(axis, x.device))
    if mode != "constant":
        return _across_pole(out, dim, axis) if mode == "pole" else out
    if fill is None:
        value = out.new_zeros(())
    else:  # a copy from the host could not be captured in a device's graph
        value = movable(fill) if x.is_cpu else out.new_empty(()).fill_(movable(fill))
    return torch.where(_inside(axis, dim, x), out, value)


def _adds_cells(axis: PadAxis) -> bool:
    """Or may do so, or shifts them."""
    return not all(type(n) is int and n == 0 for n in (axis.lead, axis.trail))


def pad(x: Tensor, padding: Padding, fill: Tensor | None, layout: torch.memory_format) -> Tensor:
    out, is_new = movable(x), False
    for dim, axis in _numbered(padding):
        out, is_new = out.narrow(dim, axis.start, axis.kept), _adds_cells(axis)
        out = _padded(out, dim, axis, fill) if is_new else out
    if not is_new or not laid_out_as_new(out, layout):
        out = fresh(out, layout)  # torch.cat keeps channels_last
    return moved(out, x.dtype)


def _reduced(sums: Tensor, dim: int, axis: PadAxis) -> Tensor:
    if axis.mode == "constant":
        sums = sums.narrow(dim, axis.lead, axis.kept)
    else:
        sums = _across_pole(sums, dim, axis) if axis.mode == "pole" else sums
        sources, rank = _sources(axis, sums.device), sums.dim()
        # -0.0 is the one start that leaves every first term as it is. A cell with none gets +0.
        start = sums.new_zeros(axis.kept).scatter(0, sources, sums.new_full((axis.padded,), -0.0))
        shape = (*sums.shape[:dim], axis.kept, *sums.shape[dim + 1 :])
        index = _along(sources, dim, rank).expand(sums.shape)
        sums = _along(start, dim, rank).expand(shape).scatter_add(dim, index, sums)
    cropped = [axis.start, axis.size - axis.start - axis.kept]
    if all(type(n) is int and n == 0 for n in cropped):
        return sums
    return torch.constant_pad_nd(sums, [0, 0] * (sums.dim() - dim - 1) + cropped)


def pad_backward(grad: Tensor, padding: Padding, layout: torch.memory_format) -> Tensor:
    sums = summable(grad)
    for dim, axis in sorted(_numbered(padding), key=lambda each: each[1].mode == "pole"):
        sums = _reduced(sums, dim, axis)
    return fresh(summed(sums, grad.dtype), layout)
